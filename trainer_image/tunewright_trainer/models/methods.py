"""Which weights are trained, and how those are stored: a LoRA adapter's, or all."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from peft import (
    LoraConfig,
    PeftModel,
    get_peft_model,
    get_peft_model_state_dict,
    set_peft_model_state_dict,
)
from peft.tuners.lora import LoraLayer
from safetensors.torch import load_file
from transformers import PreTrainedConfig
from transformers.pytorch_utils import Conv1D

from tunewright_api.spec.training import Lora, Training
from tunewright_trainer.errors import JobError
from tunewright_trainer.models import pretrained
from tunewright_trainer.models.tensors import DTYPES, Model, Weights

Load = Callable[[Path | None], Model]
"""Loads a whole model from a folder, or else the base model."""


@dataclass(frozen=True)
class LoraMethod:
    """Trains a LoRA adapter, with peft."""

    lora: Lora

    def preflight(self, config: PreTrainedConfig) -> None:
        """Fail now if the adapter does not fit the model."""
        skeleton = pretrained.skeleton(config)
        # peft passes over a misspelt name as long as another one matches.
        kinds = (torch.nn.Linear, torch.nn.Embedding, Conv1D)
        layers = [name for name, module in skeleton.named_modules() if isinstance(module, kinds)]
        for target in self.lora.target_modules or []:
            if not any(f".{layer}".endswith(f".{target}") for layer in layers):
                known = ", ".join(sorted({layer.rpartition(".")[2] for layer in layers}))
                message = f"training.lora.targetModules names {target}; the model has {known}."
                raise JobError("SettingsInvalid", message)
        try:
            get_peft_model(skeleton, self._config(skeleton), low_cpu_mem_usage=True)
        except ValueError as error:
            message = f"training.lora does not fit this model; change it, as peft says: {error}"
            raise JobError("SettingsInvalid", message) from error

    def base_dtype(self, precision: str) -> torch.dtype:
        return DTYPES[precision]

    def attach(self, base: Model, name: str, revision: str | None) -> Model:
        model = get_peft_model(base, self._config(base))
        # As peft finds it, the base model is a path on this node.
        model.active_peft_config.base_model_name_or_path = name
        model.active_peft_config.revision = revision
        for layer in model.modules():
            if isinstance(layer, LoraLayer):  # it would widen each input, for autocast to undo
                layer.cast_input_dtype_enabled = self.lora.dora
        return model

    def init_dora(self, part: torch.nn.Module, arrived: set[torch.Tensor]) -> None:
        """DoRA starts from the magnitude of a weight, so it must look again if that came late."""
        for layer in part.modules() if self.lora.dora else ():
            if isinstance(layer, LoraLayer) and layer.get_base_layer().weight in arrived:
                for name, variant in layer.lora_variant.items():
                    variant.init(layer, name)

    def exports(self, weight: torch.Tensor) -> bool:
        return weight.requires_grad

    def named(self, model: Model, weights: Weights) -> Weights:
        """Under the names that `stored_weights` will give them."""
        return dict(get_peft_model_state_dict(model, dict(weights), save_embedding_layers=False))

    def save(self, model: Model, weights: Weights, folder: Path) -> None:
        model.save_pretrained(str(folder), state_dict=dict(weights), save_embedding_layers=False)
        (folder / "README.md").unlink(missing_ok=True)  # an empty form

    def stored_weights(self, folder: Path) -> Weights:
        return load_file(folder / "adapter_model.safetensors")

    def load(self, model: Model, folder: Path) -> None:
        set_peft_model_state_dict(model, self.stored_weights(folder))

    def reopen(self, folder: Path, load: Load) -> Model:
        return PeftModel.from_pretrained(load(None), folder, torch_device="cpu")

    def _config(self, base: Model) -> LoraConfig:
        return LoraConfig(
            task_type="SEQ_2_SEQ_LM" if base.config.is_encoder_decoder else "CAUSAL_LM",
            r=self.lora.rank,
            lora_alpha=self.lora.effective_alpha,  # type: ignore[arg-type]
            lora_dropout=self.lora.dropout,
            use_dora=self.lora.dora,
            target_modules=self.lora.target_modules or "all-linear",
            fan_in_fan_out=any(isinstance(module, Conv1D) for module in base.modules()),
        )


class FullMethod:
    """Full fine-tuning."""

    def preflight(self, config: PreTrainedConfig) -> None:
        pass

    def base_dtype(self, precision: str) -> torch.dtype:
        return torch.float32  # in bf16, a small update would be rounded away

    def attach(self, base: Model, name: str, revision: str | None) -> Model:
        return base

    def init_dora(self, part: torch.nn.Module, arrived: set[torch.Tensor]) -> None:
        pass

    def exports(self, weight: torch.Tensor) -> bool:
        return True

    def named(self, model: Model, weights: Weights) -> Weights:
        return weights

    def save(self, model: Model, weights: Weights, folder: Path) -> None:
        model.save_pretrained(folder, state_dict=dict(weights))
        model.config.dtype = next(iter(weights.values())).dtype  # not that of DeepSpeed's copy
        model.config.save_pretrained(folder)

    def stored_weights(self, folder: Path) -> Weights:
        """Through transformers, which ties, renames and shards weights as it saves them."""
        config = pretrained.read_config(folder)
        model, loading = pretrained.auto_class(config).from_pretrained(
            folder, config=config, dtype="auto", output_loading_info=True
        )
        return {n: w for n, w in model.state_dict().items() if n not in loading["missing_keys"]}

    def load(self, model: Model, folder: Path) -> None:
        model.load_state_dict(self.stored_weights(folder))

    def reopen(self, folder: Path, load: Load) -> Model:
        return load(folder)


def method_of(training: Training) -> LoraMethod | FullMethod:
    return LoraMethod(training.lora) if training.method == "lora" else FullMethod()
