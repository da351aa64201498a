"""Rounds a micro-batch up to one of a few shapes, since each shape needs a graph of its own.

Tokens are filled up with a row that nothing is learnt from, rows with empty ones, and supervised
positions with ones whose target is ignored.
"""

from itertools import accumulate, chain, compress

import torch

from tunewright_trainer.acceleration.replays import Tensors, length_bound, rounded
from tunewright_trainer.data.tokens import Example
from tunewright_trainer.training.head import IGNORED
from tunewright_trainer.training.tensors import on_device

_TOKENS, _TARGETS, _ROWS = 256, 512, 64


def in_fixed_shape(rows: list[Example], device: torch.device) -> tuple[Tensors, int]:
    """The tensors, and a bound on the length of their rows."""
    lengths = [row.length - 1 for row in rows]
    ids = list(chain.from_iterable(row.input_ids[:-1] for row in rows))
    positions = list(chain.from_iterable(map(range, lengths)))
    predicts = chain.from_iterable(row.supervised[1:] for row in rows)
    supervised = list(compress(range(len(ids)), predicts))
    targets = list(chain.from_iterable(compress(*row) for row in rows))

    tokens = rounded(len(ids), _TOKENS)
    scored = min(rounded(len(targets), _TARGETS), tokens)
    lengths = _filled([*lengths, tokens - len(ids)], rounded(len(rows) + 1, _ROWS))
    tensors = {
        "input_ids": on_device([_filled(ids, tokens)], device),
        "position_ids": on_device([_filled(positions, tokens)], device),
        "row_bounds": on_device(list(accumulate(lengths, initial=0)), device, torch.int32),
        "supervised": on_device(_filled(supervised, scored), device),
        "targets": on_device(_filled(targets, scored, IGNORED), device),
    }
    return tensors, length_bound(max(lengths))


def _filled(values: list[int], size: int, filler: int = 0) -> list[int]:
    return values + [filler] * (size - len(values))
