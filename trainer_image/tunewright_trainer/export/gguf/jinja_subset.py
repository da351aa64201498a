"""Refuses a chat template that llama.cpp's Jinja (build 9222) cannot run, and so cannot serve.

Its parser rejects some syntax wherever that stands. A filter or a method fails only when it is
reached, so the template renders some chats with no others than llama.cpp has.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.sandbox import SandboxedEnvironment

from tunewright_trainer.data.rendering.chat_template import ANSWERED, ASKED, ChatTemplate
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


def ensure_runs_in_llama_cpp(template: ChatTemplate) -> None:
    environment = compiled("").environment.overlay()
    assert isinstance(environment, SandboxedEnvironment)
    _check_syntax(environment, template.text)
    look_up, known = environment.getattr, _FILTERS.split()

    def attribute(owner: Any, name: str) -> Any:
        is_builtin = isinstance(owner, str | list | dict) and hasattr(owner, name)
        if is_builtin and name not in _METHODS.split():
            return _refusing(f"the method .{name}()")
        return look_up(owner, name)

    def modulo(left: Any, right: Any) -> Any:
        return _refuse("% to format a string") if isinstance(left, str) else left % right

    environment.filters = {
        name: each if name in known else _refusing(f"the filter |{name}")
        for name, each in environment.filters.items()
    }
    environment.globals = environment.globals | {n: _refusing(f"{n}()") for n in _FUNCTIONS}
    environment.binop_table, environment.intercepted_binops = {"%": modulo}, frozenset("%")
    environment.optimized, vars(environment)["getattr"] = False, attribute
    restricted = environment.from_string(template.text)
    for chat in _CHATS:
        with suppress(TemplateError):  # as for a system message that it does not take
            restricted.render(
                template.variables, messages=chat, tools=None, add_generation_prompt=True
            )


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
