"""A few rows with the trained model's logits, which an export must reproduce."""

from dataclasses import dataclass
from itertools import compress
from typing import Self

import torch

from tunewright_trainer.data.examples import TokenSequence
from tunewright_trainer.models.forward import Forward, Wrapper
from tunewright_trainer.models.head import is_classifier
from tunewright_trainer.models.inputs import texts_of
from tunewright_trainer.models.tensors import Model, autocast

ROWS, TOKENS = 2, 512
_SCORED = 16


@dataclass(frozen=True)
class Probe:
    """Its rows are short, since the plain model's attention may grow with their square."""

    rows: list[TokenSequence]
    precision: str
    logits: torch.Tensor

    @classmethod
    def of(
        cls,
        model: Model,
        rows: list[TokenSequence],
        precision: str,
        device: torch.device,
        wrapper: Wrapper = None,
    ) -> Self:
        if is_classifier(model.config):
            texts = (each[:TOKENS] for each in texts_of(rows[:ROWS]))
            rows = [TokenSequence(each, [False] * len(each)) for each in texts]
        else:
            rows = [_shortened(row, model.config.is_encoder_decoder) for row in rows[:ROWS]]
        return cls(rows, precision, _logits(model, rows, precision, device, wrapper))

    def error_of(self, model: Model, device: torch.device) -> float:
        """Relative to the logits' spread. One pass takes all rows, so each block is read once."""
        theirs = _logits(model, self.rows, self.precision, device)
        return float((theirs - self.logits).norm() / self.logits.norm())


@torch.no_grad()
def _logits(
    model: Model,
    rows: list[TokenSequence],
    precision: str,
    device: torch.device,
    wrapper: Wrapper = None,
) -> torch.Tensor:
    model.eval()
    with autocast(precision, device):
        logits = Forward.of(model, rows, device, wrapper, by_row=True).logits().cpu()
    return logits - logits.mean(-1, keepdim=True)


def _shortened(row: TokenSequence, encoder_decoder: bool) -> TokenSequence:
    """Without its middle, and with only its last few supervised tokens supervised. One with
    images keeps its middle."""
    scored = list(compress(range(row.length), row.supervised))[-_SCORED:]
    kept = [*range(scored[-1] + 1)]
    if encoder_decoder:  # its encoder would read those that are supervised no more
        kept = [at for at in kept if at >= scored[0] or not row.supervised[at]]
    if len(kept) > TOKENS and not row.images:
        kept = kept[: TOKENS // 2] + kept[-TOKENS // 2 :]
    ids, supervised = [row.input_ids[at] for at in kept], [at in scored for at in kept]
    return TokenSequence(ids, supervised, images=row.images)
