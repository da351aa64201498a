"""Which weights are trained, and how those are stored: a LoRA adapter's, or all."""

import json
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from peft.tuners.lora import LoraLayer
from peft.utils import ModulesToSaveWrapper
from safetensors.torch import load_file
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, PreTrainedConfig
from transformers.pytorch_utils import Conv1D

from tunewright_api.spec.training import Lora, Training
from tunewright_trainer.errors import JobError
from tunewright_trainer.models import pretrained
from tunewright_trainer.models.added_tokens import AddedTokens
from tunewright_trainer.models.blocks import weights_by_part
from tunewright_trainer.models.head import head_layers, is_classifier
from tunewright_trainer.models.image_encoder import vision_weights
from tunewright_trainer.models.lora_targets import LoraTargets, routers_of
from tunewright_trainer.models.shards import save_model
from tunewright_trainer.models.tensors import DTYPES, Model, Weights
from tunewright_trainer.storage.location import Location
from tunewright_trainer.storage.older_formats import RunDefaults


class Trainable(NamedTuple):
    """What is trained besides that which the method's settings say."""

    tokens: AddedTokens = AddedTokens({})
    defaults: RunDefaults = RunDefaults()


@dataclass(frozen=True)
class LoraMethod:
    """Trains a LoRA adapter, with peft."""

    lora: Lora
    vision: bool = False
    """Whether the tower and the projector get adapters too."""

    def preflight(self, config: PreTrainedConfig) -> None:
        """Fail now if the adapter does not fit the model."""
        skeleton = pretrained.skeleton(config)
        try:
            get_peft_model(skeleton, self._config(skeleton, Trainable()), low_cpu_mem_usage=True)
        except ValueError as error:
            message = f"training.lora does not fit this model; change it, as peft says: {error}"
            raise JobError("SettingsInvalid", message) from error

    def base_dtype(self, precision: str) -> torch.dtype:
        return DTYPES[precision]

    def attach(self, base: Model, name: str, revision: str | None, more: Trainable) -> Model:
        config = self._config(base, more)
        targets = copy(config.target_modules)
        model = get_peft_model(base, config)
        if not (isinstance(targets, str) or more.defaults.peft_targets):
            # peft shortens full names to suffixes, which on loading match more than they did.
            model.active_peft_config.target_modules = targets
        more.tokens.tie(model)
        for layer in model.modules():
            if isinstance(layer, ModulesToSaveWrapper):  # trained weights stay in fp32
                layer.modules_to_save.float()
        # As peft finds it, the base model is a path on this node.
        model.active_peft_config.base_model_name_or_path = name
        model.active_peft_config.revision = revision
        for layer in model.modules():
            if isinstance(layer, LoraLayer):  # it would widen each input, for autocast to undo
                layer.cast_input_dtype_enabled = self.lora.dora
        return model

    def named(self, model: Model, weights: Weights) -> Weights:
        """Under the names that `stored_weights` will give them."""
        return dict(get_peft_model_state_dict(model, dict(weights), save_embedding_layers=False))

    def trained(self, model: Model) -> Weights:
        """The weights themselves, under those names."""
        every = model.named_parameters(remove_duplicate=False)
        return self.named(model, {name: weight for name, weight in every if weight.requires_grad})

    def save(self, model: Model, folder: Path, weights: Weights | None = None) -> None:
        model.save_pretrained(str(folder), state_dict=weights, save_embedding_layers=False)
        (folder / "README.md").unlink(missing_ok=True)  # an empty form
        # peft writes a set, so the same adapter would differ from one process to the next.
        settings = json.loads((file := folder / "adapter_config.json").read_bytes())
        if isinstance(targets := settings["target_modules"], list):
            targets.sort()
        file.write_text(json.dumps(settings, indent=2))

    def stored_weights(self, folder: Path) -> Weights:
        return load_file(folder / "adapter_model.safetensors")

    def load(self, model: Model, folder: Path) -> None:
        set_peft_model_state_dict(model, self.stored_weights(folder))

    def _config(self, base: Model, more: Trainable) -> LoraConfig:
        lora, by_peft = self.lora, more.defaults.peft_targets
        targets = LoraTargets.by_peft(lora) if by_peft else LoraTargets.of(lora, base)
        targets = targets.with_vision(base) if self.vision else targets
        return LoraConfig(
            task_type=task_type(base.config),
            r=self.lora.rank,
            lora_alpha=self.lora.effective_alpha,  # type: ignore[arg-type]
            lora_dropout=self.lora.dropout,
            use_dora=self.lora.dora,
            target_modules=targets.modules,
            target_parameters=targets.parameters,
            modules_to_save=head_layers(base) if is_classifier(base.config) else None,
            trainable_token_indices=more.tokens.by_layer(base),
            fan_in_fan_out=any(isinstance(module, Conv1D) for module in base.modules()),
        )


@dataclass(frozen=True)
class FullMethod:
    """Full fine-tuning."""

    vision: bool = False

    def base_dtype(self, precision: str) -> torch.dtype:
        return torch.float32  # in bf16, a small update would be rounded away

    def attach(self, base: Model, name: str, revision: str | None, more: Trainable) -> Model:
        if pretrained.is_multimodal(base.config) and not more.defaults.trains_towers:
            # Weight decay would wear away a tower that text never reaches.
            base.requires_grad_(False)
            for module in pretrained.text_modules(base).values():
                module.requires_grad_()
            for weight in vision_weights(base) if self.vision else ():
                weight.requires_grad_()
        if not more.defaults.trains_routers:
            # With no load-balancing loss, a router drifts towards a few of its experts.
            for router in routers_of(base):
                router.requires_grad_(False)
        return base

    def save(self, model: Model, folder: Path) -> None:
        save_model(model, weights_by_part(model).values(), Location.local(folder), torch.float32)

    def load(self, model: Model, folder: Path) -> None:
        def take(part: Weights) -> None:
            model.load_state_dict(part, strict=False)

        from tunewright_trainer.models.streaming import StreamedModel  # not for vLLM's image

        streamed = StreamedModel(folder, str(folder), torch.float32, inspect=take)
        for block in streamed.blocks:
            streamed.load(block)
            streamed.unload(block)


def task_type(config: PreTrainedConfig) -> str | None:
    """Without one, peft records the model's class, where its own for causal models is another."""
    if is_classifier(config):
        return "SEQ_CLS"
    if config.is_encoder_decoder:
        return "SEQ_2_SEQ_LM"
    is_causal = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING and not pretrained.text_only_class(
        config
    )
    return "CAUSAL_LM" if is_causal or not pretrained.is_multimodal(config) else None


def method_of(training: Training) -> LoraMethod | FullMethod:
    vision = training.train_vision
    return LoraMethod(training.lora, vision) if training.method == "lora" else FullMethod(vision)
