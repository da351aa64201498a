"""A GGUF file is the model that it was written from: to llama.cpp, and as it is read back."""

import shutil

import gguf
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from support import tiny
from support.llama_cpp import llama_server, written
from support.quantizing import quantized
from support.training import CPU
from tunewright_trainer.errors import JobError
from tunewright_trainer.export.formats import QuantizedFormat
from tunewright_trainer.models.gguf_layout import GgufLayout, StoredTensor
from tunewright_trainer.models.loading import load_model
from tunewright_trainer.models.pretrained import Pretrained


def rope(kind, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, **settings}}


SCALED = {"factor": 8.0, "original_max_position_embeddings": 16}
LLAMA_3 = rope("llama3", **SCALED, low_freq_factor=1.0, high_freq_factor=4.0)
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 3, "moe_intermediate_size": 32}
GEMMA = {"head_dim": 16, "query_pre_attn_scalar": 16, "sliding_window": 5}
GEMMA_3 = GEMMA | {
    "num_hidden_layers": 6,
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 500.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 10_000.0},
    },
}
FAMILIES = {
    "llama": ("llama", {"attention_bias": True, "mlp_bias": True, "rms_norm_eps": 0.02}),
    "llama 3": ("llama", LLAMA_3 | {"tie_word_embeddings": True}),
    "linear": ("llama", rope("linear", factor=4.0)),
    "mistral": ("mistral", {"head_dim": 16, "sliding_window": None}),
    "mixtral": ("mixtral", {"num_local_experts": 4, "num_experts_per_tok": 3}),
    "qwen2": ("qwen2", rope("default")),
    "qwen2_moe": ("qwen2_moe", EXPERTS | {"shared_expert_intermediate_size": 96}),
    "qwen3": ("qwen3", {"head_dim": 16}),
    "qwen3 linear": ("qwen3", {"head_dim": 16} | rope("linear", factor=4.0)),
    "qwen3_moe": ("qwen3_moe", EXPERTS | {"head_dim": 16, "norm_topk_prob": True}),
    "gemma2": ("gemma2", GEMMA | {"attn_logit_softcapping": 1.0, "final_logit_softcapping": 2.0}),
    "gemma2 linear": ("gemma2", GEMMA | rope("linear", factor=4.0)),
    "gemma3": ("gemma3_text", GEMMA_3 | {"tie_word_embeddings": False}),
    "gemma3 with a tower": ("gemma3", GEMMA_3),
}
IDS = torch.randint(4, 300, (1, 48), generator=torch.Generator().manual_seed(0))
ENDS = (3, 20, 33, 48)


def model_of(kind, changes):
    model = tiny.causal("gemma3_text" if kind == "gemma3" else kind, **changes)
    if kind == "gemma3":
        tower = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
        tower |= {"num_attention_heads": 1, "image_size": 16, "patch_size": 8}
        parts = {"text_config": model.config, "vision_config": tower, "mm_tokens_per_image": 4}
        model = AutoModelForImageTextToText.from_config(AutoConfig.for_model(kind, **parts))
    model.set_attn_implementation("eager")  # which alone has soft-capping
    for weight in model.eval().requires_grad_(False).parameters():
        if weight.ndim == 1:  # norms and biases start out with no effect
            weight += 0.2 * torch.randn_like(weight)
    return model


def error(found, wanted):
    found, wanted = (each - each.mean(-1, keepdim=True) for each in (found, wanted))
    return float((found - wanted).norm() / wanted.norm())


@pytest.mark.sampled(1)
@pytest.mark.parametrize("family", FAMILIES)
def test_llama_cpp_gives_the_logits_of_transformers(family, tmp_path):
    written(tmp_path, model := model_of(*FAMILIES[family]))
    found = torch.full((len(ENDS), tiny.VOCABULARY), torch.nan)
    with llama_server(tmp_path, tmp_path / "log") as call:
        for row, end in zip(found, ENDS, strict=True):
            asked = {"n_predict": 1, "n_probs": tiny.VOCABULARY, "logit_bias": [[40, 1000]]}
            answer = call("/completion", prompt=IDS[0, :end].tolist(), **asked)
            for each in answer["completion_probabilities"][0]["top_logprobs"]:
                row[each["id"]] = each["logprob"]
    wanted = model(IDS).logits[0, [end - 1 for end in ENDS]]
    assert error(found, wanted) < 0.06


def exported(folder, family):
    (model := model_of(*FAMILIES[family])).save_pretrained(folder / "base")
    tiny.tokenizer(tiny.CHATML).save_pretrained(folder / "base")
    return model, quantized(folder, folder / "base", "gguf")


def loaded(folder):
    return load_model(folder, "it", torch.float32, CPU).requires_grad_(False)


