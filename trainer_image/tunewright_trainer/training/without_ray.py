"""Runs a job's only training process in the driver."""

import threading

from tunewright_trainer.models.own_device import own_device
from tunewright_trainer.runtime.signals import stopping_on_signals
from tunewright_trainer.training.metrics_logger import Emit
from tunewright_trainer.training.process import train_and_export
from tunewright_trainer.training.task import TrainingTask


def launch(task: TrainingTask, emit: Emit) -> None:
    stop = threading.Event()
    with stopping_on_signals(stop.set), own_device(task.compute) as device:
        train_and_export(task, device, emit, stop.is_set)
