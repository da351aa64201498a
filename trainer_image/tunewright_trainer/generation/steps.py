"""Attention of one forward pass over the KV cache, in which a row reads its prefixes in place.

Attention over several ranges is that over each, weighted by the softmax of their log-sum-exps.
"""

from collections.abc import Iterator
from functools import cache, cached_property, partial
from itertools import accumulate, pairwise
from typing import Protocol

import numpy as np
import torch
from torch.nn.functional import pad, scaled_dot_product_attention

from tunewright_trainer.generation.cache import heads_first
from tunewright_trainer.generation.prefixes import Segment
from tunewright_trainer.generation.sparse_attention import SHORT_ROW, SparseAttention
from tunewright_trainer.models.attention import (
    AttentionOptions,
    kernel_obstacle,
    row_attention,
    varlen_attention,
    varlen_attention_and_lse,
)
from tunewright_trainer.models.tensors import on_device

_GATHERED_KEYS = 1 << 16
_CPU_QUERIES, _CPU_KEY_BLOCK, _SPARSE_ROWS = 48, 512, 4
_cpu_attention = torch._scaled_dot_product_flash_attention_for_cpu
"""What `scaled_dot_product_attention` calls, which drops the log-sum-exp."""


class Step(Protocol):
    """Each new token, its position and its slot."""

    tokens: torch.Tensor
    positions: torch.Tensor
    slots: torch.Tensor

    def attend(
        self, query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, how: AttentionOptions
    ) -> torch.Tensor:
        """Each sees its row up to itself. In and out: (token or slot, head, channel)."""


class _SegmentStep:
    def __init__(self, segments: list[Segment], device: torch.device) -> None:
        """They are in tree order."""
        self._segments, self._counts = segments, [each.new for each in segments]
        new = [(each, at) for each in segments for at in range(each.filled, len(each.tokens))]
        table = [(int(s.tokens[at]), s.offset + s.shift + at, s.start + at) for s, at in new]
        self.tokens, self.positions, self.slots = on_device(table, device).T.contiguous()

    def _row_by_row(
        self, query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, how: AttentionOptions
    ) -> torch.Tensor:
        """On a passing copy of as much as the row can see."""
        query, keys, values = map(heads_first, (query.to(keys.dtype), keys, values))
        outputs = []
        for segment, own in zip(self._segments, query.split(self._counts, dim=2), strict=True):
            ranges = list(_ranges(segment, how.window))
            key, value = (
                torch.cat([part.narrow(2, *each) for each in ranges], dim=2)
                if ranges[1:]
                else part.narrow(2, *ranges[0])
                for part in (keys, values)
            )
            if segment.new == 1 and not how.needs_scores:  # it sees all of them, with no mask
                grouped = own.reshape(1, key.shape[1], -1, own.shape[3])
                found = scaled_dot_product_attention(grouped, key, value, scale=how.scale)
                outputs.append(found.flatten(1, 2))
            else:
                outputs.append(row_attention(own, key, value, how)[0].transpose(0, 1))
        return torch.cat(outputs)


