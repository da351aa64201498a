"""Checks a BatchInference with the very code that builds its prompts, and keeps nothing."""

from array import array
from collections.abc import Sequence
from itertools import islice
from statistics import median_low
from tempfile import TemporaryDirectory

from tunewright_api.base import Record
from tunewright_api.inference import RowCounts
from tunewright_api.run import Run
from tunewright_api.status import JobWarning, bounded
from tunewright_trainer.data.prompts import PromptFormat
from tunewright_trainer.data.reading.rows import fold
from tunewright_trainer.data.warnings import RowWarnings
from tunewright_trainer.inference.engines.decoding import Answer, Request
from tunewright_trainer.inference.plan import Plan
from tunewright_trainer.inference.questions import needed
from tunewright_trainer.inference.scoring import failures_among
from tunewright_trainer.rundir import RunDirectory


class Prompt(Record):
    context: str
    """As the model sees it, special tokens included."""


class PromptLengths(Record):
    shortest: int
    median: int
    longest: int

    @classmethod
    def of(cls, lengths: Sequence[int]) -> "PromptLengths":
        return cls(shortest=min(lengths), median=median_low(lengths), longest=max(lengths))


class Outlook(Record):
    """As JSON it is the resource's status."""

    rows: RowCounts
    first_error: str | None
    prompt_columns: list[str]
    columns: dict[str, str]
    """All that the input has, with their types in Parquet."""
    preview: list[Prompt]
    lengths: PromptLengths | None
    warnings: list[JobWarning] | None = None


def look_ahead(run: Run, preview_rows: int, trained: PromptFormat | None = None) -> Outlook:
    """Raises the `JobError` that the job would fail with.

    `trained` is the prompt format of the job that is yet to make the model.
    """
    with TemporaryDirectory() as scratch:
        directory = RunDirectory.claim(run.but(uri=scratch))
        plan = Plan.of(run, directory, checking=True, trained=trained)
        prompter, lengths, unspellable = plan.prompter(), array("i"), 0
        of_prompts = RowWarnings()

        def measured(asked: Request | Answer) -> Request | Answer:
            nonlocal unspellable
            unspellable += prompter.unspellable([asked])
            lengths.extend([len(asked.prompt)] if isinstance(asked, Request) else [])
            return asked

        tally = failures_among(map(measured, plan.requests(prompter, of_prompts)))
        plan.ensure_few_failed(tally)
        usable = (each for each in plan.requests(prompter) if isinstance(each, Request))
        texts = [
            prompter.encoder.tokenizer.decode(each.prompt, clean_up_tokenization_spaces=False)
            for each in islice(usable, preview_rows)
        ]
    used = set(map(fold, needed(plan.layout) + plan.layout.optional))
    if plan.layout.format != "chat":
        used.discard(fold(plan.spec.data.columns.reference or ""))
    return Outlook(
        rows=RowCounts(total=plan.total, failed=tally.failed, unspellable=unspellable or None),
        first_error=tally.first_error and "row_index {}: {}".format(*tally.first_error),
        prompt_columns=[name for name in plan.columns.names if fold(name) in used],
        columns={column.name: str(column.type) for column in plan.columns},
        preview=[Prompt(context=text) for text in texts],
        lengths=PromptLengths.of(lengths) if lengths else None,
        warnings=bounded([*plan.warnings, *of_prompts.summary()]) or None,
    )
