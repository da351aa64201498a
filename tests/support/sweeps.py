"""A sweep's driver in the test's own process, with real training and no Ray."""

import pickle
import threading
from multiprocessing import Pipe
from pathlib import Path

from support.training import CPU
from tunewright_trainer.jobs.sweep import plan
from tunewright_trainer.runtime.reporting import Reporter
from tunewright_trainer.storage.run_directory import RunDirectory
from tunewright_trainer.sweep.controller import SweepController
from tunewright_trainer.sweep.messages import Evaluated
from tunewright_trainer.sweep.trial_store import TrialStore
from tunewright_trainer.sweep.worker import Rank
from tunewright_trainer.training.checkpoints import Sharding


def grid(**space):
    """`lora_rank=[2, 4]` stands for the path lora.rank and that choice."""
    space = {path.replace("_", "."): {"choice": values} for path, values in space.items()}
    return {"algorithm": "grid", "space": space}


class Sweep:
    """As a newly started driver has it."""

    def __init__(self, run):
        self.directory = directory = RunDirectory.claim(run)
        self.reporter = Reporter(run, lambda report: None)
        planned, _ = plan(run, directory, self.reporter, None)
        self.root, self.assignments = Path(directory.root.path), []
        self.store = TrialStore(directory, Sharding.of(planned.compute))
        shared = planned.on(planned.source.fetch_weights(), "fp32")
        self.controller = SweepController(
            run.spec,
            self.store,
            shared,
            {"auto": "fp32", "fp32": "fp32", "bf16": "bf16"},
            lambda event: self.reporter.update(**event.known()),
        )

    @property
    def results(self):
        return self.reporter.results

    def checkpoints(self):
        return sorted(map(str, self.root.glob("trials/*/checkpoints/*")))

    def run(self, meanwhile=lambda assignment, event: None):
        """On one worker."""
        ours, theirs = Pipe()
        worker = threading.Thread(target=_serve, args=[Rank(theirs, CPU, lambda: False), theirs])
        worker.start()
        try:
            while not self.controller.done:
                self.assignments.append(assignment := self.controller.next_assignment())
                ours.send(assignment)
                goes_on = True
                while goes_on:
                    meanwhile(assignment, event := ours.recv())
                    goes_on = self.controller.handle(assignment.trial, event)
                    if isinstance(event, Evaluated):
                        ours.send(goes_on)
                        if not goes_on:
                            ours.recv()
        finally:
            ours.close()
            worker.join()
        return self.results


def task_of(assignment):
    return pickle.loads(assignment.task)


def _serve(rank, channel):
    try:
        rank.serve()
    except (EOFError, OSError):
        channel.close()
