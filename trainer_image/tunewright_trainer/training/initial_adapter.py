"""Gives a new adapter the weights of the one that `model.continueAdapter` names."""

import torch
from peft.utils import load_peft_weights

from tunewright_trainer.models.methods import LoraMethod
from tunewright_trainer.models.tensors import Model, Weights
from tunewright_trainer.training.task import TrainingTask


class InitialAdapter:
    """Without such an adapter it does nothing."""

    def __init__(self, task: TrainingTask, model: Model) -> None:
        """Before any of it is sharded, since peft names a sharded model's weights by copies."""
        self._model, self._left = model, Weights()
        if task.adapter:
            stored = load_peft_weights(str(task.adapter.fetch_adapter()), device="cpu")
            paths = {weight: path for path, weight in model.named_parameters()}
            own = LoraMethod(task.training.lora).trained(model)
            self._left = {paths[own[name]]: weight for name, weight in stored.items()}

    @torch.no_grad()
    def copy_into(self, part: torch.nn.Module) -> None:
        """Before that part is sharded. No weight is copied twice."""
        own = set(part.parameters()) if self._left else set()
        for path in list(self._left):
            if (weight := self._model.get_parameter(path)) in own:
                weight.copy_(self._left.pop(path))
