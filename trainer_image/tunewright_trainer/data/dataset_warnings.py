"""What is valid but probably not meant in a job's data as a whole, such as eval rows that are
also trained on.
"""

import re
from collections.abc import Iterable, Iterator
from os.path import commonprefix

import numpy as np
import pyarrow as pa

from tunewright_api.finetune import DataSummary
from tunewright_api.spec.data import TEMPLATE_PART, Data
from tunewright_api.spec.source import Source
from tunewright_api.status import JobWarning
from tunewright_trainer.data.formats.layout import Layout
from tunewright_trainer.data.issues import (
    BlockingJobWarning,
    Issue,
    RowLocation,
    blocking_if,
    quoted,
)
from tunewright_trainer.data.readers.rows import fold
from tunewright_trainer.data.sources.files import FileListing
from tunewright_trainer.data.split import HoldOut
from tunewright_trainer.data.tokenizing.origins import TracedRows, places_of

_SPLIT = re.compile(
    r"(?<![a-z])(?:(?P<train>train(ing)?)|(?P<test>test(ing)?)"
    r"|(?P<validation>validation|valid|val|dev|eval(uation)?))(?:set|data)?(?![a-z])"
)
"""As `datasets` tells a file's split by its path."""
_HELD_OUT = re.compile(r"(^|/)(test|validation|valid|val|eval)([-_]?(set|data))?[-_\d]*[./]")
"""A file or folder that is named for nothing else."""
_NOTABLE = 0.1
"""Of the rows. Fewer are only counted."""


def pooled_splits(source: Source, listing: FileListing, role: str) -> Iterator[JobWarning]:
    if source.on_hub and source.uri.removeprefix("hf://datasets/").rstrip("/").count("/") < 2:
        return  # the data set's card says which files make the split
    uris = [file.uri for file in listing.files]
    folder = commonprefix(uris).rpartition("/")[0]  # noqa: RUF071 (URIs are no paths)
    examples: dict[str | None, str] = {}
    names = [uri.removeprefix(folder).lstrip("/") for uri in uris]
    unnamed = []
    for name in names:
        if found := [*_SPLIT.finditer(name.lower())]:
            examples.setdefault(found[-1].lastgroup, name)
        else:
            unnamed.append(name)
    held_out = [name for name in names if _HELD_OUT.search(name.lower())]
    if role not in ("eval", "test", "input") and held_out and unnamed:
        examples = {"train": unnamed[0], "test": held_out[0]}
    if len(examples) > 1:
        others = ", and give the others to data.eval, data.test or data.mix" * (role == "train")
        pooled = JobWarning.of(
            "SplitsPooled",
            f"data.{role} reads files of several splits as one: {', '.join(examples.values())}. "
            f"Name one split's files in its uri{others}.",
        )
        # Among many files that are named for their subjects, such a word is a subject too.
        yield blocking_if(held_out or 2 * len(unnamed) <= len(names), pooled)


def copied_column(layout: Layout) -> str | None:
    """The column that is the whole answer, if it is in the prompt too."""
    template, answer = layout.prompt_template, layout.answer_column
    if whole := TEMPLATE_PART.fullmatch((layout.completion_template or "").strip()):
        answer = whole[1]
    in_prompt = TEMPLATE_PART.findall(template) if template else layout.columns[:1]
    return answer if answer and fold(answer) in map(fold, in_prompt) else None


def answer_in_prompt(layout: Layout) -> Iterator[JobWarning]:
    template = layout.prompt_template
    if not layout.completion_template and (answer := copied_column(layout)):
        yield BlockingJobWarning.of(
            "AnswerInPrompt",
            f"The answer's column {quoted(answer)} is also in the prompt, so the model would learn "
            f"to copy it. Take it out of data.{'promptTemplate' if template else 'columns.prompt'}."
            " If copying is the task, name the answer in data.completionTemplate instead.",
        )


def without_wording(trained: Layout, own: Layout, role: str) -> Iterator[JobWarning]:
    """For `data.eval` or `data.test`, whose columns may be others than those of the template."""
    has_wording = not TEMPLATE_PART.fullmatch(trained.prompt_template or "{prompt}")
    if has_wording and not own.prompt_template and own.format != "chat":
        yield BlockingJobWarning.of(
            "PromptDiffers",
            f"The rows of data.{role} would be asked without the data.promptTemplate that the "
            f"model is trained with. Write it with their columns as data.{role}.promptTemplate.",
        )


