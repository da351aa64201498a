"""The model under training: a frozen base with a LoRA adapter."""

from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model, set_peft_model_state_dict
from safetensors import SafetensorError
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM
from transformers.pytorch_utils import Conv1D

from tunewright_api.spec.training import Lora
from tunewright_trainer.errors import JobError
from tunewright_trainer.training.loss import Model
from tunewright_trainer.training.task import Task

WEIGHTS_FILE = "adapter_model.safetensors"
_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


def rehearse(lora: Lora, skeleton: Model) -> None:
    """Fail now if the adapter does not fit the model."""
    # peft passes over a misspelt name as long as another one matches.
    kinds = (torch.nn.Linear, torch.nn.Embedding, Conv1D)
    layers = [name for name, module in skeleton.named_modules() if isinstance(module, kinds)]
    for target in lora.target_modules or []:
        if not any(f".{layer}".endswith(f".{target}") for layer in layers):
            known = ", ".join(sorted({layer.rpartition(".")[2] for layer in layers}))
            message = f"training.lora.targetModules names {target}; the model has {known}."
            raise JobError("SettingsInvalid", message)
    try:
        get_peft_model(skeleton, _config(lora), low_cpu_mem_usage=True)
    except ValueError as error:
        message = f"training.lora does not fit this model; change it, as peft says: {error}"
        raise JobError("SettingsInvalid", message) from error


def load_base(task: Task, device: torch.device) -> Model:
    try:
        loaded: Model = AutoModelForCausalLM.from_pretrained(
            task.model_folder,
            dtype=_DTYPES[task.precision],
            device_map=device,
            trust_remote_code=False,
            output_loading_info=True,
        )
    except SafetensorError as error:
        message = f"The weights of {task.source.name} are damaged, or are Git LFS pointers."
        raise JobError("ModelUnsupported", f"{message} Copy them again. ({error})") from error
    model, loading = loaded
    if missing := sorted(loading["missing_keys"]):  # transformers would fill them at random
        message = f"{task.source.name} lacks weights, such as {missing[0]}. Name a full model."
        raise JobError("ModelUnsupported", message)
    return model


def build(task: Task, device: torch.device) -> Model:
    base = load_base(task, device)
    if task.compute.activation_checkpointing:
        base.activation_checkpointing_enable(
            activation_checkpointing_kwargs={"use_reentrant": False}
        )
    torch.manual_seed(task.training.seed)
    model = get_peft_model(base, _config(task.training.lora))
    # As peft finds it, the base model is a path on this node.
    model.active_peft_config.base_model_name_or_path = task.source.name
    model.active_peft_config.revision = None if task.source.folder else task.source.version
    return model


def save(model: Model, folder: Path) -> None:
    model.save_pretrained(str(folder), save_embedding_layers=False)
    (folder / "README.md").unlink(missing_ok=True)  # an empty form


def load(model: Model, folder: Path) -> None:
    set_peft_model_state_dict(model, load_file(folder / WEIGHTS_FILE))


def _config(lora: Lora) -> LoraConfig:
    return LoraConfig(
        task_type="CAUSAL_LM",
        r=lora.rank,
        lora_alpha=lora.effective_alpha,  # type: ignore[arg-type]
        lora_dropout=lora.dropout,
        target_modules=lora.target_modules or "all-linear",
    )
