"""Turns a model's dropout off while it trains. `eval` would stop activation checkpointing too."""

import re
from copy import copy

import torch
from transformers import PreTrainedModel

from tunewright_trainer.models.tensors import Model

_RATE = re.compile("dropout|pdrop|layerdrop|jitter|drop_path")


def disable_dropout(base: Model) -> None:
    """The model's own config stays as it is, since an export stores it."""
    for module in base.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
        vars(module).update(_zeros(module))
        config = vars(module).get("config")
        if config is not None and not isinstance(module, PreTrainedModel) and _zeros(config):
            module.config = copy(config)
            vars(module.config).update(_zeros(config))


def _zeros(owner: object) -> dict[str, float]:
    rates = (name for name, value in vars(owner).items() if type(value) is float and value)
    return dict.fromkeys(filter(_RATE.search, rates), 0.0)
