"""output.quantization on a mixture of experts, against transformers and compressed-tensors."""

import json
import re
from pathlib import Path

import pytest
import torch
from compressed_tensors.quantization import preset_name_to_scheme
from compressed_tensors.quantization.lifecycle.forward import fake_quantize
from compressed_tensors.quantization.utils import compute_dynamic_scales_and_zp

from support.families import loader_of, save_family
from support.quantizing import distance, logits, ours, quantized, stock, tensors
from support.scoring import ended, gated_run, labelled
from tunewright_trainer.export import compressed
from tunewright_trainer.export.formats import QuantizedFormat
from tunewright_trainer.models.pretrained import Pretrained

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("qwen3_moe", "int4"),
        ("mixtral", "fp8"),
        pytest.param("qwen3_5_moe", "int4", marks=pytest.mark.slowest),
        pytest.param("deepseek_v3", "fp8", marks=pytest.mark.slowest),
    ],
)
def test_transformers_loads_the_experts_that_are_scored(tmp_path, family, name):
    folder = quantized(tmp_path, base := save_family(tmp_path / "base", family), name)
    found = stock(folder, loader_of(family)).state_dict()
    for key, weight in ours(folder).state_dict().items():
        in_bf16 = name == "int4" and weight.ndim == 3 and ".experts." in key  # as it unpacks them
        assert torch.equal(weight.bfloat16().float() if in_bf16 else weight, found[key]), key
    stored = tensors(folder)
    assert all(f"{key}_scale" in stored for key in tensors(base) if ".experts." in key)
    assert not [key for key in stored if "gate.weight_scale" in key]
    size = QuantizedFormat.named(name).size(Pretrained.of(base, ""))
    assert size == pytest.approx(sum(each.nbytes for each in stored.values()), rel=0.01)


def test_experts_are_stored_apart_though_the_source_stacks_them(tmp_path):
    """vLLM reads no others, and takes a router for a linear layer unless it is told."""
    apart = save_family(tmp_path / "apart", "qwen3_moe")
    (stacked := save_family(tmp_path / "stacked", "qwen3_moe")).joinpath(
        "model.safetensors"
    ).unlink()
    ours(apart).save_pretrained(stacked, save_original_format=False)
    assert tensors(stacked)["model.layers.0.mlp.experts.gate_up_proj"].ndim == 3
    first, second = (quantized(tmp_path / f"of-{n.name}", n, "fp8") for n in (apart, stacked))
    torch.testing.assert_close(tensors(second), tensors(first), rtol=0, atol=0)

    ignore = json.loads((first / "config.json").read_text())["quantization_config"]["ignore"]
    layers = [f"model.layers.1.mlp.{end}" for end in ("gate", "experts.0.gate_proj")]
    assert [any(re.match(each[3:], layer) for each in ignore) for layer in layers] == [True, False]


@torch.no_grad()
def test_an_expert_rounds_the_input_of_each_of_its_matrices(tmp_path):
    folder = quantized(tmp_path, save_family(tmp_path / "base", "qwen3_moe"), "fp8")
    experts = ours(folder).model.layers[0].mlp.experts
    how = preset_name_to_scheme("FP8_DYNAMIC", ["Linear"]).input_activations

    def rounded(tokens):
        return fake_quantize(tokens, *compute_dynamic_scales_and_zp(tokens, how, experts), how)

    inputs = torch.randn(1, 9, 64, generator=torch.Generator().manual_seed(0))
    gate, up = (rounded(inputs) @ experts.gate_up_proj[2].T).chunk(2, -1)
    meant = rounded(torch.nn.functional.silu(gate) * up) @ experts.down_proj[2].T
    torch.testing.assert_close(
        experts(inputs[0], torch.full((9, 1), 2), torch.ones(9, 1)), meant[0]
    )


@torch.no_grad()
def test_calibration_makes_every_expert_closer_than_rounding_does(tmp_path, monkeypatch):
    plain = ours(base := save_family(tmp_path / "base", "qwen3_moe"))
    experts, seen = plain.model.layers[0].mlp.experts, []
    experts.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    logits(plain)
    calibrated = ours(quantized(tmp_path / "gptq", base, "int4"))
    monkeypatch.setattr(compressed, "_MOST_TOKENS", 0)
    nearest = ours(quantized(tmp_path, base, "int4"))
    for n in range(4):
        gated = experts._apply_gate(seen[0] @ experts.gate_up_proj[n].T)
        for name, inputs in (("gate_up_proj", seen[0]), ("down_proj", gated)):
            meant, closer, rounded = (
                inputs @ getattr(each.model.layers[0].mlp.experts, name)[n].T
                for each in (plain, calibrated, nearest)
            )
            assert distance(closer, meant) < distance(rounded, meant), (n, name)


@pytest.mark.slowest
def test_a_job_publishes_experts_in_int8_with_no_code_for_transformers(tmp_path):
    run = gated_run(
        tmp_path,
        save_family(tmp_path / "base", "qwen3_moe"),
        labelled(120)[:80],
        labelled(120)[80:],
        [{"atLeast": 0.9}],
        training={"method": "lora", "maxSteps": 60},
        output={"quantization": "int8"},
        publish={"uri": "published"},
    )
    assert ended(run).failure is None
    card = Path(tmp_path, "published/README.md").read_text()
    assert ("from_pretrained" in card, "vllm serve" in card) == (False, True)
    with pytest.raises(RuntimeError, match="conversion of the weights"):
        stock(tmp_path / "published")
