"""The Modelfile. Ollama reads no Jinja, so its template is made of what the chat template writes
around the messages of a probe. All of that is in Go's string literals, where it can only be text.
"""

import re
from contextlib import suppress

from tunewright_api.base import Json
from tunewright_trainer.data.formats.cells import UnusableRowError
from tunewright_trainer.data.rendering.chat_template import (
    ANSWER,
    ANSWERED,
    ASKED,
    QUESTION,
    ChatTemplate,
)
from tunewright_trainer.models.gguf_layout import unsupported
from tunewright_trainer.models.quantization import GGUF_FILE

_SYSTEM = "System42"
_TEMPLATE = """{{- if .System }}%s{{ .System }}%s{{ else }}%s{{ end }}
{{- $later := false }}
{{- range .Messages }}
{{- if eq .Role "user" }}{{ if $later }}%s{{ end }}{{ .Content }}{{ $later = true }}
{{- else if eq .Role "assistant" }}%s{{ .Content }}
{{- end }}
{{- end }}%s"""
_THINKING = "{{ if false }}{{ range .Messages }}<think>{{ .Thinking }}</think>{{ end }}{{ end }}"
"""It writes nothing. From it Ollama learns to keep reasoning, even an empty one, out of answers."""


def modelfile(template: ChatTemplate, bos: str, parameters: Json, stops: list[str]) -> str:
    """Ollama itself puts `bos` before the prompt."""

    def rendered(*messages: Json, otherwise: str) -> str:
        with suppress(UnusableRowError):
            return template.render([*messages], generation_prompt=True).removeprefix(bos)
        return otherwise

    opening, _, closing = template.prompt.removeprefix(bos).partition(QUESTION)
    with_system = rendered({"role": "system", "content": _SYSTEM}, ASKED, otherwise="")
    before, has_system, after = with_system.partition(QUESTION)[0].partition(_SYSTEM)
    before, after = (before, after) if has_system else (opening, "\n\n")
    chat = rendered(ASKED, ANSWERED, ASKED, otherwise="")
    to_answer, _, to_question = (
        chat.partition(QUESTION)[2].rpartition(QUESTION)[0].partition(ANSWER)
    )
    pieces = before, after, opening, to_question, to_answer, closing
    text = _TEMPLATE % tuple(map(_literal, pieces)) + _THINKING * ("</think>" in template.text)
    lines = [f"FROM ./{GGUF_FILE}", f'TEMPLATE """{text}"""']
    if not (chat.startswith(opening + QUESTION) and chat.endswith(QUESTION + closing)):
        lines.insert(1, "# This template writes only a chat's first turn as it was trained.")
    lines += [f"PARAMETER {name} {value}" for name, value in parameters.items()]
    for stop in stops:
        if '"""' in stop or not re.sub("[\n\r\t]", "", stop).isprintable():
            what = f"the stop string {stop!r}, as a Modelfile has no way to write it"
            raise unsupported(what, "Remove it from evaluation.generation.stop.")
        lines.append(f'PARAMETER stop """{stop}"""')
    return "\n".join([*lines, ""])


def _literal(text: str) -> str:
    """Ollama's parser drops what it cannot print, and ends a value at three quotes."""
    escaped = re.sub(r'[^ -~\n]|["\\]', lambda found: f"\\U{ord(found[0]):08x}", text)
    return '{{ "' + escaped.replace("\n", "\\n") + '" }}'
