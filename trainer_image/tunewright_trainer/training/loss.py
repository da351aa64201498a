"""The loss of some rows, as a sum over their supervised tokens.

Sums add up across micro-batches and ranks, whereas means do not. The caller divides once.
"""

import inspect
from itertools import compress
from typing import Any

import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from tunewright_trainer.data.tokens import Example

Model = Any
"""A transformers model, with or without peft's wrapper, which forwards attributes untyped."""


def computing_in(precision: str, device: torch.device) -> torch.autocast:
    """For forward passes. Weights that are kept in fp32 are cast as they are used."""
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16")


def loss_sum(model: Model, rows: list[Example]) -> torch.Tensor:
    targets = [token for row in rows for token in compress(row.input_ids, row.supervised)]
    logits = supervised_logits(model, rows)
    return cross_entropy(logits, torch.tensor(targets, device=logits.device), reduction="sum")


def supervised_logits(model: Model, rows: list[Example]) -> torch.Tensor:
    """In fp32, one line for each supervised token, row after row."""
    forward = _encoder_decoder if model.config.is_encoder_decoder else _causal
    return forward(model, rows).float()


def _causal(model: Model, rows: list[Example]) -> torch.Tensor:
    # Padding is on the right, where causal attention hides it without a mask. It is told from
    # the stop token by position, never by id.
    ids = _padded([row.input_ids[:-1] for row in rows], model.device)
    predicts = _padded([row.supervised[1:] for row in rows], model.device)
    if _selects_logits(model):  # with a large vocabulary, logits are most of the memory
        return torch.as_tensor(
            model(input_ids=ids, use_cache=False, logits_to_keep=predicts).logits
        )
    return torch.as_tensor(model(input_ids=ids, use_cache=False).logits[predicts])


def _encoder_decoder(model: Model, rows: list[Example]) -> torch.Tensor:
    """The encoder reads what is not supervised, and the decoder writes the rest."""
    sources = [[t for t, learn in zip(*row, strict=True) if not learn] for row in rows]
    targets = [list(compress(row.input_ids, row.supervised)) for row in rows]
    start = _decoder_start(model)
    output = model(
        input_ids=_padded(sources, model.device),
        attention_mask=_padded([[True] * len(source) for source in sources], model.device),
        decoder_input_ids=_padded([[start, *target[:-1]] for target in targets], model.device),
        use_cache=False,
    )
    return torch.as_tensor(output.logits[_padded([[True] * len(t) for t in targets], model.device)])


def _decoder_start(model: Model) -> int:
    """As `generate` chooses it, and else by T5's custom."""
    settings = model.generation_config
    choices = settings.decoder_start_token_id, settings.bos_token_id, settings.pad_token_id
    return next((int(token) for token in choices if token is not None), 0)


def _selects_logits(model: Model) -> bool:
    inner = model.get_base_model() if hasattr(model, "get_base_model") else model
    return "logits_to_keep" in inspect.signature(inner.forward).parameters


def _padded(rows: list[list[int]] | list[list[bool]], device: torch.device) -> torch.Tensor:
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True).to(device)
