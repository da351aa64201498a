"""A job's rewards, and how each kind of them scores a group of rollouts."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import NamedTuple, Self, cast

from tunewright_api.finetune import FineTuneSpec
from tunewright_api.run import Run
from tunewright_api.spec.evaluation import BUILT_IN_METRICS, Scoring, is_grader
from tunewright_api.spec.rewards import Reward
from tunewright_trainer.inference.output.turns import scorable, turn_of_message
from tunewright_trainer.metrics.built_in import Turn
from tunewright_trainer.metrics.custom import UserFile, UserProcess, as_job_error
from tunewright_trainer.metrics.scoring import Metrics, Question, shown
from tunewright_trainer.rollouts.environment import Environment
from tunewright_trainer.rollouts.rollout import PromptRow, Rollout
from tunewright_trainer.rollouts.trl_arguments import TrlArguments
from tunewright_trainer.storage.location import Location


class Group(NamedTuple):
    """The rollouts of one row that have an answer, and what their rewards need."""

    row: PromptRow
    rollouts: list[Rollout]
    process: UserProcess
    """It holds their environments."""
    for_trl: TrlArguments

    @property
    def reference(self) -> Turn:
        return turn_of_message(self.row.chat.messages[-1])

    @property
    def answers(self) -> list[Turn]:
        """One that was cut is given as it is."""
        found = (scorable(each.answer) for each in self.rollouts)
        return [each if isinstance(each, Turn) else Turn(each.text) for each in found if each]


ScoreGroup = Callable[[Group], list[float | None]]


class FileReward(NamedTuple):
    """The function `score`, or one that is written for TRL."""

    name: str
    file: UserFile
    function: str | None
    seconds: float

    @contextmanager
    def opened(self) -> Iterator[ScoreGroup]:
        yield self._score

    def _failing(self, when: str) -> AbstractContextManager[None]:
        return as_job_error("RewardFailed", f"The reward {self.name}", self.file, when)

    def _score(self, group: Group) -> list[float | None]:
        run, seconds = group.process.run, self.seconds
        with self._failing("to load"):
            group.process.load(self.file)
        with self._failing(f"on {group.row.place}"):
            if self.function:
                seconds *= len(group.rollouts)
                given = self.file, self.function, *group.for_trl
                values, metrics, extras = run("score_group", *given, seconds=seconds)
                group.rollouts[0].logged.extend(metrics)
                for column, cells in extras.items():
                    for rollout, cell in zip(group.rollouts, cells, strict=False):
                        rollout.extras[column] = cell
                return list(values)
            known = shown(group.reference), group.row.cells
            return [
                run("score", self.file, "score", (shown(answer), *known), True, seconds=seconds)
                for answer in group.answers
            ]


class MetricReward(NamedTuple):
    """A built-in metric, a grader or a judge."""

    name: str
    metrics: Metrics
    is_penalty: bool = False

    @contextmanager
    def opened(self) -> Iterator[ScoreGroup]:
        def score(group: Group) -> list[float | None]:
            place, chat, cells = group.row
            question, last = Question(place, group.reference, cells), chat.messages[-1]
            asked = (question.of_chat([*each.prompt, last]) for each in group.rollouts)
            rows = zip(asked, group.answers, strict=True)
            return metrics.rewards(self.name, rows, is_penalty=self.is_penalty)

        with self.metrics.opened() as metrics:
            yield score


@dataclass(frozen=True)
class Rewards:
    """With the environment. Files are read once, so that all workers run the same code."""

    listed: tuple[FileReward | MetricReward, ...] = ()
    weights: tuple[float, ...] = ()
    environment: Environment | None = None

    @classmethod
    def of(cls, run: Run) -> Self:
        spec, environment = cast(FineTuneSpec, run.spec), None
        if asked := spec.environment:
            file = UserFile.read(Location.of(asked.uri, run))
            environment = Environment(file, asked.max_turns, asked.timeout_seconds)
        listed = tuple(_reward(each, run) for each in spec.rewards)
        return cls(listed, tuple(each.weight for each in spec.rewards), environment)

    def __bool__(self) -> bool:
        return bool(self.listed or self.environment)

    @property
    def names(self) -> list[str]:
        """Without the environment's, which only its code can tell of."""
        return [each.name for each in self.listed]

    def total(self, values: dict[str, float | None]) -> float | None:
        weights = dict(zip(self.names, self.weights, strict=True))
        terms = [
            weights.get(name, 1) * value for name, value in values.items() if value is not None
        ]
        return sum(terms) if terms else None


def _reward(asked: Reward, run: Run) -> FileReward | MetricReward:
    evaluation, name = cast(FineTuneSpec, run.spec).evaluation, asked.shown
    scorers = {each.name: each.uri for each in evaluation.custom} if evaluation else {}
    if asked.uri and is_grader(asked.uri):
        metrics = Metrics((), {name: Location.of(asked.uri, run)})
        return MetricReward(name, metrics, asked.weight < 0)
    if (uri := asked.uri or scorers.get(name)) and not is_grader(uri):
        file = UserFile.read(Location.of(uri, run))
        return FileReward(name, file, asked.function, asked.timeout_seconds)
    built_in = Scoring.model_validate({"metrics": [name]}) if name in BUILT_IN_METRICS else None
    metrics = Metrics.of(run, name, built_in, run.spec.compute.processes)
    return MetricReward(name, metrics, asked.weight < 0)
