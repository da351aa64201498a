"""Finds the prefixes that sequences share, and lays them out so that each token is there once."""

from collections.abc import Sequence
from itertools import compress, count, pairwise
from operator import ne
from typing import NamedTuple

_SHORTEST_PREFIX, _LEAST_SAVED = 8, 1 / 16
"""In tokens, and as a share of all. Sharing less would cost attention more than it saves."""


def common_length(first: Sequence[object], second: Sequence[object]) -> int:
    return next(compress(count(), map(ne, first, second)), min(len(first), len(second)))


def find_prefixes(rows: Sequence[list[int]]) -> tuple[list[int], list[int]]:
    """An order of the rows, and for each in turn how many tokens it takes from the one before.

    Sorted, a row has as much in common with that one as with any before it.
    """
    order = sorted(range(len(rows)), key=rows.__getitem__)
    common = (common_length(rows[a], rows[b]) for a, b in pairwise(order))
    shared = [0, *(each * (each >= _SHORTEST_PREFIX) for each in common)]
    if sum(shared) > _LEAST_SAVED * sum(map(len, rows)):
        return order, shared
    return list(range(len(rows))), [0] * len(rows)


class Node(NamedTuple):
    """The tokens from `start` to `stop`, between two branch points. Those from there to `end`
    are its descendants, which see all of it."""

    start: int
    stop: int
    end: int


class PrefixTree(NamedTuple):
    """Rows in one stream of tokens, depth first. Each adds what the one before it lacks."""

    order: list[int]
    shared: list[int]
    """In that order, as all that follows."""
    lengths: list[int]
    """Of what each adds."""
    paths: list[list[range]]
    """Where in the stream each one's tokens are."""
    nodes: list[Node]
    """Each comes after its descendants."""

    @classmethod
    def of(cls, rows: Sequence[list[int]], shareable: Sequence[list[int]] = ()) -> "PrefixTree":
        """`shareable` has what each row may share. Without it the rows just follow each other."""
        tree = cls(*find_prefixes(shareable or [[]] * len(rows)), [], [], [])
        path: list[range] = []
        depth = end = 0

        def return_to(branch_point: int) -> None:
            nonlocal depth
            while depth > branch_point:
                last = path.pop()
                kept = max(0, len(last) - (depth - branch_point))
                tree.nodes.append(Node(last.start + kept, last.stop, end))
                path.extend([last[:kept]] if kept else [])
                depth -= len(last) - kept

        for row, shared in zip(tree.order, tree.shared, strict=True):
            return_to(shared)
            own = range(end, end := end + len(rows[row]) - shared)
            path += [own] if own else []
            depth += len(own)
            tree.lengths.append(len(own))
            tree.paths.append(list(path))
        return_to(0)
        return tree
