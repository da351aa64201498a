"""Rewards as scores: a model plays the held-out rows as in training, and its rewards are kept.

An environment cannot be played again on the driver, so the workers store each row's rewards with
its answer. A change to a reward's file or to the environment's has the rows answered anew.
"""

import json
import math
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from statistics import fmean
from typing import Self

from tunewright_api.run import Run
from tunewright_api.spec.evaluation import REWARD
from tunewright_trainer.data.formats.conversation import Conversation
from tunewright_trainer.evaluation.held_out import HeldOutRow
from tunewright_trainer.generation.decoding import Engine
from tunewright_trainer.inference.answer import Answer
from tunewright_trainer.inference.output.parts import StoredAnswer
from tunewright_trainer.inference.plan import AnswerPart
from tunewright_trainer.inference.prompting import RequestBuilder
from tunewright_trainer.inference.staging import StagedRows
from tunewright_trainer.metrics.missing_answers import worst_score
from tunewright_trainer.metrics.scoring import RowScores
from tunewright_trainer.rollouts.rewards import Rewards
from tunewright_trainer.rollouts.rollout import PromptRow, Rollout
from tunewright_trainer.rollouts.sampler import RolloutSampler
from tunewright_trainer.rollouts.trl_arguments import TrainerProgress

SKIPPING = "unscored"
"""In the run directory: an empty file for each reward whose None depended on the answer in
training, which alone has many answers to a prompt."""
_COLUMN = "held_out"


@dataclass(frozen=True)
class RolloutAnswering:
    """The `answer_with` of an `InferencePlan` whose input has the `cells_of` its rows."""

    rewards: Rewards
    steps: int
    """Of training. A reward that changes with the step is that of the end, for both models."""

    @classmethod
    def of(cls, run: Run, steps: int = 1) -> Self | None:
        return cls(rewards, steps) if (rewards := Rewards.of(run)) else None

    @staticmethod
    def cells_of(row: HeldOutRow) -> dict[str, str]:
        return {_COLUMN: json.dumps([row.place, row.chat.messages[-1], row.cells])}

    def __call__(self, builder: RequestBuilder) -> AnswerPart:
        parses = builder.parses or bool(self.rewards.environment)
        return partial(self._answer, RolloutSampler(replace(builder, parses=parses), self.rewards))

    def _answer(self, sampler: RolloutSampler, engine: Engine, part: StagedRows) -> list[Answer]:
        answers, rows = dict[int, Answer](), dict[int, PromptRow]()
        for index, asked, cells in zip(part.indices, part.inputs(), part.objects(), strict=True):
            place, reference, own = json.loads(cells[_COLUMN])
            if isinstance(chat := asked.sample, Conversation):
                messages = [*chat.messages[:-1], reference]
                rows[index] = PromptRow(place, replace(chat, messages=messages), own)
            else:
                answers[index] = Answer.failed(asked.error)
        seeds, progress = [[index] for index in rows], TrainerProgress(self.steps, self.steps)
        groups = sampler.sample(engine, [*rows.values()], seeds, progress)
        answers |= {n: self._of(rollout) for n, [rollout] in zip(rows, groups, strict=True)}
        return [answers[index] for index in part.indices]

    def _of(self, rollout: Rollout) -> Answer:
        answer = rollout.answer
        if rollout.error:
            return answer
        if self.rewards.environment and rollout.is_cut:  # its last turn may have been no answer
            answer = answer._replace(finish_reason="length", content="")
        return answer._replace(rewards=rollout.scores)


def add_rewards(
    names: Iterable[str],
    models: Sequence[tuple[RowScores, Iterable[StoredAnswer], Container[int]]],
    weights: Mapping[str, float] | None = None,
    skipping: Collection[str] = (),
) -> None:
    """To each model's scores, from its answers and its misprompted rows. The baseline comes last.

    No model gains by escaping a reward, nor in the sum by escaping a term that can lower it. A
    baseline's answer that was cut, or to which a judge among the rewards gave no score, might have
    earned the best. Graders have their scores already.
    """
    stored, graded = [list(answers) for _, answers, _ in models], [each for each, *_ in models]
    found = (name for answers in stored for each in answers for name in each.rewards or ())
    terms = {*found} - {REWARD}
    metrics = terms & graded[0].values.keys()
    weights = dict.fromkeys(terms, 1.0) | dict(weights or {})
    # The 0 of a grader that raises must not pay.
    unknown = [n for n in metrics if weights[n] < 0 or not worst_score(n, graded).is_known]
    values = {
        name: [[(each.rewards or {}).get(name) for each in answers] for answers in stored]
        for name in (REWARD, *terms)
    }
    lowering = [n for n in terms if any(weights[n] * (v or 0) < 0 for v in chain(*values[n]))]
    skipping = {*skipping, *(name for name, each in values.items() if _varies(stored, each))}
    skipping |= {REWARD} if skipping else set()
    escaped = {name: _escaped(stored, each, name in skipping) for name, each in values.items()}
    for name in [REWARD, *(each for each in names if each in terms - metrics)]:
        for at, (scores, _, misprompted) in enumerate(models):
            answers, given, missing = stored[at], values[name][at], {*escaped[name][at]}
            missing.update(*(escaped[each][at] for each in lowering if name == REWARD))
            rows = [row for row, value in enumerate(given) if value is not None or row in missing]
            doubted = {n for n in rows if answers[n].finish_reason != "stop" or n in misprompted}
            if name == REWARD:  # the sum has the doubts of its terms
                missing.update(*(scores.raised.get(each, ()) for each in unknown))
                doubted.update(*(scores.undecided[each] for each in metrics))
            scores.values[name] = [-math.inf if n in missing else v for n, v in enumerate(given)]
            scores.of_empty[name] = [math.inf] * len(missing)
            scores.undecided[name] = dict.fromkeys(sorted(missing | doubted), -math.inf)


def selection_scores(
    rollouts: list[Rollout], weights: Mapping[str, float], floors: dict[str, float]
) -> dict[str, float]:
    """The means of the rewards that skip answers. None counts as the lowest that training has
    seen, since a checkpoint that gets it on the hard rows shows only the top of the scale."""
    given = (each.scores for each in rollouts if not each.error)
    answers, scores = [StoredAnswer("", "stop", None, rewards=r) for r in given], RowScores({})
    add_rewards(floors, [(scores, answers, ())], weights, floors)
    found = {}
    for name, floor in floors.items():
        values = [each for each in scores.values.get(name, ()) if each is not None]
        floor = min(filter(math.isfinite, [floor, *values]))
        if values and weights.get(name, 1) >= 0:  # a penalty picks no checkpoint
            found[name if name == REWARD else f"rewards/{name}"] = fmean(
                max(v, floor) for v in values
            )
    return found


def _varies(stored: list[list[StoredAnswer]], values: list[list[float | None]]) -> bool:
    """Whether in any row a reward applies to only one of two answers."""
    return any(
        len({value is None for each, value in zip(*row, strict=True) if each.rewards}) > 1
        for row in zip(zip(*stored, strict=True), zip(*values, strict=True), strict=True)
    )


def _escaped(
    stored: list[list[StoredAnswer]], values: list[list[float | None]], skips: bool
) -> list[set[int]]:
    """For each model, the rows that count without having a value. None may mean that a reward is
    not for a row, which is then left out, unless the reward `skips` answers."""
    counted = [
        row
        for row, answer in enumerate(stored[0])
        if skips or answer.rewards is None or any(given[row] is not None for given in values)
    ]
    return [{row for row in counted if given[row] is None} for given in values]
