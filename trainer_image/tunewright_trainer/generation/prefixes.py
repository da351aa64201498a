"""Which slots of the KV cache hold what: a tree of shared prefixes, with a row at each leaf.

A prefix is computed and stored once, however many rows read it. It then stays until its slots are
needed, so that later rows find it.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tunewright_trainer.generation.decoding import ImageToken, Request, Token
from tunewright_trainer.models.prefix_tree import common_length

SHORTEST_PREFIX = 8
"""Each prefix adds a call of attention to every step, which fewer tokens do not repay."""
_DEEPEST = 32

_Key = tuple[Token, ...]


@dataclass(eq=False)
class Segment:
    """Tokens that follow those of `parent`, in one range of slots: a prefix, or a row's own."""

    parent: "Segment | None"
    offset: int
    """The position of its first token."""
    tokens: list[Token]
    size: int
    """Its slots. A row has some to spare for its answer."""
    request: Request | None = None
    start: int = -1
    """Its first slot, if it has any."""
    filled: int = 0
    """How many of its tokens have been computed."""
    state: dict[Any, Any] = field(default_factory=dict)
    """What recurrent layers hold after those."""
    children: dict[_Key, "Segment"] = field(default_factory=dict)
    readers: int = 0
    shift: int = 0
    """Under M-RoPE an image takes fewer positions than tokens, which moves all that follows."""

    @property
    def key(self) -> _Key:
        return tuple(self.tokens[:SHORTEST_PREFIX])

    @property
    def end(self) -> int:
        return self.offset + len(self.tokens)

    @property
    def new(self) -> int:
        return len(self.tokens) - self.filled

    @property
    def path(self) -> list["Segment"]:
        """From its first prefix to itself."""
        return [*self.parent.path, self] if self.parent else [self]


