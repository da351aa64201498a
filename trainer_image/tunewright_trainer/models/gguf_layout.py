"""How a model of transformers lies in a GGUF file: its settings, and its tensors' names and order.

llama.cpp fixes in its code much that a config may set. A model that sets it otherwise is refused.
"""

import math
from copy import deepcopy
from typing import Any, NamedTuple, cast

import gguf
import torch
from transformers import PreTrainedConfig
from transformers.integrations.ggml import GGUF_CONFIG_MAPPING

from tunewright_api.base import Json
from tunewright_trainer.errors import JobError
from tunewright_trainer.models import pretrained
from tunewright_trainer.models.blocks import weights_by_part

_ARCHITECTURES = {
    **dict.fromkeys(("llama", "mistral", "mixtral"), gguf.MODEL_ARCH.LLAMA),
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen2_moe": gguf.MODEL_ARCH.QWEN2MOE,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
    "qwen3_moe": gguf.MODEL_ARCH.QWEN3MOE,
    "gemma2": gguf.MODEL_ARCH.GEMMA2,
    "gemma3_text": gguf.MODEL_ARCH.GEMMA3,
}
_SETTINGS = cast(dict[str, str], GGUF_CONFIG_MAPPING["llama"]) | {
    "attention.key_length": "head_dim",
    "attention.value_length": "head_dim",
    "expert_count": "num_experts",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "moe_intermediate_size",
    "expert_shared_feed_forward_length": "shared_expert_intermediate_size",
    "attention.sliding_window": "sliding_window",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
    "rope.scaling.type": "rope_type",
    "rope.scaling.factor": "factor",
}
"""From a key of the file to the config's name for it."""
_FLOATS = ("epsilon", "freq_base", "softcapping", "factor")
_ROPE = {
    "default": set[str](),
    "linear": {"factor"},
    "llama3": {"factor", "original_max_position_embeddings", "low_freq_factor", "high_freq_factor"},
}
"""YaRN is left out, as Ollama computes it otherwise."""
_GEMMA = {"gemma2": (2, 46), "gemma3_text": (6, 62)}
"""Every how many layers one has no window, and the depth by which llama.cpp knows the 27B model."""


def unsupported(what: str, fix: str = "Choose another output.quantization.") -> JobError:
    return JobError("QuantizationUnsupported", f"A GGUF file cannot hold {what}. {fix}")


class StoredTensor(NamedTuple):
    """A weight as llama.cpp has it, or half of one that transformers has fused."""

    name: str
    shape: torch.Size
    half: int | None
    rotary_heads: int
    """Its heads, if llama.cpp rotates neighbouring rows, and transformers a head's two halves."""
    offset: int
    """Gemma's norms multiply by one more than their weights."""

    @property
    def type(self) -> gguf.GGMLQuantizationType:
        """Norms, biases and routers are small, and llama.cpp wants them unquantized."""
        is_matrix = len(self.shape) > 1 and "ffn_gate_inp" not in self.name
        return gguf.GGMLQuantizationType["Q8_0" if is_matrix else "F32"]

    @property
    def size(self) -> int:
        """In bytes."""
        return math.prod(gguf.quant_shape_to_byte_shape(self.shape, self.type))

    def stored(self, weight: torch.Tensor) -> torch.Tensor:
        weight = weight if self.half is None else weight.chunk(2, dim=1)[self.half]
        weight = self._reordered(weight, 2, -1)
        return weight.float() + self.offset if self.offset else weight

    def restored(self, stored: torch.Tensor) -> torch.Tensor:
        return self._reordered(stored - self.offset if self.offset else stored, -1, 2)

    def _reordered(self, weight: torch.Tensor, *head: int) -> torch.Tensor:
        if not self.rotary_heads:
            return weight
        return torch.unflatten(weight, 0, (self.rotary_heads, *head)).transpose(1, 2).flatten(0, 2)


