"""The chat template for llama.cpp, whose Jinja and whose server differ from transformers'."""

import re

from jinja2 import Environment

from tunewright_trainer.data.rendering.chat_template import ChatTemplate
from tunewright_trainer.data.rendering.template_text import reads, with_defaults
from tunewright_trainer.export.gguf.jinja_subset import ensure_runs_in_llama_cpp

_PASSED = {"enable_thinking": True, "date_string": "a date", "datetime": "a time"}
"""What llama-server gives a template unasked."""
_NO_TOOLS = "{% if tools is undefined %}{% set tools = none %}{% endif %}\n"
"""As transformers passes them."""
_ESCAPE = re.compile(r"\\(?:x(\w{2})|u(\w{4})|U(\w{8})|.)")


def for_llama_cpp(template: ChatTemplate, *, with_tools: bool) -> str:
    """A variable is renamed if the server's value for it would change the trained prompt."""
    ensure_runs_in_llama_cpp(template, with_tools)
    text, variables = template.text, template.variables
    renamed = {
        name
        for name, value in _PASSED.items()
        if ChatTemplate(text, variables | {name: value}).prompt != template.prompt
    }
    if not variables.get("bos_token"):  # the server would pick some token for one
        renamed.add("bos_token")
    text = _NO_TOOLS * reads(text, "tools") + text
    tokens = {k: v for k, v in variables.items() if v and reads(text, k)}
    text = with_defaults(
        text, {k: tokens[k] for k in sorted(tokens.keys() - {"bos_token", "eos_token"})}
    )

    def rewritten(kind: str, value: str) -> str:
        if kind == "string":  # its Jinja knows no character by number
            return _ESCAPE.sub(_character, value)
        if kind.endswith("_begin") and value.endswith("-"):
            return f" {value}"  # the lexer has dropped the space that kept it apart from a brace
        return f"trained_{value}" if kind == "name" and value in renamed else value

    return "".join(rewritten(kind, value) for _, kind, value in Environment().lex(text))


def _character(escape: re.Match[str]) -> str:
    character = chr(int(escape[escape.lastindex], 16)) if escape.lastindex else escape[0]
    return f"\\{character}" if character in ("\\", "'", '"') else character
