"""The chat template for llama.cpp, whose Jinja and whose server differ from transformers'."""

import re

from jinja2 import Environment

from tunewright_trainer.data.rendering.chat_template import ChatTemplate
from tunewright_trainer.data.rendering.template_text import reads, with_defaults

_PASSED = {"enable_thinking": True, "date_string": "a date", "datetime": "a time"}
"""What llama-server gives a template unasked."""
_ESCAPE = re.compile(r"\\(?:x(\w{2})|u(\w{4})|U(\w{8})|.)")


def for_llama_cpp(template: ChatTemplate) -> str:
    """A variable is renamed if the server's value for it would change the trained prompt."""
    text, variables = template.text, template.variables
    renamed = {
        name
        for name, value in _PASSED.items()
        if ChatTemplate(text, variables | {name: value}).prompt != template.prompt
    }
    tokens = {k: v for k, v in variables.items() if v and reads(text, k)}
    text = with_defaults(
        text, {k: tokens[k] for k in sorted(tokens.keys() - {"bos_token", "eos_token"})}
    )

    def rewritten(kind: str, value: str) -> str:
        if kind == "string":  # its Jinja knows no character by number
            return _ESCAPE.sub(_character, value)
        return f"trained_{value}" if kind == "name" and value in renamed else value

    return "".join(rewritten(kind, value) for _, kind, value in Environment().lex(text))


def _character(escape: re.Match[str]) -> str:
    character = chr(int(escape[escape.lastindex], 16)) if escape.lastindex else escape[0]
    return f"\\{character}" if character in ("\\", "'", '"') else character
