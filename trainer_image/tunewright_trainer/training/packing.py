"""Attention for rows that lie end to end in one sequence, with no padding and no mask.

transformers can tell such rows apart by their positions, but it builds a mask as large as the
square of the sequence, and lets them see each other if a cache or a mask is passed.
"""

from itertools import accumulate
from typing import Any

import torch
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, PreTrainedConfig

from tunewright_trainer.training.tensors import Model, on_device

PACKED = frozenset({"gpt2", "gpt_neox", "gptj", "llama", "mistral", "qwen2", "qwen3"})
"""The model types for which a test proves packed rows equal to single ones. Others are padded."""

_NAME = "tunewright_packed"
_WIDEST_FLASH_HEAD = 256


def attention_for(config: PreTrainedConfig) -> str | None:
    """What to load a model with. It can then take only the inputs of `packed_inputs`."""
    return _NAME if config.model_type in PACKED else None


def is_packed(model: Model) -> bool:
    return bool(model.config._attn_implementation == _NAME)


def packed_inputs(rows: list[list[int]], device: torch.device) -> dict[str, Any]:
    lengths = tuple(map(len, rows))
    return {
        "input_ids": on_device([[token for row in rows for token in row]], device),
        "position_ids": on_device([[at for length in lengths for at in range(length)]], device),
        "row_lengths": lengths,
        "row_bounds": on_device(list(accumulate(lengths, initial=0)), device, torch.int32),
    }


def has_flash(device: torch.device, dtype: torch.dtype, channels: int) -> bool:
    """Whether one kernel can take rows of all lengths, with heads of so many channels."""
    if device.type == "cpu" or dtype == torch.float32:
        return False
    new_enough = device.type != "cuda" or torch.cuda.get_device_capability(device) >= (8, 0)
    return new_enough and channels % 8 == 0 and channels <= _WIDEST_FLASH_HEAD


def _attend(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    row_lengths: tuple[int, ...],
    row_bounds: torch.Tensor,
    scaling: float,
    dropout: float = 0.0,
    sliding_window: int | None = None,
    **_: object,
) -> tuple[torch.Tensor, None]:
    """From (1, head, token, channel) to (1, token, head, channel)."""
    parts = query.to(value.dtype), key.to(value.dtype), value  # rotary positions may widen them
    if not dropout and has_flash(value.device, value.dtype, value.shape[-1]):
        q, k, v = (part[0].transpose(0, 1) for part in parts)
        longest, window = max(row_lengths), ((sliding_window or 0) - 1, 0)
        output = varlen_attn(
            *(q, k, v, row_bounds, row_bounds, longest, longest),
            scale=scaling,
            window_size=window,
            enable_gqa=True,
        )
        return torch.as_tensor(output)[None], None
    rows = zip(*(part.split(list(row_lengths), dim=2) for part in parts), strict=True)
    outputs = [_one_row(q, k, v, scaling, dropout, sliding_window) for q, k, v in rows]
    return torch.cat([output.transpose(1, 2) for output in outputs], dim=1), None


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


AttentionInterface.register(_NAME, _attend)
