"""Refuses a chat template that llama.cpp's Jinja (build 9222) cannot run, and so cannot serve.

Its parser rejects some syntax wherever that stands. A filter or a method fails only when it is
reached, so the template renders some chats with no others than llama.cpp has.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.runtime import LoopContext
from jinja2.sandbox import SandboxedEnvironment

from tunewright_api.base import Json
from tunewright_trainer.data.rendering.chat_template import ANSWERED, ASKED, ChatTemplate
from tunewright_trainer.data.rendering.message_format import KEYS, RESULT, TOOLS, VALUE, calling
from tunewright_trainer.data.rendering.sandbox import compiled
from tunewright_trainer.models.gguf_layout import unsupported

_SYNTAX = {
    nodes.With: "{% with %}",
    nodes.Block: "{% block %}",
    nodes.ScopedEvalContextModifier: "{% autoescape %}",
    nodes.Pow: "the operator **",
    nodes.FloorDiv: "the operator //",
}
_FILTERS = """abs capitalize default dictsort first float indent int items join last length list
lower map reject rejectattr replace reverse safe select selectattr sort string title tojson trim
upper"""
_METHODS = """capitalize endswith get items keys lower lstrip replace rsplit rstrip split startswith
strip title upper values"""
_FUNCTIONS = ("cycler", "dict", "joiner", "lipsum")
"""Those that it lacks."""
_BARE_ARGUMENT = re.compile(r"\bis\s+(?:not\s+)?(sameas|equalto|divisibleby|eq|ne|in)\s+[^\s(]")
_CHATS = ([ASKED], [{"role": "system", "content": "S"}, ASKED, ANSWERED, ASKED])
_CALLED = [ASKED, calling({KEYS[0]: VALUE}), RESULT]
_ARGUMENTS: dict[str, tuple[str, Callable[[tuple[Any, ...], Json], bool]]] = {
    "replace": ("a count", lambda given, named: type(given[-1]) is int or "count" in named),
    "startswith": ("a tuple", lambda given, _: isinstance(given[0], tuple)),
    "endswith": ("a tuple", lambda given, _: isinstance(given[0], tuple)),
    "map": ("a filter", lambda _, named: "attribute" not in named),
    "tojson": ("sort_keys", lambda _, named: bool(named.get("sort_keys"))),
}
"""What it lacks of a filter or a method that it has."""


def ensure_runs_in_llama_cpp(template: ChatTemplate, with_tools: bool) -> None:
    environment = compiled("").environment.overlay()
    assert isinstance(environment, SandboxedEnvironment)
    _check_syntax(environment, template.text)
    look_up, known = environment.getattr, _FILTERS.split()

    def attribute(owner: Any, name: str) -> Any:
        is_builtin = isinstance(owner, str | list | dict) and hasattr(owner, name)
        is_cycle = isinstance(owner, LoopContext) and name == "cycle"
        if is_cycle or (is_builtin and name not in _METHODS.split()):
            return _refusing(f"the method .{name}()")
        return _checked(name, look_up(owner, name)) if is_builtin else look_up(owner, name)

    def modulo(left: Any, right: Any) -> Any:
        return _refuse("% to format a string") if isinstance(left, str) else left % right

    environment.filters = {
        name: _checked(name, each) if name in known else _refusing(f"the filter |{name}")
        for name, each in environment.filters.items()
    }
    environment.globals = environment.globals | {n: _refusing(f"{n}()") for n in _FUNCTIONS}
    environment.binop_table, environment.intercepted_binops = {"%": modulo}, frozenset("%")
    environment.optimized, vars(environment)["getattr"] = False, attribute
    restricted = environment.from_string(template.text)
    for chat, tools in (*((each, None) for each in _CHATS), *[(_CALLED, TOOLS)] * with_tools):
        with suppress(TemplateError, TypeError):  # as for a system message that it does not take
            restricted.render(
                template.variables, messages=chat, tools=tools, add_generation_prompt=True
            )


def _checked(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    if name not in _ARGUMENTS:
        return function
    what, has_it = _ARGUMENTS[name]

    @wraps(function)
    def call(*given: Any, **named: Any) -> Any:
        return (
            _refuse(f"{name}() with {what}") if has_it(given, named) else function(*given, **named)
        )

    return call


def _check_syntax(environment: SandboxedEnvironment, text: str) -> None:
    tokens = [(kind, value) for _, kind, value in environment.lex(text)]
    if any(kind == "raw_begin" for kind, _ in tokens):
        _refuse("{% raw %}")
    code = "".join("''" if kind in ("data", "comment", "string") else v for kind, v in tokens)
    if bare := _BARE_ARGUMENT.search(code):
        _refuse(f"`is {bare[1]}` without brackets around its argument")
    for node in environment.parse(text).find_all(nodes.Node):
        if what := _SYNTAX.get(type(node)):
            _refuse(what)
        if isinstance(node, nodes.Call) and node.dyn_kwargs:
            _refuse("** in a call")
        if isinstance(node, nodes.CallBlock) and isinstance(node.call.node, nodes.Name):
            _refuse("{% call %}")


def _refuse(what: str) -> NoReturn:
    raise unsupported(
        f"a chat template with {what}, which llama.cpp's Jinja lacks",
        "Set data.chatTemplate to one without it.",
    )


def _refusing(what: str) -> Callable[..., NoReturn]:
    return lambda *_, **__: _refuse(what)
