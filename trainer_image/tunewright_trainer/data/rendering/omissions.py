"""Finds what of a row a chat template has left out, by its rendered text, and warns of it."""

import json
from collections.abc import Iterator
from functools import lru_cache

from tunewright_api.status import JobWarning
from tunewright_trainer.data.formats.cells import UnusableRowError
from tunewright_trainer.data.formats.conversation import ChatMessage
from tunewright_trainer.data.issues import BlockingJobWarning, blocking_if, quoted
from tunewright_trainer.data.rendering.chat_template import ChatTemplate
from tunewright_trainer.models.images import LABEL

_NO_SPACE = str.maketrans("", "", " \t\r\n")

REASONING_AS_TEXT = BlockingJobWarning.of(
    "ReasoningAsText",
    "An answer has a <think> block, which the model's chat template does not take for reasoning. "
    "It would be trained as part of the final answer. Move it to the message's reasoning_content, "
    "remove it, or set data.chatTemplate to a template that renders reasoning.",
)
SYSTEM_DROPPED = BlockingJobWarning.of(
    "TemplateDropsMessage",
    "The model's chat template has no place for a system message, so the model would never see "
    "it. Set data.chatTemplate to a template that has one, or move the instructions from the "
    "system message into the user's, as with data.promptTemplate.",
)


def of_answer(reasoning: str, content: str, completion: str, context: str) -> Iterator[str]:
    if reasoning and not _has(completion, reasoning):
        yield "reasoning"
    if not _has(completion, content, begun_in=context):
        _, closer, rest = content.rpartition("</think>")
        yield "reasoning" if closer and _has(completion, rest) else "assistant"


def of_context(messages: list[ChatMessage], context: str) -> Iterator[str]:
    """Earlier answers are not looked for, since templates shorten those on purpose."""
    given = (each for each in messages if each["role"] != "assistant")
    missing = (each for each in given if not _has(context, each["content"]))
    for each in missing:  # an image's label has given way to its tokens
        if not all(_has(context, text) for text in LABEL.split(each["content"])[::2]):
            yield each["role"]


@lru_cache(8)
def drops_system(template: ChatTemplate) -> bool:
    """Whether it drops or refuses any system message. Some only take a switch out of it."""
    system = {"role": "system", "content": "Mind the tide."}
    try:
        text = template.render([system, {"role": "user", "content": "Hi"}], generation_prompt=True)
    except UnusableRowError:
        return True
    return system["content"] not in text


def omitted_part(part: str) -> str:
    """`part` is a role, `reasoning` or `tools`."""
    return {"reasoning": "reasoning", "tools": "tool definitions"}.get(part, f"{part} message")


@lru_cache
def omitted_message(part: str) -> JobWarning:
    other = "set data.chatTemplate to another template"
    fixes = {
        "system": f"Put the instructions into the user's message, or {other}.",
        "assistant": "That is mostly a greeting, or text in a turn that calls a tool.",
        "reasoning": f"If it has a switch for reasoning, such as enable_thinking, set that under "
        f"data.chatTemplateArgs; or {other}.",
        "tools": f"The model would learn to call tools that it is not shown. Describe them in the "
        f"system prompt and list their column under data.ignoreColumns, or {other}.",
    }
    fix = fixes.get(part, f"To keep it, {other}.")
    message = f"The model's chat template drops or changes the {omitted_part(part)}. {fix}"
    return blocking_if(part == "tools", JobWarning.of("TemplateDropsMessage", message))


@lru_cache(256)
def ignored_variable(name: str) -> JobWarning:
    return JobWarning.of(
        "IgnoredKey",
        f"The chat template has no variable {quoted(name)}, so that argument has no effect. Check "
        "its name in data.chatTemplateArgs or the rows' chat_template_kwargs.",
    )


def _has(text: str, content: str, begun_in: str = "") -> bool:
    """Templates trim, indent and quote, and a generation prompt may have opened a first tag."""
    if content.strip() in text or json.dumps(content, ensure_ascii=False) in text:
        return True
    return content.translate(_NO_SPACE) in (begun_in[-100:] + text).translate(_NO_SPACE)
