"""The shapes of real models, and a check of a job on one with no weights."""

import json

import pytest
from transformers import (
    AutoProcessor,
    AutoTokenizer,
    BertConfig,
    GPTJConfig,
    GptOssConfig,
    LlamaConfig,
    Qwen2Config,
    Qwen2VLImageProcessor,
    Qwen3Config,
    Qwen3VLConfig,
    T5Config,
)
from typer.testing import CliRunner

from support.command import write_manifest
from support.manifests import jsonl
from support.vision import picture, save_vision_model
from tunewright.main import app
from tunewright_api.spec.objective import ON_POLICY
from tunewright_trainer.models.pretrained import skeleton
from tunewright_trainer.models.source import ModelRepo

_T5 = {"tie_word_embeddings": False, "decoder_start_token_id": 0}
# Each model's shape, and the billions of weights that it is known to have.
SHAPES = {
    "sentence-transformers/all-MiniLM-L6-v2": (
        BertConfig(
            architectures=["BertModel"],
            hidden_size=384,
            intermediate_size=1536,
            num_hidden_layers=6,
        ),
        0.0227,
    ),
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
    "meta-llama/Llama-3.3-70B-Instruct": (
        LlamaConfig(
            vocab_size=128256,
            hidden_size=8192,
            intermediate_size=28672,
            num_hidden_layers=80,
            num_attention_heads=64,
            num_key_value_heads=8,
            max_position_embeddings=131072,
            dtype="bfloat16",
        ),
        70.6,
    ),
    "Qwen/Qwen3-0.6B": (
        Qwen3Config(
            hidden_size=1024,
            intermediate_size=3072,
            num_hidden_layers=28,
            num_attention_heads=16,
            num_key_value_heads=8,
            tie_word_embeddings=True,
            dtype="bfloat16",
        ),
        0.596,
    ),
    "Qwen/Qwen3-8B": (
        Qwen3Config(
            intermediate_size=12288, num_hidden_layers=36, num_key_value_heads=8, dtype="bfloat16"
        ),
        8.19,
    ),
    "Qwen/Qwen3-VL-4B-Instruct": (
        Qwen3VLConfig(
            text_config={
                "hidden_size": 2560,
                "intermediate_size": 9728,
                "num_hidden_layers": 36,
                "num_key_value_heads": 8,
            },
            vision_config={
                "depth": 24,
                "hidden_size": 1024,
                "intermediate_size": 4096,
                "out_hidden_size": 2560,
                "deepstack_visual_indexes": [5, 11, 17],
            },
            tie_word_embeddings=True,
            dtype="bfloat16",
        ),
        4.44,
    ),
    "openai/gpt-oss-20b": (
        GptOssConfig(
            num_hidden_layers=24,
            num_local_experts=32,
            quantization_config={"quant_method": "mxfp4"},
        ),
        20.9,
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


def save_shape(folder, name, models):
    config, billions = SHAPES[name]
    assert skeleton(config).num_parameters() == pytest.approx(billions * 1e9, rel=0.11)
    tokenizer = AutoTokenizer.from_pretrained(
        models["t5" if config.is_encoder_decoder else "causal"]
    )
    if isinstance(config, Qwen3VLConfig):
        processor = AutoProcessor.from_pretrained(save_vision_model(folder, "qwen3_vl"))
        processor.image_processor = Qwen2VLImageProcessor(patch_size=16)
        processor.save_pretrained(folder)
        (folder / "model.safetensors").unlink()
        tokenizer, config.image_token_id = processor.tokenizer, processor.image_token_id
    tokenizer.save_pretrained(folder)
    config.eos_token_id = tokenizer.eos_token_id
    config.save_pretrained(folder)
    return tokenizer


def check_at_full_size(folder, job, name, models, *options):
    """What `check` finds for the job on that model, with rows of the greatest length."""
    spec, tokenizer = dict(job["spec"]), save_shape(folder / "model", name, models)
    data, is_t5 = spec["data"], SHAPES[name][0].is_encoder_decoder
    classifies = spec.get("objective") == "classification"
    longest = data.get("maxLength", 512 if classifies else 2048)
    long = "It is so. " * max(600, longest // 3)
    source, rows = {"uri": "rows.jsonl"}, [{"text": long}]
    if "input" in data or not (data.get("concatenate") or "columns" in data):
        length = longest - 40 if "input" in data else longest - 8 if is_t5 else 8
        rows = [{"instruction": tokenizer.decode(tokenizer.encode(long)[:length]), "output": long}]
    if "images" in data:
        picture(size=(2000, 1500)).save(folder / "scan.png")
        cells = {"prompt": "?", "completion": long, "images": "scan.png"}
        rows = [{data["columns"][name]: cell for name, cell in cells.items()}]
    if spec.pop("environment", None):  # which takes no memory of the model's
        spec["rewards"] = [{"metric": "chrF"}]
    if teacher := spec.get("teacher"):
        save_shape(folder / "teacher", teacher["name"], models)
        spec["teacher"] = {"uri": str(folder / "teacher")}
    if spec.get("objective") in ON_POLICY:
        data = {k: v for k, v in data.items() if k not in ("columns", "promptTemplate", "testRows")}
        prompt = tokenizer.decode(tokenizer.encode(long)[: longest - 64])
        rows = [{"prompt": prompt, "completion": "So."}]
    elif classifies:
        rows = [{"text": f"{each} {long}", data["columns"]["label"]: each} for each in "ab"]
    elif "objective" in spec:
        answers = {"chosen": f"Yes. {long}", "rejected": f"No. {long}"}
        rows = [{data["columns"][name]: text for name, text in (answers | {"prompt": "?"}).items()}]
    if "input" in data:
        spec["data"] = {"input": source}
    else:
        kept = {
            k: v
            for k, v in data.items()
            if k not in ("test", "testRows", "evalRows", "evalFraction", "chatTemplate")
        }
        spec["data"] = kept | {"train": source, "eval": source, "maxLength": longest}
        spec["training"] = spec.get("training", {}) | {"warmupSteps": 0}
        rows *= spec["training"].get("batchSize", 16)
    if "evaluation" in spec:  # copies of one row decide no gate, and gates take no memory
        spec["evaluation"] = spec["evaluation"] | {"require": []}
    elsewhere = dict.fromkeys(("name", "from", "continueAdapter"))
    spec["model"] = spec["model"] | elsewhere | {"uri": str(folder / "model")}
    (folder / "rows.jsonl").write_text(jsonl(rows))
    path = write_manifest(folder, job | {"spec": spec})
    with pytest.MonkeyPatch.context() as patch:  # as the weights would be, from the Hub
        patch.setattr(ModelRepo, "is_downloaded", True)
        done = CliRunner().invoke(app, ["check", "-f", str(path), "-o", "json", *map(str, options)])
    assert done.stdout, done.stderr or repr(done.exception)
    return json.loads(done.stdout)["items"][0]["status"]
