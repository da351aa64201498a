"""Holds a model that was loaded afresh against what the trained one did on a few rows."""

from dataclasses import dataclass

import torch

from tunewright_trainer.data.tokens import Example
from tunewright_trainer.training.loss import Wrapper, supervised_logits
from tunewright_trainer.training.tensors import Model, computing_in

_TOKENS = 16
_TOLERANCE = {"fp32": 1e-4, "fp16": 0.05, "bf16": 0.3}
"""Of the logits' spread. The two models round differently: one is packed, sharded or merged. In
bf16 that moves GPT-2's logits by a tenth, so small faults are left to the checks of weights."""


@dataclass(frozen=True)
class Probe:
    rows: list[Example]
    precision: str
    logits: torch.Tensor

    @classmethod
    @torch.no_grad()
    def of(
        cls,
        model: Model,
        rows: list[Example],
        precision: str,
        device: torch.device,
        wrapper: Wrapper = None,
    ) -> "Probe":
        model.eval()
        with computing_in(precision, device):
            parts = (supervised_logits(model, [row], device, wrapper, by_row=True) for row in rows)
            logits = torch.cat([part[-_TOKENS:].cpu() for part in parts])
        return cls(rows, precision, logits - logits.mean(-1, keepdim=True))

    def error_of(self, model: Model, device: torch.device) -> float:
        theirs = self.of(model, self.rows, self.precision, device).logits
        return float((theirs - self.logits).norm() / self.logits.norm())

    def problem_with(self, model: Model, device: torch.device) -> str | None:
        if (error := self.error_of(model, device)) <= _TOLERANCE[self.precision]:
            return None
        return f"its logits are off the trained ones by {error:.2%}"
