"""Neither micro-batches nor workers change the loss or its gradient."""

import os
import subprocess
import sys
from itertools import compress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
import torch.distributed as dist
from peft import LoraConfig, get_peft_model

from support import tiny
from tunewright_trainer.data.tokens import Example, TokenRows, as_batch
from tunewright_trainer.training.batching import micro_batches, share_of
from tunewright_trainer.training.ddp import Ddp
from tunewright_trainer.training.passes import Passes

FAMILIES = {"causal": tiny.llama, "t5": tiny.t5}
# Each answer ends in token 0, which is also what pads a batch.
ROWS = [
    Example(
        [*range(5 + n, 7 + 3 * n), *range(50, 50 + answer), 0],
        [False] * (2 + 2 * n) + [True] * (answer + 1),
    )
    for n, answer in enumerate([9, 1, 14, 3, 0, 7, 2, 20])
]


def build(family, seed=1):
    base = FAMILIES[family]()
    torch.manual_seed(seed)
    return get_peft_model(base, LoraConfig(target_modules="all-linear", init_lora_weights=False))


def reference(family, rows):
    """From the stock model's own loss, one unpadded row at a time."""
    model, tokens, total = build(family), sum(sum(row.supervised) for row in rows), 0
    for row in rows:
        answer = list(compress(*row))
        prompt = row.input_ids[: -len(answer)]
        ids, labels = (
            (prompt, answer) if family == "t5" else (row[0], [-100] * len(prompt) + answer)
        )
        mean = model(input_ids=torch.tensor([ids]), labels=torch.tensor([labels])).loss
        total += mean * len(answer) / tokens
    total.backward()
    return total.item(), torch.cat(
        [w.grad.flatten() for w in model.parameters() if w.requires_grad]
    )


def ours(family, max_rows, rank=0, device="cpu"):
    model = build(family, seed=1 + rank).to(device)  # only rank 0's first weights may count
    passes = Passes(model, Ddp(model), max_rows)
    found = {"eval": passes.evaluate(TokenRows(pa.table(as_batch(ROWS)), np.arange(7)))}
    for name, rows in (("all", ROWS), ("one", ROWS[:1])):  # with one row, a rank has none
        found[name] = passes.backward(rows, seed=(0,)), passes.ddp.gradient.to("cpu", copy=True)
    return found


def assert_matches(family, found):
    assert found["eval"] == pytest.approx(reference(family, ROWS[:7])[0], abs=1e-5)
    for name, rows in (("all", ROWS), ("one", ROWS[:1])):
        loss, gradient = reference(family, rows)
        assert gradient.abs().max() > 1e-2
        assert found[name][0] == pytest.approx(loss, abs=1e-5)
        torch.testing.assert_close(found[name][1], gradient, atol=1e-5, rtol=0)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("max_rows", [1, 3, 8])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_any_micro_batch_size(family, max_rows, device):
    assert_matches(family, ours(family, max_rows, device=device))


def test_two_workers(tmp_path):
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "OMP_NUM_THREADS": "1"}
    ranks = [subprocess.Popen([sys.executable, __file__, tmp_path, r], env=env) for r in "01"]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    for rank in (0, 1):
        for family, found in torch.load(tmp_path / f"{rank}.pt").items():
            assert_matches(family, found)


def test_shares_are_even_and_batches_keep_to_the_budget():
    shares = [share_of(ROWS, rank, 3) for rank in range(3)]
    assert sorted(row for share in shares for row in share) == sorted(ROWS)
    loads = [sum(row.length for row in share) for share in shares]
    assert max(loads) - min(loads) <= max(row.length for row in ROWS) / 2
    batches = micro_batches(share_of(ROWS, 0, 1), budget=36, max_rows=None)
    assert 1 < len(batches) < len(ROWS)
    assert all(len(b) == 1 or len(b) * max(row.length for row in b) <= 36 for b in batches)


if __name__ == "__main__":  # one rank of test_two_workers
    folder, rank = Path(sys.argv[1]), int(sys.argv[2])
    dist.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)
    torch.save({name: ours(name, 3, rank) for name in FAMILIES}, folder / f"{rank}.pt")
    dist.destroy_process_group()
