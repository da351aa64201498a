"""What can be learnt from a model's folder without its weights."""

import json
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    GenerationConfig,
    PreTrainedConfig,
    PreTrainedTokenizerFast,
)

from tunewright_trainer.errors import JobError

Tokenizer = Any
"""transformers types most of a tokenizer's results as unions that depend on the arguments."""


@dataclass(frozen=True)
class Pretrained:
    """A model's config, tokenizer and generation settings."""

    folder: Path
    name: str
    config: PreTrainedConfig

    @classmethod
    def of(cls, folder: Path, name: str) -> "Pretrained":
        return cls(folder, name, _load_config(folder, name))

    def tokenizer(self) -> Tokenizer:
        return load_tokenizer(self.folder, self.name)

    def stop_token_ids(self) -> list[int]:
        """The tokens at which a plain `generate` stops."""
        if (self.folder / "generation_config.json").exists():
            try:
                ids = GenerationConfig.from_pretrained(self.folder).eos_token_id
            except (ValueError, OSError) as error:
                message = f"{self.name} has no valid generation_config.json; fix or remove it."
                raise JobError("ModelUnsupported", f"{message} ({error})") from error
        else:
            ids = getattr(self.config.get_text_config(), "eos_token_id", None)
        return [ids] if isinstance(ids, int) else list(ids or [])


def read_config(folder: Path) -> PreTrainedConfig:
    """Without the kernels that config.json may name, which transformers would fetch and run."""
    config: PreTrainedConfig = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    config._attn_implementation = config._experts_implementation = None
    return config


def _load_config(folder: Path, name: str) -> PreTrainedConfig:
    if (folder / "checkpoint.json").exists() and not all(
        (folder / each).exists() for each in ("config.json", "tokenizer_config.json")
    ):
        raise JobError(
            "ModelUnsupported",
            f"{name} is a checkpoint that only its own run can load, since it is sharded or has no "
            "tokenizer. Name that job's status.modelUri instead.",
        )
    if not (folder / "config.json").exists():
        message = f"{name} has no config.json. Name a full model, as save_pretrained writes it."
        raise JobError("ModelNotFound", message)
    try:
        config = read_config(folder)
    except (ValueError, OSError) as error:
        message = f"transformers cannot load {name}, and trust_remote_code is always off: {error}"
        raise JobError("ModelUnsupported", message) from error
    # transformers can put a causal head on an encoder, which then sees the tokens it predicts.
    is_encoder = not getattr(config, "is_decoder", True) and any(
        "MaskedLM" in architecture for architecture in config.architectures or []
    )
    if config.is_encoder_decoder:
        writes_text = type(config) in MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING
    else:
        writes_text = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING and not is_encoder
    if not writes_text:
        message = f"{name} is a {config.model_type} model. Name one that turns text into text."
        raise JobError("ModelUnsupported", message)
    if getattr(config, "quantization_config", None):
        raise JobError("ModelUnsupported", f"{name} is quantized. Name the model it was made from.")
    return config


def load_tokenizer(folder: Path, name: str, chat_template: str | None = None) -> Tokenizer:
    try:
        tokenizer: Tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        if (folder / "tokenizer.json").exists():
            # AutoTokenizer rebuilds some tokenizers from their class, and splits digits other
            # than in pre-training. The file is the authority.
            tokenizer = PreTrainedTokenizerFast.from_pretrained(
                folder, **tokenizer.special_tokens_map
            )
        if not tokenizer.encode("a", add_special_tokens=False):
            raise ValueError("its vocabulary is empty")
    except (ValueError, OSError) as error:
        message = f"{name} has no usable tokenizer; save one into its folder. ({error})"
        raise JobError("ModelUnsupported", message) from error
    if chat_template is not None:
        tokenizer.chat_template = chat_template
    return tokenizer


def load_adapter_config(folder: Path, name: str) -> dict[str, Any]:
    file = folder / "adapter_config.json"
    try:
        return dict(json.loads(file.read_text(encoding="utf-8")))
    except (FileNotFoundError, ValueError, TypeError) as error:
        message = f"{name} has no valid {file.name}. Name what peft's save_pretrained writes."
        raise JobError("ModelNotFound", message) from error


def context_length(config: PreTrainedConfig) -> int | None:
    return getattr(config.get_text_config(), "max_position_embeddings", None)


def auto_class(config: PreTrainedConfig) -> Any:
    return AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM


def skeleton(
    config: PreTrainedConfig, dtype: torch.dtype = torch.float32, attention: str | None = None
) -> torch.nn.Module:
    """The model's layers, with no memory behind them."""
    with torch.device("meta"):
        model: torch.nn.Module = auto_class(config).from_config(
            deepcopy(config), dtype=dtype, attn_implementation=attention
        )
    return model
