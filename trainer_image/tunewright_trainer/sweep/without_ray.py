"""Runs a controller's assignments in the driver, one after another."""

import threading

import torch

from tunewright_api.spec.compute import Compute
from tunewright_trainer.models.own_device import own_device
from tunewright_trainer.runtime.signals import stopping_on_signals
from tunewright_trainer.sweep.controller import SweepController
from tunewright_trainer.sweep.messages import Failed
from tunewright_trainer.sweep.worker import TrialRunner


def run_trials(controller: SweepController, compute: Compute) -> None:
    stop = threading.Event()
    with stopping_on_signals(stop.set), own_device(compute) as device:
        _run(controller, device, stop)


def _run(controller: SweepController, device: torch.device, stop: threading.Event) -> None:
    def stop_requested() -> bool:
        """A trial asks every second, and the driver has no other turn meanwhile."""
        controller.store_elapsed_time()
        return stop.is_set()

    runner = TrialRunner(device, stop_requested)
    while not (controller.done or stop.is_set()) and (assignment := controller.next_assignment()):
        event = runner.start(assignment)
        while True:
            if isinstance(event, Failed) and stop.is_set():
                return controller.interrupt(assignment.trial, event)
            if not controller.handle(assignment.trial, event):
                break
            event = runner.resume()
    return None
