"""Refuses settings that would fail later, while no weights are loaded yet."""

from importlib.util import find_spec

from tunewright_api.finetune import DataSummary, FineTuneSpec
from tunewright_api.spec.training import Training
from tunewright_trainer.errors import JobError
from tunewright_trainer.models import pretrained
from tunewright_trainer.models.adapters import tied_target
from tunewright_trainer.models.methods import method_of
from tunewright_trainer.models.tensors import OVERFLOW_IN_FP16


def check_model(spec: FineTuneSpec, model: pretrained.Pretrained) -> None:
    if spec.training.precision == "fp16" and model.config.model_type in OVERFLOW_IN_FP16:
        message = f"{model.name} overflows in fp16. Remove training.precision, or use bf16 or fp32."
        raise JobError("PrecisionUnsupported", message)
    method_of(spec.training).preflight(model.config)
    targets = spec.training.lora.target_modules
    if spec.output.merge and targets and (tied := tied_target(model.config, targets)):
        raise JobError(
            "SettingsInvalid",
            f"{tied} shares its weight with another layer, so its adapter cannot be merged. "
            "Take it out of training.lora.targetModules, or remove output.merge.",
        )


def check_data(training: Training, data: DataSummary) -> None:
    if training.early_stopping and not data.eval_rows:
        message = "training.earlyStopping needs eval rows. Set data.evalRows, or remove it."
        raise JobError("SettingsInvalid", message)


def check_libraries(spec: FineTuneSpec) -> None:
    needs = [
        (spec.compute.strategy == "deepspeed", "compute.strategy", "deepspeed", "deepspeed"),
        (spec.model.quantization, "model.quantization", "bitsandbytes", "qlora"),
        (spec.tracking.mlflow, "tracking.mlflow", "mlflow", "mlflow"),
    ]
    for wanted, field, library, extra in needs:
        if wanted and not find_spec(library):
            message = f"{field} needs {library}. Install tunewright[{extra}], or use our image."
            raise JobError("LibraryMissing", message)
