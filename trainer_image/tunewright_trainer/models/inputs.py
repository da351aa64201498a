"""The one place where sequences become a model's inputs: packed, padded, or in a fixed shape.

All indices are worked out on the host, so with packed sequences or T5 no pass waits for a GPU.
"""

import hashlib
import math
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate, chain, compress, pairwise
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from transformers import PreTrainedConfig

from tunewright_trainer.models.head import is_classifier
from tunewright_trainer.models.images import Image
from tunewright_trainer.models.lm_head import IGNORE_INDEX
from tunewright_trainer.models.packed_classifier import RowGroups
from tunewright_trainer.models.packing import is_packed, shares_prefixes
from tunewright_trainer.models.prefix_tree import PrefixTree
from tunewright_trainer.models.tensors import Model, length_bound, on_device, rounded
from tunewright_trainer.models.vision import ImageRow, Vision

T = TypeVar("T")
Columns = Mapping[str, list[float]]

TOKEN_STEP, _TARGET_STEP, _ROW_STEP = 256, 512, 64
"""A fixed shape's sizes are multiples of these."""
_GATHERED_KEYS = 16384
"""The most that a call of the kernel gathers, unless the pass has over half as many tokens."""


class Tokens(Protocol):
    """What is read of a `TokenSequence`."""

    @property
    def input_ids(self) -> list[int]: ...
    @property
    def supervised(self) -> list[bool]: ...
    @property
    def values(self) -> Columns: ...
    @property
    def images(self) -> Sequence[Image]: ...


class ModelInputs(NamedTuple):
    """The tensors of a micro-batch."""

    arguments: dict[str, Any]
    """Of the model's forward call."""
    positions: torch.Tensor
    """Those outputs of the flattened batch that predict a supervised token."""
    targets: torch.Tensor
    """Those tokens, sequence after sequence. `IGNORE_INDEX` is padding. A classifier's are its
    `label_targets`."""
    columns: dict[str, torch.Tensor]
    """For the objective: its own, and the sequences' values at the targets. Zero is padding."""
    repeats: torch.Tensor | None = None
    """Where many supervised tokens are shared, `positions` and `targets` have each only once. This
    then says which of them each supervised token is."""


def shareable(sequence: Tokens, longest: float, image_token: int | None = None) -> list[int]:
    """The last token is only predicted. Like placeholders need not stand for like images, so the
    first gets an id that stands for all of the images, and for the text between them."""
    if len(ids := sequence.input_ids[:-1]) > longest or (sequence.images and image_token is None):
        return []
    if sequence.images and image_token is not None:
        first, end = ids.index(image_token), len(ids) - ids[::-1].index(image_token)
        content = repr(([each.digest for each in sequence.images], ids[first:end]))
        ids[first] = -int.from_bytes(hashlib.sha256(content.encode()).digest())
    return ids


def image_token(config: PreTrainedConfig) -> int | None:
    """The one whose embedding an image's features replace."""
    return getattr(config, "image_token_id", None)


