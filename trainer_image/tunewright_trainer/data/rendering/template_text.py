"""The Jinja text of a run's chat template. What a job adapts is written into that text, so that
the export prompts as it was trained with no argument from whoever serves it.
"""

import re
from contextlib import suppress
from functools import lru_cache

from tunewright_api.base import Json
from tunewright_trainer.data.formats.cells import UnusableRowError
from tunewright_trainer.data.formats.layout import DataFormat
from tunewright_trainer.data.formats.turns import RESERVED_ARGS
from tunewright_trainer.data.rendering.chat_template import QUESTION, ChatTemplate
from tunewright_trainer.errors import JobError

# For models that bring no template. A completion's prompt is given exactly as written.
_VERBATIM = (
    "{% for m in messages %}{{ m.content }}"
    "{% if m.role == 'system' %}{{ '\\n\\n' }}"
    "{% elif m.role == 'assistant' %}{{ eos_token }}{% endif %}{% endfor %}"
)
_HEADED = (
    "{% for m in messages %}"
    "{% if m.role == 'system' %}{{ m.content + '\\n\\n' }}"
    "{% elif m.role == 'user' %}{{ '### Instruction:\\n' + m.content + '\\n\\n' }}"
    "{% else %}{{ '### Response:\\n' + m.content + eos_token }}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}{{ '### Response:\\n' }}{% endif %}"
)
FALLBACKS: dict[DataFormat, str] = {
    "text": _VERBATIM,
    "completion": _VERBATIM,
    "alpaca": _HEADED,
    "chat": _HEADED,
}
# An encoder is given the prompt as written. Speakers are named only once both have spoken.
FOR_AN_ENCODER = (
    "{% set named = 'assistant' in messages | map(attribute='role') %}{% for m in messages %}"
    "{% if not loop.first %}{{ '\\n\\n' }}{% endif %}"
    "{% if named and m.role != 'system' %}{{ m.role | capitalize + ': ' }}{% endif %}"
    "{{ m.content }}{% endfor %}"
)
_CONTENT_AS_PARTS = (
    "{% set as_parts = namespace(messages=[]) %}{% for m in messages %}"
    "{% set as_parts.messages = as_parts.messages + "
    "[dict(m, content=[{'type': 'text', 'text': m.content}]) if m.content is string else m] %}"
    "{% endfor %}{% set messages = as_parts.messages %}"
)
"""Goes before a template that reads only lists of parts, as those of some multimodal models do."""
_SYSTEM_AS_STRING = (
    "{% if messages and messages[0].role == 'system' and messages[0].content is not string "
    "and messages[0].content | length == 1 and messages[0].content[0].type == 'text' %}"
    "{% set messages = [dict(messages[0], content=messages[0].content[0].text)] + messages[1:] %}"
    "{% endif %}"
)
"""Goes before one that writes a system prompt otherwise when it is a part, as vLLM makes it."""


def one_template(templates: str | dict[str, str], owner: str) -> str:
    """A tokenizer may have several by name, of which transformers picks by the tools."""
    if isinstance(templates, str):
        return templates
    if "default" not in templates:
        message = f"{owner} has the chat templates {', '.join(templates)}, and none is the default."
        raise JobError("ModelUnsupported", f"{message} Name one's file as data.chatTemplate.uri.")
    if "tool_use" not in templates:
        return templates["default"]
    # Jinja drops a line break after a tag, and one at the end of a template.
    for_tools, default = (templates[name].removesuffix("\n") for name in ("tool_use", "default"))
    return f"{{% if tools %}}\n{for_tools}{{% else %}}\n{default}{{% endif %}}"


def with_defaults(text: str, arguments: Json) -> str:
    """A variable that the caller passes wins, and so do defaults that are added later."""
    for name, value in reversed(arguments.items()):
        if name in RESERVED_ARGS or not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name):
            cause = "comes from each row" if name in RESERVED_ARGS else "is no variable's name"
            message = f"data.chatTemplateArgs has {name!r}, which {cause}. Remove it."
            raise JobError("SettingsInvalid", message)
        unset = f"{name} is undefined or {name} is none"
        text = f"{{% if {unset} %}}{{% set {name} = {value!r} %}}{{% endif %}}\n{text}"
    return text


def for_strings(text: str, variables: Json) -> ChatTemplate:
    """A template that takes a message's content as a string, whatever `text` expects."""
    with suppress(UnusableRowError):
        if QUESTION in (template := ChatTemplate(text, variables)).example:
            is_alike = not _differs_for_parts(template)
            return template if is_alike else ChatTemplate(_SYSTEM_AS_STRING + text, variables)
    return ChatTemplate(_CONTENT_AS_PARTS + text, variables)


def _differs_for_parts(template: ChatTemplate) -> bool:
    def prompt(system: object, question: object) -> str:
        chat = [{"role": "system", "content": system}, {"role": "user", "content": question}]
        return template.render(chat, generation_prompt=True)

    with suppress(UnusableRowError):
        usual, parts = prompt(QUESTION, QUESTION), [{"type": "text", "text": QUESTION}]
        return prompt(QUESTION, parts) == usual != prompt(parts, parts)
    return False


@lru_cache(256)
def reads(text: str, variable: str) -> bool:
    return bool(re.search(rf"\b{re.escape(variable)}\b", text))
