"""Reads the rows of `evaluation.suites`, afresh each time, since their files may be replaced.

A suite is asked as it is written, of both models alike. It takes no system prompt, template or
decoding from the job: under those of a router, no model could show its general skills.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import cast

from tunewright_api.finetune import FineTuneSpec
from tunewright_api.run import Run
from tunewright_api.spec.data import Data
from tunewright_api.spec.evaluation import SuiteSpec
from tunewright_api.status import JobWarning
from tunewright_trainer.data.dataset_warnings import pooled_splits
from tunewright_trainer.data.formats.chunks import SampleReader
from tunewright_trainer.data.formats.conversation import Conversation
from tunewright_trainer.data.formats.row_images import ImageOptions, TakenBy, column_named
from tunewright_trainer.data.formats.row_kind import RowKind
from tunewright_trainer.data.issues import enforced
from tunewright_trainer.data.sources.listing import list_files
from tunewright_trainer.errors import JobError
from tunewright_trainer.evaluation.choices import ensure_labels_fit
from tunewright_trainer.evaluation.evidence import ScoredSplit
from tunewright_trainer.evaluation.held_out import rows_of
from tunewright_trainer.inference.output.turns import plain_cells

ROLE = "input"
"""Its files are found and spoken of like those of a BatchInference."""
_OWN_FIELD = re.compile(
    r"(?:spec\.)?\bdata\.(?:input\b|(columns|promptTemplate|systemPrompt)\b)|\b(generation)(?=\.\w)"
)
_ONLY_FOR_TRAINING = {
    r"the model reads only text\. Use a vision-language model": "no training row does. Add some",
    r"Set objective: \w+\. To train on": "To score",
    r", or choose with data\.format": "",
    r" To train on the text alone, set data\.format to text\.": "",
    r" If copying is the task, name the answer in data\.completionTemplate instead\.": "",
    r"(?<=columns\.)text and label": "prompt and completion",
    r", or set objective: kto|, for objective: kto": "",
}
"""Advice of the readers that names a field which no suite has, and what takes its place."""


def reader_of(run: Run, suite: SuiteSpec, *, with_images: bool = False) -> SampleReader:
    own, classes = (spec := cast(FineTuneSpec, run.spec)).data, spec.objective == "classification"
    if classes and suite.system_prompt:
        raise JobError("SettingsInvalid", "A classifier reads no systemPrompt. Remove it.")
    data = Data.model_construct(
        train=own.train,
        columns=suite.columns,
        prompt_template=suite.prompt_template,
        system_prompt=suite.system_prompt or None,
        ignore_columns=own.ignore_columns,
    )
    listing = list_files(suite.data, ROLE, run)
    taken_by: TakenBy = "model" if with_images else None
    images = ImageOptions.of(
        run, suite.data, taken_by, column_named(run, suite.data), are_expected=with_images
    )
    return SampleReader(data, suite.data, listing, row_kind=RowKind(classes=classes), images=images)


def read_suite(
    run: Run, suite: SuiteSpec, own: ScoredSplit
) -> tuple[ScoredSplit, list[JobWarning]]:
    """`own` are the job's own rows, which know what its model has seen."""
    reader = reader_of(run, suite, with_images=bool(own.data.prompts.has_images))
    if (layout := reader.first().layout).format == "text":
        message = f"{suite.data.shown} is plain text, with no references."
        raise JobError("DataInvalid", f"{message} Name a prompt and a completion in data.columns.")
    chunks = list(reader.chunks(layout))
    entries = [entry for chunk in chunks for entry in chunk.entries]
    usable = {each.place for each in entries if isinstance(each.sample, Conversation)}
    unusable = [each for each in entries if each.place not in usable]
    found = [*pooled_splits(suite.data, reader.listing, ROLE), *chunks[-1].warnings.summary()]
    warnings = enforced(found, begun=False)
    if unusable:
        first = unusable[0]
        message = f"{len(unusable):,} row(s) give no prompt with a reference, such as {first.place}"
        if not usable:
            raise JobError("DataInvalid", f"{message}: {first.sample}. No row is left.")
        warnings.append(JobWarning.of("RowsNotScored", f"{message}. They are left out."))
    is_worded = own.layout.system_prompt or own.layout.prompt_template
    if is_worded and suite.system_prompt is None and not suite.prompt_template:
        message = (
            "Its rows are asked without the system prompt and the template of training. If they "
            'are of the same task, give it those too. If not, set its systemPrompt to "".'
        )
        warnings.append(JobWarning.of("PromptDiffers", message))
    rows = [
        row
        for place, chat, cells in reader.rows_at(usable)
        for row in rows_of(
            place, cast(Conversation, chat), plain_cells(cells), None, "toolCalls" in suite.metrics
        )
    ]
    if (head := own.data.prompts.head) and suite.metrics:
        ensure_labels_fit(run, "model", head, (row.question for row in rows))
    is_gated = any(gate.suite == suite.name for gate in run.spec.gates)
    split = replace(own, name=ROLE, rows=rows, layout=layout, unusable=len(unusable))
    return replace(split, is_gated=is_gated), warnings


def in_suite(suite: SuiteSpec, warnings: list[JobWarning]) -> list[JobWarning]:
    return [JobWarning.of(each.reason, _of_suite(suite, each.message)) for each in warnings]


@contextmanager
def naming(suite: SuiteSpec) -> Iterator[None]:
    """Errors then tell of the suite and its fields, and not of the job's."""
    try:
        yield
    except JobError as error:
        if type(error) is not JobError or error.traceback:
            raise
        failure = error.failure
        raise JobError(failure.reason, _of_suite(suite, str(error)), failure.retry) from error


def _of_suite(suite: SuiteSpec, message: str) -> str:
    own = _OWN_FIELD.sub(lambda found: f"the suite's {found[1] or found[2] or 'data'}", message)
    for advice, instead in _ONLY_FOR_TRAINING.items():
        own = re.sub(advice, instead, own)
    return f"In the suite {suite.name}: {own.replace('. the suite', '. The suite')}"
