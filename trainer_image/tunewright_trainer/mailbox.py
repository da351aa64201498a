"""Delivers reports to the job's ConfigMap, which is all that its token may touch."""

import json
import logging
import os
import ssl
import threading
import time
from http.client import HTTPException, HTTPSConnection
from pathlib import Path

from tunewright_api.base import Json
from tunewright_api.report import REPORT_KEY, Report
from tunewright_api.run import Run
from tunewright_api.status import Results

log = logging.getLogger(__name__)

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_INTERVAL = 5
_PATIENCE = 300


class Mailbox:
    """Progress is sent from a thread, so that a slow API server never holds up training."""

    def __init__(self, run: Run, account: Path = _ACCOUNT) -> None:
        self._run, self._account = run, account
        self._latest: Report[Results] | None = None
        self._news, self._closing = threading.Event(), threading.Event()
        self._courier = threading.Thread(target=self._deliver_progress, daemon=True)
        self._courier.start()

    def last_sequence(self) -> int:
        """A queue can start one attempt's driver twice, and the second must count on."""
        stored = self._insist("GET").get("data", {}).get(REPORT_KEY, "{}")
        report = json.loads(stored)
        return int(report["sequence"]) if report.get("attempt") == self._run.attempt else 0

    def send(self, report: Report[Results]) -> None:
        """A final report is delivered before this returns."""
        self._latest = report
        if report.final:
            self._closing.set()
        self._news.set()
        if report.final:
            self._courier.join()
            self._insist("PATCH", _patch(report))

    def _deliver_progress(self) -> None:
        while self._news.wait() and not self._closing.is_set():
            self._news.clear()
            try:
                if self._latest:
                    self._request("PATCH", _patch(self._latest))
            except (OSError, HTTPException) as error:
                log.warning("Could not report progress: %s", error)
                self._news.set()
            if self._closing.wait(_INTERVAL):
                return

    def _insist(self, method: str, body: Json | None = None) -> Json:
        give_up = time.monotonic() + _PATIENCE
        while True:
            try:
                return self._request(method, body)
            except (OSError, HTTPException) as error:
                if time.monotonic() > give_up:
                    raise
                log.warning("Cannot reach ConfigMap %s yet: %s", self._run.report_to, error)
                time.sleep(_INTERVAL)

    def _request(self, method: str, body: Json | None) -> Json:
        connection = HTTPSConnection(
            os.environ["KUBERNETES_SERVICE_HOST"],
            int(os.environ["KUBERNETES_SERVICE_PORT"]),
            context=ssl.create_default_context(cafile=self._account / "ca.crt"),
            timeout=20,
        )
        headers = {
            # Read each time, since the kubelet rotates it.
            "Authorization": f"Bearer {(self._account / 'token').read_text().strip()}",
            "Content-Type": "application/merge-patch+json",
        }
        path = f"/api/v1/namespaces/{self._run.namespace}/configmaps/{self._run.report_to}"
        try:
            connection.request(method, path, json.dumps(body) if body else None, headers)
            response = connection.getresponse()
            content = response.read().decode()
        finally:
            connection.close()
        if response.status != 200:
            raise OSError(f"{response.status} {content}")
        return dict(json.loads(content))


def _patch(report: Report[Results]) -> Json:
    report = report.but(cluster=os.environ.get("RAY_CLUSTER_NAME"))  # KubeRay sets it
    return {"data": {REPORT_KEY: json.dumps(report.to_json())}}