class PrefixCache:
    """Gives out the slots, and evicts the prefixes that were read longest ago."""

    def __init__(self, slots: int, states: int | None = None) -> None:
        """`states` is how many segments' recurrent states fit, for a model that has any."""
        self._free, self._states, self._held = [(0, slots)], states, 0
        self._roots: dict[_Key, Segment] = {}
        self._unread: dict[Segment, None] = {}
        """In the order of eviction. Each comes before its parent."""

    def rows_of(
        self, requests: list[Request], parent: Segment | None = None, depth: int = _DEEPEST
    ) -> list[Segment]:
        """In the order to admit them: rows with one prefix together, and else the longest first.

        A freed range then mostly fits the next row. Prefixes nest at most `depth` deep.
        """
        at, alike = parent.end if parent else 0, defaultdict(list)
        groups = []
        for request in requests:
            prompt = _prompt(request)
            # Prompts part at an image's first token or after its last, so no prefix ends within
            # one, unless its last token is the prompt's.
            if depth and len(prompt) > at + SHORTEST_PREFIX and type(prompt[-1]) is not ImageToken:
                alike[tuple(prompt[at : at + SHORTEST_PREFIX])].append(request)
            else:
                groups.append([_row(request, parent)])
        for key, members in alike.items():
            known = self._children(parent).get(key)
            if not (known or members[1:]):
                groups.append([_row(members[0], parent)])
                continue
            # A row computes its last token itself, for the logits.
            rests = [_prompt(each)[at:-1] for each in members] + ([known.tokens] if known else [])
            common = min(common_length(rests[0], each) for each in rests[1:])
            prefix = self._prefix(parent, list(rests[0][:common]), known)
            groups.append(self.rows_of(members, prefix, depth - 1))
            self._touch(prefix)
        groups.sort(key=lambda rows: -max(row.offset + row.size for row in rows))
        return [row for rows in groups for row in rows]

    def place(self, row: Segment, *, alone: bool) -> list[Segment]:
        """Returns what has been given slots and must be computed: nothing if there is no room.

        A row that would run `alone` always finds room.
        """
        for segment in (path := row.path):
            segment.readers += 1
            self._unread.pop(segment, None)
        missing = [segment for segment in path if segment.start < 0]
        if (start := self._take(missing)) is None:
            self._leave(path)
            if not alone:
                return []
            while self._unread:  # its own prefixes stand between the gaps
                self._evict()
            return self.place(row, alone=False)
        for segment in missing:
            segment.start, start = start, start + segment.size
            if segment is not row:
                self._children(segment.parent)[segment.key] = segment
        return missing

    def release(self, row: Segment, *, keep: int = 0) -> None:
        """The first `keep` of its tokens stay, in case later rows begin with them."""
        siblings = self._children(row.parent)
        if keep < SHORTEST_PREFIX or self._states is not None or row.key in siblings:
            self._give_back(row)
        else:
            self._free = _joined([*self._free, (row.start + keep, row.size - keep)])
            row.tokens, row.size, row.filled = row.tokens[:keep], keep, keep
            siblings[row.key] = row
        self._leave(row.path)

    def _children(self, parent: Segment | None) -> dict[_Key, Segment]:
        return parent.children if parent else self._roots

    def _prefix(
        self, parent: Segment | None, tokens: list[Token], known: Segment | None
    ) -> Segment:
        """`known` begins with these tokens."""
        if known and len(known.tokens) == len(tokens):
            known.request = None
            return known
        prefix = Segment(parent, parent.end if parent else 0, tokens, size := len(tokens))
        if known and self._states is None:  # a recurrent state cannot be wound back
            prefix.start, prefix.filled, self._held = known.start, size, self._held + 1
            prefix.readers = known.readers
            known.parent, known.offset, known.start = prefix, prefix.end, known.start + size
            known.tokens = known.tokens[size:]
            known.size = known.filled = len(known.tokens)
            self._children(parent)[prefix.key], prefix.children[known.key] = prefix, known
        return prefix

    def _take(self, segments: list[Segment]) -> int | None:
        """The first slot of one range for them all."""
        needed = sum(segment.size for segment in segments)
        while True:
            held = self._held + len(segments)
            if self._states is None or held <= self._states or not self._held:
                for number, (start, size) in enumerate(self._free):
                    if size >= needed:
                        self._free[number], self._held = (start + needed, size - needed), held
                        return start
            if not self._unread:
                return None
            self._evict()

    def _evict(self) -> None:
        """The prompt of a finished row goes before any prefix that has been shared."""
        segment = next((each for each in self._unread if each.request), next(iter(self._unread)))
        del self._unread[segment]
        if (siblings := self._children(segment.parent)).get(segment.key) is segment:
            del siblings[segment.key]
        self._give_back(segment)

    def _give_back(self, segment: Segment) -> None:
        self._free = _joined([*self._free, (segment.start, segment.size)])
        segment.start, segment.filled, segment.state, self._held = -1, 0, {}, self._held - 1

    def _leave(self, path: list[Segment]) -> None:
        for segment in reversed(path):
            segment.readers -= 1
            self._touch(segment)

    def _touch(self, segment: Segment) -> None:
        if segment.start >= 0 and not segment.readers:
            self._unread[segment] = self._unread.pop(segment, None)


def in_tree_order(segments: list[Segment]) -> list[Segment]:
    """Each comes right before all that continue it."""
    return sorted(segments, key=lambda segment: [each.start for each in segment.path])


def _prompt(request: Request) -> Sequence[Token]:
    return request.marked or request.prompt


def _row(request: Request, parent: Segment | None) -> Segment:
    at = parent.end if parent else 0
    return Segment(
        parent, at, [*_prompt(request)[at:], *request.tokens], request.size - at, request
    )


def _joined(ranges: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Of each, the first slot and the size. Neighbours become one."""
    joined: list[tuple[int, int]] = []
    for start, size in sorted(ranges):
        if joined and sum(joined[-1]) == start:
            joined[-1] = joined[-1][0], joined[-1][1] + size
        elif size:
            joined.append((start, size))
    return joined
