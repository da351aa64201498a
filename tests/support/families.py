"""Tiny models of today's families, each with what sets it apart from Llama."""

import json

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from support import tiny

_SIZES = {
    "vocab_size": tiny.VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "initializer_range": 0.1,
    "bos_token_id": 1,
    "eos_token_id": 0,
    "pad_token_id": 2,
}
_HEADS = _SIZES | {"head_dim": 16}
_MIXED = {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
_ROUTED = {"num_experts_per_tok": 2, "moe_intermediate_size": 32}
_LOCAL = {"num_local_experts": 4, "num_experts_per_tok": 2}
_DELTA_NET = _HEADS | {
    "layer_types": ["linear_attention", "full_attention"],
    **{f"linear_{part}_head_dim": 16 for part in ("key", "value")},
    **{"linear_num_key_heads": 2, "linear_num_value_heads": 4},  # noqa: PIE800
}
_TOWER = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
_IMAGES = _TOWER | {"image_size": 28, "patch_size": 14}
_QWEN_TOWER = {
    "depth": 1,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_heads": 2,
    "out_hidden_size": 64,
}


def _multimodal(text, vision, **more):
    return {"text_config": text, "vision_config": vision, **more}


FAMILIES = {
    "llama": _SIZES,
    "phi3": _SIZES,
    "olmo2": _SIZES,
    "cohere2": _SIZES | _MIXED,
    "granite": _SIZES
    | {"logits_scaling": 4.0, "embedding_multiplier": 12.0, "residual_multiplier": 0.3},
    # Caps this low make a difference to so small a model.
    "gemma2": _HEADS | _MIXED | {"attn_logit_softcapping": 0.5, "final_logit_softcapping": 3.0},
    "gemma3_text": _HEADS | _MIXED,
    "qwen3_moe": _HEADS | _ROUTED | {"num_experts": 4},
    "mixtral": _SIZES | _LOCAL,
    "gpt_oss": _HEADS | _MIXED | _LOCAL,
    "deepseek_v3": _SIZES
    | _ROUTED
    | {"num_key_value_heads": 4, "n_routed_experts": 4, "first_k_dense_replace": 1}
    | {"n_group": 1, "topk_group": 1, "kv_lora_rank": 16, "q_lora_rank": 16}
    | {"qk_rope_head_dim": 8, "qk_nope_head_dim": 16, "v_head_dim": 16},
    "lfm2": _SIZES | {"layer_types": ["conv", "full_attention"]},
    "qwen3_5_text": _DELTA_NET,
    "granitemoehybrid": _SIZES
    | _LOCAL
    | {"layer_types": ["mamba", "attention"], "shared_intermediate_size": 64}
    | {"mamba_n_heads": 4, "mamba_d_state": 16, "mamba_chunk_size": 16},
    "gemma3": _multimodal(_HEADS | _MIXED, _IMAGES, mm_tokens_per_image=4, eos_token_id=0),
    "gemma4": _multimodal(
        _HEADS
        | _MIXED
        | {"global_head_dim": 512, "final_logit_softcapping": 3.0}
        | {"vocab_size_per_layer_input": tiny.VOCABULARY, "hidden_size_per_layer_input": 8},
        _TOWER | {"num_key_value_heads": 2, "head_dim": 16},
    ),
    "qwen3_5": _multimodal(_DELTA_NET, _QWEN_TOWER),
    "qwen3_5_moe": _multimodal(
        _DELTA_NET | _ROUTED | {"num_experts": 4, "shared_expert_intermediate_size": 32},
        _QWEN_TOWER,
    ),
    "mistral3": _multimodal(
        _HEADS | {"model_type": "mistral"},
        _IMAGES | {"model_type": "pixtral", "head_dim": 16},
        tie_word_embeddings=False,
    ),
    "llama4": _multimodal(
        _HEADS | {"num_local_experts": 4, "intermediate_size_mlp": 96},
        _IMAGES
        | dict.fromkeys(("vision_output_dim", "projector_input_dim", "projector_output_dim"), 32),
    ),
}
PROCESSOR_FILE = "preprocessor_config.json"


def is_multimodal(family):
    return "vision_config" in FAMILIES.get(family, {})


def loader_of(family):
    return AutoModelForImageTextToText if is_multimodal(family) else AutoModelForCausalLM


def save_family(folder, family, settings=None):
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, **json.loads(json.dumps(settings or FAMILIES[family])))
    model = loader_of(family).from_config(config)
    for name, weight in model.named_parameters():
        if not weight.any() and "router" in name:  # or all experts would tie
            weight.data.normal_(std=0.1)
    model.save_pretrained(folder)
    tiny.tokenizer(tiny.CHATML).save_pretrained(folder)
    if is_multimodal(family):
        (folder / PROCESSOR_FILE).write_text('{"do_resize": false}')
    return folder
