"""Mirrors a run to MLflow, from a thread of the driver that nothing waits for but the very end.

`metrics.jsonl` is the truth, and each round sends whatever MLflow lacks of it. So an outage loses
nothing, and a resumed job goes on in the same MLflow run, which it finds by a tag.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import cast

from tunewright_api.finetune import FineTuneSpec, Tracked
from tunewright_api.report import Retry
from tunewright_api.run import Run
from tunewright_api.status import Results
from tunewright_trainer.errors import failure_of
from tunewright_trainer.rundir import RunDirectory
from tunewright_trainer.tracking.mirror import Mirror
from tunewright_trainer.tracking.pages import Page, page_of_job

SECONDS_BETWEEN_ROUNDS = 15


@contextmanager
def tracking(
    run: Run,
    directory: RunDirectory,
    results: Callable[[], Results],
    children: Callable[[], list[Page]] = list,
) -> Iterator[Callable[[], Tracked | None]]:
    """Yields a way to ask how the mirror stands."""
    if (settings := cast(FineTuneSpec, run.spec).tracking.mlflow) is None:
        yield lambda: None
        return
    mirror, ended, outcome = Mirror(run, settings), threading.Event(), "KILLED"

    def catch_up(status: str) -> None:
        mirror.catch_up(page_of_job(run, directory.root, results(), status), children())

    def follow() -> None:
        catch_up("RUNNING")
        while not ended.wait(SECONDS_BETWEEN_ROUNDS):
            catch_up("RUNNING")

    (thread := threading.Thread(target=follow)).start()
    try:
        yield lambda: mirror.state
        outcome = "FINISHED"
    except Exception as error:
        outcome = "KILLED" if failure_of(error).retry is Retry.FREE else "FAILED"
        raise
    finally:
        ended.set()
        thread.join()
        catch_up(outcome)
