"""What every job that trains settles before it loads weights: its inputs, model and rows."""

import logging
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

from tunewright_api.finetune import FineTuneSpec
from tunewright_api.run import Run, digest
from tunewright_api.spec.evaluation import BY_LOSS
from tunewright_api.status import shorten
from tunewright_trainer.data import prompt_hashes
from tunewright_trainer.data.fingerprints import ensure_unchanged, pin_inputs
from tunewright_trainer.data.lineage import lineage_of
from tunewright_trainer.data.prepare import DataPreparation
from tunewright_trainer.data.prepared import PreparedData
from tunewright_trainer.data.split import Seeds
from tunewright_trainer.evaluation.evidence import ScoredSplit
from tunewright_trainer.evaluation.named_baselines import format_of
from tunewright_trainer.evaluation.preflight import check_evaluation
from tunewright_trainer.evaluation.scored_inputs import TRAINED_REWARDS, reward_fingerprints
from tunewright_trainer.inference.model import pinning
from tunewright_trainer.metrics.scoring import Metrics
from tunewright_trainer.metrics.selection import EVAL_LOSS, EVAL_REWARD, SelectionMetric
from tunewright_trainer.models.base_content import BaseContent
from tunewright_trainer.models.pretrained import Pretrained, load_adapter_config
from tunewright_trainer.models.source import ModelRepo, pin_model
from tunewright_trainer.rollouts.rewards import Rewards
from tunewright_trainer.runtime.workers import Workers
from tunewright_trainer.storage.location import Location
from tunewright_trainer.storage.older_formats import RunDefaults, settle_defaults
from tunewright_trainer.storage.run_directory import EXPORT_MANIFEST, RunDirectory
from tunewright_trainer.training.base_adapter import BaseAdapter
from tunewright_trainer.training.continued_adapter import ContinuedAdapter
from tunewright_trainer.training.images import check_images
from tunewright_trainer.training.objectives import objective_for
from tunewright_trainer.training.preflight import check_format, check_libraries
from tunewright_trainer.training.preparing import with_evidence, write_data
from tunewright_trainer.training.task import SelectionByScore, TrainingPlan
from tunewright_trainer.training.teacher import check_prompts, teacher_of

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingSetup:
    """A run's pinned inputs and model, from which its plan is made."""

    run: Run
    directory: RunDirectory
    fingerprints: dict[str, str]
    source: ModelRepo
    model: Pretrained
    begun: bool
    defaults: RunDefaults
    base_adapter: BaseAdapter | None
    continued: ContinuedAdapter | None = None

    @property
    def spec(self) -> FineTuneSpec:
        """With what it takes from an adapter that it goes on training."""
        return cast(FineTuneSpec, self.run.spec)

    @classmethod
    def create(cls, run: Run, directory: RunDirectory, *, begun: bool) -> "TrainingSetup":
        """`begun` is whether the run has stored any work."""
        check_libraries(spec := cast(FineTuneSpec, run.spec))
        is_exported = (directory / "model" / EXPORT_MANIFEST).is_file()
        begun = begun or is_exported  # a run that was pruned
        defaults = settle_defaults(run, directory, begun=begun)
        fingerprints, asked = pin_inputs(run, directory, begun=begun), spec.model
        named = ModelRepo.of(asked, run, fingerprints)
        source, settings = pin_model(named, directory)
        directory.pin("startingModel", source.name)
        if spec.reward_files and not is_exported:
            directory.pin(TRAINED_REWARDS, reward_fingerprints(run))
        if asked.continue_adapter:
            continued = ContinuedAdapter.of(source, settings, run)
            source, settings = pin_model(continued.base, directory, "baseCommit")
            if source.folder:
                _pin_content(source.folder, directory, begun=begun)
            model = continued.base_model(settings)
            check_libraries(spec := continued.applied_to(spec, model))
            run = run.replace(spec=spec)
            return cls(
                run, directory, fingerprints, source, model, begun, defaults, None, continued
            )
        if base_adapter := BaseAdapter.of(source, settings, run):
            source = base_adapter.prepare(directory)
            settings = source.fetch_config()
        model = Pretrained.of(settings, source.name, asked.add_tokens, objective_for(spec).head)
        return cls(run, directory, fingerprints, source, model, begun, defaults, base_adapter)

    def plan(self, workers: Workers | None, resume_from: str | None = None) -> TrainingPlan:
        """Tokenizes the data, unless an earlier start has. Only large data needs `workers`."""
        pin = pinning(self.directory, self.fingerprints, begun=self.begun, prefix="teacher")
        teacher = teacher_of(self.run, self.model, self.fingerprints, pin)
        spec, data, folder = self.spec, self._data(workers), self.directory / "data"
        check_format(spec, self.model, data.prompts)
        check_images(spec, self.model, data.prompts)
        trained = format_of(self._starting_model) if spec.scoring else None
        of_scores = check_evaluation(self.run, self.model, trained, data, folder, begun=self.begun)
        of_teacher = check_prompts(teacher, self.model, data, spec.training)
        data, pairs = data.replace(warnings=(*data.warnings, *of_scores, *of_teacher)), None
        if (objective := objective_for(spec)).row_kind.only_pairs:
            rows = ScoredSplit.of(data, folder, is_gated=bool(spec.gates)).pairs().rows
            pairs = tuple(row.position for row in rows if row.position is not None)
        selection, by_score = EVAL_LOSS if objective.has_eval_loss else EVAL_REWARD, None
        if (evaluation := spec.evaluation) and (metric := evaluation.select_by) != BY_LOSS:
            key = f"rewards/{metric}" if metric in spec.reward_files else metric
            selection = SelectionMetric.of_score(key)
            if spec.scoring and evaluation.selects_by_answers:
                by_score = SelectionByScore(Metrics.of(self.run, metric), spec.scoring.generation)
        return TrainingPlan(
            training=spec.training.under(spec.objective, self.model.width),
            width=self.model.width,
            compute=spec.compute,
            directory=self.directory,
            data=data,
            objective=objective,
            selection=selection,
            generation=spec.scoring.generation if spec.scoring else None,
            by_score=by_score,
            scored_pairs=pairs,
            rewards=Rewards.of(self.run),
            teacher=teacher,
            source=self.source,
            adapter=self.continued.adapter if self.continued else None,
            merged_adapter=self._merged_adapter(),
            resume_from=resume_from,
            quantization=None if self.model.quantized else spec.model.quantization,
            merge=spec.output.is_whole,
            export_dtype=spec.output.dtype,
            defaults=self.defaults,
        )

    @property
    def _starting_model(self) -> ModelRepo:
        adapter = self.continued or self.base_adapter
        return adapter.adapter if adapter else self.source

    def _merged_adapter(self) -> ModelRepo | None:
        """Unless it is of a kind that answers only when it is merged."""
        if self.base_adapter is None:
            return None
        adapter = self.base_adapter.adapter
        config = load_adapter_config(adapter.fetch_config(), adapter.name)
        is_plain = config.get("peft_type") == "LORA" and not config.get("alora_invocation_tokens")
        return adapter if is_plain else None

    def _data(self, workers: Workers | None) -> PreparedData:
        stored = PreparedData.load_complete(self.directory / "data")
        if stored is None or prompt_hashes.FILE_NAME in stored.files:
            return stored or self._prepare(workers)
        if self.begun:  # by an earlier release
            return self._prepare(workers, stored) if self.spec.evaluation else stored
        (self.directory / "data").remove()
        return self._prepare(workers)

    def _prepare(self, workers: Workers | None, stored: PreparedData | None = None) -> PreparedData:
        """Data that is `stored` keeps its tokens."""

        def fetch(lender: ModelRepo) -> Path:
            return pin_model(lender, self.directory, "chatTemplateCommit")[1]

        spec, continued = self.spec, self.continued.trained.prompts if self.continued else None
        row_kind = objective_for(spec).row_kind
        preparation = DataPreparation.of(
            self.run,
            spec.data,
            self.model,
            self.fingerprints,
            fetch,
            continued,
            row_kind=row_kind,
            reads_images=stored is None,
        )
        for role, reader in preparation.readers.items():
            if skipped := reader.listing.skipped:
                log.info("Not read in data.%s: %s", role, shorten(", ".join(skipped)))
        lineage = lineage_of(self._starting_model, self.run)
        seeds = Seeds(self.defaults.split_seed, spec.training.seed, self.defaults.split_by_prompt)
        folder = self.directory / "data"
        start_ray = workers.use_ray if workers else None
        with TemporaryDirectory() as scratch:
            data = write_data(
                self.run, preparation, Path(scratch), lineage, seeds, start_ray, begun=self.begun
            )
            self.directory.ensure_current()
            if stored:
                return with_evidence(stored, data, Path(scratch), folder)
            return data.replace(token=self.directory.token).publish(Path(scratch), folder)


def _pin_content(base: Location, directory: RunDirectory, *, begun: bool) -> None:
    """Of a base that only an adapter names, and that is therefore none of the run's inputs."""
    found = {base.uri: digest(BaseContent.of(base).to_json())}
    if begun and (pinned := directory.pinned("baseContent")):
        ensure_unchanged(dict.fromkeys(found, *pinned.values()), found)
    directory.pin("baseContent", found)