class CpuStep(_SegmentStep):
    """The rows' own tokens first, and then one call for each prefix with all that read it."""

    def __init__(self, segments: list[Segment], device: torch.device) -> None:
        super().__init__(segments, device)
        ranges = [(each.start, len(each.tokens)) for each in segments]
        self._mean_length = sum(size for _, size in ranges) / len(ranges)
        self._sparse = cache(partial(SparseAttention, ranges))

    def attend(
        self, query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, how: AttentionOptions
    ) -> torch.Tensor:
        if how.needs_scores or self._longest > (how.window or self._longest):
            return self._row_by_row(query, keys, values, how)
        output, lse = self._own(query := query.to(keys.dtype), keys, values, how.scale)
        query, keys, values = map(heads_first, (query, keys, values))
        for prefix, readers in self._readers.items():
            key, value = (part.narrow(2, prefix.start, prefix.size) for part in (keys, values))
            # Heads that share their keys go in as more tokens of one, so that those are read once.
            grouped = query[:, :, readers].reshape(1, key.shape[1], -1, key.shape[3])
            more, more_lse = _cpu_attention(grouped, key, value, scale=how.scale)
            own, own_lse = output[readers], lse[readers]
            more_lse = more_lse.reshape(-1, len(own)).T
            weight = (more_lse - own_lse).sigmoid_().to(own.dtype)[..., None]
            own.lerp_(more.reshape(-1, len(own), own.shape[2]).transpose(0, 1), weight)
            torch.logaddexp(own_lse, more_lse, out=own_lse)
        return output

    @cached_property
    def _longest(self) -> int:
        return max(each.end for each in self._segments)

    @cached_property
    def _readers(self) -> dict[Segment, slice]:
        found: dict[Segment, slice] = {}
        for segment, end in zip(self._segments, accumulate(self._counts), strict=True):
            for prefix in segment.path[:-1]:
                first = found[prefix].start if prefix in found else end - segment.new
                found[prefix] = slice(first, end)
        return found

    @cached_property
    def _pieces(self) -> list[tuple[int, int, int]]:
        """Of each call: how many queries, the first slot, and how many keys.

        The causal kernel skips whole blocks of keys only, so a shorter row is cut into pieces.
        """
        pieces = []
        for each in self._segments:
            size, end = _CPU_QUERIES if each.new <= _CPU_KEY_BLOCK else each.new, len(each.tokens)
            cuts = pairwise([*range(each.filled, end, size), end])
            pieces += [(last - first, each.start, last) for first, last in cuts]
        return pieces

    def _own(
        self, query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, scale: float
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """By token and head."""
        heads, one_each, found = query.shape[1], len(query) == len(self._segments), []
        is_short = self._mean_length * keys[0].numel() <= SHORT_ROW
        if one_each and is_short and len(query) >= _SPARSE_ROWS and values.is_contiguous():
            return self._sparse(heads, keys.shape[1])(query, keys, values, scale)
        query, keys, values = map(heads_first, (query, keys, values))
        if one_each:
            queries = query[0].transpose(0, 1).unflatten(1, (keys.shape[1], -1)).split(1)
        else:
            queries = query.split([new for new, _, _ in self._pieces], dim=2)
        for (new, start, seen), own in zip(self._pieces, queries, strict=True):
            mask = None
            if 1 < new < seen:
                mask = own.new_full((new, seen), -torch.inf).triu_(seen - new + 1)
            parts = own, keys.narrow(2, start, seen), values.narrow(2, start, seen)
            found.append(_cpu_attention(*parts, 0.0, new == seen, attn_mask=mask, scale=scale))
        outputs, lses = zip(*found, strict=True)
        if one_each:
            return torch.cat(outputs).flatten(1, 2), torch.cat(lses).reshape(-1, heads)
        return (
            torch.cat([each[0].transpose(0, 1) for each in outputs]),
            torch.cat([each[0].T for each in lses]),
        )


class KernelPrefillStep(_SegmentStep):
    """The kernel takes a row's keys in one piece, so a few rows' are gathered for each call."""

    def attend(
        self, query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, how: AttentionOptions
    ) -> torch.Tensor:
        if kernel_obstacle(query, values, how):
            return self._row_by_row(query, keys, values, how)
        outputs = [
            varlen_attention(
                query[own],
                keys.index_select(0, slots),
                values.index_select(0, slots),
                bounds=bounds,
                starts=starts,
                longest=longest,
                scale=how.scale,
                window=how.window,
            )
            for own, slots, bounds, starts, longest in self._calls
        ]
        return torch.cat(outputs)

    @cached_property
    def _calls(
        self,
    ) -> list[tuple[slice, torch.Tensor, torch.Tensor, torch.Tensor, tuple[int, int]]]:
        calls, first, device = [], 0, self.slots.device
        at_once = max(1, _GATHERED_KEYS // max(each.end for each in self._segments))
        for at in range(0, len(self._segments), at_once):
            rows = self._segments[at : at + at_once]
            slots = [np.arange(a, a + n) for row in rows for a, n in _ranges(row, None)]
            sizes = [row.new for row in rows], [row.end for row in rows]
            bounds, starts = (
                on_device(list(accumulate(each, initial=0)), device, torch.int32) for each in sizes
            )
            own = slice(first, first := first + sum(sizes[0]))
            index = torch.from_numpy(np.concatenate(slots)).to(device)
            calls.append((own, index, bounds, starts, (max(sizes[0]), max(sizes[1]))))
        return calls


class KernelDecodeStep:
    """The kernel takes each token with each of its ranges as a row. No value is read on the host,
    so a CUDA graph can replay it."""

    def __init__(self, table: torch.Tensor, longest: int) -> None:
        """From `table_of`. No row is longer than `longest`."""
        self.tokens, self.positions, self.slots = table[:, 0].T.contiguous()
        self._ranges, self._longest = table[:, 1:].unbind(2), longest
        self._lengths = table[:, 1, 1:].sum(1, keepdim=True)
        """Of each token's row, up to it."""
        self._by_window: dict[int | None, tuple[torch.Tensor, ...]] = {}

    @staticmethod
    def table_of(segments: list[Segment], rows: int, cache: torch.Tensor) -> torch.Tensor:
        """For each new token: it, its position and slot; then each range's slot, offset and size.

        Tokens that only fill it up to `rows` write to the cache's spare slot.
        """
        paths, table, spare = [each.path for each in segments], [], cache.shape[2] - 1
        depth = 1 << (max(map(len, paths)) - 1).bit_length()
        for *prefixes, row in paths:
            shared = [(each.start, each.offset, each.size) for each in prefixes]
            shared += [(row.start, 0, 0)] * (depth - 1 - len(shared))
            for at in range(row.filled, len(row.tokens)):
                token = int(row.tokens[at]), row.offset + row.shift + at, row.start + at
                table.append([token, (row.start, row.offset, at + 1), *shared])
        filler = [(0, 0, spare), (spare, 0, 1), *[(spare, 0, 0)] * (depth - 1)]
        return on_device(table + [filler] * (rows - len(table)), cache.device)

    def attend(
        self, query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, how: AttentionOptions
    ) -> torch.Tensor:
        if kernel_obstacle(query, values, how):
            return self._padded(query, keys, values, how)
        if how.window not in self._by_window:
            self._by_window[how.window] = self._within(how.window)
        bounds, starts, used, unseen = self._by_window[how.window]
        tokens, depth = unseen.shape
        output, lse = varlen_attention_and_lse(
            query[:, None].expand(-1, depth, -1, -1).flatten(0, 1).contiguous(),
            keys,
            values,
            bounds=bounds,
            starts=starts,
            used=used,
            longest=(1, self._longest),
            scale=how.scale,
            window=None,
        )
        if depth == 1:
            return output
        unseen = unseen[..., None, None]
        weights = lse.T.reshape(tokens, depth, -1, 1).masked_fill(unseen, -torch.inf).softmax(1)
        parts = output.unflatten(0, (tokens, depth)).masked_fill(unseen, 0)
        return torch.sum(parts * weights, 1).to(query.dtype)

    def _padded(
        self, query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, how: AttentionOptions
    ) -> torch.Tensor:
        """For heads that are too wide for the kernel: on a padded copy, a few rows at a time."""
        assert not how.needs_scores
        starts, offsets, sizes = (each[..., None] for each in self._ranges)
        at = torch.arange(self._longest, device=query.device)
        inside = (offsets <= at) & (at < offsets + sizes)
        seen = inside.any(1) & (at >= self._lengths - (how.window or self._longest))
        slots = ((starts + at - offsets) * inside).sum(1).where(seen, self.slots[:, None])
        parts = query.unflatten(1, (keys.shape[1], -1)), slots, seen[:, None, None]
        at_once, outputs = max(1, _GATHERED_KEYS // self._longest), []
        for own, index, mask in zip(*(part.split(at_once) for part in parts), strict=True):
            key, value = keys[index].transpose(1, 2), values[index].transpose(1, 2)
            outputs.append(scaled_dot_product_attention(own, key, value, mask, scale=how.scale))
        return torch.cat(outputs).flatten(1, 2)

    def _within(self, window: int | None) -> tuple[torch.Tensor, ...]:
        """A range of which nothing is seen is given one key all the same, and no weight."""
        starts, offsets, sizes = self._ranges
        first = self._lengths - window if window else offsets
        skipped = (first - offsets).clamp(min=0)
        unseen = skipped >= sizes
        starts = pad((starts + skipped * ~unseen).flatten(), (0, 1)).int()
        bounds = torch.arange(len(starts), dtype=torch.int32, device=starts.device)
        return bounds, starts, (sizes - skipped).clamp(min=1).flatten().int(), unseen


def _ranges(segment: Segment, window: int | None) -> Iterator[tuple[int, int]]:
    """The first slot and the size of each that its new tokens can see."""
    first = segment.offset + segment.filled + 1 - window if window else 0
    for each in segment.path:
        if (skipped := max(0, first - each.offset)) < len(each.tokens):
            yield each.start + skipped, len(each.tokens) - skipped
