"""The model that answers: a base, perhaps an adapter on it, and what they were trained with."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from tunewright_api.run import Run
from tunewright_api.spec.model import AnsweringModel
from tunewright_trainer.data.prompts import PromptFormat
from tunewright_trainer.errors import JobError
from tunewright_trainer.inference import adapters
from tunewright_trainer.inheritance import Inheritance
from tunewright_trainer.pretrained import Pretrained, Tokenizer, load_tokenizer
from tunewright_trainer.sources import Source
from tunewright_trainer.storage import Location
from tunewright_trainer.training.base_model import open_model
from tunewright_trainer.training.export import Export
from tunewright_trainer.training.tensors import DTYPES, Model

Pin = Callable[[str, Source], Source]
"""Holds a model on the Hub at one commit, which is recorded under the given name."""


@dataclass(frozen=True)
class Subject:
    """It is small, so that it can be sent to the workers."""

    base: Source
    adapter: Source | None
    trained: PromptFormat | None
    """Unless the model is not one of our exports."""
    quantization: str | None
    """That of the base, as the adapter knew it."""

    @classmethod
    def of(
        cls, model: AnsweringModel, run: Run, fingerprints: dict[str, str], pin: Pin
    ) -> "Subject":
        base, adapter = pin("modelCommit", Source.of(model, run, fingerprints)), None
        if model.adapter:
            adapter = pin("adapterCommit", Source.of(model.adapter, run, fingerprints))
        elif inheritance := Inheritance.of(base, base.fetch_settings(), run):
            base, adapter = pin("baseCommit", inheritance.base), base
        exports = (Export.load(Location.local(s.fetch_settings())) for s in (adapter, base) if s)
        if (export := next(filter(None, exports), None)) is None:
            return cls(base, adapter, None, None)
        return cls(base, adapter, export.prompts, export.quantization)

    def settings(self) -> Pretrained:
        return Pretrained.of(self.base.fetch_settings(), self.base.name)

    def adapter_settings(self) -> dict[str, Any]:
        if self.adapter is None:
            return {}
        if not (file := self.adapter.fetch_settings() / "adapter_config.json").exists():
            message = f"{self.adapter.name} has no {file.name}. Name what peft's save_pretrained"
            raise JobError("ModelNotFound", f"{message} writes, or remove model.adapter.")
        return dict(json.loads(file.read_text(encoding="utf-8")))

    def tokenizer(self) -> Tokenizer:
        """The adapter's has the chat template that it was trained with."""
        if self.adapter and (self.adapter.fetch_settings() / "tokenizer_config.json").exists():
            return load_tokenizer(self.adapter.fetch_settings(), self.adapter.name)
        return load_tokenizer(self.base.fetch_settings(), self.base.name)

    def fetch(self, run: Callable[[Callable[[], Path]], Path] = lambda fetch: fetch()) -> "Weights":
        """`run` may have that done elsewhere, by a process that is spared importing this module."""
        adapter = run(self.adapter.fetch_adapter) if self.adapter else None
        return Weights(self.base.name, run(self.base.fetch_weights), adapter, self.quantization)


@dataclass(frozen=True)
class Weights:
    """Folders, which are the same on every node."""

    name: str
    base: Path
    adapter: Path | None
    quantization: str | None

    def load(self, precision: str, device: torch.device) -> Model:
        dtype = DTYPES[precision]
        model = open_model(self.base, self.name, dtype, device, quantization=self.quantization)
        return adapters.put_on(model, self.adapter).eval() if self.adapter else model
