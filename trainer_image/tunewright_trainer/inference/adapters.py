"""Checks that an adapter fits its base, and puts it on.

peft only warns of weights that find no layer, and the base would then answer alone.
"""

from pathlib import Path

import torch
from peft import PeftConfig, PeftModel, get_peft_model, get_peft_model_state_dict
from peft.utils import load_peft_weights

from tunewright_trainer import pretrained
from tunewright_trainer.errors import JobError
from tunewright_trainer.sources import Source
from tunewright_trainer.training.base_model import damage_as_job_error
from tunewright_trainer.training.merging import tied_target
from tunewright_trainer.training.tensors import Model


def ensure_fits(
    adapter: Source, settings: Path, base: pretrained.Pretrained, *, with_weights: bool
) -> None:
    """No weight of the base is needed for this."""

    def misfit(problem: object) -> JobError:
        message = f"The adapter {adapter.name} does not fit {base.name}: {problem}"
        return JobError("ModelUnsupported", f"{message}. Name the base that it was trained on.")

    try:
        config = PeftConfig.from_pretrained(str(settings))
        if config.peft_type != "LORA" or getattr(config, "alora_invocation_tokens", None):
            message = f"{adapter.name} is not a plain LoRA adapter. Merge it, and name the result."
            raise JobError("ModelUnsupported", message)
        config.base_model_name_or_path = None  # or peft warns that the base is elsewhere now
        with torch.device("meta"):
            skeleton: Model = pretrained.skeleton(base.config)
            adapted = get_peft_model(skeleton, config, low_cpu_mem_usage=True)
    except (ValueError, KeyError, TypeError) as error:
        raise misfit(str(error).rstrip(".")) from error
    if not with_weights:
        return
    with damage_as_job_error(adapter.name):
        stored = load_peft_weights(str(adapter.fetch_adapter()), device="cpu")
    wanted = get_peft_model_state_dict(adapted, save_embedding_layers=False)
    if odd := sorted(
        wanted.keys() - stored.keys() | {n for n in stored if ".lora_" in n} - wanted.keys()
    ):
        raise misfit(f"only one of them has {odd[0]}")
    shapes = {name: weight.shape for name, weight in (adapted.state_dict() | wanted).items()}
    for name, weight in stored.items():
        if weight.shape != shapes.get(name, weight.shape):
            raise misfit(f"{name} is {list(weight.shape)}, and not {list(shapes[name])}")


def put_on(base: Model, folder: Path) -> Model:
    """Merged, so that it costs no time, unless the weights are quantized or shared."""
    adapted = PeftModel.from_pretrained(base, folder, torch_device=str(base.device))
    config = adapted.active_peft_config
    changed = (getattr(config, field) for field in ("target_modules", "modules_to_save"))
    shared = any(targets and tied_target(base.config, targets) for targets in changed)
    if shared or getattr(base, "is_quantized", False):
        return adapted.get_base_model()
    return adapted.merge_and_unload()
