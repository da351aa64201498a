"""Sends MLflow what it lacks of some pages."""

import json
import logging
import os
import time
from dataclasses import dataclass
from typing import Any

from tunewright_api.finetune import Tracked
from tunewright_api.run import Run, digest
from tunewright_api.spec.tracking import Mlflow
from tunewright_api.status import shorten
from tunewright_trainer.tracking.pages import Page

log = logging.getLogger(__name__)

_KEY_TAG = "tunewright.key"
_CLIENT_SETTINGS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # the next round is the retry
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
}


@dataclass
class _Copy:
    run_id: str
    sent: dict[str, int]
    """The last step that MLflow has of each curve."""
    closed_as: str | None = None


class Mirror:
    def __init__(self, run: Run, settings: Mlflow) -> None:
        self._run, self._settings = run, settings
        self._copies: dict[str | None, _Copy] = {}
        """By a child's name, and the job's own under None."""
        self.state = Tracked()

    def catch_up(self, job: Page, children: list[Page]) -> None:
        """Never raises."""
        try:
            client = self._client()
            self._update(client, job, None)
            for child in children:
                self._update(client, child, child.name)
            self.state = self.state.but(problem=None)
        except Exception as error:
            if self.state.problem is None:
                log.warning("MLflow is behind, and training goes on: %s", error)
            self.state = self.state.but(problem=shorten(f"{type(error).__name__}: {error}", 500))

    def _client(self) -> Any:
        os.environ.update(_CLIENT_SETTINGS | dict(os.environ))
        from mlflow import MlflowClient

        return MlflowClient(self._settings.tracking_uri)

    def _update(self, client: Any, page: Page, child: str | None) -> None:
        if child not in self._copies:
            self._copies[child] = self._open(client, page, child)
            self.state = self.state.but(run_id=self._copies[None].run_id)
        if (copy := self._copies[child]).closed_as == page.status:
            return
        _send(client, copy, page)
        if page.status == "RUNNING":
            client.update_run(copy.run_id, page.status)
        else:
            client.set_terminated(copy.run_id, page.status)
        copy.closed_as = None if page.status == "RUNNING" else page.status

    def _open(self, client: Any, page: Page, child: str | None) -> _Copy:
        from mlflow.entities import Param

        key = digest(self._run.namespace, self._run.uri, *filter(None, [child]))
        tags = {_KEY_TAG: key, "tunewright.runUri": page.folder.uri}
        if child:
            tags["mlflow.parentRunId"] = self._copies[None].run_id
        known = client.get_experiment_by_name(name := self._settings.experiment)
        experiment = known.experiment_id if known else client.create_experiment(name)
        found = client.search_runs([experiment], f"tags.`{_KEY_TAG}` = '{key}'")
        record = found[0] if found else client.create_run(experiment, None, tags, page.name)
        run_id = str(record.info.run_id)
        new = {k: v for k, v in page.parameters.items() if k not in record.data.params}
        client.log_batch(run_id, params=[Param(*item) for item in new.items()])
        sent = {
            curve: max(point.step for point in client.get_metric_history(run_id, curve))
            for curve in record.data.metrics
        }
        return _Copy(run_id, sent)


def _send(client: Any, copy: _Copy, page: Page) -> None:
    from mlflow.entities import Metric, RunTag

    file, now = page.folder / "metrics.jsonl", int(time.time() * 1000)
    lines = [json.loads(line) for line in file.read().splitlines()] if file.is_file() else []
    points = {
        (curve, line["step"]): value
        for line in [*lines, page.final][::-1]  # of two values for one step, the unrounded one
        for curve, value in line.items()
        if curve != "step" and value is not None and line["step"] > copy.sent.get(curve, -1)
    }
    client.log_batch(
        copy.run_id,
        metrics=[Metric(curve, value, now, step) for (curve, step), value in points.items()],
        tags=[RunTag(f"tunewright.{name}", value) for name, value in page.tags.items()],
    )
    copy.sent |= dict(sorted(points))
