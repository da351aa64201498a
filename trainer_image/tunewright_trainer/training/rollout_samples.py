"""The few rollouts of a step that are kept as text, since a curve cannot show a gamed reward."""

import json

from tunewright_api.base import Json
from tunewright_api.masking import masked
from tunewright_trainer.data.formats.conversation import ChatMessage
from tunewright_trainer.rollouts.rollout import PromptRow, Rollout

_EACH_WAY = 3
_PROMPT_CHARACTERS, _ANSWER_CHARACTERS = 600, 2000


def samples_of(rows: list[PromptRow], groups: list[list[Rollout]]) -> list[Json]:
    """The best and the worst, each of other prompts. Without rewards, those of the first rows."""
    rated = [
        (row, own)
        for row, group in zip(rows, groups, strict=True)
        if (own := [each for each in group if each.reward is not None])
    ]
    if not rated:
        first = zip(rows[:_EACH_WAY], groups, strict=False)
        return [_as_text(row, group[0]) for row, group in first]
    found = []
    for rank, sign in (("best", -1), ("worst", 1)):
        ends = [(row, min(own, key=lambda each: sign * (each.reward or 0))) for row, own in rated]
        ends.sort(key=lambda pair: sign * (pair[1].reward or 0))
        found += [{"rank": rank} | _as_text(*pair) for pair in ends[:_EACH_WAY]]
    return found


def _as_text(row: PromptRow, rollout: Rollout) -> Json:
    if rollout.turns > 1 or rollout.tool_calls:
        answer = "\n".join(f"{each['role']}: {_said(each)}" for each in rollout.messages)
    else:
        answer = rollout.text
    extras = {name: _bounded(text, _PROMPT_CHARACTERS) for name, text in rollout.extras.items()}
    return {
        "row": masked(row.place),
        "prompt": _bounded(_said(rollout.prompt[-1]), _PROMPT_CHARACTERS),
        "answer": _bounded(rollout.error or answer, _ANSWER_CHARACTERS),
        "finishReason": rollout.finish_reason,
        "tokens": rollout.sampled_tokens,
        "reward": rollout.reward,
        "rewards": rollout.rewards,
    } | ({"extras": dict(sorted(extras.items()))} if extras else {})


def _said(message: ChatMessage) -> str:
    functions = (call["function"] for call in message.get("tool_calls", ()))
    calls = (f"{f['name']}({json.dumps(f['arguments'], ensure_ascii=False)})" for f in functions)
    return "\n".join(filter(None, [message.get("reasoning"), message["content"], *calls]))


def _bounded(text: str, most: int) -> str:
    """It loses its middle, since a reward often reads the end. A secret is masked while whole."""
    text = masked(text)
    return text if len(text) <= most else f"{text[: most // 2]} […] {text[-most // 2 :]}"
