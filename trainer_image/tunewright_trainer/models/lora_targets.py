"""Which layers LoRA adapts.

peft's `all-linear` takes in a vision tower that text never reaches. On a mixture of experts it
takes all experts and the router in some families and none in others, and a short name such as
`down_proj` may bring them in too. On such models the layers are listed by their full names.
"""

from typing import NamedTuple

import torch
from transformers.pytorch_utils import Conv1D

from tunewright_api.spec.training import Lora
from tunewright_trainer.errors import JobError
from tunewright_trainer.models import pretrained
from tunewright_trainer.models.image_encoder import vision_modules
from tunewright_trainer.models.tensors import Model

_EXPERTS = "experts"
_ROUTERS = ("router", "gate", "shared_expert_gate")
"""Beside a module of experts, as transformers names them."""
_MAMBA = ("A_log", "D")
"""The weights of a state space model."""
_LINEAR = (torch.nn.Linear, Conv1D)


class LoraTargets(NamedTuple):
    """peft's `target_modules` and `target_parameters`."""

    modules: list[str] | str
    parameters: list[str] | None = None

    @classmethod
    def by_peft(cls, lora: Lora) -> "LoraTargets":
        return cls(lora.named_targets or "all-linear")

    @classmethod
    def of(cls, lora: Lora, model: Model) -> "LoraTargets":
        """Raises for a name that the language model has not."""
        modules = pretrained.text_modules(model)
        mixtures = [name.rpartition(".")[0] for name in modules if _leaf(name) == _EXPERTS]
        experts = tuple(f"{name}.{_EXPERTS}." for name in mixtures)
        routers = tuple(f"{name}.{router}." for name in mixtures for router in _ROUTERS)
        routers += tuple(f"{name}." for name in modules if _leaf(name) == "router")
        unfit = _unfit(modules, routers)
        if lora.target_experts and not mixtures:
            message = "The model is no mixture of experts. Remove training.lora.targetExperts."
            raise JobError("SettingsInvalid", message)
        if lora.named_targets:
            chosen = _named(lora.named_targets, model, has_experts=bool(mixtures))
        else:
            head, skipped = model.get_output_embeddings(), () if lora.target_experts else experts
            chosen = [
                name
                for name, module in modules.items()
                if isinstance(module, _LINEAR)
                and not (module is head or name in unfit or name.startswith(skipped))
            ]
        if not (mixtures or unfit or pretrained.is_multimodal(model.config)):
            return cls.by_peft(lora)
        stacked = [
            name
            for name, weight in model.named_parameters()
            if lora.target_experts and name.startswith(experts) and weight.ndim == 3
        ]
        return cls(chosen, stacked or None)

    def with_vision(self, model: Model) -> "LoraTargets":
        """With every linear layer of the tower and the projector, if the model has any."""
        more = [name for name, each in vision_modules(model).items() if isinstance(each, _LINEAR)]
        return self._replace(modules=[*self.modules, *more]) if more else self


def routers_of(model: Model) -> list[torch.nn.Module]:
    """The modules that choose among a mixture's experts."""
    modules = dict(model.named_modules())
    gates = {f"{name.rpartition('.')[0]}.gate" for name in modules if _leaf(name) == _EXPERTS}
    return [each for name, each in modules.items() if name in gates or _leaf(name) == "router"]


def _unfit(modules: dict[str, torch.nn.Module], routers: tuple[str, ...]) -> set[str]:
    """Routers, and the layers of a Mamba block whose weights it reads without calling them."""
    mambas = [name for name, module in modules.items() if all(hasattr(module, w) for w in _MAMBA)]
    uncalled = {f"{name}.{layer}" for name in mambas for layer in ("out_proj", "dt_proj")}
    return {name for name in modules if name in uncalled or f"{name}.".startswith(routers)}


def _named(targets: list[str], model: Model, *, has_experts: bool) -> list[str]:
    """Those of the language model. peft passes over a misspelt name if another one matches."""
    layers = {
        name
        for name, module in model.named_modules()
        if isinstance(module, (*_LINEAR, torch.nn.Embedding))
        and not type(module).__name__.endswith("Router")  # it returns more than a product
    }
    own = [name for name in pretrained.text_modules(model) if name in layers]
    chosen = [name for name in own if f".{name}".endswith(tuple(f".{each}" for each in targets))]
    for target in targets:
        if not (chosen and any(f".{layer}".endswith(f".{target}") for layer in layers)):
            known = ", ".join(sorted(set(map(_leaf, own))))
            hint = " To adapt the routed experts, set training.lora.targetExperts." * has_experts
            message = f"training.lora.targetModules names {target}; the model has {known}.{hint}"
            raise JobError("SettingsInvalid", message)
    return chosen


def _leaf(name: str) -> str:
    return name.rpartition(".")[2]
