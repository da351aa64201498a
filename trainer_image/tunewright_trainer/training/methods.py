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
from safetensors.torch import load_file
from transformers import AutoConfig, PreTrainedConfig
from transformers.pytorch_utils import Conv1D

from tunewright_api.spec.training import Lora, Training
from tunewright_trainer import pretrained
from tunewright_trainer.errors import JobError
from tunewright_trainer.training.loss import Model

Weights = dict[str, torch.Tensor]
Load = Callable[[Path | None], Model]
"""Loads a whole model from a folder, or else the base model."""


@dataclass(frozen=True)
class Adapter:
    lora: Lora

    def rehearse(self, config: PreTrainedConfig) -> None:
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
        return torch.bfloat16 if precision == "bf16" else torch.float32

    def attach(self, base: Model, name: str, revision: str | None) -> Model:
        model = get_peft_model(base, self._config(base))
        # As peft finds it, the base model is a path on this node.
        model.active_peft_config.base_model_name_or_path = name
        model.active_peft_config.revision = revision
        return model

    def weights(self, model: Model) -> Weights:
        return dict(get_peft_model_state_dict(model, save_embedding_layers=False))

    def save(self, model: Model, folder: Path) -> None:
        model.save_pretrained(str(folder), save_embedding_layers=False)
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
            target_modules=self.lora.target_modules or "all-linear",
            fan_in_fan_out=any(isinstance(module, Conv1D) for module in base.modules()),
        )


class Full:
    def rehearse(self, config: PreTrainedConfig) -> None:
        pass

    def base_dtype(self, precision: str) -> torch.dtype:
        return torch.float32  # in bf16, a small update would be rounded away

    def attach(self, base: Model, name: str, revision: str | None) -> Model:
        return base

    def weights(self, model: Model) -> Weights:
        return dict(model.state_dict())

    def save(self, model: Model, folder: Path) -> None:
        model.save_pretrained(folder)

    def stored_weights(self, folder: Path) -> Weights:
        """Through transformers, which ties, renames and shards weights as it saves them."""
        loader = pretrained.auto_class(AutoConfig.from_pretrained(folder))
        model, loading = loader.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True
        )
        return {n: w for n, w in self.weights(model).items() if n not in loading["missing_keys"]}

    def load(self, model: Model, folder: Path) -> None:
        model.load_state_dict(self.stored_weights(folder))

    def reopen(self, folder: Path, load: Load) -> Model:
        return load(folder)


def method_of(training: Training) -> Adapter | Full:
    return Adapter(training.lora) if training.method == "lora" else Full()
