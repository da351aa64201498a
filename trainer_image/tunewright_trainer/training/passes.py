"""The two ways through a set of rows: for the gradient, and for the loss alone.

Both give the sum over supervised tokens divided by their count, however the rows are shared out.
"""

from dataclasses import dataclass

import numpy as np
import torch

from tunewright_trainer.data.tokens import Example, TokenRows
from tunewright_trainer.training.batching import TOKEN_BUDGET, micro_batches, share_of
from tunewright_trainer.training.ddp import Ddp
from tunewright_trainer.training.loss import Model, computing_in, loss_sum

_EVAL_ROWS_IN_MEMORY = 1024


@dataclass(frozen=True)
class Passes:
    model: Model
    ddp: Ddp
    max_rows: int | None
    precision: str = "fp32"

    def backward(self, rows: list[Example], seed: tuple[int, ...]) -> float:
        """Leaves the gradient of all the rows on every rank, and returns their loss."""
        self.model.train()
        self.ddp.gradient.zero_()
        tokens = sum(sum(row.supervised) for row in rows)
        total = self._zero()
        for number, batch in enumerate(self._own_batches(rows)):
            # Dropout depends on the position in the run alone, so a checkpoint needs no RNG state.
            entropy = np.random.SeedSequence([*seed, self.ddp.rank, number])
            torch.manual_seed(int(entropy.generate_state(1)[0]))
            loss = self._loss_sum(batch)
            (loss / tokens).backward()
            total += loss.detach()
        self.ddp.sum(self.ddp.gradient)
        return self.ddp.sum(total).item() / tokens

    @torch.no_grad()
    def evaluate(self, rows: TokenRows) -> float:
        self.model.eval()
        total = self._zero()
        for start in range(0, len(rows), _EVAL_ROWS_IN_MEMORY):
            chunk = rows.select(slice(start, start + _EVAL_ROWS_IN_MEMORY)).examples()
            for batch in self._own_batches(chunk):
                total += self._loss_sum(batch)
        return self.ddp.sum(total).item() / rows.supervised_tokens()

    def _loss_sum(self, batch: list[Example]) -> torch.Tensor:
        with computing_in(self.precision, self.ddp.device):
            return loss_sum(self.model, batch)

    def _own_batches(self, rows: list[Example]) -> list[list[Example]]:
        share = share_of(rows, self.ddp.rank, self.ddp.ranks)
        return micro_batches(share, TOKEN_BUDGET[self.ddp.device.type], self.max_rows)

    def _zero(self) -> torch.Tensor:
        return torch.zeros((), dtype=torch.float64, device=self.ddp.device)
