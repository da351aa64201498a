"""What is logged of rollouts, and when a run is given up because its rewards teach nothing."""

from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
from statistics import fmean, stdev

from tunewright_api.finetune import FineTuneResults
from tunewright_api.status import JobWarning, shorten
from tunewright_trainer.errors import JobError
from tunewright_trainer.rollouts.rollout import Rollout
from tunewright_trainer.runtime.reporting import Reporter
from tunewright_trainer.training.schedule import Schedule

Groups = list[list[Rollout]]

_FEWEST_STEPS, _FEWEST_PROMPTS, _ANSWERS_SHOWN = 10, 256, 3
_FEWEST_OF_A_WHOLE_RUN = 32
"""A shorter one, such as a smoke test, is not meant to learn."""
_IN_A_ROW, _TAUGHT, _BASE = "promptsWithoutSignal", "stepsWithSignal", "baseReward"
_GAIN = "gainWithoutSignal"
"""Over the first step's reward, summed over the steps in a row that had no signal."""
_FLOOR = "noneCountsAs/"
_MOST_CUT = 0.75
_CUT = JobWarning.of(
    "RolloutsCut",
    "Most answers of a step were cut before they ended, so the model learns from their beginnings "
    "alone. Unless it is to learn to be brief, raise training.rollout.maxNewTokens.",
)


def summarize(groups: Groups) -> dict[str, float]:
    """Means over the rollouts to which each figure applies."""
    every = [each for group in groups for each in group]
    names = dict.fromkeys(name for each in every for name in each.rewards)
    columns: dict[str, Iterable[float | None]] = {
        "reward": (each.reward for each in every),
        **{f"rewards/{name}": [each.rewards.get(name) for each in every] for name in names},
        "answerLength": (each.sampled_tokens for each in every),
        "cutShare": (each.is_cut for each in every),
    }
    for name, calls in groupby(sorted(c for each in every for c in each.logged), itemgetter(0)):
        columns[f"logged/{name}"] = [value for _, value in calls]
    if names and len(groups[0]) > 1:
        rewards = [_known(each.reward for each in group) for group in groups]
        columns["rewardStd"] = (stdev(each) for each in rewards if each[1:])
        columns["noSignalShare"] = (len(set(each)) < 2 for each in rewards)
    if any(each.tool_calls for each in every):
        columns["turns"] = (each.turns for each in every)
        columns["toolErrors"] = (each.tool_errors for each in every)
    return {name: fmean(known) for name, each in columns.items() if (known := _known(each))}


def summarize_step(
    groups: Groups, before: dict[str, float], schedule: Schedule, step: int
) -> dict[str, float]:
    """`before` is the last step's. Raises after a long run of prompts without a signal, unless the
    reward has risen: then the model has learnt all that it can."""
    found, floors = summarize(groups), skipping(before)
    for group in groups:
        for name in group[0].rewards:
            if len({each.rewards[name] is None for each in group}) > 1:
                floors = {name: 0, "reward": 0} | floors
    for name, floor in floors.items():
        given = _known(each.scores.get(name) for group in groups for each in group)
        found[_FLOOR + name] = min([floor, *given])
    if "noSignalShare" not in found:
        return found
    is_flat = found["noSignalShare"] == 1
    found[_IN_A_ROW] = before.get(_IN_A_ROW, 0) + len(groups) if is_flat else 0
    found[_TAUGHT] = before.get(_TAUGHT, 0) + (not is_flat)
    if "reward" in found:
        found[_BASE] = before.get(_BASE, found["reward"])
        found[_GAIN] = before.get(_GAIN, 0) + found["reward"] - found[_BASE] if is_flat else 0
    has_learnt = found[_TAUGHT] and found.get(_GAIN, 0) > 0
    patience = max(_FEWEST_PROMPTS, _FEWEST_STEPS * schedule.training.batch_size)
    if step == schedule.steps and not found[_TAUGHT]:
        patience = _FEWEST_OF_A_WHOLE_RUN
    if found[_IN_A_ROW] >= patience and not has_learnt:
        raise _no_signal(groups[0], found)
    return found


def skipping(metrics: dict[str, float]) -> dict[str, float]:
    """The rewards that have given None to only some answers to a prompt, with what it counts as."""
    return {k.removeprefix(_FLOOR): floor for k, floor in metrics.items() if k.startswith(_FLOOR)}


def warn_of_cut_answers(reporter: Reporter) -> None:
    """Only under rewards. A teacher grades the tokens of a cut answer like any others."""
    results = reporter.results
    if (
        isinstance(results, FineTuneResults)
        and results.metrics
        and results.metrics.reward is not None
    ):
        warnings = results.warnings or []
        if (results.metrics.cut_share or 0) > _MOST_CUT and _CUT not in warnings:
            reporter.warn([*warnings, _CUT])


def _no_signal(group: list[Rollout], found: dict[str, float]) -> JobError:
    answers = "; ".join(
        f"{shorten(each.text, 200)!r} got {each.reward}" for each in group[:_ANSWERS_SHOWN]
    )
    fix = "Correct the reward, give partial credit, or start from a model that is sometimes right"
    if found["cutShare"] > _MOST_CUT:
        fix = f"{found['cutShare']:.0%} of the answers are cut; raise training.rollout.maxNewTokens"
    return JobError(
        "NoRewardSignal",
        f"For {found[_IN_A_ROW]:,.0f} prompts in a row, all answers to a prompt got the same "
        f"reward, so nothing is learnt. {fix}. Answers to one prompt: {answers}.",
    )


def _known(values: Iterable[float | None]) -> list[float]:
    return [each for each in values if each is not None]
