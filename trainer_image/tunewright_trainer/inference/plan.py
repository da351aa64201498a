"""All that is checked and settled without the model's weights."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import cast

import pyarrow as pa

from tunewright_api.inference import InferenceSpec
from tunewright_api.run import Run
from tunewright_api.status import JobWarning, shorten
from tunewright_trainer import inputs
from tunewright_trainer.data.layout import Layout
from tunewright_trainer.data.locating import sources
from tunewright_trainer.data.prompts import PromptFormat, system_digests
from tunewright_trainer.data.reading.reader import ROWS_TO_DETECT_BY
from tunewright_trainer.data.trained_format import of_unknown_prompt, prompts_differ
from tunewright_trainer.data.warnings import RowWarnings
from tunewright_trainer.errors import JobError
from tunewright_trainer.inference import adapters
from tunewright_trainer.inference.engines.decoding import Answer, Request
from tunewright_trainer.inference.model import Found, Subject
from tunewright_trainer.inference.parts import Parts
from tunewright_trainer.inference.prompting import Prompter
from tunewright_trainer.inference.questions import Asker
from tunewright_trainer.inference.scoring import Tally
from tunewright_trainer.inference.staging import Rows, Staged, read_chunk, stage
from tunewright_trainer.rundir import RunDirectory
from tunewright_trainer.sources import Source
from tunewright_trainer.training.rehearsal import OVERFLOW_IN_FP16

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """It is small, so that it can be sent to the workers."""

    spec: InferenceSpec
    subject: Subject
    parts: Parts
    bounds: list[int]
    """The first row of each staged chunk, and the number of rows."""
    layout: Layout
    columns: pa.Schema
    warnings: tuple[JobWarning, ...]

    @classmethod
    def of(
        cls,
        run: Run,
        directory: RunDirectory,
        *,
        checking: bool = False,
        trained: PromptFormat | None = None,
    ) -> "Plan":
        """When `checking`, not even an adapter's weights are read, and the prompt format may be
        one that is yet to be `trained`."""
        spec = cast(InferenceSpec, run.spec)
        parts = Parts(directory, spec.output.format)
        fingerprints = inputs.pin(run, directory, begun=(begun := bool(parts.stored())))

        def pin(role: str, source: Source) -> Found:
            if source.folder and source.name not in fingerprints:  # such as an adapter's own base
                found = {source.name: str(source.version)}
                if begun:
                    inputs.ensure_unchanged(directory.pinned(f"{role}Folder"), found)
                directory.pin(f"{role}Folder", found)
            return Found(*inputs.pin_model(source, directory, f"{role}Commit"))

        subject = Subject.of(spec.model, run, fingerprints, pin)
        subject, model = replace(subject, trained=trained or subject.trained), subject.settings()
        _rehearse(spec, subject)
        if subject.adapter:
            adapters.ensure_fits(*subject.adapter, model, with_weights=not checking)

        if (staged := Staged.of_whole(directory / "data")) is None:
            source, layout = spec.data.input, subject.trained.layout if subject.trained else None
            listing = sources.list_files(source, "input", run, fingerprints[sources.key_of(source)])
            if listing.skipped:
                log.info("Not read in data.input: %s", shorten(", ".join(listing.skipped)))
            asker = Asker(spec.data, layout, encoder_decoder=model.config.is_encoder_decoder)
            staged = stage(source, listing, asker, directory / "data")
            directory.ensure_current()
            staged.save(directory / "data")
        first = read_chunk(directory / "data", 0).within(range(ROWS_TO_DETECT_BY)).questions()
        systems = system_digests(each.sample for each in first if each.sample)
        warnings = [*staged.warnings, *prompts_differ(subject.trained, staged.layout, systems)]
        if subject.trained is None:
            found = subject.adapter or subject.base
            warnings += of_unknown_prompt(found.folder, found.source.name)
        plan = cls(spec, subject, parts, staged.bounds, staged.layout, staged.columns, (*warnings,))
        plan.ensure_few_failed(Tally(failed=staged.unusable, first_error=staged.first_unusable))
        return plan

    @property
    def total(self) -> int:
        return self.bounds[-1]

    def chunk(self, first: int) -> Rows:
        return read_chunk(self.parts.directory / "data", first)

    def prompter(self) -> Prompter:
        return Prompter.of(self.spec, self.subject, self.layout)

    def requests(
        self, prompter: Prompter, warnings: RowWarnings | None = None
    ) -> Iterator[Request | Answer]:
        """Those of every row, in order."""
        for first in self.bounds[:-1]:
            yield from prompter.requests(self.chunk(first), warnings)

    def ensure_few_failed(self, tally: Tally) -> None:
        generation = self.spec.generation
        allowed = generation.failures_allowed(self.total)
        if tally.failed > allowed and tally.first_error:
            index, error = tally.first_error
            raise JobError(
                "TooManyFailedRows",
                f"{tally.failed} row(s) of {self.total} have failed, and generation.maxFailedRows "
                f"({generation.max_failed_rows}) allows {allowed}. The first has the row_index "
                f"{index}: {error}. Mend those rows, or start a job that allows more.",
            )


def _rehearse(spec: InferenceSpec, subject: Subject) -> None:
    config, adapter = subject.settings().config, subject.adapter_settings()
    if spec.generation.precision == "fp16" and config.model_type in OVERFLOW_IN_FP16:
        message = f"{subject.base.source.name} overflows in fp16. Remove generation.precision."
        raise JobError("PrecisionUnsupported", message)
    if spec.generation.engine == "vllm":
        beyond = {
            "an encoder-decoder model": config.is_encoder_decoder,
            "a DoRA adapter": adapter.get("use_dora"),
            "an adapter with modules_to_save": adapter.get("modules_to_save"),
            "an adapter with several alphas or ranks": adapter.get("alpha_pattern")
            or adapter.get("rank_pattern"),
            "an adapter on a quantized base": subject.quantization,
        }
        if what := next(filter(beyond.get, beyond), None):
            message = f"vllm cannot run {what}. Use the engine transformers, or a merged model."
            raise JobError("ModelUnsupported", message)
    if subject.quantization and not find_spec("bitsandbytes"):
        message = "A QLoRA adapter needs bitsandbytes. Install tunewright[qlora], or use our image."
        raise JobError("LibraryMissing", message)
