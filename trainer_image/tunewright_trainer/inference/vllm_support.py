"""Which models vLLM can run, and in what precision. Known without vLLM and base weights."""

from transformers import PreTrainedConfig

from tunewright_api.inference import InferenceSpec
from tunewright_trainer.errors import JobError
from tunewright_trainer.generation.choice import LORA_RANKS
from tunewright_trainer.inference.model import InferenceModel
from tunewright_trainer.models.adapters import has_own_embeddings
from tunewright_trainer.models.pretrained import layer_configs
from tunewright_trainer.models.quantization import GGUF
from tunewright_trainer.models.tensors import OVERFLOW_IN_FP16

_INSTEAD = "Use the engine transformers, or a merged model."


def ensure_supported(spec: InferenceSpec, model: InferenceModel) -> None:
    config, adapter = model.settings().config, model.adapter_config()
    beyond = {
        "an encoder-decoder model": config.is_encoder_decoder,
        "a GGUF export": (quantized := model.settings().quantized) and quantized.method == GGUF,
        "a DoRA adapter": adapter.get("use_dora"),
        "an adapter with modules_to_save": adapter.get("modules_to_save"),
        "an adapter with added tokens": adapter.get("trainable_token_indices"),
        "an adapter with embeddings of its own": model.adapter
        and has_own_embeddings(model.adapter.folder, config),
        "an adapter on routed experts": adapter.get("target_parameters"),
        "an adapter with several alphas or ranks": adapter.get("alpha_pattern")
        or adapter.get("rank_pattern"),
        "an adapter with biases": adapter.get("lora_bias") or adapter.get("bias", "none") != "none",
        f"an adapter of a rank above {LORA_RANKS[-1]}": adapter.get("r", 0) > LORA_RANKS[-1],
        "an adapter in fp32 on a GPU": _needs_16_bits(spec, model)
        and spec.generation.precision == "fp32",
        "a QLoRA adapter": model.quantization,
    }
    if what := next(filter(beyond.get, beyond), None):
        raise JobError("ModelUnsupported", f"vllm cannot run {what}. {_INSTEAD}")

    _ensure_divisible(layer_configs(config)[0], spec.compute.gpus_per_model)


def _ensure_divisible(layer: PreTrainedConfig, gpus: int) -> None:
    """Tensor parallelism shares out the heads. Those of keys and values may be copied instead."""
    heads = getattr(layer, "num_attention_heads", gpus)
    groups = getattr(layer, "num_key_value_heads", None) or heads

    def fits(count: int) -> bool:
        return not heads % count and not (groups % count and count % groups)

    if not fits(gpus):
        fitting = ", ".join(map(str, filter(fits, range(1, 17))))
        message = f"vllm cannot share the model's {heads} attention heads among {gpus} GPUs."
        raise JobError(
            "SettingsInvalid", f"{message} Set compute.gpusPerModel to one of {fitting}."
        )


def precision_for(spec: InferenceSpec, model: InferenceModel, by_hardware: str) -> str:
    """On a GPU without bf16, `auto` comes to fp32, which vLLM's LoRA kernels do not take."""
    if by_hardware != "fp32" or not _needs_16_bits(spec, model):
        return by_hardware
    if model.settings().config.model_type in OVERFLOW_IN_FP16:
        message = f"vllm runs an adapter on these GPUs in fp16, in which {model.base.source.name}"
        raise JobError("PrecisionUnsupported", f"{message} overflows. {_INSTEAD}")
    return "fp16"


def _needs_16_bits(spec: InferenceSpec, model: InferenceModel) -> bool:
    return spec.generation.engine == "vllm" and bool(model.adapter and spec.compute.gpus_per_worker)
