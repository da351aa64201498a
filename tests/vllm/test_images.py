"""The engine vllm on rows with images, against plain transformers."""

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForImageTextToText, AutoProcessor

from support import vision, vllm
from support.command import run_locally
from support.image_inference import plain_answer, questions
from support.inference import column, read
from support.manifests import jsonl, manifest


@pytest.fixture(autouse=True)
def _wide_heads(monkeypatch):
    """vLLM's CPU kernels take no narrower ones."""
    monkeypatch.setitem(vision._TEXT, "head_dim", 64)


def test_an_adapter_with_upright_scaled_and_several_images(tmp_path):
    base, rows = vision.save_vision_model(tmp_path / "base", "idefics3"), questions(tmp_path)
    processor = AutoProcessor.from_pretrained(base, size={"longest_edge": 32})
    torch.manual_seed(0)
    settings = LoraConfig(target_modules=".*text_model.*[qv]_proj", init_lora_weights=False)
    model = get_peft_model(AutoModelForImageTextToText.from_pretrained(base), settings)
    model.save_pretrained(tmp_path / "adapter")
    (tmp_path / "in.jsonl").write_text(jsonl(rows))
    job = manifest(
        model={"uri": str(base), "adapter": {"uri": str(tmp_path / "adapter")}},
        data={"input": {"uri": "in.jsonl"}, "images": {"maxPixels": 1024}},
        generation={"engine": "vllm", "maxNewTokens": 6},
        compute={"acceleration": "none", "microBatchSize": 2},
        output=None,
    )
    status = run_locally(tmp_path, job, program=vllm.BIN / "tunewright")
    wanted = [plain_answer(model, processor, tmp_path, row) for row in rows]
    assert (column(read(status["outputUri"])), wanted[0] != wanted[1]) == (wanted, True)
    with model.disable_adapter():
        assert wanted != [plain_answer(model, processor, tmp_path, row) for row in rows]
