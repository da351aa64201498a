"""The driver's side of a BatchInference. Whatever can fail cheaply comes before any weights."""

import logging
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import islice

from tunewright_api.run import Run
from tunewright_api.status import JobWarning, Results
from tunewright_trainer.data.issues import RowWarnings
from tunewright_trainer.errors import JobError
from tunewright_trainer.inference.output.stats import failures_among
from tunewright_trainer.inference.pacing import work_items
from tunewright_trainer.inference.plan import InferencePlan
from tunewright_trainer.inference.progress import ProgressTracker
from tunewright_trainer.jobs.least_room import room_to_answer
from tunewright_trainer.runtime import cluster, hardware
from tunewright_trainer.runtime.cluster import Connect
from tunewright_trainer.runtime.reporting import Reporter
from tunewright_trainer.storage.run_directory import RESULT_FILE, RunDirectory

log = logging.getLogger(__name__)

_PREFLIGHT_ROWS = 8192


def infer(run: Run, directory: RunDirectory, reporter: Reporter, connect: Connect) -> Results:
    reporter.stage("PreparingData")
    plan = InferencePlan.of(run, directory)
    prompt_warnings = RowWarnings()
    first = islice(plan.requests(plan.request_builder(), prompt_warnings), _PREFLIGHT_ROWS)
    plan.ensure_few_failed(failures_among(first))
    if plan.spec.generation.engine == "vllm" and not find_spec("vllm"):
        message = (
            "The engine vllm needs vLLM. Run the job in the cuda-vllm image, or use transformers."
        )
        raise JobError("LibraryMissing", message)

    tracker = ProgressTracker(plan, reporter)
    has_work = tracker.refresh("LoadingModel")
    reporter.warn(
        [*_parts_lost(directory, tracker.left), *plan.warnings, *prompt_warnings.summary()]
    )
    if has_work:
        with connect():
            _generate(run, plan, tracker)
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


def _generate(run: Run, plan: InferencePlan, tracker: ProgressTracker) -> None:
    directory, spec = plan.parts.directory, plan.spec
    # These import Ray, so they come after its start.
    from tunewright_trainer.inference.launch import pipeline, run_pipeline

    if spec.generation.engine == "vllm":
        from tunewright_trainer.inference.vllm import pipeline

    precision = hardware.pin_precision(directory, spec.generation.precision, spec.compute)
    room, source = room_to_answer(run, plan, precision), plan.model.base.source

    def check() -> None:  # one task for all, as each costs a new process
        directory.ensure_shared()
        room.ensure_memory()
        room.ensure_download(source)

    cluster.on_each_node(check)
    weights = plan.model.fetch(lambda download: cluster.on_each_node(download)[0])
    while tracker.left:
        work = work_items(tracker.left, plan.bounds, spec.compute.replicas)
        run_pipeline(pipeline(plan, weights, precision, work), tracker.update)
        tracker.refresh("Generating")
