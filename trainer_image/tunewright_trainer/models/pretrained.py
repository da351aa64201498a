"""What can be learnt from a model's folder without its weights."""

import json
import logging
import re
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    MODEL_FOR_MASKED_LM_MAPPING,
    MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
    MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING,
    AddedToken,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForSeq2SeqLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    GenerationConfig,
    PreTrainedConfig,
    PreTrainedTokenizerFast,
)

from tunewright_trainer.errors import JobError
from tunewright_trainer.models.head import Head, is_classifier, with_padding
from tunewright_trainer.models.quantization import FOUR_BITS, Quantized, drop_quantization
from tunewright_trainer.models.tensors import Model
from tunewright_trainer.storage.default_system_prompt import split_default
from tunewright_trainer.storage.run_directory import EXPORT_MANIFEST

Tokenizer = Any
"""transformers types most of a tokenizer's results as unions that depend on the arguments."""

# An export has a temperature of 0 for vLLM's sake, and no engine here reads a model's sampling.
logging.getLogger(GenerationConfig.__module__).addFilter(
    lambda record: "generation flags are not valid" not in record.getMessage()
)


class Variant(NamedTuple):
    """How a model is to differ from its files."""

    text_only: bool = False
    """For a multimodal model: load it as `AutoModelForCausalLM` does, which may drop the rest."""
    vocabulary: int = 0
    """The least number of tokens that it needs an embedding for."""
    is_exact: bool = False
    """Whether it must have no more than that either, as under an adapter's own embeddings."""
    head: Head | None = None
    """That of a classifier, in place of the one that it has, if any."""


AS_STORED = Variant()


@dataclass(frozen=True)
class Pretrained:
    """A model's config, tokenizer and generation settings."""

    folder: Path
    name: str
    config: PreTrainedConfig
    """As if the weights were not quantized."""
    added_tokens: tuple[str, ...] = ()
    quantized: Quantized | None = None
    chat_template: Any = None
    """With the next two, what an adapter's tokenizer has in place of this model's."""
    response_template: Any = None
    special_tokens: dict[str, str] | None = None
    processor_folder: Path | None = None
    """That of an adapter which was saved with an image processor of its own."""

    @classmethod
    def of(
        cls, folder: Path, name: str, add: Sequence[str] = (), head: Head | None = None
    ) -> "Pretrained":
        """`add` are tokens that the tokenizer and the config are to have room for. With a `head`,
        it is the classifier that is to be made of the model."""
        config, add = _load_config(folder, name, head), tuple(dict.fromkeys(add))
        quantized, config = Quantized.of(config), drop_quantization(config)
        if add:
            ids = add_tokens(load_tokenizer(folder, name), add).convert_tokens_to_ids(list(add))
            config = varied(config, Variant(vocabulary=max(ids) + 1))
        return cls(folder, name, config, add, quantized)

    @property
    def processor_source(self) -> tuple[Path, str, Path | None]:
        return self.folder, self.name, self.processor_folder

    @property
    def width(self) -> int:
        return int(getattr(self.config.get_text_config(decoder=True), "hidden_size", 0) or 1)

    def tokenizer(self) -> Tokenizer:
        tokenizer = add_tokens(load_tokenizer(self.folder, self.name), self.added_tokens)
        if self.chat_template:
            tokenizer.chat_template = self.chat_template
            tokenizer.response_template = self.response_template
        return with_special_tokens(tokenizer, self.special_tokens)

    def stop_token_ids(self) -> list[int]:
        """The tokens at which a plain `generate` stops."""
        if (self.folder / "generation_config.json").exists():
            try:
                ids = GenerationConfig.from_pretrained(self.folder).eos_token_id
            except (ValueError, OSError) as error:
                message = f"{self.name} has no valid generation_config.json; fix or remove it."
                raise JobError("ModelUnsupported", f"{message} ({error})") from error
        else:  # as transformers makes one
            ids = getattr(self.config, "eos_token_id", None)
            ids = (
                getattr(self.config.get_text_config(), "eos_token_id", None) if ids is None else ids
            )
        return [ids] if isinstance(ids, int) else list(ids or [])


