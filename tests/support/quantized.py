"""Tiny checkpoints that ship quantized, laid out as the real ones are."""

import json
import re

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from support import tiny
from support.families import save_family


def declare(folder, **settings):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))
    return folder


def save_fp8(folder, family, block):
    """As DeepSeek-V3, or with no `block` as Ministral 3. Returns the weights that it stands for."""
    stored, meant = load_file(save_family(folder, family) / "model.safetensors"), {}
    for name, weight in list(stored.items()):
        meant[name] = weight
        if not re.search(r"layers.*proj\w*\.weight$", name):
            continue
        scale = each = torch.rand(()) + 0.5
        if block:
            rows, columns = weight.shape
            scale = torch.rand(-(-rows // block), -(-columns // block)) + 0.5
            each = scale[torch.arange(rows) // block][:, torch.arange(columns) // block]
        else:
            stored[name.replace(".weight", ".activation_scale")] = torch.ones(())
        stored[name], stored[f"{name}_scale_inv"] = (weight / each).to(torch.float8_e4m3fn), scale
        meant[name] = stored[name].float() * each
    save_file(stored, folder / "model.safetensors", {"format": "pt"})
    scheme, size = ("dynamic", [block, block]) if block else ("static", None)
    declare(folder, quant_method="fp8", activation_scheme=scheme, weight_block_size=size)
    return meant


def save_mxfp4(folder):
    """As gpt-oss: two numbers in a byte, and a power of two for every 32."""
    stored = load_file(save_family(folder, "gpt_oss") / "model.safetensors")
    for name in [name for name in stored if re.search(r"experts\.\w+_proj$", name)]:
        experts, inputs, outputs = stored.pop(name).shape
        groups = experts, outputs, inputs // 32
        stored[f"{name}_blocks"] = torch.randint(256, (*groups, 16), dtype=torch.uint8)
        stored[f"{name}_scales"] = torch.randint(120, 123, groups, dtype=torch.uint8)
    save_file(stored, folder / "model.safetensors", {"format": "pt"})
    return declare(folder, quant_method="mxfp4")


def save_in_four_bits(folder, family="llama"):
    """As Unsloth's, with a layer that is left in full."""
    tiny.causal(family).save_pretrained(plain := folder.with_name(f"{folder.name}-plain"))
    config = BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        llm_int8_skip_modules=["lm_head", "model.layers.1.mlp"],
    )
    model = AutoModelForCausalLM.from_pretrained(
        plain, quantization_config=config, device_map="cpu"
    )
    model.save_pretrained(folder)
    tiny.tokenizer(tiny.CHATML).save_pretrained(folder)
    return folder