@pytest.mark.slow
@pytest.mark.parametrize(
    "family", ["llama", "llama 3", "mixtral", "qwen2_moe", "qwen3_moe", "gemma3 with a tower"]
)
def test_each_weight_is_read_back_within_half_a_step_of_q8_0(family, tmp_path):
    model, folder = exported(tmp_path, family)
    wanted = {k.replace(".language_model.", "."): w for k, w in model.state_dict().items()}
    for name, weight in (found := loaded(folder)).state_dict().items():
        step = wanted[name].abs().max() / 127 if weight.ndim > 1 else 1e-6
        assert (weight - wanted[name]).abs().max() < 0.57 * step, name
    assert 0.001 < error(found(IDS).logits, model(IDS).logits) < 0.06
    stored = sum(tensor.n_bytes for tensor in gguf.GGUFReader(folder / "model.gguf").tensors)
    size = QuantizedFormat.named("gguf").size(Pretrained.of(tmp_path / "base", "it"))
    assert size == pytest.approx(stored, abs=16)  # but for Llama 3's frequencies


@pytest.mark.slow
def test_transformers_own_reader_finds_the_weights_that_are_scored(tmp_path):
    _, folder = exported(tmp_path, "mistral")
    (alone := tmp_path / "alone").mkdir()
    shutil.copy(folder / "model.gguf", alone)
    theirs = AutoModelForCausalLM.from_pretrained(alone, gguf_file="model.gguf", dtype="float32")
    torch.testing.assert_close(loaded(folder).state_dict(), theirs.state_dict(), rtol=0, atol=0)


def replaced(old, new):
    return lambda content: content.replace(old, new)


@pytest.mark.slow
def test_a_fault_in_the_folder_is_named(tmp_path):
    _, folder = exported(tmp_path, "llama 3")
    for name, change, message in (
        ("model.gguf", lambda content: content[:-64], "it is truncated"),
        ("model.gguf", lambda content: content[:200], "Cannot use model.gguf of it"),
        ("model.gguf", lambda content: b"version 1", "not a GGUF file"),
        ("model.gguf", replaced(b"rope_freqs", b"rope_other"), "rope_freqs.weight is None"),
        ("config.json", replaced(b"500.0", b"600.0"), "freq_base is 500.0, and by config.json 600"),
        ("chat_template.jinja", replaced(b"assistant", b"bot"), "a server reads only model.gguf"),
    ):
        (folder / name).write_bytes(change(whole := (folder / name).read_bytes()))
        with pytest.raises(JobError, match=message):
            loaded(folder)
        (folder / name).write_bytes(whole)


@pytest.mark.slow
def test_a_file_with_other_weights_fails_verification(tmp_path, monkeypatch):
    monkeypatch.setattr(StoredTensor, "stored", lambda _, weight: weight)  # no rows are reordered
    with pytest.raises(JobError, match="As gguf, the model's logits differ"):
        exported(tmp_path, "llama")


@pytest.mark.parametrize(
    ("kind", "changes", "named"),
    [
        ("gpt_neox", {}, "a gpt_neox model, only one of llama, "),
        ("llama", {"intermediate_size": 48}, "down_proj.weight, whose width of 48"),
        ("llama", {"hidden_act": "relu"}, "hidden_act: relu"),
        ("llama", {"is_causal": False}, "is_causal: False"),
        ("llama", rope("dynamic", factor=2.0), "rope_type: dynamic"),
        ("qwen3", rope("yarn", **SCALED), "rope_type: yarn"),
        ("llama", rope("linear", factor=2.0, partial_rotary_factor=0.5), "partial_rotary_factor"),
        ("mistral", {"sliding_window": 16}, "sliding_window: 16"),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 16}, "sliding_window: 16"),
        ("qwen2", {"head_dim": 16}, "head_dim: 16"),
        ("qwen2", LLAMA_3, "rope_type: llama3"),
        ("qwen3", {"attention_bias": True}, "attention_bias: True"),
        ("qwen3_moe", EXPERTS, "norm_topk_prob: False"),
        ("qwen2_moe", EXPERTS | {"mlp_only_layers": [0]}, r"mlp_only_layers: \[0\]"),
        ("gemma2", GEMMA | {"query_pre_attn_scalar": 8}, "query_pre_attn_scalar: 8"),
        ("gemma2", GEMMA | {"attn_logit_softcapping": None}, "attn_logit_softcapping: None"),
        ("gemma2", GEMMA | {"tie_word_embeddings": False}, "tie_word_embeddings: False"),
        ("gemma3_text", GEMMA | {"layer_types": ["full_attention"] * 2}, "layer_types"),
        ("gemma3_text", GEMMA | {"use_bidirectional_attention": True}, "use_bidirectional"),
        ("gemma3_text", GEMMA, "num_hidden_layers: 2"),
    ],
)
def test_a_setting_that_the_file_would_lose_is_refused_by_name(kind, changes, named):
    with pytest.raises(JobError, match=f"A GGUF file cannot hold .*{named}"):
        GgufLayout(tiny.causal(kind, **changes).config)