def longest_shareable(config: PreTrainedConfig) -> float:
    """Past this length, dynamic RoPE turns every token of a pass by other angles."""
    text = config.get_text_config(decoder=True)
    rope = getattr(text, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        return int(rope["original_max_position_embeddings"])
    return text.max_position_embeddings if rope.get("rope_type") == "dynamic" else math.inf


def model_inputs(
    model: Model,
    sequences: Sequence[Tokens],
    device: torch.device,
    columns: Columns | None = None,
    *,
    by_row: bool = False,
    fixed_shape: bool = False,
) -> ModelInputs:
    """With `by_row`, packed sequences share neither tokens nor a call of the attention kernel.

    `fixed_shape` pads them to one of a few shapes, for a CUDA graph.
    """
    if is_classifier(model.config):
        return ModelInputs(
            classifier_arguments(model, texts_of(sequences), device),
            on_device(range(len(sequences)), device),
            label_targets(sequences, model.config.num_labels, device),
            {},
        )
    ids, predicts = [s.input_ids[:-1] for s in sequences], [s.supervised[1:] for s in sequences]
    if model.config.is_encoder_decoder:
        arguments, predicts = _encoder_decoder(model, sequences, device)
    elif is_packed(model):
        shares, longest = shares_prefixes(model) and not by_row, longest_shareable(model.config)
        keys = partial(shareable, longest=longest, image_token=image_token(model.config))
        tree = PrefixTree.of(ids, list(map(keys, sequences)) if shares else ())
        arguments = packed_inputs(ids, device, by_row, tree, fixed_shape=fixed_shape)
        paths = dict(zip(tree.order, tree.paths, strict=True))
        in_order = zip(tree.order, tree.shared, strict=True)
        rows = [ImageRow(ids[n], sequences[n].images, shared) for n, shared in in_order]
        arguments |= _image_arguments(model, rows, device)
    else:
        # Padding is on the right, where causal attention hides it without a mask. It is told from
        # the stop token by position, never by id.
        rows = [ImageRow(row, s.images) for row, s in zip(_padded(ids, 0), sequences, strict=True)]
        arguments = {"input_ids": on_device([row.ids for row in rows], device)}
        arguments |= _image_arguments(model, rows, device)
        predicts = _padded(predicts, False)

    if model.config.is_encoder_decoder or not is_packed(model):
        positions = [at for at, hit in enumerate(chain(*predicts)) if hit]
    else:
        positions = [at for n, own in enumerate(predicts) for at in compress(chain(*paths[n]), own)]
    targets = [token for s in sequences for token in compress(s.input_ids, s.supervised)]
    values = {
        name: [value for s in sequences for value in compress(s.values[name], s.supervised)]
        for name in sequences[0].values
    }

    def size_for(count: int) -> int:
        if not fixed_shape:
            return 0
        size, tokens = rounded(count, _TARGET_STEP), arguments["input_ids"].shape[1]
        return min(size, tokens) if count <= tokens else size

    size, repeats = size_for(len(targets)), None
    pairs = list(zip(positions, targets, strict=True))
    if len(distinct := dict.fromkeys(pairs)) < 0.75 * len(pairs):
        places = {pair: n for n, pair in enumerate(distinct)}
        repeats = on_device(_filled([places[pair] for pair in pairs], size, len(places)), device)
        positions, targets = map(list, zip(*distinct, strict=True))
    head = size if repeats is None else size_for(len(targets) + 1)  # padding repeats padding
    return ModelInputs(
        arguments,
        on_device(_filled(positions, head, 0), device),
        on_device(_filled(targets, head, IGNORE_INDEX), device),
        {
            name: on_device(_filled(column, size, 0.0), device, torch.float32)
            for name, column in {**values, **(columns or {})}.items()
        },
        repeats,
    )


def packed_inputs(
    rows: list[list[int]],
    device: torch.device,
    by_row: bool,
    tree: PrefixTree | None = None,
    *,
    fixed_shape: bool = False,
) -> dict[str, Any]:
    """In a fixed shape, one more row fills up the tokens, and empty ones fill up the rows."""
    tree = tree or PrefixTree.of(rows)
    own = [(rows[n], shared) for n, shared in zip(tree.order, tree.shared, strict=True)]
    ids = list(chain(*(row[shared:] for row, shared in own)))
    places = list(chain(*(range(shared, len(row)) for row, shared in own)))
    lengths, paths, tokens, longest = tree.lengths, tree.paths, len(ids), max(map(len, rows))
    if fixed_shape:
        tokens = rounded(tokens, TOKEN_STEP)
        lengths = _filled([*lengths, tokens - len(ids)], rounded(len(rows) + 1, _ROW_STEP), 0)
        paths = _filled([*paths, [range(len(ids), tokens)]], len(lengths), [])
        longest = length_bound(max(longest, tokens - len(ids)))
    inputs: dict[str, Any] = {
        "input_ids": on_device([_filled(ids, tokens, 0)], device),
        "position_ids": on_device([_filled(places, tokens, 0)], device),
        "row_bounds": on_device(list(accumulate(lengths, initial=0)), device, torch.int32),
        "longest_row": longest,
    }
    if any(tree.shared):
        inputs |= kernel_calls(lengths, paths, device, _GATHERED_KEYS)
    if not fixed_shape:  # a graph would hold on to these
        inputs |= {"by_row": by_row, "prefix_tree": tree}
    return inputs


def kernel_calls(
    lengths: list[int], paths: list[list[range]], device: torch.device, most_keys: int
) -> dict[str, torch.Tensor]:
    """The indices of `varlen_tree_attention`. To each call, the rows of the others are empty."""
    paths = [path if own else [] for path, own in zip(paths, lengths, strict=True)]
    index = np.concatenate([np.arange(span.start, span.stop) for span in chain(*paths)])
    bounds, key_bounds = np.cumsum([[0, *lengths], [0, *(sum(map(len, p)) for p in paths)]], 1)
    width, firsts = 2 * sum(lengths), [0]
    while width < len(index) and 2 * width <= most_keys:
        width *= 2
    while firsts[-1] < len(lengths):
        firsts.append(int(key_bounds.searchsorted(key_bounds[firsts[-1]] + width, "right")) - 1)
    rows = np.stack([np.arange(len(bounds)).clip(*call) for call in pairwise(firsts)])
    starts = key_bounds[rows[:, :1]]
    indices = {
        "row_bounds": bounds[rows],
        "key_bounds": key_bounds[rows] - starts,
        "key_index": index.take(starts + np.arange(width), mode="wrap"),
    }
    return {name: on_device(each.tolist(), device, torch.int32) for name, each in indices.items()}


def texts_of(sequences: Sequence[Tokens]) -> list[list[int]]:
    """In a classifier's sequence, the numbers of its labels follow the text, and are supervised."""
    return [each.input_ids[: each.supervised.count(False)] for each in sequences]


def label_targets(sequences: Sequence[Tokens], labels: int, device: torch.device) -> torch.Tensor:
    """A row for each sequence, with a 1 for each of its labels."""
    targets = np.zeros((len(sequences), labels), np.float32)
    for own, each in zip(targets, sequences, strict=True):
        own[list(compress(each.input_ids, each.supervised))] = 1
    return torch.from_numpy(targets).to(device)


def classifier_arguments(
    model: Model, texts: list[list[int]], device: torch.device
) -> dict[str, Any]:
    """Those of a padded batch. A backbone that takes packed rows gets these besides."""
    mask = _padded([[1] * len(each) for each in texts], 0)
    arguments: dict[str, Any] = {
        "input_ids": on_device(_padded(texts, model.config.pad_token_id), device),
        "attention_mask": on_device(mask, device),
    }
    if is_packed(model):
        arguments["packed"] = packed_inputs(texts, device, by_row=False) | {
            "places": on_device(np.flatnonzero(mask).tolist(), device),
            "row_groups": RowGroups.of(list(map(len, texts)), device),
        }
    return arguments


def _encoder_decoder(
    model: Model, rows: Sequence[Tokens], device: torch.device
) -> tuple[dict[str, Any], list[list[bool]]]:
    """The encoder reads what is not supervised, and the decoder writes the rest."""
    sources = [
        [t for t, learn in zip(row.input_ids, row.supervised, strict=True) if not learn]
        for row in rows
    ]
    targets = [list(compress(row.input_ids, row.supervised)) for row in rows]
    start = _decoder_start(model)
    inputs = {
        "input_ids": sources,
        "attention_mask": [[1] * len(source) for source in sources],
        "decoder_input_ids": [[start, *target[:-1]] for target in targets],
    }
    tensors = {name: on_device(_padded(values, 0), device) for name, values in inputs.items()}
    if (model.config.model_type, model.config._attn_implementation) == ("t5", "sdpa"):
        # Ready for use. transformers would read a flat mask, to see if it can do without.
        tensors["attention_mask"] = tensors["attention_mask"].bool()[:, None, None]
    return tensors, _padded([[True] * len(target) for target in targets], False)


def _decoder_start(model: Model) -> int:
    """As `generate` chooses it, and else by T5's custom."""
    settings = model.generation_config
    choices = settings.decoder_start_token_id, settings.bos_token_id, settings.pad_token_id
    return next((int(token) for token in choices if token is not None), 0)


def _image_arguments(model: Model, rows: list[ImageRow], device: torch.device) -> dict[str, Any]:
    """For a model to which a `Vision` is attached."""
    vision: Vision | None = vars(model).get("vision")
    if any(row.images for row in rows) or (vision and vision.in_lockstep):
        return dict(model.vision.arguments(model, rows, device))
    return {}


def _padded(rows: list[list[T]], filler: T) -> list[list[T]]:
    width = max(map(len, rows))
    return [_filled(row, width, filler) for row in rows]


def _filled(values: Sequence[T], size: int, filler: T) -> list[T]:
    return [*values, *[filler] * (size - len(values))]