def ensure_loadable(model: Pretrained, other_fix: str = "") -> None:
    """By transformers. vLLM knows more kinds of quantization."""
    if (quantized := model.quantized) and not quantized.is_loadable:
        raise JobError(
            "ModelUnsupported",
            f"{model.name} is quantized with {quantized.method}; only MXFP4, FP8, {FOUR_BITS} "
            "and the schemes of output.quantization can be loaded. "
            f"Name the model that it was made from{other_fix}.",
        )
    if quantized and quantized.method == FOUR_BITS and not find_spec("bitsandbytes"):
        message = f"{model.name} needs bitsandbytes. Install tunewright[qlora], or use our image."
        raise JobError("LibraryMissing", message)


def read_config(folder: Path, *, text_only: bool = False) -> PreTrainedConfig:
    """Without the kernels that config.json may name, which transformers would fetch and run."""
    config: PreTrainedConfig = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    config._attn_implementation = config._experts_implementation = None
    return as_text_only(config) if text_only else with_padding(config)


def _load_config(folder: Path, name: str, head: Head | None) -> PreTrainedConfig:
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
    if head or is_classifier(config):
        return _as_classifier(config, name, head)
    # transformers can put a causal head on an encoder, which then sees the tokens it predicts.
    is_masked = type(config) in MODEL_FOR_MASKED_LM_MAPPING
    is_encoder = not getattr(config, "is_decoder", True) and any(
        "MaskedLM" in name or (is_masked and name.endswith("Model") and "LMHead" not in name)
        for name in config.architectures or []
    )
    if config.is_encoder_decoder:
        writes_text = type(config) in MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING
    else:
        writes_text = is_multimodal(config) or (
            type(config) in MODEL_FOR_CAUSAL_LM_MAPPING and not is_encoder
        )
    if not writes_text:
        message = f"{name} is a {config.model_type} model. Name one that turns text into text."
        fix = " To train a classifier on it, set objective: classification." * is_masked
        raise JobError("ModelUnsupported", message + fix)
    return config


def _as_classifier(config: PreTrainedConfig, name: str, head: Head | None) -> PreTrainedConfig:
    obstacles = {
        "an encoder-decoder model": config.is_encoder_decoder,
        "a multimodal model": config.get_text_config() is not config,
        f"a {config.model_type} model": type(config)
        not in MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING,
        "quantized": head and Quantized.of(config),
        "a model that gives scores and no labels": not head
        and (len(config.id2label or ()) < 2 or config.problem_type == "regression"),
    }
    if what := next(filter(obstacles.get, obstacles), None):
        message = f"{name} is {what}, which cannot serve as a classifier."
        raise JobError("ModelUnsupported", f"{message} Name another encoder or causal model.")
    return head.applied_to(config) if head else config


def load_tokenizer(folder: Path, name: str) -> Tokenizer:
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
        # That of a multimodal model's processor, which a server prefers to the tokenizer's.
        for file in (folder / "chat_template.json", folder / "processor_config.json"):
            if file.exists() and not (folder / EXPORT_MANIFEST).exists():
                own = dict(json.loads(file.read_bytes())).get("chat_template")
                tokenizer.chat_template = own or tokenizer.chat_template
        if (folder / EXPORT_MANIFEST).exists() and isinstance(tokenizer.chat_template, str):
            # The manifest has the system prompt, and each job says whether it wants that.
            tokenizer.chat_template = split_default(tokenizer.chat_template)[0]
    except (ValueError, OSError) as error:
        message = f"{name} has no usable tokenizer; save one into its folder. ({error})"
        raise JobError("ModelUnsupported", message) from error
    return tokenizer


def add_tokens(tokenizer: Tokenizer, tokens: Sequence[str]) -> Tokenizer:
    """They are no special tokens, which decoding would leave out of a prediction."""
    known = tokenizer.get_added_vocab() if tokens else {}
    tokenizer.add_tokens([AddedToken(t, normalized=False) for t in tokens if t not in known])
    return tokenizer


def with_special_tokens(tokenizer: Tokenizer, tokens: dict[str, str] | None) -> Tokenizer:
    """Gives roles such as `eos_token` to tokens that it has."""
    for role, token in (tokens or {}).items():
        setattr(tokenizer, role, token)
    return tokenizer


def load_adapter_config(folder: Path, name: str) -> dict[str, Any]:
    file = folder / "adapter_config.json"
    try:
        return dict(json.loads(file.read_text(encoding="utf-8")))
    except (FileNotFoundError, ValueError, TypeError) as error:
        message = f"{name} has no valid {file.name}. Name what peft's save_pretrained writes."
        raise JobError("ModelNotFound", message) from error


