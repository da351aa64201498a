"""Attention for sequences packed into one, with no padding and no mask.

transformers can tell such rows apart by their positions, but it builds a mask as large as the
square of the sequence, and lets them see each other if a cache or a mask is passed.
"""

from itertools import accumulate
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, PreTrainedConfig

from tunewright_trainer.models.attention import has_kernel, varlen_attention
from tunewright_trainer.models.tensors import Model, on_device

PACKED = frozenset({"gpt2", "gpt_neox", "gptj", "llama", "mistral", "qwen2", "qwen3"})
"""The model types for which a test proves packed rows equal to single ones. Others are padded."""

PACKED_ATTENTION = "tunewright_packed"


def attention_for(config: PreTrainedConfig) -> str | None:
    """What to load a model with. It can then take only the inputs of `packed_inputs`."""
    return PACKED_ATTENTION if config.model_type in PACKED else None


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


def _attend(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    row_bounds: torch.Tensor,
    longest_row: int,
    scaling: float,
    row_lengths: tuple[int, ...] = (),
    by_row: bool = False,
    dropout: float = 0.0,
    sliding_window: int | None = None,
    **_: object,
) -> tuple[torch.Tensor, None]:
    """From (1, head, token, channel) to (1, token, head, channel).

    A pass that is to be replayed has no `row_lengths`, which its graph would hold on to.
    """
    parts = query.to(value.dtype), key.to(value.dtype), value  # rotary positions may widen them
    if not row_lengths or (_has_flash(value) and not (by_row or dropout)):
        output = varlen_attention(
            *(part[0].transpose(0, 1) for part in parts),
            bounds=row_bounds,
            starts=row_bounds,
            longest=(longest_row, longest_row),
            scale=scaling,
            window=sliding_window,
        )
        return output[None], None
    rows = zip(*(part.split(list(row_lengths), dim=2) for part in parts), strict=True)
    outputs = [_one_row(q, k, v, scaling, dropout, sliding_window) for q, k, v in rows]
    return torch.cat([output.transpose(1, 2) for output in outputs], dim=1), None


def _has_flash(value: torch.Tensor) -> bool:
    """Whether one kernel can take all the rows."""
    return value.dtype != torch.float32 and has_kernel(value.device, value.shape[-1])


def _one_row(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    scale: float,
    dropout: float,
    window: int | None,
) -> torch.Tensor:
    length, mask = query.shape[2], None
    if window and length > window:
        everything = torch.ones(length, length, dtype=torch.bool, device=query.device)
        mask = everything.tril().triu(1 - window)
    if query.is_cuda:  # there, the kernel that spares memory takes no grouped heads
        group = query.shape[1] // key.shape[1]
        key, value = key.repeat_interleave(group, dim=1), value.repeat_interleave(group, dim=1)
    return scaled_dot_product_attention(
        query,
        key,
        value,
        mask,
        dropout,
        is_causal=mask is None,
        scale=scale,
        enable_gqa=not query.is_cuda,
    )


AttentionInterface.register(PACKED_ATTENTION, _attend)
