"""Gives a baseline that Tunewright trained the prompts that it was trained with."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, cast

from tunewright_api.spec.data import TEMPLATE_PART
from tunewright_api.spec.questions import Questions
from tunewright_trainer.data.formats.cells import UnusableRowError, missing
from tunewright_trainer.data.formats.conversation import ChatMessage, Conversation
from tunewright_trainer.data.formats.image_labels import (
    labels_in,
    with_cell,
    with_images,
    with_labels,
)
from tunewright_trainer.data.formats.layout import Layout
from tunewright_trainer.data.issues import quoted
from tunewright_trainer.data.rendering.prompt_format import PromptFormat, system_digests
from tunewright_trainer.errors import JobError
from tunewright_trainer.evaluation.held_out import HeldOutRow
from tunewright_trainer.inference.inputs import PromptBuilder, prompt_columns

_NO_SYSTEM = system_digests([Conversation([{"role": "user", "content": ""}])])


class BaselinePrompts(NamedTuple):
    """One for each row."""

    chats: list[Conversation]
    problems: dict[int, str]
    """By row: why it is asked otherwise than in the baseline's training."""


def as_trained(
    rows: list[HeldOutRow], own: Layout, trained: PromptFormat | None
) -> BaselinePrompts:
    """`own` is the job's layout. Anyone else's model gets the job's prompts."""
    if trained is None or trained.layout.format == "text":
        return BaselinePrompts([row.chat for row in rows], {})
    questions = Questions.model_construct(input=cast(Any, None))
    builder = PromptBuilder(questions, trained.layout, encoder_decoder=False)
    is_alike = _wording(own) == _wording(trained.layout)
    found, wanted = BaselinePrompts([], {}), _constant_system(trained)
    for number, row in enumerate(rows):
        absent = missing(prompt_columns(builder.preferred), list(row.cells))
        chat = None if absent and is_alike else _built(row, builder)
        if chat is None and not is_alike:
            cause = f"lacks the column {quoted(absent[0])}" if absent else "has no usable cell"
            found.problems[number] = f"{row.place} {cause}, of which the baseline's prompt is made"
        chat = chat or _with_system(row.chat, own.system_prompt, trained.layout.system_prompt)
        if wanted and system_digests([row.chat]) == wanted:
            chat = _with_system(chat, _system_of(chat), _system_of(row.chat))
        found.chats.append(chat)
    # The digests are of its first rows only. If any row has that message, others may have others.
    if wanted and wanted[0] not in system_digests(found.chats):
        for number, row in enumerate(rows):
            problem = f"{row.place} lacks the system message of the baseline's training rows"
            found.problems.setdefault(number, problem)
    return found


def roles(chat: Conversation) -> list[str]:
    return [each["role"] for each in chat.messages if each["role"] != "system"]


def _built(row: HeldOutRow, builder: PromptBuilder) -> Conversation | None:
    """From the row's cells, as a BatchInference of the baseline would."""
    with suppress(JobError, UnusableRowError):
        labels = [each for each in labels_in(row.chat) if each in row.chat.images]
        cells = row.cells
        if labels and builder.image_column:
            cells = with_cell(cells, builder.image_column, labels)
        layout = builder.layout_of(list(cells), row.place)
        if isinstance(chat := builder.build(layout, cells).sample, Conversation):
            chat = with_images(with_labels(chat, labels), row.chat.images)
            if roles(chat) == roles(row.chat) or (row.is_whole and layout.prompt_template):
                return chat
            # The row has been cut at an earlier answer, which must not be shown.
            return _with_system(row.chat, _system_of(row.chat), _system_of(chat))
    return None


def _system_of(chat: Conversation) -> str | None:
    return chat.messages[0]["content"] if chat.messages[0]["role"] == "system" else None


def _with_system(chat: Conversation, old: str | None, new: str | None) -> Conversation:
    """Any other system message than the `old` one stays."""
    if (present := _system_of(chat)) not in (None, old):
        return chat
    system = [ChatMessage(role="system", content=new)] if new else []
    return replace(chat, messages=[*system, *chat.messages[present is not None :]])


def _constant_system(trained: PromptFormat) -> tuple[str, ...] | None:
    """The digest of a system message that came with the rows, and so is not on record as text."""
    digests = trained.system_digests or ()
    is_constant = len(digests) == 1 and digests != _NO_SYSTEM
    return digests if is_constant and not trained.layout.system_prompt else None


def _wording(layout: Layout) -> str:
    """What the model sees of the template, which is not the columns' names."""
    template = layout.prompt_template or "{prompt}"
    return TEMPLATE_PART.sub(lambda part: "{}" if part[1] else part[0], template)
