"""Shares a step's rows among the ranks, and cuts each share into forward passes."""

from typing import Protocol, TypeVar


class Sized(Protocol):
    @property
    def length(self) -> int: ...


Row = TypeVar("Row", bound=Sized)

TOKEN_BUDGET = {"cpu": 512, "cuda": 2048}
"""Tokens in a forward pass, padding included. A longer row gets a pass to itself."""


def share_of(rows: list[Row], rank: int, ranks: int) -> list[Row]:
    """About the same number of tokens for each rank, longest row first. It may be empty."""
    shares: list[list[Row]] = [[] for _ in range(ranks)]
    loads = [0] * ranks
    for row in sorted(rows, key=lambda row: row.length, reverse=True):
        lightest = loads.index(min(loads))
        shares[lightest].append(row)
        loads[lightest] += row.length
    return shares[rank]


def micro_batches(share: list[Row], budget: int, max_rows: int | None) -> list[list[Row]]:
    """Neighbours in a share are of like length, so little is padded."""
    batches, start = [], 0
    while start < len(share):
        count = max(1, min(budget // share[start].length, max_rows or len(share)))
        batches.append(share[start : start + count])
        start += count
    return batches
