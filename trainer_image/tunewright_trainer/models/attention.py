"""Causal attention: for one row, or for many in one call whose borders are tensors."""

from typing import Any, NamedTuple

import torch
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention

_CHANNELS = range(8, 257, 8)


class AttentionOptions(NamedTuple):
    """What a layer asks of its attention, besides being causal."""

    scale: float
    window: int | None = None
    softcap: float | None = None
    sinks: torch.Tensor | None = None
    """For each head: the score of a key that has no value."""

    @classmethod
    def of(cls, query: torch.Tensor, arguments: dict[str, Any]) -> "AttentionOptions":
        """From the keywords that transformers gives an attention function."""
        scale = arguments.get("scaling") or query.shape[-1] ** -0.5
        return cls(scale, *map(arguments.get, ("sliding_window", "softcap", "s_aux")))

    @property
    def needs_scores(self) -> bool:
        """Whether torch's fused kernels cannot do it."""
        return bool(self.softcap) or self.sinks is not None


def set_attention(model: torch.nn.Module, implementation: str) -> None:
    for module in model.modules():  # T5's two stacks each have a configuration
        if hasattr(config := getattr(module, "config", None), "_attn_implementation"):
            config._attn_implementation = implementation  # type: ignore[union-attr]


def kernel_obstacle(
    query: torch.Tensor, value: torch.Tensor, options: AttentionOptions
) -> str | None:
    """Why `varlen_attention` does not serve a layer on any GPU."""
    if options.needs_scores:
        return f"it has no {'soft-capping' if options.softcap else 'attention sinks'}"
    if query.shape[-1] != value.shape[-1] or value.shape[-1] not in _CHANNELS:
        return "it needs one head dimension for keys and values, of 8, 16, ... or 256"
    return None


def row_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    options: AttentionOptions,
    dropout: float = 0.0,
) -> torch.Tensor:
    """For one row, whose last query is that of its last key. All are (1, head, token, channel)."""
    queries, keys, mask = query.shape[2], key.shape[2], None
    if options.needs_scores or queries != keys or keys > (options.window or keys):
        mask = torch.ones(queries, keys, dtype=torch.bool, device=query.device).tril(keys - queries)
        mask = mask.triu(keys - queries + 1 - (options.window or keys))
    # On CUDA, the kernel that spares memory takes no grouped heads.
    if repeats := options.needs_scores or query.is_cuda:
        group = query.shape[1] // key.shape[1]
        key, value = key.repeat_interleave(group, dim=1), value.repeat_interleave(group, dim=1)
    if mask is None or not options.needs_scores:
        how: dict[str, Any] = {"scale": options.scale, "enable_gqa": not repeats}
        return scaled_dot_product_attention(query, key, value, mask, dropout, mask is None, **how)
    scores = query @ key.transpose(2, 3) * options.scale
    if cap := options.softcap:
        scores = (scores / cap).tanh() * cap
    scores = scores.masked_fill(~mask, -torch.inf)
    if options.sinks is not None:
        sinks = options.sinks.to(scores.dtype).view(1, -1, 1, 1).expand(-1, -1, queries, 1)
        scores = torch.cat([scores, sinks], dim=-1)
    weights = scores.softmax(-1, dtype=torch.float32)[..., :keys].to(value.dtype)
    return torch.nn.functional.dropout(weights, dropout) @ value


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
