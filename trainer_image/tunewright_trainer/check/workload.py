"""The settings of a job that trains, as far as its memory and disk depend on them."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Self

import torch
from pydantic.alias_generators import to_snake

from tunewright_api.base import Json
from tunewright_api.finetune import FineTuneSpec
from tunewright_api.spec.objective import Rollout
from tunewright_trainer.check.hardware import device_of, expected_precision
from tunewright_trainer.inference.model import InferenceModel
from tunewright_trainer.models import pretrained
from tunewright_trainer.models.added_tokens import AddedTokens
from tunewright_trainer.models.dropout import disable_dropout
from tunewright_trainer.models.loading import enable_activation_checkpointing
from tunewright_trainer.models.methods import Trainable, method_of
from tunewright_trainer.models.processor import Processor
from tunewright_trainer.models.tensors import Model
from tunewright_trainer.training.objectives import objective_for


@dataclass(frozen=True)
class Workload:
    """For a sweep, the spec's `training` and `compute` are those of one trial."""

    spec: FineTuneSpec
    model: pretrained.Pretrained
    teacher: InferenceModel | None = None
    processor: Processor | None = None
    """If the rows have images."""

    @property
    def device(self) -> str:
        return device_of(self.spec.compute)

    @property
    def precision(self) -> str:
        return expected_precision(self.spec.training.precision, self.spec.compute)

    @property
    def dtype(self) -> torch.dtype:
        """Of the base model's weights."""
        return method_of(self.spec.training).base_dtype(self.precision)

    @property
    def rollout(self) -> Rollout | None:
        return self.spec.training.under(self.spec.objective).rollout

    @property
    def in_four_bits(self) -> bool:
        shipped = self.model.quantized
        return bool(self.spec.model.quantization or (shipped and not shipped.is_dequantized))

    def changed(self, fields: Json) -> Self:
        """`fields` are by their paths in a manifest, such as `training.method`."""
        spec = self.spec
        for path, value in fields.items():
            section, name = to_snake(path).split(".")
            spec = spec.replace(**{section: getattr(spec, section).replace(**{name: value})})
        return replace(self, spec=spec)

    def skeleton(self, depth: int | None = None) -> Model:
        """The base model without values, with only `depth` blocks if that is given."""
        config = deepcopy(self.model.config)
        if depth:
            config.num_hidden_layers = depth
        return pretrained.skeleton(config, self.dtype)

    def trainable(self, skeleton: Model) -> Model:
        if self.spec.compute.activation_checkpointing:
            enable_activation_checkpointing(skeleton)
        if not objective_for(self.spec).dropout:
            disable_dropout(skeleton)
        tokens = AddedTokens.of(self.model.added_tokens, self.model.folder, self.model.name)
        with torch.device("meta"):
            return method_of(self.spec.training).attach(skeleton, "", None, Trainable(tokens))
