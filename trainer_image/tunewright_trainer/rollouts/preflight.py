"""Tries the rewards and the environment on the references and on nonsense, with no model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tunewright_api.spec.generation import DecodingSettings
from tunewright_api.spec.rewards import ENVIRONMENT
from tunewright_api.status import JobWarning
from tunewright_trainer.data.examples import TokenRows
from tunewright_trainer.data.formats.conversation import ChatMessage
from tunewright_trainer.data.rendering.limits import Limits
from tunewright_trainer.data.rendering.prompt_format import PromptFormat
from tunewright_trainer.data.rendering.renderer import Renderer
from tunewright_trainer.errors import JobError
from tunewright_trainer.generation.decoding import Request
from tunewright_trainer.inference.prompting import RequestBuilder, decoding_for
from tunewright_trainer.metrics.custom import (
    SECONDS_TO_LOAD,
    UserCodeError,
    UserProcess,
    as_job_error,
)
from tunewright_trainer.metrics.scoring import ROWS_TO_TRY
from tunewright_trainer.models.pretrained import Pretrained, context_length
from tunewright_trainer.rollouts.rewards import FileReward, MetricReward, Rewards
from tunewright_trainer.rollouts.rollout import PromptRow, Rollout, prompt_rows
from tunewright_trainer.rollouts.sampler import RolloutSampler
from tunewright_trainer.rollouts.trl_arguments import ALWAYS_GIVEN
from tunewright_trainer.rollouts.turns import can_call_tools

_NONSENSE = ("Purple ladders whisper sideways, and the soup agrees.", "")
_LONGEST, _ROWS_AT_ONCE = 1 << 20, 1024


class _RecitingEngine:
    """A request's index picks its answer. Any later turn is empty."""

    def __init__(self, renderer: Renderer, answers: list[ChatMessage]) -> None:
        texts = (renderer.message_format({}).probe(each) or each["content"] for each in answers)
        ids = (renderer.tokenizer.encode(text, add_special_tokens=False) for text in texts)
        self._answers, self._stop = dict(enumerate(ids)), renderer.format.stop_token_id

    def generate(self, requests: list[Request]) -> None:
        for request in requests:
            request.tokens = [*self._answers.get(request.index, ()), self._stop][: request.limit]
            request.ended = True


def check_rewards(
    rewards: Rewards,
    model: Pretrained,
    prompts: PromptFormat,
    train: TokenRows,
    read: set[str],
) -> list[JobWarning]:
    """`read` are the scores that a gate or the selection reads."""
    tokenizer, context = model.tokenizer(), context_length(model.config)
    renderer = Renderer(tokenizer, prompts, Limits(longest := (context or _LONGEST) - 1))
    settings = DecodingSettings(max_new_tokens=_LONGEST)
    decoding = decoding_for(settings, tokenizer, prompts, model.stop_token_ids(), is_text=False)
    sizes = longest, context, prompts.encoder_decoder, len(tokenizer)
    builder = RequestBuilder(renderer, decoding, *sizes, parses=True)
    return _try_rewards(rewards, builder, train, read)


