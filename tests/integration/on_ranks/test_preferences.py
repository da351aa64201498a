"""Preference tuning on two real ranks, against the papers' formulas and against one process."""

from functools import partial

import pytest
import torch

from support.objective import applied
from support.preferences import assert_as_the_paper, preference_run, step_task
from support.ranks import KILLED, on_ranks, train_on
from support.training import curve, same_weights, start, train

STRATEGIES = {
    "ddp": {},
    "fsdp": {"strategy": "fsdp"},
    "zero2": {"strategy": "deepspeed", "zeroStage": 2},
    "zero3": {"strategy": "deepspeed"},
}
TRAINING = {
    "maxSteps": 4,
    "batchSize": 5,
    "learningRate": 0.003,
    "adam": {"epsilon": 1e-3},  # or Adam would blow a rounding error up to a whole step
    "evalEverySteps": 2,
    "checkpointEverySteps": 2,
}


@pytest.fixture
def ranks(device):
    return 2 if device == "cpu" else min(2, torch.cuda.device_count())


@pytest.mark.parametrize(
    ("strategy", "objective", "method"),
    [
        ("ddp", "kto", "lora"),
        ("fsdp", "dpo", "full"),
        pytest.param("zero3", "kto", "full", marks=pytest.mark.slow),
        pytest.param("zero2", "orpo", "lora", marks=pytest.mark.slow),
    ],
)
def test_the_gradient_is_the_papers_with_uneven_rows_on_each_rank(
    tmp_path, tiny_model, strategy, objective, method, device, ranks
):
    compute = STRATEGIES[strategy] | {"microBatchSize": 3}
    task, examples = step_task(tmp_path, tiny_model, objective, method, **compute)
    for steps, _ in on_ranks(ranks, partial(applied, examples=examples), task, device=device):
        assert_as_the_paper(task, steps)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("strategy", "objective", "method"),
    [("ddp", "dpo", "full"), ("fsdp", "kto", "lora"), ("zero3", "dpo", "lora")],
)
def test_ranks_share_the_reference_pass_and_resume_bit_for_bit(
    tmp_path, tiny_model, strategy, objective, method, device, ranks
):
    def task(name, compute=STRATEGIES[strategy]):
        training, data = TRAINING | {"method": method}, {"evalRows": 3, "testRows": 1}
        return start(
            preference_run(
                tmp_path / name, tiny_model, objective, None, data, training, compute=compute
            )
        )

    train(alone := task("alone", {}))
    expected, _ = train_on(ranks, whole := task("whole"), device=device)
    for name in ("trainLoss", "evalLoss", "gradNorm"):
        assert curve(whole, name) == pytest.approx(curve(alone, name), rel=1e-4)
    assert train_on(ranks, task("broken"), die_after=3, device=device) == KILLED
    results, updates = train_on(ranks, task("broken"), device=device)
    assert [each.progress.completed for each in updates[:1]] == [2]
    assert same_weights(results.model_uri, expected.model_uri)
    assert results.metrics.test_loss == expected.metrics.test_loss
