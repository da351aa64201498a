"""Proposes the settings that read a file. Jobs never guess, so a person is shown these first."""

import re
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from tunewright_api.base import Json
from tunewright_api.spec.data import Data
from tunewright_api.spec.source import Csv
from tunewright_trainer.data.formats import advice
from tunewright_trainer.data.formats.cells import Cells, UnusableRowError
from tunewright_trainer.data.formats.chunks import SampleReader
from tunewright_trainer.data.formats.detection import LayoutDetector
from tunewright_trainer.data.formats.layout import Layout
from tunewright_trainer.data.formats.unused_columns import OF_AN_ANSWER, OF_METADATA, words
from tunewright_trainer.data.readers.reader import FileNotes, read_rows
from tunewright_trainer.data.readers.rows import RowValues
from tunewright_trainer.data.sources.files import FileListing
from tunewright_trainer.errors import JobError

_ROWS = 200
_WORDS_OF_A_SENTENCE = 5


class Proposal(NamedTuple):
    """The `data` section as it would be written, and whether that is a guess."""

    objective: str
    data: Json
    format: str
    columns: list[str]
    is_guessed: bool


def propose(uri: str, listing: FileListing, prompts: list[str], answers: list[str]) -> Proposal:
    """`prompts` and `answers` are the columns that the user has named, if any."""
    data: Json = {"train": {"uri": uri}}
    rows, is_table = _top(data, listing)
    names = list(dict.fromkeys(name for row in rows for name in row))
    if is_table and not _fitting(data, listing, "sft") and _look_like_cells(names, rows):
        names = [f"column{number}" for number in range(1, len(names) + 1)]
        data["train"]["csv"] = Csv(columns=names).essentials()
        rows, _ = _top(data, listing)
    cells = {name: next(filter(None, (row.get(name) for row in rows)), None) for name in names}
    leaves = list(advice.leaves(cells))
    if not (prompts or answers):
        if problem := advice.for_shape(
            cells,
            _fitting(data, listing, "sft") or _fitting(data, listing, "kto"),
            only_row=len(rows) == 1,
        ):
            raise advice.refusal(uri, cells, problem)
        for objective in ("sft", "dpo", "kto"):
            layout = _fitting(data, listing, objective)
            is_labelled = any(words(name) & OF_AN_ANSWER for name in leaves)
            if layout and not (layout.format == "text" and is_labelled):
                return Proposal(objective, data, layout.format, layout.required, False)
    guessed = not (prompts and answers)
    data |= _for_columns(*_completed(rows, cells, leaves, prompts, answers))
    layout = _read(data, listing, "sft")
    return Proposal("sft", data, layout.format, leaves, guessed)


def _top(data: Json, listing: FileListing) -> tuple[list[RowValues], bool]:
    settings, notes = Data.model_validate(data), FileNotes()
    found = read_rows(
        listing.files[0], settings.train, LayoutDetector(settings).wanted, notes=notes
    )
    if not (rows := [row.cells for row in islice(found, _ROWS)]):
        raise JobError("DataInvalid", f"{listing.files[0].uri} has no rows.")
    return rows, notes.file_type in ("csv", "xlsx")


def _read(data: Json, listing: FileListing, objective: str) -> Layout:
    """Raises as a job would, and if none of the first rows can be used."""
    settings = Data.model_validate(data)
    source = settings.train.but(limit=_ROWS)
    reader = SampleReader(settings, source, listing, objective=objective)
    layout = reader.first().layout
    samples = [entry.sample for chunk in reader.chunks(layout) for entry in chunk.entries]
    if all(isinstance(each, UnusableRowError) for each in samples):
        raise JobError("DataInvalid", f"No row of {source.shown} can be used: {samples[0]}.")
    return layout


def _fitting(data: Json, listing: FileListing, objective: str) -> Layout | None:
    with suppress(JobError):
        return _read(data, listing, objective)
    return None


def _look_like_cells(names: list[str], rows: list[RowValues]) -> bool:
    """A name that is a sentence, or that its column repeats, may be a first row of data."""
    return any(
        len(n.split()) >= _WORDS_OF_A_SENTENCE or any(r.get(n) == n for r in rows) for n in names
    ) and not any(words(name) & OF_AN_ANSWER and len(name.split()) < 3 for name in names)


def _completed(
    rows: list[RowValues],
    cells: RowValues,
    leaves: list[str],
    prompts: list[str],
    answers: list[str],
) -> tuple[list[str], list[str], list[str]]:
    """The columns of a chat, or else those of the prompt and of the answer."""
    if (chats := advice.chats(cells)) and not (prompts or answers):
        return chats[:1], [], []
    free = [name for name in leaves if name not in (*prompts, *answers)]
    free = [name for name in free if not words(name) & OF_METADATA and _is_text(rows, name)] or free
    if not answers and (free[1:] or (free and prompts)):
        named = [name for name in free if words(name) & OF_AN_ANSWER]
        answers = (named or free)[-1:]
    return [], prompts or [name for name in free if name not in answers], answers


def _is_text(rows: list[RowValues], column: str) -> bool:
    with suppress(UnusableRowError):
        texts = [Cells(row).text(column).strip() for row in rows]
        return any(texts) and not isinstance(Cells(rows[0]).get(column), bool)
    return False


def _for_columns(chats: list[str], prompts: list[str], answers: list[str]) -> Json:
    if chats or not answers:
        return {"columns": {"messages": chats[0]} if chats else {"text": prompts[0]}}
    if not prompts:
        raise JobError("DataInvalid", "No column is left for the prompt. Name one with --prompt.")
    found: Json = {"columns": {}}
    for field, names in (("prompt", prompts), ("completion", answers)):
        if names[1:]:
            labels = (re.split(r"[.\]]", name)[-1] or name for name in names)
            found[f"{field}Template"] = "\n".join(map("{}: {{{}}}".format, labels, names))
        else:
            found["columns"][field] = names[0]
    return {name: part for name, part in found.items() if part}
