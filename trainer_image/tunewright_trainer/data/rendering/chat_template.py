"""Renders conversations, and finds the text that a chat template writes for one answer.

The context of an answer is what a server sends: the turns before it, with the generation prompt.
Its completion is what the template adds to that when the answer is there. What differs between
templates is found by rendering a probe conversation, and never by a model's name.
"""

import json
import re
from os.path import commonprefix

from jinja2 import TemplateError
from transformers.utils.chat_template_utils import _compile_jinja_template

from tunewright_trainer.data.formats.cells import UnusableRowError
from tunewright_trainer.data.formats.turns import ChatMessage
from tunewright_trainer.models.pretrained import Tokenizer

_QUESTION, _ANSWER, _FOLLOW_UP = "Question42", "Answer42", "Followup42"
_PROBE = [
    ChatMessage(role="user", content=_QUESTION),
    ChatMessage(role="assistant", content=_ANSWER),
    ChatMessage(role="user", content=_FOLLOW_UP),
]
_CONTENT_AS_PARTS = (
    "{% set as_parts = namespace(messages=[]) %}{% for m in messages %}"
    "{% set as_parts.messages = as_parts.messages + "
    "[dict(m, content=[{'type': 'text', 'text': m.content}]) if m.content is string else m] %}"
    "{% endfor %}{% set messages = as_parts.messages %}"
)
"""Goes before a template that reads only lists of parts, as those of some multimodal models do."""
_REASONING_BLOCK = re.compile(
    r"(?:(?:<\|?(?P<name>[\w:]+)>[^<]*)?(?P<closed><(?(name)(?:/(?P=name)|(?P=name)\|)|/[\w:]+)>)"
    r"|<(?P<open>[\w:]+)>)\s*\Z"
)
"""At the end of a generation prompt: `<think>`, `</think>` or both, by any name."""
_SHOWN = 120


class ChatTemplate:
    """Raises `UnusableRowError` if the template fails on the probe."""

    def __init__(self, tokenizer: Tokenizer, text: str) -> None:
        self.text = text
        self._variables = {"tools": None, "documents": None, **tokenizer.special_tokens_map}
        self._prompt = self._probe(1, generation_prompt=True)
        self.example = self._probe(2, generation_prompt=False)
        """A question and its answer."""
        self.turn_end = self.example.rpartition(_ANSWER)[2]
        """All that follows the last answer."""
        header = self._prompt.rpartition(_QUESTION)[2]
        block = _REASONING_BLOCK.search(header)
        self._turn_start = header[: block.start() if block else None].rstrip()

    @classmethod
    def for_strings(cls, tokenizer: Tokenizer, text: str) -> "ChatTemplate":
        """One that takes a message's content as a string, whatever `text` expects."""
        try:
            template = cls(tokenizer, text)
        except UnusableRowError:
            return cls(tokenizer, _CONTENT_AS_PARTS + text)
        if _QUESTION in template.example:
            return template
        return cls(tokenizer, _CONTENT_AS_PARTS + text)

    def render(
        self, conversations: list[list[ChatMessage]], *, generation_prompt: bool
    ) -> list[str | UnusableRowError]:
        """As `apply_chat_template` does, which takes twice as long for copying its arguments."""
        texts: list[str | UnusableRowError] = []
        given = self._variables | {"add_generation_prompt": generation_prompt}
        for messages in conversations:
            plain = [{"role": each["role"], "content": each["content"]} for each in messages]
            try:
                texts.append(_compile_jinja_template(self.text).render(given, messages=plain))
            except (TemplateError, TypeError, ValueError, LookupError) as error:
                texts.append(UnusableRowError(f"the model's chat template refuses it: {error}"))
        return texts

    def completion(self, context: str, finished: str, answer: str) -> str:
        """What follows `context` in a well-formed turn, up to `turn_end`.

        `finished` is the same conversation with `answer`, and without the generation prompt.
        """
        if finished.endswith(self.turn_end):
            written = finished.removesuffix(self.turn_end)
            if written.startswith(context):
                return written[len(context) :]
            if written.startswith(stem := context.rstrip()):
                rest = written[len(stem) :]
                return rest.removeprefix(commonprefix([context[len(stem) :], rest]))  # noqa: RUF071
            if (completion := self._realigned(context, written, answer)) is not None:
                return completion
        raise UnusableRowError("the chat template's answer does not continue its generation prompt")

    def answer_prefix(self) -> str:
        """What a completion has before a plain answer. Raises with both texts if there is none."""
        try:
            before, found, _ = self.completion(self._prompt, self.example, _ANSWER).partition(
                _ANSWER
            )
            if not found or _QUESTION not in self._prompt:
                raise UnusableRowError("the chat template leaves out the question or the answer")
        except UnusableRowError as error:
            prompt, example = (
                json.dumps(text[-_SHOWN:], ensure_ascii=False)
                for text in (self._prompt, self.example)
            )
            message = (
                f"{error}: the prompt ends with {prompt}, and the finished turn with {example}"
            )
            raise UnusableRowError(message) from None
        return before

    def between_turns(self) -> str:
        """What follows an answer when the user speaks again."""
        [text] = self.render([_PROBE], generation_prompt=True)
        return text.rpartition(_ANSWER)[2].partition(_FOLLOW_UP)[0] if isinstance(text, str) else ""

    def _probe(self, turns: int, *, generation_prompt: bool) -> str:
        [text] = self.render([_PROBE[:turns]], generation_prompt=generation_prompt)
        if isinstance(text, UnusableRowError):
            raise text
        return text

    def _realigned(self, context: str, written: str, answer: str) -> str | None:
        """For a template that moves the system prompt once there is an answer, or whose generation
        prompt has a reasoning block that the finished turn has not."""
        if not (start := self._turn_start) or start not in context:
            return None
        _, *after = written.rsplit(start, answer.count(start) + 1)
        opening, rest = context.rpartition(start)[2], start.join(after)
        if after and rest.startswith(opening):
            return rest[len(opening) :]
        if not after or not (block := _REASONING_BLOCK.search(opening)):
            return None
        rest = rest.removeprefix(opening[: block.start()])
        if closed := block["closed"]:  # so the model has no room to reason
            return rest.partition(closed)[2].lstrip() if closed in rest else rest
        opener, closer = f"<{block['open']}>", f"</{block['open']}>"
        if closer in rest:
            return rest.lstrip().removeprefix(opener)
        # Some templates strip reasoning from every turn, though their prompt asks for it.
        reasoning = answer.rpartition(closer)[0].lstrip().removeprefix(opener).lstrip()
        return reasoning + closer + rest