class GgufLayout:
    """That of a language model, without any vision tower. Raises if the file cannot hold it."""

    def __init__(self, config: PreTrainedConfig) -> None:
        self.config: Any = config.text_config if config.model_type == "gemma3" else config
        if (kind := self.config.model_type) not in _ARCHITECTURES:
            known = ", ".join(_ARCHITECTURES).removesuffix("_text")
            raise unsupported(f"a {kind} model, only one of {known}")
        self.architecture = gguf.MODEL_ARCH_NAMES[_ARCHITECTURES[kind]]
        rope = self.config.rope_parameters.get("full_attention", self.config.rope_parameters)
        self._rope: Json = {name: value for name, value in rope.items() if value is not None}
        self._ensure_carried()
        self._skeleton = pretrained.skeleton(self.config)
        self._names = gguf.get_tensor_name_map(_ARCHITECTURES[kind], self.config.num_hidden_layers)
        self.tensors = {
            name: self._stored_as(name, weight.shape)
            for part in weights_by_part(self._skeleton).values()
            for name, weight in part.items()
            if not (name == "lm_head.weight" and self.config.tie_word_embeddings)
        }
        """By the name of each weight, in the order of `weights_by_part`."""

    def settings(self) -> Json:
        """By their keys in the file."""
        config, rope = self.config, self._rope
        values = {name: getattr(config, name, None) for name in _SETTINGS.values()}
        values |= {"head_dim": pretrained.head_dim(config), "rope_theta": rope["rope_theta"]}
        values |= rope if rope["rope_type"] == "linear" else {}
        return {
            f"{self.architecture}.{key}": float(value) if key.endswith(_FLOATS) else value
            for key, name in _SETTINGS.items()
            if (value := values[name]) and (name != "sliding_window" or config.model_type in _GEMMA)
        }

    def constants(self) -> dict[str, torch.Tensor]:
        """Llama 3's scaling of RoPE is stored as what each frequency is divided by."""
        if self._rope["rope_type"] != "llama3":
            return {}
        plain, rotary = deepcopy(self.config), type(self._skeleton.model.rotary_emb)
        plain.rope_parameters = self._rope | {"rope_type": "default"}
        return {"rope_freqs.weight": rotary(plain).inv_freq / rotary(self.config).inv_freq}

    def _stored_as(self, name: str, shape: torch.Size) -> list[StoredTensor]:
        if name.endswith("gate_up_proj"):
            half = torch.Size((shape[0], shape[1] // 2, shape[2]))
            halves = (self._stored_as(name.replace("gate_up", x), half)[0] for x in ("gate", "up"))
            return [each._replace(half=n) for n, each in enumerate(halves)]
        path = name.removesuffix(".weight").removesuffix(".bias")
        own = f"{self._names[path]}{name.removeprefix(path) or '.weight'}"
        is_rotary = self.architecture == "llama" and path.endswith(("q_proj", "k_proj"))
        heads = shape[0] // pretrained.head_dim(self.config) if is_rotary else 0
        offset = int(self.config.model_type in _GEMMA and path.endswith("norm"))
        found = StoredTensor(own, shape, None, heads, offset)
        if shape[-1] % (block := gguf.GGML_QUANT_SIZES[found.type][0]):
            raise unsupported(f"{name}, whose width of {shape[-1]} is no multiple of {block}")
        return [found]

    def _ensure_carried(self) -> None:
        for name, wanted in self._fixed().items():
            if (value := getattr(self.config, name, wanted)) != wanted and (value or wanted):
                raise unsupported(f"a model with {name}: {value}, as llama.cpp takes {wanted}")
        kind = self._rope["rope_type"]
        if kind not in _ROPE or (kind == "llama3" and self.architecture != "llama"):
            raise unsupported(f"a {self.config.model_type} model with rope_type: {kind}")
        if odd := self._rope.keys() - {"rope_type", "type", "rope_theta", *_ROPE[kind]}:
            raise unsupported(f"a model with {min(odd)} in its rope_parameters")

    def _fixed(self) -> Json:
        config, kind = self.config, self.config.model_type
        head, share = pretrained.head_dim(config), config.hidden_size // config.num_attention_heads
        fixed: Json = {"is_causal": True, "is_heterogeneous": False}
        fixed |= {"attention_bias": False} if self.architecture != "llama" else {}
        if kind not in _GEMMA:
            fixed |= {"hidden_act": "silu", "decoder_sparse_step": 1, "mlp_only_layers": []}
            fixed |= {"head_dim": share} if kind.startswith("qwen2") else {}
            fixed |= {"norm_topk_prob": kind == "qwen3_moe"} if kind.endswith("moe") else {}
            window = getattr(config, "sliding_window", None) or 0
            return fixed | (
                {"sliding_window": None} if window < config.max_position_embeddings else {}
            )
        period, largest = _GEMMA[kind]
        layers = range(1, config.num_hidden_layers + 1)
        fixed |= {
            "hidden_activation": "gelu_pytorch_tanh",
            "use_bidirectional_attention": False,
            "query_pre_attn_scalar": share if len(layers) == largest else head,
            "layer_types": [f"{'sliding' if n % period else 'full'}_attention" for n in layers],
            "num_hidden_layers": max(period, len(layers)),  # it crashes if all have a window
        }
        if kind == "gemma2":  # it always caps, and has no head of its own
            caps = {"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0}
            fixed |= {name: getattr(config, name) or usual for name, usual in caps.items()}
            return fixed | {"tie_word_embeddings": True}
        local = {"sliding_attention": {"rope_type": "default", "rope_theta": 10_000}}
        return fixed | {"rope_parameters": config.rope_parameters | local}
