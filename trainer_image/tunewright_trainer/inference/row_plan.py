"""The staged rows of a BatchInference and its output, whichever model answers."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import pyarrow as pa

from tunewright_api.inference import InferenceSpec
from tunewright_api.run import Run
from tunewright_api.status import JobWarning, shorten
from tunewright_trainer.data.dataset_warnings import pooled_splits
from tunewright_trainer.data.formats.layout import Layout
from tunewright_trainer.data.formats.row_images import ImageOptions, TakenBy, empty_column
from tunewright_trainer.data.issues import enforced
from tunewright_trainer.data.sources.listing import key_of, list_files
from tunewright_trainer.errors import JobError
from tunewright_trainer.inference.inputs import PromptBuilder
from tunewright_trainer.inference.output import turns
from tunewright_trainer.inference.output.parts import Parts
from tunewright_trainer.inference.output.stats import PartStats
from tunewright_trainer.inference.staging import StagedInput, StagedRows, read_chunk, stage
from tunewright_trainer.metrics.scoring import Question
from tunewright_trainer.storage.run_directory import RunDirectory

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RowPlan:
    """It is small, so that it can be sent to the workers."""

    spec: InferenceSpec
    parts: Parts
    bounds: list[int]
    """The first row of each staged chunk, and the number of rows."""
    layout: Layout
    columns: pa.Schema
    warnings: tuple[JobWarning, ...]

    @property
    def total(self) -> int:
        return self.bounds[-1]

    def chunk(self, first: int) -> StagedRows:
        return read_chunk(self.parts.directory / "data", first)

    def questions(self) -> Iterator[Question]:
        for first in self.bounds[:-1]:
            yield from turns.questions(
                self.chunk(first), self.layout, self.spec.data.columns.reference
            )

    def ensure_few_failed(self, stats: PartStats) -> None:
        generation = self.spec.generation
        allowed = generation.failures_allowed(self.total)
        if stats.failed > allowed and stats.first_error:
            index, error = stats.first_error
            raise JobError(
                "TooManyFailedRows",
                f"{stats.failed} row(s) of {self.total} have failed, and generation.maxFailedRows "
                f"({generation.max_failed_rows}) allows {allowed}. The first has the row_index "
                f"{index}: {error}. Fix those rows, or start a job that allows more.",
            )


def parts_of(spec: InferenceSpec, directory: RunDirectory) -> Parts:
    prefix, keeps_turns = (
        spec.output.column_prefix or "",
        spec.evaluation or spec.generation.choices,
    )
    return Parts(directory.root, spec.output.format, directory, (), prefix, bool(keeps_turns))


def stage_input(
    run: Run,
    parts: Parts,
    fingerprints: dict[str, str],
    builder: PromptBuilder,
    taken_by: TakenBy,
    *,
    is_settled: bool,
    expects_images: bool = False,
) -> StagedInput:
    """Once it `is_settled`, what would stop a new job is only a warning."""
    spec = cast(InferenceSpec, run.spec)
    listing = list_files(source := spec.data.input, "input", run, fingerprints[key_of(source)])
    if listing.skipped:
        log.info("Not read in data.input: %s", shorten(", ".join(listing.skipped)))
    named, inherited = spec.data.columns.images, builder.image_column
    needs_column = bool(named or not (spec.data.prompt_column or spec.data.prompt_template))
    images = ImageOptions.of(
        run,
        source,
        taken_by,
        named or inherited,
        needs_column=needs_column,
        are_expected=expects_images,
    )
    staged = stage(source, listing, builder, parts.directory / "data", parts.prefix, images)
    # To answer the rows of every split is a fair wish. A score over them all is not.
    is_scored = spec.evaluation or spec.data.columns.reference
    pooled = pooled_splits(source, listing, "input")
    of_rows = enforced(staged.warnings, begun=is_settled)
    of_rows += enforced(pooled, begun=is_settled or not is_scored)
    if named and images.column and taken_by == "model" and not images.files.known:
        of_rows.append(empty_column(named))
    return staged.replace(warnings=tuple(of_rows))
