"""Keeps the base model loaded from one LoRA trial to the next.

A trial gets modules of its own around the shared, frozen weights. Whatever it hangs on them, such
as adapters and hooks, goes when it ends. FSDP and DeepSpeed cut the weights themselves into shards,
and the method full changes them, so those trials load the model again.
"""

import gc
from copy import deepcopy

from tunewright_trainer.training.base_model import open_base
from tunewright_trainer.training.group import Group
from tunewright_trainer.training.strategies import start_strategy
from tunewright_trainer.training.strategies.base import Strategy
from tunewright_trainer.training.strategies.ddp import Ddp
from tunewright_trainer.training.task import Task
from tunewright_trainer.training.tensors import Model


class Shelf:
    def __init__(self) -> None:
        self._base: Model = None
        self._precision: str | None = None

    def start_strategy(self, task: Task, group: Group) -> Strategy:
        shares = task.training.method == "lora" and task.compute.strategy == "ddp"
        if not shares or task.precision != self._precision:
            self.clear()
        if not shares:
            return start_strategy(task, group)
        if self._base is None:
            self._base, self._precision = open_base(task, group.device), task.precision
        weights = {id(weight): weight for weight in self._base.parameters()}
        return Ddp(task, group, deepcopy(self._base, weights))

    def clear(self) -> None:
        if self._base is not None:
            self._base = self._precision = None
            gc.collect()
