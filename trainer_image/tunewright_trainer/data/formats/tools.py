"""Reads tool definitions, calls and results, as OpenAI, transformers and ShareGPT spell them."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from tunewright_api.base import Json
from tunewright_trainer.data.formats.cells import Cells, UnusableRowError, as_text
from tunewright_trainer.data.formats.conversation import (
    ChatMessage,
    Conversation,
    ToolCall,
)
from tunewright_trainer.data.formats.json_values import (
    for_template,
    is_list_of_objects,
    parsed,
    parsed_list,
)
from tunewright_trainer.data.formats.providers.transcripts import functions
from tunewright_trainer.data.readers.null_arguments import schemas_of, without_padding

COLUMNS = ("tools", "functions", "toolconfig", "function")
_TAGGED_CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)


def read_tools(row: Cells, columns: tuple[str, ...]) -> list[Json]:
    """Only a list of objects defines tools. Any other column of that name is the user's own."""
    for column in row.among(columns):
        if isinstance(cell := _cell(row, column), str):
            found = _tools_in_text(cell, column)
        else:
            found = _tools_in(cell, column) if cell else []
        if found:
            return found
    return []


def _cell(row: Cells, column: str) -> Any:
    """A column named function is as often source code, or a job title."""
    if column != "function":
        return row.get(column)
    with suppress(UnusableRowError):
        if (cell := row.get(column)) is not None and "parameters" in str(cell):
            return [found] if isinstance(found := parsed(cell), dict) else cell
    return None


def read_calls(value: Any) -> list[ToolCall]:
    """One call or a list of them, also as JSON text."""
    calls = parsed_list(value)
    if not is_list_of_objects(calls := [calls] if isinstance(calls, dict) else calls):
        raise UnusableRowError("a tool call is not a JSON object with name and arguments")
    return list(map(_call, calls))


def read_call_turn(value: Any) -> tuple[str, list[ToolCall]]:
    """ShareGPT's function_call, whose value may begin with reasoning. Returns that, too."""
    before = ""
    if isinstance(value, str) and not value.lstrip().startswith(("{", "[")):
        thought, closer, value = value.rpartition("</think>")
        before = thought + closer
        if tagged := _TAGGED_CALL.findall(value):
            before, value = before + value.partition("<tool_call>")[0].rstrip(), tagged
    return as_text(before, "content"), read_calls(value)


def link_results(messages: list[ChatMessage]) -> None:
    """Templates match a result with its call by id or by name, and files often have neither."""
    waiting, count = deque[ToolCall](), 0
    for message in messages:
        if message["role"] != "tool":
            waiting = deque(message.get("tool_calls", ()))
            for call in waiting:
                count += 1
                call.setdefault("id", f"call{count:05}")  # Mistral wants nine letters or digits
        elif waiting:
            call = _answered_by(message, waiting)
            waiting.remove(call)
            message.setdefault("tool_call_id", call["id"])
            message.setdefault("name", call["function"]["name"])


def unpadded(chat: Conversation) -> Conversation:
    """JSON that was written from a table has every row's keys in each object, as nulls. That shows
    in the tools, since no parameter's schema is null."""
    if not any(map(_is_padded, chat.tools)):
        return chat
    messages, schemas = without_padding(chat.messages, None), schemas_of(chat.tools)
    for message, padded in zip(messages, chat.messages, strict=True):
        for call, own in zip(*(m.get("tool_calls", ()) for m in (message, padded)), strict=True):
            name, arguments = own["function"]["name"], own["function"]["arguments"]
            call["function"]["arguments"] = without_padding(arguments, schemas.get(name))
    return Conversation(messages, without_padding(chat.tools, None), chat.template_args)


def _answered_by(result: ChatMessage, calls: deque[ToolCall]) -> ToolCall:
    if "tool_call_id" in result:
        own = (call for call in calls if call["id"] == result["tool_call_id"])
    else:
        own = (c for c in calls if result.get("name") in (None, c["function"]["name"]))
    return next(own, calls[0])


def _call(written: Json) -> ToolCall:
    function = parsed(written.get("function") or written)
    if not isinstance(function, dict) or not (name := as_text(function.get("name"), "name")):
        raise UnusableRowError("a tool call has no name")
    if (arguments := parsed(function.get("arguments", function.get("parameters")))) in (None, ""):
        arguments = {}
    if not isinstance(arguments, dict):
        raise UnusableRowError("the arguments of a tool call are not a JSON object")
    arguments = for_template(arguments, "a tool call")
    call = ToolCall(type="function", function={"name": name, "arguments": arguments})
    return {"id": own, **call} if (own := as_text(written.get("id"), "id")) else call


@lru_cache(64)
def _tools_in_text(cell: str, column: str) -> list[Json]:
    tools = parsed_list(cell)
    if isinstance(tools, str) and re.match(r"\[\s*\{", tools):
        raise UnusableRowError(f"{column} is not valid JSON; write the cell with json.dumps")
    return _tools_in(tools, column)


def _tools_in(cell: Any, column: str) -> list[Json]:
    tools = parsed_list(cell)
    if column == "toolconfig" and isinstance(tools, dict):  # Bedrock's
        tools = tools.get("tools")
    if not is_list_of_objects(tools):
        return []
    return [_tool(each, column) for written in tools for each in functions(written)]


def _tool(written: Json, column: str) -> Json:
    tool: Json = for_template(written, column)
    if not isinstance(function := tool.get("function"), dict):
        function = {key: value for key, value in tool.items() if key != "type"}
        tool = {"type": "function", "function": function}
    if not function.get("name"):
        raise UnusableRowError(f"one of the {column} has no name; only functions are supported")
    if isinstance(schema := function.get("parameters"), str):
        function["parameters"] = for_template(parsed(schema), column)
    return tool


def _is_padded(tool: Json) -> bool:
    schema = tool["function"].get("parameters")
    properties = schema.get("properties") if isinstance(schema, dict) else None
    return isinstance(properties, dict) and None in properties.values()


def untagged(messages: list[ChatMessage]) -> Iterator[ChatMessage]:
    """For the Hermes style of ShareGPT, whose calls and results are tags in the turns' text.
    The chat template then writes both in its own way, and only once."""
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
    _, calls = read_call_turn(opener + rest)
    return message | {"content": (thought + closer + text).rstrip(), "tool_calls": calls}
