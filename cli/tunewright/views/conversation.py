"""Prompts a model from the terminal, or from a pipe."""

import json
import sys
from contextlib import suppress
from pathlib import Path

from tunewright.errors import UsageError
from tunewright.views.terminal import note, printable
from tunewright_api.base import Json
from tunewright_trainer.data.readers.json_rows import DECODER
from tunewright_trainer.errors import JobError
from tunewright_trainer.inference.chat import Chat
from tunewright_trainer.models.images import MAX_BYTES, Image, UnusableImageError


def read_image(path: Path) -> Image:
    try:
        with path.expanduser().open("rb") as file:
            return Image.of(file.read(MAX_BYTES + 1))
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}. Name an image's file.") from error
    except UnusableImageError as error:
        raise UsageError(f"{path} {error}.") from error


def answer_once(chat: Chat) -> None:
    """A prompt of several columns comes as a JSON object."""
    try:
        text, cells = sys.stdin.buffer.read().decode("utf-8-sig"), {}
    except UnicodeDecodeError as error:
        raise UsageError("The prompt is not UTF-8 text. Convert it, as iconv does.") from error
    with suppress(ValueError, TypeError):
        cells = dict(DECODER.decode(text)) if chat.columns[1:] or chat.optional_columns else {}
    if not cells.keys() >= {*chat.columns}:
        if chat.columns[1:]:
            example = json.dumps(dict.fromkeys(chat.columns, "..."), ensure_ascii=False)
            raise UsageError(f"This model's prompt has several columns. Send them as {example}")
        cells = {chat.columns[0]: text.removesuffix("\n").removesuffix("\r")}
    _answer(chat, cells)


def converse(chat: Chat) -> None:
    with suppress(ImportError):
        import readline  # noqa: F401 (it lets `input` edit its line)
    if chat.takes_images:
        note("/image FILE gives an image to the next prompt.")
    note("Ctrl-C stops an answer, /clear forgets earlier turns, and Ctrl-D ends.")
    labels = [f"{printable(name)}> " for name in chat.columns] if chat.columns[1:] else ["> "]
    while True:
        try:
            first = input(labels[0])
            if first.strip() == "/clear":
                chat.history, chat.attached = [], []
                continue
            if chat.takes_images and first.startswith("/image "):
                chat.attached.append(read_image(Path(first[7:].strip().strip("'\""))))
                continue
            cells = dict(zip(chat.columns, [first, *map(input, labels[1:])], strict=True))
        except EOFError:
            print()
            return
        except UsageError as error:
            note(str(error))
            continue
        try:
            _answer(chat, cells)
        except JobError as error:
            note(str(error))
        except KeyboardInterrupt:
            print()


def _answer(chat: Chat, cells: Json) -> None:
    shown = printable if sys.stdout.isatty() else str
    answer = chat.ask(cells, lambda text: print(shown(text), end="", flush=True))
    print()
    if answer.probabilities:
        likeliest = (f"{label} {p:.1%}" for label, p in [*answer.probabilities.items()][:3])
        note(f"The confidence is {answer.confidence:.1%}. Likeliest: {', '.join(likeliest)}.")
    if answer.error:
        raise JobError("DataInvalid", f"There is no answer: {answer.error}.")
    if answer.finish_reason == "length":
        note("The answer is cut short; raise --max-new-tokens.")