def conflicting_answers(origins: pa.Table) -> Iterator[JobWarning]:
    prompts, answers = origins["prompt"].to_numpy(), origins["answer"].to_numpy()
    _, firsts, groups = np.unique(prompts, return_index=True, return_inverse=True)
    if len(differing := np.flatnonzero(answers != answers[firsts[groups]])):
        first, second = places_of(origins, [firsts[groups[differing[0]]], differing[0]])
        yield JobWarning.of(
            "ConflictingAnswers",
            f"{len(np.unique(groups[differing])):,} prompt(s) have different answers in different "
            f"rows, such as {first} and {second.within_file if second.uri == first.uri else second}"
            ". Unless each answer is right, correct the rows, or add what tells them apart to the "
            "prompt.",
        )


def hold_out_size(data: Data, wanted: tuple[int, int], held: HoldOut) -> Iterator[JobWarning]:
    """A share need not be exact."""
    sets = zip(held._fields, (data.eval_rows, data.test_rows), wanted, map(len, held), strict=True)
    for name, is_exact, count, found in sets:
        if abs(found - count) > (0 if is_exact else max(2, count // 4)):
            yield JobWarning.of(
                "HoldOutResized",
                f"{found:,} {name} rows are held out and not {count:,}, so that rows with the same "
                f"{data.group_by or 'prompt'} stay together. Remove the duplicates, or "
                f"give data.{name} its own file.",
            )


def prompts_on_both_sides() -> JobWarning:
    return JobWarning.of(
        "EvalOverlap",
        "There are too few different prompts to hold some out entirely, so held-out rows share a "
        "prompt or their first turns with training rows, and they look too good. Add rows, "
        "or set data.eval.",
    )


def images_on_both_sides() -> JobWarning:
    return JobWarning.of(
        "EvalOverlap",
        "There are too few different images to hold some out entirely, so held-out rows are about "
        "images that are trained on, and say nothing of new ones. Add images, set data.eval, "
        "or name the column that tells the documents apart as data.groupBy.",
    )


def of_counts(
    summary: DataSummary, rows_read: int, truncation_reason: str, *, limit_is_set: bool
) -> Iterator[JobWarning]:
    def share(rows: int | None) -> str | None:
        return f"{rows:,} of {rows_read:,} rows" if rows and rows >= _NOTABLE * rows_read else None

    where = "`tunewright check` and data/issues.jsonl in the run directory list them."
    if some := share(summary.truncated_rows):
        truncated = JobWarning.of(
            "RowsTruncated",
            f"{some} are truncated, since {truncation_reason}. The model learns neither their end "
            "nor to stop there. Raise that limit under data, or set it as it is to have them cut.",
        )
        yield blocking_if(2 * summary.truncated_rows > rows_read and not limit_is_set, truncated)
    if some := share(summary.dropped_rows):
        yield JobWarning.of("RowsDropped", f"{some} are dropped. {where}")
    if some := share(summary.unspellable_rows):
        yield JobWarning.of(
            "UnknownTokens",
            f"{some} have characters that become the tokenizer's unknown token. Choose a model "
            f"whose tokenizer has them. {where}",
        )
    if rows := summary.overlapping_rows:
        yield JobWarning.of(
            "EvalOverlap",
            f"{rows:,} eval or test row(s) are also trained on, so they look too good. {where}",
        )


def prompts_in_mix(mix: dict[str, TracedRows], held_out: TracedRows) -> Iterator[JobWarning]:
    """Rows are held out of `data.train` by their prompts, which another source may have too."""
    for role in sorted(mix):
        if count := int(np.isin(held_out.hashes("prompt"), mix[role].hashes("prompt")).sum()):
            yield JobWarning.of(
                "EvalOverlap",
                f"{count} held-out row(s) have a prompt that data.{role} trains on, so the loss "
                "is too low. Remove those prompts from it, or set data.eval.",
            )


def overlaps(train: Iterable[TracedRows], held_out: TracedRows, name: str) -> Iterator[Issue]:
    """The held-out rows whose tokens are also those of a training row.

    Under `concatenate` documents are compared, and each belongs to the block in which it begins.
    """
    suspects, twins = held_out.hashes("tokens"), dict[int, RowLocation]()
    for source in train if len(suspects) else ():
        shared, firsts, _ = np.intersect1d(source.hashes("tokens"), suspects, return_indices=True)
        twins = dict(zip(shared.tolist(), source.places(firsts), strict=True)) | twins
    for place, own in zip(held_out.places(), suspects.tolist(), strict=True):
        if own in twins:
            yield Issue(place, "overlapping", f"this {name} row is also trained on: {twins[own]}")
