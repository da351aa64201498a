"""What one worker does, with either engine. It needs no Ray."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import torch

from tunewright_trainer.acceleration.choice import PLAIN, PathChoice
from tunewright_trainer.errors import JobError
from tunewright_trainer.generation.choice import ROWS_ON_A_GPU, path_for
from tunewright_trainer.generation.classifier import ClassifierEngine
from tunewright_trainer.generation.decoding import Request
from tunewright_trainer.generation.fallback import FallbackEngine
from tunewright_trainer.generation.probabilities import complete
from tunewright_trainer.inference.output.stats import PartStats
from tunewright_trainer.inference.pacing import PartSizer, WorkItem
from tunewright_trainer.inference.plan import InferencePlan
from tunewright_trainer.models.cpu_linear import use_cpu_linear
from tunewright_trainer.models.folders import ModelFolders
from tunewright_trainer.models.prepacking import prepack_weights
from tunewright_trainer.models.vision import Vision
from tunewright_trainer.storage.artifacts import JsonArtifact
from tunewright_trainer.storage.node_cache import NodeCache

if TYPE_CHECKING:
    from tunewright_trainer.generation.vllm import VllmEngine


class PartResult(NamedTuple):
    """What a worker reports of a part that it has stored."""

    stats: PartStats
    seconds: float
    acceleration: PathChoice | None = None


class _Fallback(JsonArtifact):
    """Tells the other workers, and later attempts on the same hardware, to take the plain path."""

    file_name = "acceleration.json"

    choice: PathChoice


class Predictor:
    """Holds the model, and writes the predictions for ranges of rows."""

    def __init__(
        self, plan: InferencePlan, weights: ModelFolders, precision: str, *devices: torch.device
    ) -> None:
        self._plan, self._request_builder = plan, plan.request_builder()
        self._answer_part = plan.answer_with and plan.answer_with(self._request_builder)
        rows = plan.spec.compute.micro_batch_size
        # A GPU takes about as long for a few rows as for a full batch.
        self._sizer = PartSizer(rows or ROWS_ON_A_GPU) if devices[0].type == "cuda" else PartSizer()
        self._engine: FallbackEngine | VllmEngine | ClassifierEngine
        try:
            if plan.spec.generation.engine == "vllm":
                self._engine = self._start_vllm(weights, precision)
            elif plan.prompts.head:
                model = weights.load(precision, *devices)
                self._engine = ClassifierEngine(model, plan.spec.compute.acceleration, rows)
            else:
                model = weights.load(precision, *devices)
                wanted = plan.spec.compute.acceleration
                if processor := plan.processor():
                    cache = NodeCache(plan.job_directory or plan.parts.directory.root)
                    model.vision = Vision(model, processor, precision, cache)
                choice = path_for(model, wanted)
                if choice.path != PLAIN:
                    prepack_weights(model)
                if processor and wanted != "none" and model.device.type == "cpu":
                    use_cpu_linear(model)  # for the tower, which takes most of the time
                decoding = self._request_builder.decoding
                self._engine = FallbackEngine(model, decoding, choice, rows, frozen=True)
        except torch.OutOfMemoryError as error:
            fix = "Raise compute.gpusPerModel, or choose larger ones"
            raise _out_of_memory(fix, error) from error
        self._follow_other_workers()

    def ready(self) -> PartResult:
        """An empty result, which reports that the model is loaded."""
        return PartResult(PartStats(), 0, self._engine.choice)

    def answer(self, work_item: WorkItem) -> Iterator[PartResult]:
        plan, builder, left = self._plan, self._request_builder, work_item.rows
        chunk = plan.chunk(work_item.chunk)
        while left:
            began, rows = time.perf_counter(), chunk.within(self._sizer.next_of(left))
            asked = list(builder.requests(rows.indices, inputs := rows.inputs()))
            requests = [each for each in asked if isinstance(each, Request)]
            with self._generating():
                if self._answer_part:
                    answers = self._answer_part(self._engine, rows)
                else:
                    complete(self._engine, requests)
                    answers = builder.answers(inputs, asked)
            unknown = builder.with_unknown_tokens(asked)
            stats = plan.parts.write(rows, answers, plan.columns, unknown)
            seconds, left = time.perf_counter() - began, left[len(asked) :]
            if requests:
                self._sizer.took(len(requests), seconds)
            yield PartResult(stats, seconds, self._engine.choice)

    def _start_vllm(self, weights: ModelFolders, precision: str) -> "VllmEngine":
        from tunewright_trainer.generation.vllm import VllmEngine

        spec, builder = self._plan.spec, self._request_builder
        most = builder.longest + spec.generation.max_new_tokens
        bound = min(most, builder.context or most) if spec.data.max_length else None
        differs = self._plan.prompts.max_pixels or self._plan.model.processor_folder
        limited = self._plan.processor() if differs else None
        return VllmEngine(weights, builder.decoding, spec.compute, precision, bound, limited)

    @contextmanager
    def _generating(self) -> Iterator[None]:
        self._follow_other_workers()
        before = self._engine.choice
        try:
            yield
        except torch.OutOfMemoryError as error:
            raise _out_of_memory("Choose larger ones, or lower data.maxLength", error) from error
        if self._engine.choice != before:
            _Fallback(choice=self._engine.choice).save(self._plan.parts.directory.root)

    def _follow_other_workers(self) -> None:
        if isinstance(self._engine, FallbackEngine) and (own := self._engine.choice).path != PLAIN:
            stored = _Fallback.load(self._plan.parts.directory.root)
            if stored and stored.choice.hardware == own.hardware:
                self._engine.take(stored.choice)


def _out_of_memory(fix: str, error: Exception) -> JobError:
    return JobError("GpuOutOfMemory", f"A GPU ran out of memory. {fix}. ({error})")
