"""The embeddings of `model.addTokens`: which rows they are, and what they start from."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from peft.tuners.trainable_tokens import TrainableTokensLayer

from tunewright_trainer.errors import JobError
from tunewright_trainer.models import pretrained
from tunewright_trainer.models.tensors import Model


class AddedTokens(NamedTuple):
    """By each token's id: the ids that spelt it before. One that was a token has its own."""

    pieces: dict[int, list[int]]
    rows: int = 0
    """How many the model's embeddings had before."""

    @classmethod
    def of(cls, tokens: Sequence[str], folder: Path, name: str) -> "AddedTokens":
        if not tokens:
            return cls({})
        tokenizer = pretrained.load_tokenizer(folder, name)
        known = tokenizer.get_vocab()
        pieces = [
            [known[text]] if text in known else tokenizer.encode(text, add_special_tokens=False)
            for text in tokens
        ]
        ids = pretrained.add_tokens(tokenizer, tokens).convert_tokens_to_ids(list(tokens))
        # A tokenizer may have had no id at all for white space.
        found = {token: own or [0] for token, own in zip(ids, pieces, strict=True)}
        # Tokens that it had before, and the model had not, get rows on the way. They must be saved.
        rows = pretrained.read_config(folder).get_text_config().vocab_size
        return cls({token: [0] for token in range(rows, max(ids))} | found, rows)

    @property
    def vocabulary(self) -> int:
        return max(self.pieces, default=-1) + 1

    def by_layer(self, base: Model) -> dict[str, list[int]] | None:
        """As peft's `trainable_token_indices`. peft ties layers if the config says so."""
        if not self.pieces:
            return None
        layers, head = _token_layers(base), base.get_output_embeddings()
        is_tied = head.weight is base.get_input_embeddings().weight
        if is_tied or not getattr(base.config, "tie_word_embeddings", False):
            first = {id(layer.weight): name for name, layer in reversed(layers.items())}
            return {name: list(self.pieces) for name in reversed(first.values())}
        if self.vocabulary > self.rows:
            message = (
                f"model.addTokens needs {self.vocabulary - self.rows} more embedding row(s) than "
                "the model has, and peft would tie its LM head when it resizes it. "
                "Add fewer, or use training.method full."
            )
            raise JobError("SettingsInvalid", message)
        # FLAN-T5's config says so wrongly, and peft goes by it unless the lists differ.
        return {name: [*self.pieces, *[0] * (layer is head)] for name, layer in layers.items()}

    def tie(self, model: Model) -> None:
        """Layers that share a weight share its trained rows, which merging writes into it."""
        owners: dict[int, Model] = {}
        for layer in (each for each in model.modules() if isinstance(each, TrainableTokensLayer)):
            owner = owners.setdefault(id(layer.get_base_layer().weight), layer)
            layer.trainable_tokens_delta = owner.trainable_tokens_delta

    @torch.no_grad()
    def initialize(self, model: Model) -> None:
        """A token starts as the mean of its pieces. Under LoRA, the base model is left as it is."""
        if not self.pieces:
            return
        wrapped = [each for each in model.modules() if isinstance(each, TrainableTokensLayer)]
        for layer in (each for each in wrapped if not each.tied_adapter):
            for name, delta in layer.trainable_tokens_delta.items():
                delta.copy_(self._means(layer.get_base_layer().weight, layer.token_indices[name]))
        for layer in () if wrapped else _token_layers(model).values():
            for weight in layer.parameters():
                weight[list(self.pieces)] = self._means(weight, list(self.pieces)).to(weight)

    def _means(self, weight: Any, tokens: list[int]) -> torch.Tensor:
        return torch.stack([weight[self.pieces.get(n, [n])].float().mean(0) for n in tokens])


def trained_token_ids(adapter_config: dict[str, Any]) -> list[int]:
    indices = adapter_config.get("trainable_token_indices") or []
    return [n for ids in indices.values() for n in ids] if isinstance(indices, dict) else indices


def _token_layers(model: Model) -> dict[str, Model]:
    """Those with a row for each token: the head and the embeddings, of which Gemma 4 has two."""
    size, head = model.get_input_embeddings().num_embeddings, model.get_output_embeddings()
    return {
        name: layer
        for name, layer in pretrained.text_modules(model).items()
        if layer is head or (isinstance(layer, torch.nn.Embedding) and layer.num_embeddings == size)
    }
