"""Scores the answers of a model that is being trained, and leaves the model as it was."""

from dataclasses import dataclass, replace

import torch

from tunewright_api.spec.generation import DecodingSettings
from tunewright_trainer.acceleration.choice import CONTINUOUS, GRAPHS
from tunewright_trainer.data.rendering.images import renderer_of
from tunewright_trainer.data.rendering.limits import Limits
from tunewright_trainer.errors import JobError
from tunewright_trainer.evaluation.held_out import load_rows
from tunewright_trainer.evaluation.intervals import summarize
from tunewright_trainer.generation.choice import path_for, slot_bytes
from tunewright_trainer.generation.decoding import Decoding, Engine, Request
from tunewright_trainer.generation.fallback import FallbackEngine
from tunewright_trainer.generation.generate import GenerateEngine
from tunewright_trainer.generation.probabilities import complete
from tunewright_trainer.inference.inputs import InputRow
from tunewright_trainer.inference.output.turns import scorable
from tunewright_trainer.inference.prompting import RequestBuilder, decoding_for
from tunewright_trainer.metrics.missing_answers import as_last
from tunewright_trainer.metrics.scoring import Scorable
from tunewright_trainer.models import pretrained
from tunewright_trainer.models.tensors import DTYPES, autocast
from tunewright_trainer.training.strategies.base import Strategy
from tunewright_trainer.training.task import SelectionByScore, TrainingTask

_ROWS_IN_LOCKSTEP, _CACHE_IN_LOCKSTEP = 64, 2 << 30


def request_builder(task: TrainingTask, generation: DecodingSettings) -> RequestBuilder:
    """It takes every prompt that was prepared."""
    prompts, splits = task.data.prompts, task.data.open(task.directory / "data")
    model = pretrained.Pretrained.of(task.model_folder, task.source.name, prompts.added_tokens)
    tokenizer, context = model.tokenizer(), pretrained.context_length(model.config)
    prepared = task.data.max_length or int(splits.eval.lengths().max(initial=0))
    longest = max(prepared, (context or 0) - 1)
    if context and not model.config.is_encoder_decoder:
        longest = context - 1  # which leaves room for an answer
    return RequestBuilder(
        renderer_of(model, tokenizer, prompts, Limits(longest)),
        decoding_for(generation, tokenizer, prompts, model.stop_token_ids(), is_text=False),
        longest,
        context,
        model.config.is_encoder_decoder,
        model.config.get_text_config().vocab_size,
        parses=True,
    )


class AnswerScorer:
    """Under ddp the ranks share the rows. Sharded, each takes all, and so makes the same passes."""

    def __init__(self, task: TrainingTask, by: SelectionByScore, strategy: Strategy) -> None:
        self._task, self._by, self._strategy = task, by, strategy
        rows = load_rows(task.directory / "data", "eval")
        self._rows = [row for row in rows if row.position is not None]
        self._requests = request_builder(task, by.generation)
        if strategy.in_lockstep and strategy.group.size > 1:
            decoding = _AsOnRankZero(**vars(self._requests.decoding))
            self._requests = replace(self._requests, decoding=decoding)

    def __call__(self) -> float:
        """All ranks call this, and get the same score or the same error."""
        group, everyone = self._strategy.group, self._strategy.in_lockstep
        every = range(len(self._rows))
        own = self._answer(every if everyone else every[group.rank :: group.size])
        shares = [own] if everyone else group.gather(own)
        turns = {index: turn for share in shares for index, turn in share.items()}
        outcome: float | JobError = 0.0
        with group.waiting():
            try:
                if group.rank == 0:
                    outcome = self._score([turns[index] for index in every])
            except JobError as error:
                outcome = error
        if isinstance(outcome := group.gather(outcome)[0], JobError):
            raise outcome
        return outcome

    def _score(self, turns: list[Scorable]) -> float:
        questions = (row.question for row in self._rows)
        scores = self._by.metrics.score(zip(questions, turns, strict=True))
        [name] = scores.values
        if (found := summarize(name, as_last(name, scores))) is None:
            message = f"No eval row has a reference for {name}. Choose another evaluation.selectBy."
            raise JobError("SettingsInvalid", message)
        return found.value

    def _answer(self, indices: range) -> dict[int, Scorable]:
        strategy, builder = self._strategy, self._requests
        inputs = [InputRow(self._rows[index].chat, None, None) for index in indices]
        asked = list(builder.requests(indices, inputs))
        precision = self._task.precision if strategy.autocasts else "fp32"
        with autocast(precision, strategy.group.device), strategy.generating():
            complete(self._engine(), [each for each in asked if isinstance(each, Request)])
        return dict(zip(indices, map(scorable, builder.answers(inputs, asked)), strict=True))

    def _engine(self) -> Engine:
        strategy, decoding = self._strategy, self._requests.decoding
        inner = getattr(strategy.model, "get_base_model", lambda: strategy.model)()
        inner.vision = getattr(strategy.model, "vision", None)
        if strategy.in_lockstep:
            slots = _CACHE_IN_LOCKSTEP // slot_bytes(inner.config, DTYPES[self._task.precision])
            sizes = _ROWS_IN_LOCKSTEP, slots, strategy.group.device
            return GenerateEngine(inner, decoding, *sizes)
        choice = path_for(inner, self._task.compute.acceleration)
        choice = choice.replace(path=CONTINUOUS) if choice.path == GRAPHS else choice
        return FallbackEngine(inner, decoding, choice, None)


@dataclass(frozen=True)
class _AsOnRankZero(Decoding):
    """If rounding ended an answer on one rank alone, the others would wait for it for ever."""

    def advance(self, requests: list[Request], logits: torch.Tensor) -> None:
        torch.distributed.broadcast(logits := logits.contiguous(), src=0)
        super().advance(requests, logits)
