"""The driver's side of a BatchInference. Whatever can fail cheaply comes before any weights."""

import logging
import time
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from itertools import islice

from tunewright_api.inference import InferenceMetrics, RowCounts
from tunewright_api.run import Run
from tunewright_api.status import JobWarning, Progress, Results
from tunewright_trainer import cluster, hardware
from tunewright_trainer.acceleration.choice import Choice, most_telling
from tunewright_trainer.data.warnings import RowWarnings
from tunewright_trainer.driver import Connect
from tunewright_trainer.errors import JobError
from tunewright_trainer.inference.answering import Done
from tunewright_trainer.inference.pacing import tickets
from tunewright_trainer.inference.parts import gaps
from tunewright_trainer.inference.plan import Plan
from tunewright_trainer.inference.scoring import Tally, failures_among
from tunewright_trainer.reporting import Reporter
from tunewright_trainer.rundir import RESULT_FILE, RunDirectory

log = logging.getLogger(__name__)

_ROWS_TRIED_FIRST = 8192
_PIPELINES = {"transformers": "launch", "vllm": "vllm"}


def infer(run: Run, directory: RunDirectory, reporter: Reporter, connect: Connect) -> Results:
    reporter.stage("PreparingData")
    plan = Plan.of(run, directory)
    of_prompts = RowWarnings()
    first = islice(plan.requests(plan.prompter(), of_prompts), _ROWS_TRIED_FIRST)
    plan.ensure_few_failed(failures_among(first))
    if plan.spec.generation.engine == "vllm" and not find_spec("vllm"):
        message = (
            "The engine vllm needs vLLM. Run the job in the cuda-vllm image, or use transformers."
        )
        raise JobError("LibraryMissing", message)

    meter = _Meter(plan, reporter)
    has_work = meter.take_stock("LoadingModel")
    reporter.warn([*_parts_lost(directory, meter.left), *plan.warnings, *of_prompts.summary()])
    if has_work:
        with connect():
            _answer(plan, meter)
    reporter.update(output_uri=plan.parts.folder.uri)
    reporter.stage("Done")
    return reporter.results


def _parts_lost(directory: RunDirectory, left: list[range]) -> Iterator[JobWarning]:
    if left and (directory / RESULT_FILE).is_file():
        yield JobWarning.of(
            "PartsRewritten",
            f"The job had finished, but the parts with {sum(map(len, left)):,} row(s) were missing "
            f"or changed, so those are answered again. A changed part is kept in "
            f"{(directory / 'replaced').uri}.",
        )


def _answer(plan: Plan, meter: "_Meter") -> None:
    from tunewright_trainer.inference.launch import follow  # imports Ray, so after its start

    directory, spec = plan.parts.directory, plan.spec
    pipeline = import_module(f"{__package__}.{_PIPELINES[spec.generation.engine]}").pipeline
    cluster.on_each_node(directory.ensure_shared)
    precision = hardware.pin_precision(directory, spec.generation.precision, spec.compute)
    weights = plan.subject.fetch(lambda download: cluster.on_each_node(download)[0])
    while meter.left:
        work = tickets(meter.left, plan.bounds, spec.compute.processes)
        follow(pipeline(plan, weights, precision, work), meter.hear)
        meter.take_stock("Generating")


class _Meter:
    """Keeps the status up with what is stored."""

    def __init__(self, plan: Plan, reporter: Reporter) -> None:
        self._plan, self._reporter, self._tally = plan, reporter, Tally()
        self._began: float | None = None
        self._new_rows, self._rate = 0, 0.0
        self._choice: Choice | None = None
        self.left: list[range] = []

    def take_stock(self, stage: str) -> bool:
        """Goes by the files alone. Returns whether rows are left."""
        stored = self._plan.parts.stored()
        self._tally, self.left = self._plan.parts.tally(stored), gaps(stored, self._plan.total)
        self._report(stage)
        return bool(self.left)

    def hear(self, done: Done) -> None:
        now = time.perf_counter()
        self._began = min(self._began or now, now - done.seconds)
        self._tally += done.tally
        self._choice = most_telling([self._choice, done.acceleration])
        self._new_rows += done.tally.rows
        self._rate = self._new_rows and self._new_rows / (now - self._began)
        self._report("Generating")

    def _report(self, stage: str) -> None:
        tally, total, rate = self._tally, self._plan.total, self._rate
        self._reporter.update(
            progress=Progress.of(
                stage, tally.rows, total, (total - tally.rows) / rate if rate else None
            ),
            acceleration=self._choice.status if self._choice else None,
            rows=RowCounts(
                total=total,
                succeeded=tally.rows - tally.failed,
                failed=tally.failed,
                cut_short=tally.cut_short or None,
                unspellable=tally.unspellable or None,
                scored=tally.scored or None,
            ),
            metrics=InferenceMetrics(
                exact_match=round(tally.exact / tally.scored, 6) if tally.scored else None,
                rouge_l=round(tally.rouge / tally.scored, 6) if tally.scored else None,
                rows_per_second=round(rate, 3) or None,
            ),
        )
        log.info("%s", self._reporter.results.describe())
        self._plan.ensure_few_failed(tally)