def layer_configs(config: PreTrainedConfig) -> list[PreTrainedConfig]:
    """Those of the language model. A size that differs by layer cannot be read from the whole."""
    text = config.get_text_config(decoder=True)
    return list(text.per_layer_config) if text.is_heterogeneous else [text]


def head_dim(layer: PreTrainedConfig) -> int:
    return int(getattr(layer, "head_dim", 0) or layer.hidden_size // layer.num_attention_heads)


def context_length(config: PreTrainedConfig) -> int | None:
    context: int | None = getattr(config.get_text_config(), "max_position_embeddings", None)
    if not (context and is_classifier(config)):
        return context
    embeddings = getattr(skeleton(config).base_model, "embeddings", None)
    padding = getattr(getattr(embeddings, "position_embeddings", None), "padding_idx", None)
    return context if padding is None else context - int(padding) - 1  # RoBERTa counts from there


def is_multimodal(config: PreTrainedConfig) -> bool:
    """Whether the model has a language model as one of its parts."""
    has_parts = not config.is_encoder_decoder and config.get_text_config() is not config
    if not (has_parts and type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING):
        return False
    return not ((own := text_only_class(config)) and config.architectures == [own])


def text_only_class(config: PreTrainedConfig) -> str | None:
    """What `AutoModelForCausalLM` makes of a multimodal model, if that is not the whole."""
    causal: Any
    causal, whole = (
        mapping.get(type(config), None)
        for mapping in (MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING)
    )
    return causal.__name__ if causal and whole and causal is not whole else None


def auto_class(config: PreTrainedConfig) -> Any:
    if is_classifier(config):
        return AutoModelForSequenceClassification
    if config.is_encoder_decoder:
        return AutoModelForSeq2SeqLM
    return AutoModelForImageTextToText if is_multimodal(config) else AutoModelForCausalLM


def text_modules(model: Model) -> dict[str, torch.nn.Module]:
    """By name: those that a text passes through, and so none of a vision or audio tower."""
    named = dict(model.named_modules())
    if not is_multimodal(model.config):
        return named
    own = {*model.get_decoder().modules(), *model.get_output_embeddings().modules()}
    return {name: module for name, module in named.items() if module in own}


def skeleton(config: PreTrainedConfig, dtype: torch.dtype = torch.float32) -> Model:
    """The model's layers, with no memory behind them."""
    with torch.device("meta"):
        return auto_class(config).from_config(deepcopy(config), dtype=dtype)


def skeleton_as_loaded(config: PreTrainedConfig, dtype: torch.dtype) -> Model:
    """With those weights in fp32 that transformers keeps so, whatever `dtype` is."""
    model = skeleton(config, dtype)
    if kept := "|".join(model._get_dtype_plan(dtype)).replace("*", ".*"):
        for name, weight in model.state_dict(keep_vars=True).items():
            if re.search(kept, name):
                weight.data = weight.data.float()
    return model


def as_text_only(config: PreTrainedConfig) -> PreTrainedConfig:
    if own := text_only_class(config):
        (config := deepcopy(config)).architectures = [own]
    return config


def varied(config: PreTrainedConfig, variant: Variant) -> PreTrainedConfig:
    """That of the model once it is loaded as this variant."""
    if variant == AS_STORED:
        return config
    config = variant.head.applied_to(config) if variant.head else config
    model = skeleton(as_text_only(config) if variant.text_only else config)
    with torch.device("meta"):
        resize_embeddings(model, variant)
    result: PreTrainedConfig = model.config
    result.dtype = config.dtype
    result._attn_implementation = result._experts_implementation = None
    return result


def resize_embeddings(model: Model, variant: Variant) -> None:
    """Many models have spare rows already. New ones are random."""
    vocabulary, rows = variant.vocabulary, len((embedding := model.get_input_embeddings()).weight)
    if vocabulary == rows or (vocabulary < rows and not variant.is_exact):
        return
    # FLAN-T5 claims to tie its head, and resizing would make that true.
    claimed = getattr(model.config, "tie_word_embeddings", False)
    model.config.tie_word_embeddings = embedding.weight is model.get_output_embeddings().weight
    with torch.random.fork_rng([]):
        model.resize_token_embeddings(vocabulary, mean_resizing=False)
    model.config.tie_word_embeddings = claimed
    if variant.is_exact:  # peft may have saved only one of the two, and gives the other the mean
        for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
            for weight in layer.parameters():
                weight.data[rows:] = weight.data[:rows].mean(0)
