"""Notices a column that looks like part of the task, and that the model never sees."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from tunewright_api.status import JobWarning
from tunewright_trainer.data.formats import tools, turns
from tunewright_trainer.data.formats.cells import UnusableRowError, with_roots
from tunewright_trainer.data.formats.conversation import Conversation, Sample
from tunewright_trainer.data.formats.json_values import is_list_of_objects, parsed_list
from tunewright_trainer.data.formats.layout import Layout
from tunewright_trainer.data.formats.providers import logs
from tunewright_trainer.data.formats.providers.images import IMAGE_COLUMNS, PASSED_ON
from tunewright_trainer.data.formats.providers.transcripts import system_text
from tunewright_trainer.data.issues import blocking_if, quoted
from tunewright_trainer.data.readers.rows import RowValues, fold

_OF_A_PROMPT = {
    *("context", "input", "instruction", "question", "query", "prompt", "system", "history"),
    *("text", "passage", "paragraph", "document", "article", "background", "evidence", "table"),
    *("schema", "choice", "option", "premise", "hypothesis", "image", "audio"),
}
OF_AN_ANSWER = {
    *("answer", "completion", "output", "response", "reply", "target", "label", "summary"),
    *("translation", "sentiment", "solution"),
}
OF_METADATA = {
    *("id", "idx", "index", "hash", "uuid", "url", "name", "type", "source", "lang", "language"),
    *("len", "length", "count", "token", "num", "score", "quality", "version", "date", "category"),
}
_BESIDE_A_CHAT = {"context", "passage", "document", "image", "audio"}
"""Data sets often repeat a chat's other parts in columns, not always word for word."""
_A_SYSTEM_PROMPT = [{"system", "prompt"}, {"system", "message"}]
_OF_THE_SYSTEM = set(map(fold, logs.SYSTEM))
_CHOICES = {"a", "b", "c"}
_OVERRIDDEN = JobWarning.of(
    "SystemPromptOverridden",
    'The column "system" is the system message, in place of data.systemPrompt or the one that the '
    "model was trained with. If that column means something else, rename it.",
)
_LISTED_TWICE = JobWarning.of(
    "ToolsListedTwice",
    "A system message lists the tools, and the chat template lists them again from the tools "
    "column. Remove that message, so that the model is prompted as a server would prompt it.",
)


def words(name: str) -> set[str]:
    """Those of `systemPrompt`, `Input 2` or `prompt_ids`, without the s of a plural."""
    found = re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return {re.sub("(?<=..[^sui])s$", "", word.lower()) for word in found}


def is_named_as_part(name: str) -> bool:
    """Whether every word of the name is one for a part of a prompt, or for an answer."""
    return bool(own := words(name)) and own <= _OF_A_PROMPT | OF_AN_ANSWER


def unused_columns(
    layout: Layout, cells: RowValues, sample: Sample, *, answers_too: bool, is_chosen: bool
) -> Iterator[JobWarning]:
    """`answers_too` is for training, where plain text beside a label is probably a prompt. Unless
    the layout `is_chosen` by the user, a column whose name leaves no doubt stops the job.

    A system column that displaces the job's system prompt is told of too, and so are tools that
    a system message repeats.
    """
    for name, warning in _suspects(layout, tuple(cells), answers_too, is_chosen):
        if cells[name] not in (None, [], {}) and not _is_in(sample, name, cells[name], layout):
            yield warning
    if not isinstance(sample, str) and sample.tools and _lists_the_tools(sample):
        yield _LISTED_TWICE
    if layout.system_prompt and not isinstance(sample, str):
        first = sample.messages[0]
        is_the_column = first["role"] == "system" and "optional" in first
        if is_the_column and first["content"].strip() != layout.system_prompt.strip():
            yield _OVERRIDDEN


def _lists_the_tools(chat: Conversation) -> bool:
    first = chat.messages[0]
    spellings = (f"{q}name{q}: {q}{chat.tools[0]['function']['name']}{q}" for q in "\"'")
    return first["role"] == "system" and any(each in first["content"] for each in spellings)


def _is_in(sample: Sample, name: str, value: Any, layout: Layout) -> bool:
    """Many data sets repeat a part of the conversation, or all of it, in another column."""
    messages = [] if isinstance(sample, str) else sample.messages
    has_images = not isinstance(sample, str) and (
        sample.images or PASSED_ON in sample.template_args
    )
    if has_images and fold(name) in IMAGE_COLUMNS:
        return True
    if fold(name) in tools.COLUMNS:
        is_offered = not isinstance(sample, str) and sample.tools
        return bool(is_offered) or not is_list_of_objects(parsed_list(value))
    if fold(name) == "history" and "history" in layout.optional:
        with suppress(UnusableRowError):
            said = [each["content"] for each in messages]
            return all(turn["content"] in said for turn in turns.read_history(value)[-1:])
    if fold(name) in _OF_THE_SYSTEM:
        with suppress(UnusableRowError):
            value = system_text(value, name)
    if not isinstance(value, str):
        return isinstance(value, float) and math.isnan(value)  # what pandas writes for none
    texts = [sample] if isinstance(sample, str) else [each["content"] for each in messages]
    if any(value.strip() in text for text in texts):
        return True
    first_lines = (text.strip().partition("\n")[0] for text in texts[-2:-1])
    return fold(name) in ("text", "prompt") and any(line in value for line in first_lines)


@lru_cache(256)
def _suspects(
    layout: Layout, names: tuple[str, ...], answers_too: bool, is_chosen: bool
) -> list[tuple[str, JobWarning]]:
    telling = _OF_A_PROMPT | (OF_AN_ANSWER if answers_too and layout.format == "text" else set())
    has_choices = set(map(fold, names)) >= _CHOICES
    used = with_roots([*layout.required, *layout.columns, layout.images or ""])
    certain = _BESIDE_A_CHAT if layout.format == "chat" else telling | set("abcdefghij")
    return [
        (
            name,
            blocking_if(
                not is_chosen and (words(name) <= certain or words(name) in _A_SYSTEM_PROMPT),
                _warning(layout, name, is_chosen),
            ),
        )
        for name in names
        if fold(name) not in used
        and (
            (words(name) & telling and not words(name) & OF_METADATA)
            or (layout.prompt_template and fold(name) in tools.COLUMNS)
            or (has_choices and re.fullmatch("[a-j]", fold(name)))
        )
    ]


def _warning(layout: Layout, name: str, is_chosen: bool) -> JobWarning:
    if layout.format == "text":
        problem = f"is not used, since {quoted(layout.columns[0])} is read as plain text"
        fix = "If the rows have a prompt, name it and the completion under data.columns."
    elif layout.format == "chat":
        problem, fix = "is not part of the conversation", "To use it, write it into the messages."
    else:
        problem, fix = "is not part of the prompt", "To use it, name it in data.promptTemplate."
    if fold(name) in tools.COLUMNS:
        fix = "To offer these tools, remove data.promptTemplate."
    if "audio" in words(name):
        fix = "The model is given only text."
    if "image" in words(name):
        fix = "If it holds images, name it as data.columns.images."
    if not is_chosen:
        is_text = layout.format == "text"
        how = "set data.format to text" if is_text else "name the others under data.columns"
        fix += f" To leave it out, {how}."
    return JobWarning.of("UnusedColumn", f"The column {quoted(name)} {problem}. {fix}")
