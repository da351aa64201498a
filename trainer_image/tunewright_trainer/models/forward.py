"""A model's forward pass over some sequences, packed or padded, at their supervised tokens.

All indices are worked out on the host, so with packed sequences or T5 it never waits for a GPU.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, compress, repeat
from typing import Any, Protocol, TypeVar

import torch
from torch.nn.functional import cross_entropy

from tunewright_trainer.models.lm_head import (
    IGNORE_INDEX,
    TokenLoss,
    can_fuse,
    cross_entropy_and_grad,
    fused_with_loss,
    selecting,
)
from tunewright_trainer.models.packing import is_packed, packed_inputs
from tunewright_trainer.models.tensors import Model, on_device

T = TypeVar("T", int, bool)
Wrapper = torch.nn.Module | None
"""What a strategy wants called in place of the model."""
_Inputs = tuple[dict[str, Any], list[list[bool]]]
"""The model's arguments, and which of its outputs predict a supervised token."""


class Tokens(Protocol):
    """One sequence, and which of its tokens the model is to predict."""

    @property
    def input_ids(self) -> list[int]: ...

    @property
    def supervised(self) -> list[bool]: ...


@dataclass(frozen=True)
class Forward:
    """A forward pass that is ready to run. Each method runs it."""

    model: Model
    inputs: dict[str, Any]
    positions: torch.Tensor
    """Those outputs of the flattened batch that predict a supervised token."""
    targets: torch.Tensor
    """Those tokens, sequence after sequence. `IGNORE_INDEX` is padding."""
    wrapper: Wrapper = None
    token_loss: TokenLoss = cross_entropy_and_grad

    @classmethod
    def of(
        cls,
        model: Model,
        sequences: Sequence[Tokens],
        device: torch.device,
        wrapper: Wrapper = None,
        *,
        by_row: bool = False,
        shared: Sequence[int] = (),
    ) -> "Forward":
        """`shared` is that of `packed_inputs`, for a model that shares prompts."""
        if model.config.is_encoder_decoder:
            inputs, predicts = _encoder_decoder(model, sequences, device)
        else:
            inputs, predicts = _causal(model, sequences, device, by_row, shared)
        positions = [at for at, hit in enumerate(chain(*predicts)) if hit]
        targets = [t for each in sequences for t in compress(each.input_ids, each.supervised)]
        return cls(model, inputs, on_device(positions, device), on_device(targets, device), wrapper)

    def cross_entropy(self) -> torch.Tensor:
        """Summed over the supervised tokens. Where the model allows, no logits are kept."""
        if not can_fuse(self.model):
            logits = self.logits()
            return cross_entropy(logits, self.targets, ignore_index=IGNORE_INDEX, reduction="sum")
        with fused_with_loss(self.model, self.targets, self.token_loss):
            return self._run()

    def logprobs(self) -> torch.Tensor:
        """Of each supervised token, and zero for padding. Again, no logits need be kept."""
        if not can_fuse(self.model):
            logits = self.logits()
            return -cross_entropy(logits, self.targets, ignore_index=IGNORE_INDEX, reduction="none")
        with fused_with_loss(self.model, self.targets, self.token_loss, by_token=True):
            return -self._run()

    def logits(self) -> torch.Tensor:
        """In fp32, a row for each supervised token."""
        logits = self._run().flatten(0, -2)
        if len(logits) != len(self.positions):  # the model used the head's weight without a call
            logits = logits[self.positions]
        return logits.float()

    def _run(self) -> torch.Tensor:
        module = self.wrapper or self.model
        with selecting(self.model, self.positions):
            logits: torch.Tensor = module(**self.inputs, use_cache=False).logits
        return logits


def _causal(
    model: Model, rows: Sequence[Tokens], device: torch.device, by_row: bool, shared: Sequence[int]
) -> _Inputs:
    ids, predicts = [row.input_ids[:-1] for row in rows], [row.supervised[1:] for row in rows]
    if is_packed(model):
        own = [row[n:] for row, n in zip(predicts, shared or repeat(0), strict=False)]
        return packed_inputs(ids, device, by_row, shared), own
    # Padding is on the right, where causal attention hides it without a mask. It is told from
    # the stop token by position, never by id.
    return {"input_ids": on_device(_padded(ids, 0), device)}, _padded(predicts, False)


def _encoder_decoder(model: Model, rows: Sequence[Tokens], device: torch.device) -> _Inputs:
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


def _padded(rows: list[list[T]], filler: T) -> list[list[T]]:
    width = max(map(len, rows))
    return [row + [filler] * (width - len(row)) for row in rows]
