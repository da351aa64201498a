"""Rows of an OpenAI batch request file, whose `body` is that of a chat completion request."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from tunewright_api.status import JobWarning
from tunewright_trainer.data.formats import tools, turns
from tunewright_trainer.data.formats.cells import Cells, UnusableRowError
from tunewright_trainer.data.formats.json_values import is_list_of_objects, parsed, parsed_list
from tunewright_trainer.data.formats.layout import Layout
from tunewright_trainer.data.issues import quoted

LAYOUT = Layout(format="chat", columns=("body",))
COLUMNS = {"custom_id", "body"}
_READ = {"messages", *tools.COLUMNS, turns.TEMPLATE_ARGS}
_HARMLESS = {"model", "user", "metadata", "store", "stream"}


def unwrapped(values: dict[str, Any]) -> dict[str, Any]:
    """As a row of `LAYOUT`: the messages in place of the body, and the tools beside them."""
    if not isinstance(body := parsed(Cells(values).get("body")), dict) or "messages" not in body:
        raise UnusableRowError("body has no messages; only /v1/chat/completions is supported")
    if not is_list_of_objects(parsed_list(body["messages"])):
        raise UnusableRowError("body.messages is not a list of objects with role and content")
    return {key: body[key] for key in _READ & body.keys()} | {"body": body["messages"]}


def ignored_settings(values: dict[str, Any]) -> Iterator[JobWarning]:
    for key, value in parsed(Cells(values).get("body")).items():
        if key not in _READ | _HARMLESS and value not in (None, "auto"):
            yield _ignored(key)


@lru_cache(256)
def _ignored(key: str) -> JobWarning:
    return JobWarning.of(
        "IgnoredKey",
        f"The key {quoted(key)} of a request's body has no effect. All rows are answered with the "
        "settings under spec.generation.",
    )


def is_request(layout: Layout, values: dict[str, Any]) -> bool:
    if (layout.format, layout.columns) != (LAYOUT.format, LAYOUT.columns):
        return False
    return isinstance(parsed(values.get("body")), dict)  # or else the column lists the messages
