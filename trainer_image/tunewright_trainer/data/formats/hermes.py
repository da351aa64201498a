"""Reads the Hermes style of ShareGPT, whose calls and results are tags in the turns' text."""

from collections.abc import Iterator

from tunewright_trainer.data.formats import tools
from tunewright_trainer.data.formats.conversation import ChatMessage


def untagged(messages: list[ChatMessage]) -> Iterator[ChatMessage]:
    """The chat template then writes both in its own way, and only once."""
    for message in messages:
        content = message["content"]
        if message["role"] == "tool" and content.lstrip().startswith("<tool_response>"):
            yield from (message | {"content": result} for result in _results(content))
        elif message["role"] == "assistant" and content.rstrip().endswith("</tool_call>"):
            yield message if "tool_calls" in message else _with_calls(message)
        else:
            yield message


def _results(content: str) -> list[str]:
    *blocks, rest = content.split("</tool_response>")
    found = [block.strip().removeprefix("<tool_response>").strip() for block in blocks]
    return [content] if rest.strip() else found


def _with_calls(message: ChatMessage) -> ChatMessage:
    thought, closer, answer = message["content"].rpartition("</think>")
    text, opener, rest = answer.partition("<tool_call>")
    if not opener:
        return message
    _, calls = tools.read_call_turn(opener + rest)
    return message | {"content": (thought + closer + text).rstrip(), "tool_calls": calls}
