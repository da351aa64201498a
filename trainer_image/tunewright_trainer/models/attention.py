"""Causal attention: for one row, or for many in one call whose borders are tensors."""

import inspect
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.nn.attention.varlen import AuxRequest, varlen_attn
from torch.nn.functional import pad, scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

from tunewright_trainer.models.pretrained import text_modules
from tunewright_trainer.models.tensors import Model

_CHANNELS = range(8, 257, 8)
_QUERIES_AT_ONCE = 1024
_TAKES = inspect.signature(varlen_attn).parameters.keys()
"""In torch 2.11 it lacks `enable_gqa` and `seqused_k`. It takes grouped heads all the same."""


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
        """Whether torch's fused kernels cannot do it with the heads as they are."""
        return bool(self.softcap) or self.sinks is not None


def set_attention(model: Model, implementation: str) -> None:
    """That of the language model. A vision tower keeps its own."""
    model.config._attn_implementation = {"": implementation, "text_config": implementation}
    for module in text_modules(model).values():  # T5's two stacks each have a configuration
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
    queries, keys = query.shape[2], key.shape[2]
    if queries <= _QUERIES_AT_ONCE or not (options.softcap or _needs_mask(queries, keys, options)):
        return _attend(query, key, value, options, dropout)
    # Neither a mask nor the scores are to grow with the square of the length.
    attend = partial(checkpoint, _attend, use_reentrant=False) if options.softcap else _attend
    outputs, first = [], keys - queries
    for own in query.split(_QUERIES_AT_ONCE, dim=2):
        seen = slice(max(0, first + 1 - (options.window or keys)), first := first + own.shape[2])
        outputs.append(attend(own, key[:, :, seen], value[:, :, seen], options, dropout))
    return torch.cat(outputs, dim=2)


def _needs_mask(queries: int, keys: int, options: AttentionOptions) -> bool:
    return queries != keys or keys > (options.window or keys)


def _attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    options: AttentionOptions,
    dropout: float,
) -> torch.Tensor:
    queries, keys, channels, mask = query.shape[2], key.shape[2], value.shape[3], None
    if options.softcap or _needs_mask(queries, keys, options):
        mask = torch.ones(queries, keys, dtype=torch.bool, device=query.device).tril(keys - queries)
        mask = mask.triu(keys - queries + 1 - (options.window or keys))
    # On CUDA, the kernel that spares memory takes no grouped heads.
    if repeats := options.needs_scores or query.is_cuda:
        group = query.shape[1] // key.shape[1]
        key, value = key.repeat_interleave(group, dim=1), value.repeat_interleave(group, dim=1)
    if (cap := options.softcap) and mask is not None:
        scores = (query @ key.transpose(2, 3) * (options.scale / cap)).tanh() * cap
        scores = scores.masked_fill(~mask, -torch.inf)
        if options.sinks is not None:
            sinks = options.sinks.to(scores.dtype).view(1, -1, 1, 1).expand(-1, -1, queries, 1)
            scores = torch.cat([scores, sinks], dim=-1)
        weights = scores.softmax(-1, dtype=torch.float32)[..., :keys].to(value.dtype)
        return torch.nn.functional.dropout(weights, dropout) @ value
    if options.sinks is not None:
        query, key, value = _with_sink_token(query, key, value, options.sinks / options.scale)
        mask = None if mask is None else pad(mask, (1, 0, 1, 0), value=True)
    how: dict[str, Any] = {"scale": options.scale, "enable_gqa": not repeats}
    output = scaled_dot_product_attention(query, key, value, mask, dropout, mask is None, **how)
    return output if options.sinks is None else output[:, :, 1:, :channels]


def _with_sink_token(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, products: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """A sink as a first token with no value, so that the fused kernels serve.

    Its key has the wanted product in a new channel, where queries have a one and other keys zero.
    """
    wider = (0, _CHANNELS.step)
    sink = pad(products.to(key.dtype).view(1, -1, 1, 1), (key.shape[3], _CHANNELS.step - 1))
    key = torch.cat([sink, pad(key, wider)], dim=2)
    return pad(query, (*wider, 1, 0), value=1), key, pad(value, (*wider, 1, 0))


def has_kernel(device: torch.device, channels: int) -> bool:
    """For 16-bit heads of this width."""
    new_enough = device.type != "cuda" or torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type != "cpu" and new_enough and channels in _CHANNELS


def varlen_attention(*parts: torch.Tensor, **rows: Any) -> torch.Tensor:
    return varlen_attention_and_lse(*parts, **rows)[0]


def varlen_attention_and_lse(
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
) -> tuple[torch.Tensor, torch.Tensor]:
    """In and out: (token, head, channel). The scores' log-sum-exp is by head and token.

    Row n has the queries from `bounds[n]` to the next bound, and `used[n]` keys from `starts[n]`,
    or else all up to the next start. Its last query is that of its last key. No row has more
    queries and keys than `longest` says.
    """
    if query.is_cpu:
        return _masked_attention(query, key, value, bounds, starts, used, scale, window)
    # A lone query may see all its keys. Told so, the kernel reads those of grouped heads once.
    sees_all = longest[0] == 1 and not window
    rows = query, key, value, bounds, starts, *longest
    left, right = (-1, -1) if sees_all else ((window or 0) - 1, 0)
    if used is not None and "seqused_k" not in _TAKES:  # the operator behind it has that
        sides = {"window_size_left": left, "window_size_right": right}
        output, lse, *_ = torch.ops.aten._flash_attention_forward(
            *rows, 0.0, (left, right) == (-1, 0), False, scale=scale, seqused_k=used, **sides
        )
    else:
        newer: Any = {"enable_gqa": True, "seqused_k": used}
        known = {name: newer[name] for name in newer.keys() & _TAKES}
        known |= {"window_size": (left, right), "return_aux": AuxRequest(lse=True)}
        output, lse = varlen_attn(*rows, scale=scale, **known)
    return output, lse


def _masked_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    bounds: torch.Tensor,
    starts: torch.Tensor,
    used: torch.Tensor | None,
    scale: float,
    window: int | None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The kernel's result by its definition. It is slow, but lets a CPU run the paths of a GPU."""
    tokens, cells = torch.arange(len(query)), torch.arange(len(key))
    row = (tokens[:, None] >= bounds[1:-1]).sum(1)
    ends = starts[1:] if used is None else starts[:-1] + used
    own = ends[row] - (bounds[row + 1] - tokens)
    first = starts[row].maximum(own - window + 1) if window else starts[row]
    mask = (first[:, None] <= cells) & (cells <= own[:, None])
    key, value = (part.where(mask.any(0)[:, None, None], 0) for part in (key, value))  # may be NaN
    q, k, v = (part.transpose(0, 1)[None] for part in (query, key, value))
    output = scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=True)
    with torch.no_grad():
        scores = q[0].float() @ k[0].float().repeat_interleave(q.shape[1] // k.shape[1], 0).mT
        lse = scores.float().mul_(scale).masked_fill_(~mask, -torch.inf).logsumexp(-1)
    return output[0].transpose(0, 1), lse
