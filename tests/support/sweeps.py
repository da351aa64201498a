"""A sweep's driver in the test's own process, with real training and no Ray."""

import pickle
import threading
from multiprocessing import Pipe
from pathlib import Path

from support.training import CPU
from tunewright_trainer.reporting import Reporter
from tunewright_trainer.rundir import RunDirectory
from tunewright_trainer.sweep.board import Board
from tunewright_trainer.sweep.director import Director
from tunewright_trainer.sweep.job import plan
from tunewright_trainer.sweep.messages import Scored
from tunewright_trainer.sweep.rank import Rank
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
        self.root, self.orders = Path(directory.root.path), []
        self.board = Board(directory, Sharding.of(planned.compute))
        shared = planned.on(planned.source.fetch_weights(), "fp32")
        self.director = Director(
            run.spec,
            self.board,
            shared,
            {"auto": "fp32", "fp32": "fp32", "bf16": "bf16"},
            lambda news: self.reporter.update(**news.known()),
        )

    @property
    def results(self):
        return self.reporter.results

    def checkpoints(self):
        return sorted(map(str, self.root.glob("trials/*/checkpoints/*")))

    def run(self, meanwhile=lambda order, news: None):
        """On one worker."""
        ours, theirs = Pipe()
        worker = threading.Thread(target=_serve, args=[Rank(theirs, CPU, lambda: False), theirs])
        worker.start()
        try:
            while not self.director.done:
                self.orders.append(order := self.director.next_order())
                ours.send(order)
                goes_on = True
                while goes_on:
                    meanwhile(order, news := ours.recv())
                    goes_on = self.director.hear(order.trial, news)
                    if isinstance(news, Scored):
                        ours.send(goes_on)
                        if not goes_on:
                            ours.recv()
        finally:
            ours.close()
            worker.join()
        return self.results


def task_of(order):
    return pickle.loads(order.task)


def _serve(rank, channel):
    try:
        rank.serve()
    except (EOFError, OSError):
        channel.close()
