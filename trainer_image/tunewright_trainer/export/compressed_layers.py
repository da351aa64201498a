"""Which weights fp8, int8 and int4 quantize, and which layers a server is told to leave alone."""

import re
from collections.abc import Iterator

import torch
from transformers.core_model_loading import revert_weight_conversion

from tunewright_trainer.models import pretrained
from tunewright_trainer.models.blocks import independent_blocks
from tunewright_trainer.models.lora_targets import routers_of
from tunewright_trainer.models.recurrent import mixers_of
from tunewright_trainer.models.tensors import Model, Weights


def layers_to_quantize(model: Model) -> dict[str, Model]:
    """By name: linear layers, and modules of routed experts."""
    inside = {each for block in independent_blocks(model).values() for each in block.modules()}
    inside -= {each for kept in (*mixers_of(model), *_gates(model)) for each in kept.modules()}
    return {
        name: each
        for name, each in pretrained.text_modules(model).items()
        if each in inside and (type(each) is torch.nn.Linear or getattr(each, "has_gate", False))
    }


def weights_to_quantize(model: Model) -> Weights:
    """By name. The experts of a block are stacked along a first dimension."""
    return {
        f"{path}.{name}": weight
        for path, layer in layers_to_quantize(model).items()
        for name, weight in layer.named_parameters(recurse=False)
        if name in ("weight", "gate_up_proj", "down_proj")
    }


def has_stacked_experts(skeleton: Model) -> bool:
    """Whether it has experts that are not stored as gated MLPs of three plain matrices each."""
    chosen = weights_to_quantize(skeleton)
    stored = revert_weight_conversion(skeleton, chosen)
    return any(each.ndim != 2 for each in stored.values()) or any(
        "expert" in f"{path} {type(module).__name__}".lower() and f"{path}.{name}" not in chosen
        for path, module in pretrained.text_modules(skeleton).items()
        for name, weight in module.named_parameters(recurse=False)
        if weight.ndim > 1 and not isinstance(module, torch.nn.Linear)
    )


def ignore_patterns(model: Model) -> list[str]:
    """For the largest modules that a server may take for linear layers and of which none is
    quantized. Each server has its own prefixes, so a pattern has only the end of the name: from
    its block's list, if it is in one."""
    quantized, gates = set(layers_to_quantize(model).values()), _gates(model)

    def below(name: str, module: Model) -> Iterator[str]:
        if not quantized.isdisjoint(module.modules()):
            for own, child in module.named_children():
                yield from below(f"{name}.{own}", child)
        elif any(isinstance(each, torch.nn.Linear) or each in gates for each in module.modules()):
            end = re.search(r"\w+\.\d+(\..*)?$|\w+$", name)
            yield rf"re:(.*\.)?{re.escape(end[0] if end else name)}(\..*)?$"

    return sorted(set(below("", model)))


def _gates(model: Model) -> list[Model]:
    """They choose or weigh experts, and servers keep them in 16 bits."""
    shared = (each for name, each in model.named_modules() if name.endswith(".shared_expert_gate"))
    return [*routers_of(model), *shared]
