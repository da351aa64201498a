"""Mirrors a run to MLflow, from a thread of the driver that nothing waits for but the very end.

`metrics.jsonl` is the truth, and each round sends whatever MLflow lacks of it. So an outage loses
nothing, and a resumed job goes on in the same MLflow run, which it finds by a tag.
"""

import json
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

from tunewright_api.base import Json
from tunewright_api.finetune import FineTuneResults, FineTuneSpec, Tracked
from tunewright_api.report import Retry
from tunewright_api.run import Run, digest
from tunewright_api.spec.tracking import Mlflow
from tunewright_api.status import shorten
from tunewright_trainer.errors import failure_of
from tunewright_trainer.rundir import RunDirectory

log = logging.getLogger(__name__)

SECONDS_BETWEEN_ROUNDS = 15
_KEY_TAG = "tunewright.key"
_LONGEST_PARAMETER = 6000
_CLIENT_SETTINGS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # the next round is the retry
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
}


@contextmanager
def tracking(
    run: Run, directory: RunDirectory, results: Callable[[], FineTuneResults]
) -> Iterator[Callable[[], Tracked | None]]:
    """Yields a way to ask how the mirror stands."""
    if (settings := cast(FineTuneSpec, run.spec).tracking.mlflow) is None:
        yield lambda: None
        return
    mirror, ended, outcome = Mirror(run, directory, settings), threading.Event(), "KILLED"

    def follow() -> None:
        mirror.catch_up(results(), "RUNNING")
        while not ended.wait(SECONDS_BETWEEN_ROUNDS):
            mirror.catch_up(results(), "RUNNING")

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
        mirror.catch_up(results(), outcome)


class Mirror:
    def __init__(self, run: Run, directory: RunDirectory, settings: Mlflow) -> None:
        self._run, self._directory, self._settings = run, directory, settings
        self._sent: dict[str, int] = {}
        """The last step that MLflow has of each curve."""
        self.state = Tracked()

    def catch_up(self, results: FineTuneResults, status: str) -> None:
        """Never raises."""
        try:
            client = self._client()
            run_id = self.state.run_id or self._open(client)
            self.state = self.state.but(run_id=run_id)
            self._send(client, run_id, results)
            if status == "RUNNING":
                client.update_run(run_id, status)
            else:
                client.set_terminated(run_id, status)
            self.state = Tracked(run_id=run_id)
        except Exception as error:
            if self.state.problem is None:
                log.warning("MLflow is behind, and training goes on: %s", error)
            self.state = self.state.but(problem=shorten(f"{type(error).__name__}: {error}", 500))

    def _client(self) -> Any:
        os.environ.update(_CLIENT_SETTINGS | dict(os.environ))
        from mlflow import MlflowClient

        return MlflowClient(self._settings.tracking_uri)

    def _open(self, client: Any) -> str:
        from mlflow.entities import Param

        name, key = self._settings.experiment, digest(self._run.namespace, self._run.uri)
        known = client.get_experiment_by_name(name)
        experiment = known.experiment_id if known else client.create_experiment(name)
        found = client.search_runs([experiment], f"tags.`{_KEY_TAG}` = '{key}'")
        tags = {_KEY_TAG: key, "tunewright.runUri": self._directory.root.uri}
        record = found[0] if found else client.create_run(experiment, None, tags, self._run.name)
        run_id = str(record.info.run_id)
        new = {k: v for k, v in _parameters(self._run).items() if k not in record.data.params}
        client.log_batch(run_id, params=[Param(*item) for item in new.items()])
        for curve in record.data.metrics:
            self._sent[curve] = max(m.step for m in client.get_metric_history(run_id, curve))
        return run_id

    def _send(self, client: Any, run_id: str, results: FineTuneResults) -> None:
        from mlflow.entities import Metric, RunTag

        file, now = self._directory / "metrics.jsonl", int(time.time() * 1000)
        lines = [json.loads(line) for line in file.read().splitlines()] if file.is_file() else []
        if results.complete and results.metrics and results.progress:
            final = results.metrics.to_json()
            final["bestEvalLoss"] = final.pop("evalLoss", None)
            lines.append({**final, "step": results.progress.completed})
        points = {
            (curve, line["step"]): value
            for line in lines[::-1]  # of two values for one step, the unrounded one
            for curve, value in line.items()
            if curve != "step" and value is not None and line["step"] > self._sent.get(curve, -1)
        }
        uris = {name: uri for name, uri in results.to_json().items() if name.endswith("Uri")}
        client.log_batch(
            run_id,
            metrics=[Metric(curve, value, now, step) for (curve, step), value in points.items()],
            tags=[RunTag(f"tunewright.{name}", uri) for name, uri in uris.items()],
        )
        self._sent |= dict(sorted(points))


def _parameters(run: Run) -> dict[str, str]:
    """What decides the result, with defaults spelt out."""
    spec = cast(FineTuneSpec, run.spec)
    training = spec.training.to_json() | {"learningRate": spec.training.peak_learning_rate}
    if spec.training.method == "full":
        del training["lora"]
    data = spec.data.essentials()
    for role, source in spec.data.sources.items():
        data[role]["uri"] = source.shown  # without the query, which may be a signature
    return dict(_flat({"model": spec.model.to_json(), "data": data, "training": training}))


def _flat(section: Json, prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in section.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            text = value if isinstance(value, str) else json.dumps(value)
            yield prefix + name, text[:_LONGEST_PARAMETER]
