"""A job of each kind on a cluster, with a tiny model and its run directory on S3."""

import re
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from operator import itemgetter

from support.cluster import MINUTES, Store, Volume, new_namespace, ray_pods
from support.kubectl import Kubectl, eventually
from support.manifests import jsonl, manifest, sums

_NEVER = 10**6
_ATTEMPT = "tunewright.dev/attempt"
_ROWS = {"uri": "pvc://work/rows.jsonl"}
_TRAIN = {"train": _ROWS | {"limit": 40}, "evalRows": 4}
_SPACE = {"learningRate": {"logUniform": {"min": 1e-4, "max": 1e-2}}}


@dataclass(frozen=True)
class Kind:
    name: str
    short: dict
    endless: dict
    logs: str
    """Finds the numbers in a driver's log from which `kept` follows."""
    kept: Callable[[list[int]], int] = itemgetter(0)
    """How much of `progress.completed` that driver did not have to do again."""
    may_lose: int = 0
    """One checkpoint interval, if that is more than one such unit."""


KINDS = [
    Kind(
        "finetunejob",
        {"data": _TRAIN, "training": {"maxSteps": 8}},
        {
            "data": _TRAIN,
            "training": {"maxSteps": _NEVER, "evalEverySteps": _NEVER, "checkpointEverySteps": 20},
        },
        r"Resuming from step-(\d+)",
        may_lose=20,
    ),
    Kind(
        "hypersweep",
        {"data": _TRAIN, "training": {"maxSteps": 4}, "search": {"trials": 2, "space": _SPACE}},
        {"data": _TRAIN, "training": {"maxSteps": 40}, "search": {"trials": 1000, "space": _SPACE}},
        r"Trial (\d+) (?:begins|resumes)",
        lambda trials: max(trials) - len(set(trials)),
    ),
    Kind(
        "batchinference",
        {"data": {"input": _ROWS | {"limit": 40}}, "generation": {"maxNewTokens": 4}},
        {"data": {"input": _ROWS}, "generation": {"maxNewTokens": 80}},
        r"(\d+) of \d+ rows answered",
    ),
]


@dataclass
class Job:
    kind: Kind
    kubectl: Kubectl
    store: Store

    def apply(self, sections, workers=1, **output):
        token = {"secretKeyRef": {"name": "s3", "key": "AWS_SECRET_ACCESS_KEY"}}
        document = manifest(
            model={"uri": "pvc://work/model"},
            compute={"workers": workers, "cpu": 1, "memory": "3Gi"},
            pod={
                "envFrom": [{"secretRef": {"name": "s3"}}],
                "env": [{"name": "HF_TOKEN", "valueFrom": token}],
            },
            output={"uri": "s3://bucket/runs", **output},
            runPolicy={"backoffLimit": 0},
            **sections,
        )
        self.kubectl.apply(document)

    def change(self, compute=None, **policy):
        self.kubectl.patch(
            self.kind.name, "job", {"spec": {"compute": compute or {}, "runPolicy": policy}}
        )

    @property
    def status(self):
        return self.kubectl.status("job", self.kind.name)

    def becomes(self, **wanted):
        return self.kubectl.await_status("job", 5 * MINUTES, self.kind.name, **wanted)

    def works(self):
        """Waits until it gets further, and returns the status then."""

        def done(status):
            assert status.get("phase") == "Running", status
            return status["progress"]["completed"]

        first = eventually(lambda: [done(self.status)], 5 * MINUTES)[0]
        return eventually(
            lambda: done(now := self.status) > max(first, self.kind.may_lose) and now, 5 * MINUTES
        )

    def resumes(self, before):
        """Checks that a new driver goes on from the last one's last status. Returns the status."""
        attempt = self.works()["attempt"]
        eventually(lambda: re.search(self.kind.logs, self.log(attempt)), 2 * MINUTES)
        status = self.works()
        kept = self.kind.kept(list(map(int, re.findall(self.kind.logs, self.log(attempt)))))
        assert kept >= before["progress"]["completed"] - self.kind.may_lose > 0
        assert status["runUri"] == before["runUri"]
        assert not ray_pods(self.kubectl, f"ray.io/cluster,{_ATTEMPT}!={status['attempt']}")
        return status

    def log(self, attempt):
        return self.kubectl("logs", "--tail=-1", "-l", f"job-name,{_ATTEMPT}={attempt}")

    def pods(self, role):
        return ray_pods(self.kubectl, f"ray.io/node-type={role}")

    def ray_job(self):
        selector = f"--selector={_ATTEMPT}={self.status['attempt']}"
        [found] = self.kubectl.all("rayjobs", selector, "--show-managed-fields")
        return found

    def told_of(self, reason):
        """The messages of its Events with this reason."""
        selector = f"--field-selector=reason={reason},involvedObject.name=job"
        return [event["message"] for event in self.kubectl.all("events", selector)]


@contextmanager
def place_for(kind, model, folder):
    (folder / "rows.jsonl").write_text(jsonl(sums(150_000)))
    with new_namespace() as kubectl:
        volume = Volume.create(kubectl)
        volume.put(model, "model")
        volume.put(folder / "rows.jsonl", "rows.jsonl")
        yield Job(kind, kubectl, Store.create(volume))
