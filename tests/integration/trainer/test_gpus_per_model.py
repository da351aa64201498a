"""A model on several devices. Without GPUs, the CPU under two names takes their place."""

import pytest
import torch
from transformers import LlamaConfig

from support.families import FAMILIES, save_family
from support.inference import answer, inference_run, plan_of, read
from support.manifests import sums
from support.quantized import save_mxfp4
from support.training import local_run, start, train
from tunewright_trainer.errors import JobError
from tunewright_trainer.inference.pacing import WorkItem
from tunewright_trainer.inference.predictor import Predictor
from tunewright_trainer.models.blocks import device_map, part_of
from tunewright_trainer.models.pretrained import read_config, skeleton

GPUS = [torch.device("cuda", n) for n in range(4)]


@pytest.mark.parametrize("tied", [False, True])
def test_layers_are_shared_out_evenly_and_in_order(tied):
    placed = device_map(model := skeleton(LlamaConfig(tie_word_embeddings=tied)), GPUS)
    order = [placed[f"model.layers.{n}"].index for n in range(32)]
    assert order == sorted(order)
    assert placed["lm_head"] == (placed["model.embed_tokens"] if tied else GPUS[-1])
    for gpu in GPUS:
        own = (w for name, w in model.named_parameters() if placed[part_of(name, placed)] == gpu)
        assert sum(w.numel() for w in own) == pytest.approx(model.num_parameters() / 4, rel=0.1)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_tensor_has_a_device(tmp_path, family):
    model = skeleton(read_config(save_family(tmp_path, family)))
    placed = device_map(model, GPUS[:2])
    tensors = [*model.state_dict(), *dict(model.named_buffers())]
    assert {placed[part_of(name, placed)] for name in tensors} == set(GPUS[:2])


@pytest.mark.parametrize("kind", ["causal", "t5", "adapter", "mxfp4"])
def test_two_devices_answer_as_one_does(tmp_path, models, kind, device):
    if device == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    model = save_mxfp4(tmp_path / "model") if kind == "mxfp4" else models.get(kind)
    if kind == "adapter":
        job = local_run(tmp_path, models["causal"], sums(8), training={"learningRate": 0.05})
        model = train(start(job))[0].model_uri
    compute = {"gpusPerWorker": 2, "gpusPerModel": 2}
    plan = plan_of(inference_run(tmp_path / "two", model, sums(4), compute=compute))
    devices = GPUS[:2] if device == "cuda" else (torch.device("cpu"), "cpu")
    [done] = Predictor(plan, plan.model.fetch(), "fp32", *devices).answer(WorkItem(0, range(4)))
    assert "spread over 2 GPUs" in done.acceleration.reason
    assert read(plan.parts.folder.path) == read(answer(inference_run(tmp_path, model, sums(4))))


def test_vllm_needs_heads_that_the_gpus_divide(tmp_path, tiny_model):
    compute = {"gpusPerWorker": 3, "gpusPerModel": 3}
    run = inference_run(tmp_path, tiny_model, sums(1), None, {"engine": "vllm"}, compute=compute)
    with pytest.raises(JobError, match=r"4 attention heads among 3 GPUs.* one of 1, 2, 4\."):
        plan_of(run)
