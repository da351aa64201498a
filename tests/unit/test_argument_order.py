"""The arguments of a call are put in the order of its schema, as Pydantic writes that."""

import json

import pytest
from pydantic import BaseModel

from support.templates import call
from tunewright_trainer.data.formats.argument_order import in_schema_order
from tunewright_trainer.data.formats.conversation import Conversation


class Item(BaseModel):
    name: str
    count: int


class Order(BaseModel):
    items: list[Item]
    gift: Item | None = None


GIVEN = {"gift": {"count": 1, "name": "a"}, "items": [{"count": 2, "name": "b"}]}


def ordered(schema):
    tool = {"type": "function", "function": {"name": "f", "parameters": schema}}
    answer = {"role": "assistant", "content": "", "tool_calls": [call("f", **GIVEN)]}
    [found] = in_schema_order(Conversation([answer], [tool])).messages[0]["tool_calls"]
    return json.dumps(found["function"]["arguments"])


def test_nested_models_lists_and_optional_ones_are_followed():
    assert ordered(Order.model_json_schema()) == json.dumps(Order(**GIVEN).model_dump())


@pytest.mark.parametrize("schema", [None, {}, {"properties": 3}, {"$ref": "#"}, {"$ref": "#/no"}])
def test_a_call_without_a_proper_schema_stays_as_it_is(schema):
    assert ordered(schema) == json.dumps(GIVEN)
