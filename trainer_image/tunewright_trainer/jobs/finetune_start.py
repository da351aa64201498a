"""Starts the workers before the driver imports transformers, so that their imports overlap."""

from contextlib import ExitStack, nullcontext

from tunewright_api.run import Run
from tunewright_api.status import Results
from tunewright_trainer.runtime.cluster import Connect
from tunewright_trainer.runtime.garbage_collection import heavy_imports
from tunewright_trainer.runtime.reporting import Reporter
from tunewright_trainer.storage.run_directory import RunDirectory


def start(run: Run, directory: RunDirectory, reporter: Reporter, connect: Connect) -> Results:
    """Only on a cluster, where Ray is up already. Elsewhere a mistake should not wait for it."""
    with ExitStack() as stack:
        started = None
        if run.report_to:
            stack.enter_context(connect())
            with heavy_imports():
                from tunewright_trainer.training.ray_train import RayTrainRun
            started, connect = stack.enter_context(RayTrainRun(run.spec.compute)), nullcontext
        with heavy_imports():
            from tunewright_trainer.jobs.finetune import fine_tune
        return fine_tune(run, directory, reporter, connect, started)
