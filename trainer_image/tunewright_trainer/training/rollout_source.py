"""Gives each step rollouts of the present weights. Each rank samples a share of the prompts."""

from dataclasses import replace

import numpy as np

from tunewright_api.base import Json
from tunewright_api.spec.generation import DecodingSettings
from tunewright_trainer.data.examples import Example, TokenRows
from tunewright_trainer.errors import JobError
from tunewright_trainer.evaluation.rewarded import SKIPPING, selection_scores
from tunewright_trainer.generation.choice import path_for
from tunewright_trainer.generation.fallback import FallbackEngine
from tunewright_trainer.models.tensors import Model, autocast
from tunewright_trainer.rollouts.rollout import PromptRow, prompt_rows
from tunewright_trainer.rollouts.sampler import RolloutSampler
from tunewright_trainer.rollouts.trl_arguments import TrainerProgress
from tunewright_trainer.training.batch_source import StoredRows
from tunewright_trainer.training.checkpoints import TrainerState
from tunewright_trainer.training.generation import request_builder
from tunewright_trainer.training.metrics_logger import prefixed
from tunewright_trainer.training.microbatches import MicrobatchRunner
from tunewright_trainer.training.objectives.on_policy import REFERENCE, OnPolicyObjective
from tunewright_trainer.training.rollout_metrics import Groups, skipping, summarize, summarize_step
from tunewright_trainer.training.rollout_samples import samples_of
from tunewright_trainer.training.starting_weights import StartingWeights
from tunewright_trainer.training.strategies.base import Strategy
from tunewright_trainer.training.task import TrainingTask

_PROBED_PROMPTS, _PROBED_TOKENS = 2, 16
_FIRST_EVAL_SEED = 1 << 31
"""An environment may draw its task from the seed, and those of a gate's rows begin at 0."""


class RolloutSource:
    """A `BatchSource`. Make it before a checkpoint is loaded; `state` is that checkpoint's."""

    def __init__(
        self,
        task: TrainingTask,
        objective: OnPolicyObjective,
        prompts: StoredRows,
        strategy: Strategy,
        runner: MicrobatchRunner,
        state: TrainerState,
    ) -> None:
        self._task, self._objective, self._prompts = task, objective, prompts
        self._strategy, self._runner = strategy, runner
        self._step, self._metrics = state.step, state.train_metrics or {}
        self._samples: list[Json] = []
        self._start = StartingWeights(strategy.model) if objective.needs_reference else None
        self._engines: dict[float, FallbackEngine] = {}
        settings = DecodingSettings(max_new_tokens=objective.rollout.max_new_tokens)
        builder = request_builder(task, settings)
        self._builder = replace(builder, decoding=replace(builder.decoding, with_logprobs=True))
        self._sampler = RolloutSampler(self._builder, task.rewards)

    def examples(self, step: int) -> list[Example]:
        training, settings = self._task.training, self._objective.rollout
        positions, count = self._prompts.schedule.rows_at(step), settings.num_generations or 1
        seeds = [
            np.random.SeedSequence([training.seed, step, row]).generate_state(count).tolist()
            for row in positions.tolist()
        ]
        rows = prompt_rows(self._prompts.rows.select(positions))
        groups = self._sample(rows, seeds, settings.temperature)
        before = self._metrics
        self._metrics = summarize_step(groups, before, self._prompts.schedule, step)
        for name in {*skipping(self._metrics)} - {*skipping(before)}:
            if self._strategy.group.rank == 0:
                (self._task.directory / SKIPPING / name).write(b"")
        self._step = step
        examples, self._samples = self._examples_of(groups), samples_of(rows, groups)
        if self._start is None:
            return examples
        with self._start.restored():
            return self._runner.with_forward_pass(examples, REFERENCE)

    def metrics(self) -> dict[str, float]:
        return self._metrics

    def samples(self) -> list[Json]:
        return self._samples

    def evaluate(self, rows: TokenRows) -> dict[str, float]:
        """One greedy answer to each, so that neither luck nor a temperature picks a checkpoint."""
        seeds = [[_FIRST_EVAL_SEED + number] for number in range(len(rows))]
        groups = self._sample(prompt_rows(rows), seeds, temperature=0)
        found, selected = summarize(groups), self._task.selection.name
        rewards, rollouts = self._task.rewards, [each for [each] in groups]
        weights = dict(zip(rewards.names, rewards.weights, strict=True))
        found |= selection_scores(rollouts, weights, skipping(self._metrics))
        if self._objective.has_eval_loss:
            return self._runner.evaluate_examples([self._examples_of(groups)]) | found
        is_known = self._task.by_score or selected in prefixed("eval", found)
        if "reward" not in found or not is_known:
            message = "The reward that picks a checkpoint applies to no eval row."
            raise JobError("RewardFailed", f"{message} Give those rows what the rewards read.")
        return found

    def probe_examples(self) -> list[Example]:
        prompts, limit = self._prompts.probe_examples(), self._task.data.max_length or 0
        longest = sorted(prompts, key=lambda prompt: -prompt.length)[:_PROBED_PROMPTS]
        return [self._objective.stand_in(p, min(_PROBED_TOKENS, limit - p.length)) for p in longest]

    def planned_tokens(self) -> int:
        """If answers take a quarter of what they may."""
        schedule, settings = self._prompts.schedule, self._objective.rollout
        answers = schedule.steps * schedule.training.batch_size * (settings.num_generations or 1)
        return self._prompts.planned_tokens() + answers * settings.max_new_tokens // 4

    def _examples_of(self, groups: Groups) -> list[Example]:
        return [each for each in map(self._objective.example, groups) if each.sequences]

    def _sample(self, rows: list[PromptRow], seeds: list[list[int]], temperature: float) -> Groups:
        """All ranks call this, and get the same rollouts or the same error."""
        group, schedule = self._strategy.group, self._prompts.schedule
        share = slice(group.rank, None, group.size)
        epoch = self._step / schedule.steps_per_epoch
        progress = TrainerProgress(self._step, schedule.steps, epoch)
        self._runner.make_room()
        own: Groups | JobError = []
        with self._strategy.whole_model() as model, group.waiting():
            engine = self._engine(model, temperature)
            try:
                with autocast(self._task.precision, group.device):
                    own = self._sampler.sample(engine, rows[share], seeds[share], progress)
            except JobError as error:
                own = error
            engine.release()
        found: Groups = [[]] * len(rows)
        for rank, each in enumerate(group.gather(own)):
            if isinstance(each, JobError):
                raise each
            found[rank :: group.size] = each
        for rollout in (each for own in found for each in own):
            if rollout.finish_reason == "error" and rollout.sequences:
                fix = "Start a run with a lower training.learningRate."
                raise JobError("Diverged", f"After step {self._step}, {rollout.error}. {fix}")
        return found

    def _engine(self, model: Model, temperature: float) -> FallbackEngine:
        """It is kept, so that a GPU's fast path is checked only once."""
        if temperature not in self._engines:
            inner, usual = getattr(model, "get_base_model", lambda: model)(), self._builder.decoding
            decoding = replace(usual, generation=usual.generation.replace(temperature=temperature))
            choice = path_for(inner, self._task.compute.acceleration)
            self._engines[temperature] = FallbackEngine(inner, decoding, choice, None)
        return self._engines[temperature]
