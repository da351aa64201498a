"""Shares a step's rows among the ranks, and cuts each share into micro-batches.

Rows with a common prefix stay together where the limits allow, since a pass computes it once.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from tunewright_trainer.data.examples import Example, sequences_of
from tunewright_trainer.models.inputs import shareable
from tunewright_trainer.models.prefix_tree import find_prefixes
from tunewright_trainer.training.objectives.base import Objective

TOKEN_BUDGET = {"cpu": 512, "cuda": 2048}
RETRYABLE_TOKEN_BUDGET = {"cpu": 512, "cuda": 8192}
"""For a strategy that can take a step again in smaller micro-batches if memory runs out."""
_WHOLE_ROW = 3
"""How many times its longest sequence a row may take on a CPU, in order to stay in one pass."""


@dataclass(frozen=True)
class Batching:
    """The limits of a micro-batch."""

    budget: int
    """In tokens, padding included. A longer row gets a micro-batch to itself."""
    max_rows: int | None
    packed: bool
    shares_prefixes: bool = False
    """Then a token that several sequences share counts once."""
    on_cpu: bool = False
    """There the longest shared prefix does not count, or the small budget would undo sharing."""
    longest_shareable: float = math.inf
    image_token: int | None = None

    def shared(self, batch: list[Example]) -> list[int]:
        """For each sequence, in some order: the tokens that it leaves to another."""
        sequences = sequences_of(batch)
        if not (self.shares_prefixes and len(sequences) > 1):
            return [0]
        longest, token = self.longest_shareable, self.image_token
        return find_prefixes([shareable(each, longest, token) for each in sequences])[1]

    def tokens(self, batch: list[Example]) -> int:
        """Those that a pass computes."""
        lengths = [row.length for row in batch]
        return sum(lengths) - sum(self.shared(batch)) if self.packed else len(batch) * max(lengths)

    def size(self, batch: list[Example]) -> int:
        """What counts towards the budget."""
        return self.tokens(batch) - (max(self.shared(batch)) if self.on_cpu else 0)

    def parts(self, rows: list[Example], objective: Objective) -> list[Example]:
        """On a CPU, a chat that is cut into turns stays whole if that saves a third of it."""

        def stays_whole(row: Example) -> bool:
            longest, count = max(each.length for each in row.sequences), len(row.sequences)
            if count > (self.max_rows or count) or longest > self.longest_shareable:
                return False
            if objective.rows_share_a_prompt and self.shares_prefixes:
                return self.size([row]) <= self.budget
            most = min(_WHOLE_ROW * longest, row.length * 2 // 3)
            return self.on_cpu and self.tokens([row]) <= most

        return [p for row in rows for p in ([row] if stays_whole(row) else objective.parts(row))]

    def split_across_ranks(self, rows: list[Example], ranks: int) -> list[list[Example]]:
        """So that the busiest rank has few tokens to compute. Some may have none."""
        if ranks == 1 or not rows:
            return [rows] * ranks
        dealt: list[list[Example]] = [[] for _ in range(ranks)]
        loads, (rows, tokens, common) = [0] * ranks, self._sorted(rows)
        for n in sorted(range(len(rows)), key=lambda n: -tokens[n]):
            dealt[lightest := loads.index(min(loads))].append(rows[n])
            loads[lightest] += tokens[n]
        if not any(common):
            return dealt

        def starts(most: int) -> list[int]:
            found, load = [0], 0
            for n, (own, saved) in enumerate(zip(tokens, common, strict=True)):
                if (load := load + own - saved) > most:
                    found, load = [*found, n], own
            return found

        limits = range(max(tokens), sum(tokens) + 1)
        most = limits[bisect_left(limits, True, key=lambda most: len(starts(most)) <= ranks)]
        bounds = [*starts(most), *[len(rows)] * ranks][: ranks + 1]
        in_runs = [rows[start:end] for start, end in pairwise(bounds)]
        return min(in_runs, dealt, key=lambda shares: max(map(self.tokens, shares)))

    def cut(self, share: list[Example]) -> list[list[Example]]:
        """A micro-batch begins with the longest row that is left. Of those that then fit, it takes
        the one that shares most with it, or else the longest.

        So packed micro-batches fill up, and padded ones hold rows of like length. Rows so long that
        RoPE rescales them stay apart from the others, which it would take along.
        """
        kinds: tuple[list[Example], list[Example]] = [], []
        for row in share:
            kinds[all(s.length - 1 <= self.longest_shareable for s in row.sequences)].append(row)
        return [batch for rows in kinds if rows for batch in self._cut(rows)]

    def _cut(self, share: list[Example]) -> list[list[Example]]:
        if 0 < len(share) <= (self.max_rows or len(share)) and self.size(share) <= self.budget:
            return [sorted(share, key=lambda row: -row.length)]  # a GPU waits for this
        rows, *counts = self._sorted(share)
        (tokens, common), is_left = map(np.array, counts), np.ones(len(rows), bool)
        within = np.array([max(self.shared([row])) for row in rows])
        batches: list[list[Example]] = []
        while is_left.any():
            batches.append(batch := list[Example]())
            saved, fits, taken, prefix = np.zeros_like(tokens), is_left, 0, 0
            while fits.any() and len(batch) != self.max_rows:
                n = int(np.where(fits, saved * (tokens.max() + 1) + tokens, -1).argmax())
                batch.append(rows[n])
                is_left[n] = False
                need = tokens if self.packed else np.full_like(tokens, batch[0].length)
                taken, prefix = taken + need[n] - saved[n], max(prefix, saved[n], within[n])
                saved = np.maximum(saved, _in_common_with(n, common))
                free = np.maximum(prefix, np.maximum(saved, within)) * self.on_cpu
                fits = is_left & (taken + need - saved - free <= self.budget)
        return batches

    def _sorted(self, rows: list[Example]) -> tuple[list[Example], list[int], list[int]]:
        """Like rows side by side, each one's tokens, and those that the one before has too."""
        longest = self.longest_shareable if self.shares_prefixes else 0
        firsts = [shareable(row.sequences[0], longest, self.image_token) for row in rows]
        order, common = find_prefixes(firsts)
        return [rows[n] for n in order], [self.tokens([rows[n]]) for n in order], common


def _in_common_with(n: int, with_previous: NDArray[np.int64]) -> NDArray[np.int64]:
    """Two sorted rows have in common the least of what the neighbours between them have."""
    before, after = map(np.minimum.accumulate, (with_previous[n:0:-1], with_previous[n + 1 :]))
    return np.concatenate([before[::-1], [0], after])
