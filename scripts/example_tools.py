"""Generates the rows of the tool calling recipe: requests, the tools on offer, and the right call.

They come from the phrases below and a fixed seed. No person wrote or labelled them.
"""

import random
from typing import Any

TRAIN_ROWS, TEST_ROWS = 192, 40

_CITIES = "Oslo Lima Cairo Perth Quito Turin Osaka Dakar Hanoi Porto Leeds Riga Bern Pune".split()  # noqa: SIM905
_ITEMS = "lamp kettle chair ladder pillow mirror toaster blanket hammer bucket candle rug".split()  # noqa: SIM905
_TOOLS: dict[str, tuple[str, dict[str, list[Any]], list[str]]] = {
    "get_forecast": (
        "Weather forecast.",
        {"city": _CITIES, "days": list(range(2, 10))},
        [
            "Will it rain in {city} in the next {days} days?",
            "Give me {days} days of weather for {city}.",
        ],
    ),
    "track_order": (
        "Order status.",
        {"order": list(range(100, 1000))},
        ["Where is order {order}?", "Has my parcel shipped? The number is {order}."],
    ),
    "add_to_cart": (
        "Buy an item.",
        {"item": _ITEMS, "count": list(range(2, 10))},
        ["I want the {item}, {count} times.", "Put {count} of the {item} in my cart."],
    ),
    "set_timer": (
        "Start a timer.",
        {"minutes": list(range(2, 90))},
        ["Wake me in {minutes} minutes.", "Count down {minutes} minutes, please."],
    ),
}
"""Each one's description, the values of its arguments, and ways to ask for it."""


def tool_rows() -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """To train on, and to test on. No request is in both."""
    draw, rows = random.Random(0), dict[str, dict[str, Any]]()
    while len(rows) < TRAIN_ROWS + TEST_ROWS:
        offered = draw.sample(list(_TOOLS), 2)
        _, values, phrases = _TOOLS[name := draw.choice(offered)]
        arguments = {key: draw.choice(choices) for key, choices in values.items()}
        request = draw.choice(phrases).format(**arguments)
        call = {"type": "function", "function": {"name": name, "arguments": arguments}}
        messages = [
            {"role": "user", "content": request},
            {"role": "assistant", "tool_calls": [call]},
        ]
        rows[request] = {"messages": messages, "tools": list(map(_definition, offered))}
    return list(rows.values())[:TRAIN_ROWS], list(rows.values())[TRAIN_ROWS:]


def _definition(name: str) -> dict[str, Any]:
    description, values, _ = _TOOLS[name]
    types = {
        key: "string" if isinstance(each[0], str) else "integer" for key, each in values.items()
    }
    parameters = {"type": "object", "properties": {key: {"type": t} for key, t in types.items()}}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}
