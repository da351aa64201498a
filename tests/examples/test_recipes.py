"""The full-size recipes, as far as they can be tried without their GPUs, models and data."""

import json

import pytest
import torch
from transformers import (
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    GPTJConfig,
    LlamaConfig,
    Qwen2Config,
    T5Config,
)
from typer.testing import CliRunner

from support.command import write_manifest
from support.manifests import RECIPES, jsonl
from tunewright.main import app
from tunewright_api.manifests import load_documents
from tunewright_api.resource import Resource

_T5 = {"tie_word_embeddings": False, "decoder_start_token_id": 0}
# Each model's shape, and the billions of weights that it is known to have.
SHAPES = {
    "meta-llama/Llama-2-7b-hf": (LlamaConfig(max_position_embeddings=4096), 6.74),
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": (
        LlamaConfig(
            vocab_size=49152,
            hidden_size=2048,
            intermediate_size=8192,
            num_hidden_layers=24,
            tie_word_embeddings=True,
        ),
        1.71,
    ),
    "EleutherAI/gpt-j-6b": (GPTJConfig(), 6.05),
    "Qwen/Qwen2.5-0.5B": (
        Qwen2Config(
            hidden_size=896,
            intermediate_size=4864,
            num_hidden_layers=24,
            num_attention_heads=14,
            num_key_value_heads=2,
            tie_word_embeddings=True,
        ),
        0.494,
    ),
    "google/flan-t5-base": (
        T5Config(
            d_model=768,
            d_ff=2048,
            num_layers=12,
            num_heads=12,
            feed_forward_proj="gated-gelu",
            **_T5,
        ),
        0.248,
    ),
    "google/flan-ul2": (
        T5Config(
            d_model=4096,
            d_kv=256,
            d_ff=16384,
            num_layers=32,
            num_heads=16,
            feed_forward_proj="gated-silu",
            **_T5,
        ),
        19.5,
    ),
}

each_recipe = pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.stem)


@each_recipe
def test_check_says_that_it_fits_with_rows_of_the_greatest_length(recipe, tmp_path, models):
    job = next(d for d in load_documents(recipe.read_bytes()) if d["kind"] != "BatchInference")
    spec = job["spec"]
    config, billions = SHAPES[spec["model"]["name"]]
    is_t5 = config.is_encoder_decoder
    with torch.device("meta"):
        model = (AutoModelForSeq2SeqLM if is_t5 else AutoModelForCausalLM).from_config(config)
    assert model.num_parameters() == pytest.approx(billions * 1e9, rel=0.11)
    tokenizer = AutoTokenizer.from_pretrained(models["t5" if is_t5 else "causal"])
    tokenizer.save_pretrained(folder := tmp_path / "model")
    config.eos_token_id = tokenizer.eos_token_id
    config.save_pretrained(folder)

    long = "It is so. " * 600
    row = {"text": long}
    if not (spec["data"].get("concatenate") or "columns" in spec["data"]):
        length = spec["data"]["maxLength"] - 8 if is_t5 else 8
        row = {"instruction": tokenizer.decode(tokenizer.encode(long)[:length]), "output": long}
    (tmp_path / "rows.jsonl").write_text(jsonl([row] * spec["training"]["batchSize"]))
    source = {"uri": "rows.jsonl"}
    kept = {k: v for k, v in spec["data"].items() if k not in ("test", "evalRows", "chatTemplate")}
    spec |= {
        "model": spec["model"] | {"name": None, "uri": str(folder)},
        "data": kept | {"train": source, "eval": source},
    }
    spec["training"] |= {"warmupSteps": 0}

    arguments = ["check", "-f", str(write_manifest(tmp_path, job)), "-o", "json"]
    status = json.loads(CliRunner().invoke(app, arguments).stdout)["items"][0]["status"]
    assert status["memory"].get("fits"), str(status["memory"])
    assert status["memory"]["device"] == "cuda"


def outline(path):
    """What a twin must share with its recipe."""
    for document in load_documents(path.read_bytes()):
        spec = Resource.parse(document, on_cluster=False).spec
        compute = spec.compute
        yield document["kind"], spec.references, document["spec"]["data"].keys() & {"eval", "test"}
        yield compute.strategy, compute.stage, compute.offload, compute.activation_checkpointing
        if training := getattr(spec, "training", None):
            yield training.method, training.lora, training.scheduler, spec.output.merge
            yield spec.data.named_format, spec.data.concatenate, bool(spec.tracking.mlflow)
        if search := getattr(spec, "search", None):
            yield search.trials, list(search.dimensions), bool(search.asha)
        yield getattr(spec, "generation", None)


@each_recipe
def test_its_twin_takes_the_same_path(recipe):
    assert list(outline(recipe.with_suffix(".cpu.yaml"))) == list(outline(recipe))
