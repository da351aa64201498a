"""Refuses settings that would fail later, while no weights are loaded yet."""

from importlib.util import find_spec

import torch

from tunewright_api.finetune import DataSummary, FineTuneSpec
from tunewright_api.spec.training import Training
from tunewright_api.status import JobWarning
from tunewright_trainer.data.rendering.prompt_format import PromptFormat
from tunewright_trainer.errors import JobError
from tunewright_trainer.export.formats import QuantizedFormat
from tunewright_trainer.models import pretrained
from tunewright_trainer.models.adapters import tied_target
from tunewright_trainer.models.blocks import saved_by_four_bits
from tunewright_trainer.models.methods import LoraMethod
from tunewright_trainer.models.tensors import OVERFLOW_IN_FP16


def check_model(spec: FineTuneSpec, model: pretrained.Pretrained) -> None:
    if spec.training.precision == "fp16" and model.config.model_type in OVERFLOW_IN_FP16:
        message = f"{model.name} overflows in fp16. Remove training.precision, or use bf16 or fp32."
        raise JobError("PrecisionUnsupported", message)
    if spec.output.dtype == "fp16" and model.config.model_type in OVERFLOW_IN_FP16:
        message = f"{model.name} overflows in fp16. Set output.dtype to bf16 or fp32."
        raise JobError("PrecisionUnsupported", message)
    _check_quantized(spec, model)
    if spec.training.method == "lora":
        LoraMethod(spec.training.lora).preflight(model.config)
    targets = spec.training.lora.named_targets
    merges = (spec.output.is_whole or spec.training.train_vision) and spec.training.method == "lora"
    if merges and targets and (tied := tied_target(model.config, targets)):
        field = "output.merge" if spec.output.merge else "output.quantization"
        field = field if spec.output.is_whole else "training.trainVision"
        raise JobError(
            "SettingsInvalid",
            f"{tied} shares its weight with another layer, so its adapter cannot be merged. "
            f"Take it out of training.lora.targetModules, or remove {field}.",
        )


def _check_quantized(spec: FineTuneSpec, model: pretrained.Pretrained) -> None:
    pretrained.ensure_loadable(model)
    if (quantized := model.quantized) is None:
        return
    if not quantized.is_trainable:
        raise JobError(
            "ModelUnsupported",
            f"{model.name} is quantized with {quantized.method}, for serving. Train the one that "
            "it was made from: model.from gives it, as does merged/ or model/ of its run.",
        )
    problem: str | bool | None
    if quantized.is_dequantized:
        problem = (
            spec.model.quantization and "it cannot be quantized again. Remove model.quantization"
        )
    elif spec.training.method == "full":
        problem = "its weights cannot be trained. Use training.method lora"
    else:
        problem = (
            spec.compute.strategy != "ddp" and "it cannot be sharded. Use compute.strategy ddp"
        )
    if problem:
        message = f"{model.name} is quantized with {quantized.method}, so {problem}"
        raise JobError("SettingsInvalid", f"{message}, or name the model that it was made from.")


def quantization_warnings(spec: FineTuneSpec, model: pretrained.Pretrained) -> list[JobWarning]:
    if not spec.model.quantization or model.quantized:
        return []
    skeleton = pretrained.skeleton(model.config, torch.bfloat16)
    weights = list(skeleton.parameters())
    before = sum(weight.nbytes for weight in weights)
    if sum(weight.nbytes for weight in weights if weight.ndim == 3) < before / 4:
        return []
    after = before - saved_by_four_bits(skeleton)
    message = (
        f"model.quantization takes the weights of {model.name} only from {before / 2**30:.1f} GiB "
        f"to {after / 2**30:.1f} GiB ({1 - after / before:.0%} less), since bitsandbytes leaves "
        "routed experts in 16 bits. Remove it, and shard the model with compute.strategy fsdp."
    )
    return [JobWarning.of("QuantizationSavesLittle", message)]


def check_format(spec: FineTuneSpec, model: pretrained.Pretrained, prompts: PromptFormat) -> None:
    if prompts.has_images and model.processor_folder:
        raise JobError(
            "ModelUnsupported",
            "The adapter has other settings for images than its base. Remove "
            "model.continueAdapter to train a new adapter on top of it.",
        )
    if spec.output.quantization:
        generation = spec.scoring.generation if spec.scoring else None
        QuantizedFormat.named(spec.output.quantization).ensure_supported(model, prompts, generation)


def check_data(training: Training, data: DataSummary) -> None:
    if training.early_stopping and not data.eval_rows:
        message = "training.earlyStopping needs eval rows. Set data.evalRows, or remove it."
        raise JobError("SettingsInvalid", message)


def check_libraries(spec: FineTuneSpec) -> None:
    needs = [
        (spec.compute.strategy == "deepspeed", "compute.strategy", "deepspeed", "deepspeed"),
        (spec.model.quantization, "model.quantization", "bitsandbytes", "qlora"),
        (spec.tracking.mlflow, "tracking.mlflow", "mlflow", "mlflow"),
        (spec.tracking.wandb, "tracking.wandb", "wandb", "wandb"),
    ]
    for wanted, field, library, extra in needs:
        if wanted and not find_spec(library):
            message = f"{field} needs {library}. Install tunewright[{extra}], or use our image."
            raise JobError("LibraryMissing", message)
