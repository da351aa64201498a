"""Causal attention for many rows in one call, whose borders are tensors and so can be replayed."""

import torch
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention

_CHANNELS = range(8, 257, 8)


def has_kernel(device: torch.device, channels: int) -> bool:
    """For 16-bit heads of this width."""
    new_enough = device.type != "cuda" or torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type != "cpu" and new_enough and channels in _CHANNELS


def varlen_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    *,
    bounds: torch.Tensor,
    starts: torch.Tensor,
    used: torch.Tensor | None = None,
    longest: tuple[int, int],
    scale: float,
    window: int | None,
) -> torch.Tensor:
    """In and out: (token, head, channel).

    Row n has the queries from `bounds[n]` to the next bound, and `used[n]` keys from `starts[n]`,
    or else all up to the next start. Its last query is that of its last key. No row has more
    queries and keys than `longest` says.
    """
    if query.is_cpu:
        return _masked_attention(query, key, value, bounds, starts, used, scale, window)
    # A lone query may see all its keys. Told so, the kernel reads those of grouped heads once.
    sees_all = longest[0] == 1 and not window
    output = varlen_attn(
        *(query, key, value, bounds, starts, *longest),
        scale=scale,
        window_size=(-1, -1) if sees_all else ((window or 0) - 1, 0),
        enable_gqa=True,
        seqused_k=used,
    )
    return torch.as_tensor(output)


def _masked_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    bounds: torch.Tensor,
    starts: torch.Tensor,
    used: torch.Tensor | None,
    scale: float,
    window: int | None,
) -> torch.Tensor:
    """The kernel's result by its definition. It is slow, but lets a CPU run the paths of a GPU."""
    tokens, cells = torch.arange(len(query)), torch.arange(len(key))
    row = (tokens[:, None] >= bounds[1:]).sum(1)
    ends = starts[1:] if used is None else starts[:-1] + used
    own = ends[row] - (bounds[row + 1] - tokens)
    first = starts[row].maximum(own - window + 1) if window else starts[row]
    mask = (first[:, None] <= cells) & (cells <= own[:, None])
    key, value = (part.where(mask.any(0)[:, None, None], 0) for part in (key, value))  # may be NaN
    q, k, v = (part.transpose(0, 1)[None] for part in (query, key, value))
    output = scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=True)
    return output[0].transpose(0, 1)
