"""The gradient that a strategy applies, and the one that the stock model gives."""

import numpy as np
import pyarrow as pa
import pytest
import torch

from support.manifests import sums
from support.training import local_run, start
from tunewright_trainer.data.examples import (
    Example,
    TokenRows,
    TokenSequence,
    as_batch,
    sequences_of,
)
from tunewright_trainer.models import pretrained
from tunewright_trainer.training.microbatches import MicrobatchRunner
from tunewright_trainer.training.model import make_trainable
from tunewright_trainer.training.process_group import ProcessGroup
from tunewright_trainer.training.strategies import start_strategy

# Each answer ends in token 0, which is also what pads a batch.
ROWS = [
    TokenSequence(
        [*range(5 + n, 7 + 3 * n), *range(50, 50 + answer), 0],
        [False] * (2 + 2 * n) + [True] * (answer + 1),
    )
    for n, answer in enumerate([9, 1, 14, 3, 0, 7, 2, 20])
]
EXAMPLES = [Example([row]) for row in ROWS]


def _sharing(*parts, context):
    ids = [token for start, count in parts for token in range(start, start + count)]
    return Example([TokenSequence(ids, [at >= context for at in range(len(ids))])])


_SYSTEM, _TOOLS, _OTHER_TOOLS = (100, 24), (130, 12), (150, 9)
SHARING = [
    _sharing(_SYSTEM, _TOOLS, (10, 7), context=39),
    _sharing(_SYSTEM, _OTHER_TOOLS, (20, 5), context=35),
    _sharing((60, 9), context=4),  # shares nothing
    _sharing(_SYSTEM, _TOOLS, (30, 4), context=36),  # where two part, both are supervised
    _sharing(_SYSTEM, _TOOLS, (40, 6), context=1),  # and these in all that they share
    _sharing(_SYSTEM, _OTHER_TOOLS, (50, 3), context=1),
    _sharing(_SYSTEM, _TOOLS, (10, 7), context=39),  # the first again
    _sharing(_SYSTEM, _TOOLS, context=2),  # ends where others go on
    _sharing(_SYSTEM, _TOOLS, (10, 3), (70, 4), context=40),
    _sharing((100, 12), (80, 3), context=13),
]
"""Prefixes within prefixes."""
# With these and a rate of 1, AdamW moves a weight by g / (|g| + 1), which gives g away.
TRANSPARENT = {"adam": {"beta1": 0, "beta2": 0, "epsilon": 1}, "maxGradNorm": 0}


def task_for(folder, model, method="lora", **compute):
    training = TRANSPARENT | {"method": method}
    return start(local_run(folder, model, sums(8), training=training, compute=compute))


def applied(task, prepare=lambda strategy: None, device="cpu", examples=EXAMPLES):
    """For a step of all rows, and for one that leaves a second rank with none."""
    strategy = start_strategy(task, ProcessGroup(torch.device(device)))
    runner = MicrobatchRunner(strategy, task.objective, task.compute.micro_batch_size, "fp32")
    steps = []
    prepare(strategy)

    def weights():
        named = strategy.model.named_parameters()
        return {
            n: strategy.full_tensor(w).to("cpu", copy=True) for n, w in named if w.requires_grad
        }

    runner.backward(examples[2:5], seed=(0,))
    strategy.optimizer_step(0.1)  # so that no half of an adapter is zero
    for rows in (examples, examples[:1]):
        before, stored = (
            weights(),
            pa.table(as_batch([r.sequences for r in rows], [r.extras for r in rows])),
        )
        if task.data.prompts.has_images:
            evaluated = runner.evaluate_examples([rows])
        else:
            evaluated = runner.evaluate(TokenRows(stored, np.arange(len(rows))))
        loss, norm = runner.backward(rows, seed=(0,)), strategy.optimizer_step(1)
        moves = {name: before[name].double() - after for name, after in weights().items()}
        gradient = {name: (move / (1 - move.abs())).float() for name, move in moves.items()}
        steps.append((rows, before, evaluated, loss, norm, gradient))
    return steps, (type(strategy.wrapper).__name__, strategy.group.size)


def stock_loss(model, rows):
    """From the model's own loss, one unpadded row at a time."""
    tokens, total = sum(sum(row.supervised) for row in rows), 0
    for row in rows:
        answer = row.targets
        prompt = row.input_ids[: -len(answer)]
        ids, labels = row.input_ids, [-100] * len(prompt) + answer
        if model.config.is_encoder_decoder:
            ids, labels = prompt, answer
        ids, labels = (torch.tensor([each], device=model.device) for each in (ids, labels))
        total += model(input_ids=ids, labels=labels).loss * len(answer) / tokens
    return total


def stock_sft(model, examples):
    return {"loss": stock_loss(model, sequences_of(examples))}


def assert_as_stock(task, steps, reference=stock_sft, rel=0, atol=1e-5):
    """`rel` and `atol` are for metrics and gradients too large for fp32 to hold within 1e-5."""
    config = pretrained.Pretrained.of(task.model_folder, "").config
    model = make_trainable(task, pretrained.auto_class(config).from_pretrained(task.model_folder))
    for rows, weights, evaluated, loss, norm, gradient in steps:
        model.load_state_dict(weights, strict=False)
        model.zero_grad()
        (expected := reference(model, rows))["loss"].backward()
        trained = {name: w for name, w in model.named_parameters() if w.requires_grad}
        wanted = {name: w * 0 if w.grad is None else w.grad for name, w in trained.items()}
        flat = torch.cat([each.flatten() for each in wanted.values()])
        assert flat.abs().max() > 1e-2
        for found in (evaluated, loss):
            values = {name: value.item() for name, value in expected.items()}
            assert found == pytest.approx(values, abs=1e-5, rel=rel)
        assert norm == pytest.approx(flat.norm().item(), rel=1e-4)
        torch.testing.assert_close(gradient, wanted, atol=atol, rtol=0)
