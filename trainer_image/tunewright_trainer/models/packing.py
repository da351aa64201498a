"""Attention for sequences packed into one, with no padding and no mask.

transformers can tell such rows apart by their positions, but it builds a mask as large as the
square of the sequence, and lets them see each other if a cache or a mask is passed.
"""

from itertools import accumulate
from typing import Any

import torch
from transformers import AttentionInterface

from tunewright_trainer.models.attention import (
    AttentionOptions,
    has_kernel,
    kernel_obstacle,
    row_attention,
    varlen_attention,
)
from tunewright_trainer.models.tensors import Model, on_device

PACKED_ATTENTION = "tunewright_packed"


def is_packed(model: Model) -> bool:
    return bool(model.config._attn_implementation == PACKED_ATTENTION)


def packed_inputs(rows: list[list[int]], device: torch.device, by_row: bool) -> dict[str, Any]:
    """`by_row` does without the kernel that takes all rows, even where there is one."""
    lengths = tuple(map(len, rows))
    return {
        "input_ids": on_device([[token for row in rows for token in row]], device),
        "position_ids": on_device([[at for length in lengths for at in range(length)]], device),
        "by_row": by_row,
        "row_lengths": lengths,
        "longest_row": max(lengths),
        "row_bounds": on_device(list(accumulate(lengths, initial=0)), device, torch.int32),
    }


def packed_attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    row_bounds: torch.Tensor,
    longest_row: int,
    row_lengths: tuple[int, ...] = (),
    by_row: bool = False,
    dropout: float = 0.0,
    **more: Any,
) -> tuple[torch.Tensor, None]:
    """From (1, head, token, channel) to (1, token, head, channel).

    A pass that is to be replayed has no `row_lengths`, which its graph would hold on to.
    """
    if attention_mask is not None:
        raise NotImplementedError("the model makes a mask of its own")
    parts = query.to(value.dtype), key.to(value.dtype), value  # rotary positions may widen them
    options = AttentionOptions.of(query, more)
    if not row_lengths or (
        _has_flash(value) and not (by_row or dropout or kernel_obstacle(query, value, options))
    ):
        output = varlen_attention(
            *(part[0].transpose(0, 1) for part in parts),
            bounds=row_bounds,
            starts=row_bounds,
            longest=(longest_row, longest_row),
            scale=options.scale,
            window=options.window,
        )
        return output[None], None
    rows = zip(*(part.split(list(row_lengths), dim=2) for part in parts), strict=True)
    outputs = [row_attention(q, k, v, options, dropout) for q, k, v in rows]
    return torch.cat([output.transpose(1, 2) for output in outputs], dim=1), None


def _has_flash(value: torch.Tensor) -> bool:
    """Whether the device has the one kernel that takes all the rows."""
    return value.dtype != torch.float32 and has_kernel(value.device, value.shape[-1])


AttentionInterface.register(PACKED_ATTENTION, packed_attention)
