"""Gives a new adapter the weights of the one that `model.continueAdapter` names."""

import torch
from peft.utils import load_peft_weights

from tunewright_trainer.models.methods import LoraMethod
from tunewright_trainer.models.tensors import Model
from tunewright_trainer.training.task import TrainingTask


class InitialAdapter:
    """Without such an adapter it does nothing."""

    def __init__(self, task: TrainingTask, model: Model) -> None:
        self._method, self._model = LoraMethod(task.training.lora), model
        folder = task.adapter.fetch_adapter() if task.adapter else None
        self._left = load_peft_weights(str(folder), device="cpu") if folder else {}

    @torch.no_grad()
    def copy_into(self, part: torch.nn.Module) -> None:
        """Before it is sharded. No weight is copied twice."""
        if not self._left:
            return
        own = set(part.parameters())
        for name, weight in self._method.trained(self._model).items():
            if weight in own and name in self._left:
                weight.copy_(self._left.pop(name))
