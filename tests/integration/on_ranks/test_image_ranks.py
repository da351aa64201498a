"""Ranks whose rows differ in their images: none waits for ever, and the gradient is right."""

from functools import cache

import pytest
import torch

from support.image_training import (
    ROWS,
    applied_with_images,
    assert_as_plain,
    examples,
    image_task,
    with_images,
)
from support.manifests import sums
from support.ranks import KILLED, on_ranks, train_on
from support.training import curve, local_run, same_weights, start, train
from support.vision import save_vision_model

STRATEGIES = {
    "ddp": {},
    "fsdp": {"strategy": "fsdp"},
    "zero2": {"strategy": "deepspeed", "zeroStage": 2},
    "zero3": {"strategy": "deepspeed"},
}
FAMILIES = ("qwen3_vl", "gemma3", "idefics3", "llava", "mistral3", "gemma4", "qwen3_5")
CASES = [
    pytest.param(
        strategy,
        family,
        ("lora", "full")[(n + m + trains) % 2],
        trains,
        marks=[] if (strategy, family) == ("fsdp", "qwen3_vl") else [pytest.mark.slowest],
    )
    for n, strategy in enumerate(STRATEGIES)
    for m, family in enumerate(FAMILIES)
    for trains in (False, True)
    if (m < 2 or (trains and strategy == "fsdp")) and not (trains and strategy == "zero3")
]


@pytest.fixture(scope="module")
def model_of(tmp_path_factory):
    return cache(lambda family: save_vision_model(tmp_path_factory.mktemp(family), family))


@pytest.mark.slow
@pytest.mark.parametrize(("strategy", "family", "method", "train_vision"), CASES)
def test_ranks_with_unlike_images_apply_the_gradient_of_one_process(
    tmp_path, model_of, device, strategy, family, method, train_vision
):
    """The first step stores some features, and the last leaves one rank without a row."""
    compute = STRATEGIES[strategy] | {"microBatchSize": 2}
    task = image_task(tmp_path, model := model_of(family), method, train_vision, **compute)
    ranks = 2 if device == "cpu" else min(2, torch.cuda.device_count())
    for steps in on_ranks(ranks, applied_with_images, task, examples(model, ROWS), device=device):
        assert_as_plain(task, steps)


@pytest.mark.slow
@pytest.mark.slowest
@pytest.mark.parametrize(
    ("strategy", "family", "method", "train_vision"),
    [
        ("fsdp", "qwen3_vl", "full", False),
        ("fsdp", "idefics3", "lora", True),
        ("zero2", "gemma4", "full", True),
        ("zero3", "mistral3", "lora", False),
    ],
)
def test_a_sharded_job_in_bf16_resumes_and_exports(
    tmp_path, model_of, strategy, family, method, train_vision
):
    training = {"maxSteps": 4, "batchSize": 3, "learningRate": 0.003, "checkpointEverySteps": 2}
    training |= {"method": method, "trainVision": train_vision, "logEverySteps": 1}

    def task(uid):
        rows, data = with_images(sums(12), tmp_path), {"evalRows": 3}
        sections = {"training": training, "compute": STRATEGIES[strategy]}
        return start(local_run(tmp_path, model_of(family), rows, data, uid, **sections), "bf16")

    whole, _ = train_on(2, task("whole"))
    assert whole.metrics.eval_loss < whole.metrics.base_eval_loss
    assert train_on(2, task("broken"), die_after=3) == KILLED
    resumed = task("broken")
    assert resumed.resume_from
    assert same_weights(train_on(2, resumed)[0].model_uri, whole.model_uri)


@pytest.mark.slow
@pytest.mark.slowest
@pytest.mark.parametrize(
    ("strategy", "train_vision"), [("ddp", True), ("fsdp", False), ("fsdp", True), ("zero3", False)]
)
def test_ranks_score_their_answers_about_images_as_one_process(
    tmp_path, model_of, strategy, train_vision
):
    scoring = {"metrics": ["chrF"], "selectBy": "chrF", "generation": {"maxNewTokens": 12}}
    training = {"maxSteps": 2, "batchSize": 3, "learningRate": 0.003, "trainVision": train_vision}

    def task(uid, compute):
        rows, data = with_images(sums(14), tmp_path), {"evalRows": 6}
        sections = {"training": training, "compute": compute, "evaluation": scoring}
        return start(local_run(tmp_path, model_of("qwen3_vl"), rows, data, uid, **sections))

    train(alone := task("alone", {}))
    train_on(2, together := task("together", STRATEGIES[strategy]))
    assert curve(together, "evalChrF") == pytest.approx(curve(alone, "evalChrF"))
    assert any(curve(alone, "evalChrF").values())
