"""`model.continueAdapter`: the job's base is the adapter's, and its settings follow from it."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from peft.utils import load_peft_weights

from tunewright_api.finetune import FineTuneSpec
from tunewright_api.run import Run
from tunewright_api.spec.training import Lora
from tunewright_trainer.data.trained_format import TrainedFormat
from tunewright_trainer.errors import JobError
from tunewright_trainer.models import pretrained
from tunewright_trainer.models.adapters import (
    base_of_adapter,
    check_adapter_fits,
    has_own_embeddings,
)
from tunewright_trainer.models.added_tokens import AddedTokens
from tunewright_trainer.models.methods import LoraMethod, Trainable
from tunewright_trainer.models.pretrained import Pretrained
from tunewright_trainer.models.processor import of_the_adapter
from tunewright_trainer.models.source import ModelRepo

_MERGE_INSTEAD = "Remove model.continueAdapter to train a new adapter on top of it."


@dataclass(frozen=True)
class ContinuedAdapter:
    """The adapter that a job goes on training, with its base model."""

    adapter: ModelRepo
    base: ModelRepo
    trained: TrainedFormat

    @classmethod
    def of(cls, source: ModelRepo, settings: Path, run: Run) -> "ContinuedAdapter":
        if (base := base_of_adapter(source, settings, run)) is None:
            message = f"{source.name} is a whole model, and no adapter."
            raise JobError("SettingsInvalid", f"{message} Remove model.continueAdapter.")
        return cls(source, base, TrainedFormat.of(settings, source.name, source.folder))

    @property
    def added_tokens(self) -> list[str]:
        return list(self.trained.prompts.added_tokens if self.trained.prompts else ())

    def base_model(self, settings: Path) -> Pretrained:
        """The base, whose files are in `settings`, with a tokenizer like the adapter's."""
        base = Pretrained.of(settings, self.base.name, self.added_tokens)
        if prompts := self.trained.prompts:
            return replace(base, special_tokens=prompts.special_tokens)
        if of_the_adapter(folder := self.adapter.fetch_config(), settings):
            base = replace(base, processor_folder=folder)
        if not (folder / "tokenizer_config.json").exists():
            return base
        own, others = pretrained.load_tokenizer(folder, self.adapter.name), base.tokenizer()
        known, roles = others.get_vocab(), own.special_tokens_map
        used = f"{own.chat_template} {own.bos_token} {own.eos_token}"
        if new := [
            token for token in own.get_added_vocab() if token not in known and token in used
        ]:
            message = f"{self.adapter.name} is prompted with {new[0]}, a token that its base lacks."
            raise JobError("ModelUnsupported", f"{message} {_MERGE_INSTEAD}")
        special = {
            role: token
            for role, token in roles.items()
            if isinstance(token, str) and token in known
            if token != others.special_tokens_map.get(role)
        }
        return replace(
            base,
            chat_template=own.chat_template,
            response_template=own.response_template,
            special_tokens=special or None,
        )

    def applied_to(self, spec: FineTuneSpec, base: Pretrained) -> FineTuneSpec:
        """With the settings that give an adapter of the same shape."""
        quantization = spec.model.quantization or self.trained.quantization
        if quantization and spec.compute.strategy != "ddp":
            message = f"{self.adapter.name} is a QLoRA adapter, whose base cannot be sharded."
            raise JobError("SettingsInvalid", f"{message} Use compute.strategy ddp.")
        model = spec.model.replace(quantization=quantization, add_tokens=self.added_tokens)
        lora = self._lora(base, vision=spec.training.train_vision)
        return spec.replace(model=model, training=spec.training.replace(lora=lora))

    def _lora(self, base: Pretrained, *, vision: bool) -> Lora:
        folder = self.adapter.fetch_adapter()
        check_adapter_fits(self.adapter, folder, base, with_weights=True)
        if has_own_embeddings(folder, base.config):
            message = f"{self.adapter.name} has whole embeddings, which training.lora cannot keep."
            raise JobError("ModelUnsupported", f"{message} {_MERGE_INSTEAD}")
        config = pretrained.load_adapter_config(folder, self.adapter.name)
        stored = _shapes(load_peft_weights(str(folder), device="cpu"))
        lora = Lora(
            rank=config["r"],
            alpha=config["lora_alpha"]
            * (math.sqrt(config["r"]) if config.get("use_rslora") else 1),
            dropout=config.get("lora_dropout") or 0,
            dora=bool(config.get("use_dora")),
            target_experts=bool(config.get("target_parameters")),
        )
        changes_its_base = config.get("init_lora_weights", True) not in (True, False, "gaussian")
        is_plain = not (config.get("alpha_pattern") or changes_its_base)
        layers = [
            n.removeprefix("base_model.model.").partition(".lora_A")[0]
            for n in stored
            if ".lora_A" in n
        ]
        leaves = sorted({name.rpartition(".")[2] for name in layers})
        for targets in (None, leaves, layers) if is_plain else ():
            own = lora.replace(target_modules=targets)
            if self._built(LoraMethod(own, vision), base) == stored:
                return own
            is_multimodal = pretrained.is_multimodal(base.config)
            if is_multimodal and self._built(LoraMethod(own, not vision), base) == stored:
                has, fix = ("does not adapt", "Remove") if vision else ("adapts", "Set")
                message = f"{self.adapter.name} {has} the vision tower. {fix} training.trainVision."
                raise JobError("SettingsInvalid", message)
        message = f"{self.adapter.name} has weights or settings that training.lora cannot express."
        raise JobError("ModelUnsupported", f"{message} {_MERGE_INSTEAD}")

    def _built(self, method: LoraMethod, base: Pretrained) -> dict[str, torch.Size] | None:
        tokens = AddedTokens.of(base.added_tokens, base.folder, base.name)
        try:
            with torch.device("meta"):
                model = method.attach(pretrained.skeleton(base.config), "", None, Trainable(tokens))
        except (JobError, ValueError):
            return None
        return _shapes(method.trained(model))


def _shapes(weights: dict[str, Any]) -> dict[str, torch.Size]:
    return {name: weight.shape for name, weight in weights.items()}
