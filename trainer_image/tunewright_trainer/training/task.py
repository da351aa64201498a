"""Everything that a training process needs."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from tunewright_api.spec.compute import Compute
from tunewright_api.spec.generation import DecodingSettings
from tunewright_api.spec.training import Training
from tunewright_trainer.data.prepared import PreparedData
from tunewright_trainer.inference.model import InferenceModel
from tunewright_trainer.metrics.scoring import Metrics
from tunewright_trainer.metrics.selection import SelectionMetric
from tunewright_trainer.models.added_tokens import AddedTokens
from tunewright_trainer.models.base_content import BaseContent
from tunewright_trainer.models.pretrained import Pretrained, Variant
from tunewright_trainer.models.source import ModelRepo
from tunewright_trainer.rollouts.rewards import Rewards
from tunewright_trainer.storage.location import Location
from tunewright_trainer.storage.node_cache import MOST_BYTES
from tunewright_trainer.storage.older_formats import RunDefaults
from tunewright_trainer.storage.run_directory import RunDirectory
from tunewright_trainer.training.objectives.base import Objective


class SelectionByScore(NamedTuple):
    """For `evaluation.selectBy`, unless that is the loss."""

    metrics: Metrics
    """Only that one."""
    generation: DecodingSettings


@dataclass(frozen=True)
class TrainingPlan:
    """The part that is known before there is a cluster."""

    training: Training
    compute: Compute
    directory: RunDirectory
    data: PreparedData
    objective: Objective
    selection: SelectionMetric
    source: ModelRepo
    resume_from: str | None
    """The name of a complete checkpoint. The driver picks it, so that all ranks agree."""
    adapter: ModelRepo | None = None
    """The one that training goes on from, whose base is `source`."""
    merged_adapter: ModelRepo | None = None
    """The LoRA adapter that `source` was merged from. In 16 bits that has lost part of it."""
    quantization: str | None = None
    merge: bool = False
    generation: DecodingSettings | None = None
    """That by which the export is scored."""
    by_score: SelectionByScore | None = None
    scored_pairs: tuple[int, ...] | None = None
    """Under dpo and orpo: the positions of the unseen rows in the test split, or else the eval."""
    rewards: Rewards = Rewards()  # noqa: RUF009 (it is frozen)
    teacher: InferenceModel | None = None
    export_dtype: str | None = None
    width: int = 1
    """The model's hidden size, by which a default learning rate may go."""
    defaults: RunDefaults = RunDefaults()  # noqa: RUF009 (it is a tuple)

    @property
    def starting_model(self) -> ModelRepo:
        """As it was published."""
        return self.adapter or self.merged_adapter or self.source

    def model_settings(self) -> Pretrained:
        source = self.source
        return Pretrained.of(source.fetch_config(), source.name, head=self.data.prompts.head)

    def on(self, model_folder: Path, precision: str) -> "TrainingTask":
        return TrainingTask(**vars(self), model_folder=model_folder, precision=precision)


@dataclass(frozen=True, kw_only=True)
class TrainingTask(TrainingPlan):
    """A plan, with what the cluster has settled."""

    model_folder: Path
    """The base model's files, which every node has at this path."""
    precision: str
    within: str = ""
    """For a trial of a sweep: its folder in the run directory."""
    base_eval_loss: float | None = None
    """If an earlier trial has found it."""
    trials_per_compilation: int = 1
    """How many runs like this one its process is to take, all on the same compiled code."""
    cache_bytes: int = MOST_BYTES
    """Of each node's disk, for images' features."""

    @cached_property
    def added_tokens(self) -> AddedTokens:
        return AddedTokens.of(self.data.prompts.added_tokens, self.model_folder, self.source.name)

    def base_content(self) -> BaseContent | None:
        """For the manifest of an adapter."""
        is_adapter = self.training.method == "lora"
        return _content(self.model_folder, self.directory.token) if is_adapter else None

    @property
    def variant(self) -> Variant:
        return Variant(
            self.defaults.text_only, self.added_tokens.vocabulary, head=self.data.prompts.head
        )


@lru_cache(maxsize=1)
def _content(folder: Path, _start: str) -> BaseContent:
    """Once for each start of a driver, however many trials a process takes."""
    return BaseContent.of(Location.local(folder))
