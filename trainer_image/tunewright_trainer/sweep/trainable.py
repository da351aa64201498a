"""The Tune actor of one worker. It holds the worker's resources, and passes messages on."""

from contextlib import suppress
from typing import Any

from ray import tune

from tunewright_trainer.storage.location import Location
from tunewright_trainer.sweep.worker_group import WorkerGroup

_HEARTBEAT = 2
"""Seconds. Tune can stop an actor only between two of its calls."""


class Worker(tune.Trainable):
    def setup(self, config: dict[str, Any]) -> None:
        self._crew = WorkerGroup(config["hands"])
        self._leave_flag: Location = config["leave_flag"]
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._crew.begin(new_config["order"])
        return True

    def step(self) -> dict[str, Any]:
        with suppress(OSError):  # training outlasts a short outage of the store
            if self._leave_flag.is_file():
                self._crew.ask_to_leave()
        return {"news": self._crew.listen(_HEARTBEAT)}

    def cleanup(self) -> None:
        self._crew.close()