def _try_rewards(
    rewards: Rewards, builder: RequestBuilder, train: TokenRows, read: set[str]
) -> list[JobWarning]:
    """On rows from all over the data, which may be sorted by task."""
    rows = prompt_rows(train.select(slice(None, None, math.ceil(len(train) / ROWS_TO_TRY))))
    if rewards.environment and not can_call_tools(builder.renderer):
        raise JobError(
            "SettingsInvalid",
            "An environment needs a causal model whose chat template writes tools and their calls. "
            "Set data.chatTemplate to such a template.",
        )
    free = [n for n, each in enumerate(rewards.listed) if not _asks_a_model(each)]
    listed = tuple(rewards.listed[n] for n in free)
    weights = tuple(rewards.weights[n] for n in free)
    answers = [turn for row in rows for turn in _answers(row, has_tools=bool(rewards.environment))]
    size = 1 + len(_NONSENSE)
    seeds = [range(first, first + size) for first in range(0, len(answers), size)]
    with RolloutSampler(builder, replace(rewards, listed=listed, weights=weights)) as sampler:
        is_needed = ENVIRONMENT in read or not rewards.listed
        if rewards.environment and is_needed and not sampler.interface.has_reward:
            message = f"{rewards.environment.file.uri} has no get_reward(), which the job needs."
            raise JobError("EnvironmentFailed", f"{message} Add it, or use rewards instead.")
        _ensure_columns(rewards, sampler.processes[0], train)
        groups = sampler.sample(_RecitingEngine(builder.renderer, answers), rows, seeds)
    if all(errors := [group[0].error for group in groups]):
        message = f"No prompt can be answered, such as {rows[0].place}: {errors[0]}."
        raise JobError("DataInvalid", f"{message} Shorten the prompts, or the tools' descriptions.")
    known = [group for row, group in zip(rows, groups, strict=True) if _has_reference(row)]
    return [
        JobWarning.of("RewardUninformative", f"The reward {each.name} {problem}")
        for each, weight in zip(listed, weights, strict=True)
        # A reference shows nothing of what an agent does with its tools.
        if not (rewards.environment and isinstance(each, FileReward) and each.function)
        for problem in _problems(each.name, weight or 1, groups, known)
    ]


def _ensure_columns(rewards: Rewards, process: UserProcess, train: TokenRows) -> None:
    """A row gives None for a column that it lacks, which would hide a misspelt name."""
    usual = ALWAYS_GIVEN | ({"environments"} if rewards.environment else set())
    callers = [
        ("RewardFailed", f"The reward {each.name}", each.file, each.function, usual)
        for each in rewards.listed
        if isinstance(each, FileReward) and each.function
    ]
    if environment := rewards.environment:
        callers += [
            ("EnvironmentFailed", "The environment", environment.file, "Environment", {"prompt"})
        ]
    for reason, who, file, name, given in callers:
        with as_job_error(reason, who, file, "to load"):
            lacking = {*process.run("required", file, name, seconds=SECONDS_TO_LOAD)} - given
            for start in range(0, len(train), _ROWS_AT_ONCE):
                if lacking:
                    part = prompt_rows(train.select(slice(start, start + _ROWS_AT_ONCE)))
                    lacking = lacking.difference(*(row.cells for row in part))
            if lacking:
                names = " or ".join(sorted(lacking))
                raise UserCodeError(f"it takes {names}, but no row has such a column")


def _asks_a_model(reward: FileReward | MetricReward) -> bool:
    """A judge is paid for, and is tried with the other metrics."""
    return isinstance(reward, MetricReward) and bool(reward.metrics.judging)


def _has_reference(row: PromptRow) -> bool:
    return bool((last := row.chat.messages[-1])["content"].strip() or "tool_calls" in last)


def _answers(row: PromptRow, *, has_tools: bool) -> Iterator[ChatMessage]:
    """No real tool is called."""
    reference = row.chat.messages[-1]
    yield ChatMessage(role="assistant", content=reference["content"]) if has_tools else reference
    yield from (ChatMessage(role="assistant", content=text) for text in _NONSENSE)


def _problems(
    name: str, weight: float, groups: Sequence[list[Rollout]], known: Sequence[list[Rollout]]
) -> Iterator[str]:
    """`known` are the groups that begin with a reference."""
    if all(each.rewards[name] is None for group in groups for each in group):
        yield f"applies to none of the {len(groups)} rows that were tried. Check what it reads."
        return
    both = ((group[0].rewards[name], group[1].rewards[name]) for group in known)
    pairs = [(right, wrong) for right, wrong in both if right is not None and wrong is not None]
    if pairs and all(weight * right <= weight * wrong for right, wrong in pairs):
        yield (
            f"cannot tell the references from nonsense: in {len(pairs)} rows it never prefers "
            f"them, and gives {pairs[0][0]:g} and {pairs[0][1]:g} in the first. Check it, unless "
            "it rewards a form or a length that the references lack."
        )
