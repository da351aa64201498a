"""Decoding steps that are replayed from CUDA graphs, one for each of a few batch sizes.

A graph ends at the logits, so sampling and stop strings are as on every other path.
"""

from functools import partial
from typing import Any

import torch
from torch.nn.functional import pad

from tunewright_trainer.acceleration.attention import attend_all
from tunewright_trainer.acceleration.replays import Replays, length_bound, rounded
from tunewright_trainer.inference.engines.cache import store
from tunewright_trainer.inference.engines.causal import Causal
from tunewright_trainer.inference.engines.continuous import Seated
from tunewright_trainer.training.tensors import Model, on_device

_FEW_ROWS, _ROW_STEP = 16, 64


class Graphed(Causal):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.replays, self._cells = Replays(model.device), 0

    def decode(self, cache: torch.Tensor, rows: list[Seated]) -> torch.Tensor:
        if cache.shape[2] != self._cells:  # it has grown, and graphs hold the old one's address
            self._cells = cache.shape[2]
            self.replays.clear()
        size = _FEW_ROWS if len(rows) <= _FEW_ROWS else rounded(len(rows), _ROW_STEP)
        states = [(row.request.tokens[-1], row.start, row.known) for row in rows]
        states += [(0, self._cells - 1, 0)] * (size - len(rows))  # these write to the spare cell
        inputs = {"states": on_device(states, cache.device)}
        longest = length_bound(max(row.request.size for row in rows))
        # To record a step is to take it, which fills the same cells as its replay will.
        replay = self.replays.of(partial(self._step, cache), inputs, longest=longest)
        return replay(inputs)[: len(rows)]

    def _step(self, cache: torch.Tensor, states: torch.Tensor, longest: int) -> torch.Tensor:
        tokens, starts, positions = states.T.contiguous()
        cells = starts + positions
        over_rows = partial(
            attend_all,
            bounds=torch.arange(len(states) + 1, dtype=torch.int32, device=cache.device),
            starts=pad(starts, (0, 1)).int(),
            used=(positions + 1).int(),
            longest=(1, longest),
        )

        def attend(module: Model, query: Any, key: Any, value: Any, *how: Any) -> torch.Tensor:
            layer, (scale, window) = cache[module.layer_idx], how
            store(layer, cells, key, value)
            return over_rows(query, *layer, scale=scale, window=window)

        return torch.as_tensor(self._head(self._through_body(tokens, positions, attend)))
