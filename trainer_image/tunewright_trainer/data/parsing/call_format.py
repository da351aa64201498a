"""Parses tool calls by a format that is derived from the chat template.

The template writes a few probe calls. The text around their names, keys and values is the format.
Arguments are either one JSON object, or pairs of key and value between markers, as in XML tags or a
Python call. A format counts only if it reads back another probe.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from os.path import commonprefix

from tunewright_api.base import Json
from tunewright_trainer.data.formats.conversation import Function
from tunewright_trainer.data.parsing.argument_types import parameters_of, typed
from tunewright_trainer.data.parsing.json_calls import JsonCalls
from tunewright_trainer.data.parsing.literals import Cursor
from tunewright_trainer.data.rendering.chat_template import ANSWER
from tunewright_trainer.data.rendering.message_format import (
    IDS,
    KEYS,
    NAMES,
    THOUGHT,
    VALUE,
    MessageFormat,
    calling,
)

Pattern = re.Pattern[str]
MARKER = re.compile(r"<[^>]*>|\[[^\]]*\]|[^\s<\[]+")
"""A tag, or else a word."""

_NAME, _KEY = r"[\w.:/-]+", r"[\w.$@-][\w.$@\[\]-]*(?: [\w.$@\[\]-]+)*"
_IN_MARKUP = f"{_NAME}(?: {_NAME})*?"
_OTHER_VALUE, _NUMBERS, _AWKWARD = "Valueb42", (71717, 81818), "a\\b'c\"d\ne"
_WILDCARDS = re.compile("|".join([*NAMES, *IDS]))


@dataclass(frozen=True)
class _Pairs:
    """Arguments that are written one by one."""

    first: Pattern
    """From the name to the first key."""
    none: Pattern
    """What follows the name instead, if there are no arguments."""
    before_text: Pattern | None
    """From a key to a string that is written as it is. None if strings have escapes."""
    after_text: Pattern
    before_literal: Pattern | None
    """None if nothing tells a number from a string."""
    after_literal: Pattern
    """Both match up to the next key, as the group `more`, or else to the end of the arguments."""
    quote: str

    def read(self, cursor: Cursor, parameters: Json) -> Json:
        arguments: Json = {}
        more = cursor.take(self.first) is not None
        if not more:
            cursor.expect(self.none, "an argument")
        while more:
            key = cursor.expect(_compiled(_KEY), "a key")[0]
            if self.before_text and cursor.take(self.before_text):
                if not (end := self.after_text.search(cursor.text, cursor.position)):
                    raise cursor.misses("the end of an argument")
                text, cursor.position = cursor.text[cursor.position : end.start()], end.end()
                arguments[key] = text if self.before_literal else typed(text, key, parameters)
            else:
                cursor.expect(self.before_literal or _compiled("(?!)"), "a value")
                arguments[key] = cursor.value()
                end = cursor.expect(self.after_literal, "the end of an argument")
            more = end["more"] is not None
        return arguments


@dataclass(frozen=True)
class CallFormat:
    """How one chat template writes the calls of a turn."""

    marker: str
    """A text that has it means to call a tool."""
    opening: Pattern
    """Up to and with the name."""
    between: Pattern | None
    """From one call's arguments to the next call's name, with that."""
    closing: Pattern
    arguments: _Pairs | Pattern
    """Or what leads from the name to a JSON object."""

    @classmethod
    def of(cls, messages: MessageFormat) -> "CallFormat | JsonCalls | None":
        probe = [{KEYS[0]: "x y", KEYS[1]: [1.5, True, {"k": "v"}]}, {}]
        with suppress(ValueError):
            found = _derived(messages)
            for arguments in (probe[: 1 + messages.takes_several_calls], probe[1:]):
                read = found.parse(_text(messages, *arguments), [])
                if [call["arguments"] for call in read] != arguments:
                    return None
            return found
        return None

    def parse(self, text: str, tools: list[Json]) -> list[Function]:
        """Raises `ValueError` if any call is malformed."""
        quote = self.arguments.quote if isinstance(self.arguments, _Pairs) else ""
        calls, cursor = list[Function](), Cursor(text, quote=quote)
        while (marked := text.find(self.marker, cursor.position)) >= 0:
            named = self.opening.search(text, cursor.position)
            if not named or named.start() > marked:
                cursor.position = marked
                raise cursor.misses("a tool's name")
            cursor.position = named.end()
            while named:
                name = _whole_name(named, tools)
                cursor.position = named.start("name") + len(name)
                calls.append({"name": name, "arguments": self._arguments(cursor, name, tools)})
                named = cursor.take(self.between) if self.between else None
            cursor.expect(self.closing, "the end of a call")
        return calls

    def _arguments(self, cursor: Cursor, name: str, tools: list[Json]) -> Json:
        if isinstance(self.arguments, _Pairs):
            return self.arguments.read(cursor, parameters_of(name, tools))
        cursor.expect(self.arguments, "a JSON object of arguments")
        return dict(cursor.value())


def _derived(messages: MessageFormat) -> CallFormat | JsonCalls:
    """Raises `ValueError` for a template that writes calls in some other way."""
    strings = dict(zip(KEYS, (VALUE, _OTHER_VALUE), strict=True))
    text, empty = _text(messages, strings), _text(messages, {})
    head, name, rest = text.rpartition(NAMES[0])
    if not name:
        raise ValueError
    # What comes first and last depends on the turn's content and reasoning, and is left out.
    heads, rests = [head.rpartition(NAMES[0])[2]], [rest]
    for turn in (calling(strings, content=ANSWER), calling(strings) | {"reasoning": THOUGHT}):
        before, found, after = (messages.probe(turn) or "").rpartition(NAMES[0])
        if found:
            heads, rests = [*heads, before], [*rests, after]
    opening = _common_suffix(heads)
    answer = messages.probe({"role": "assistant", "content": ANSWER, "reasoning": THOUGHT}) or ""
    markers = [each for each in MARKER.findall(opening) if each not in answer]
    if not markers:
        raise ValueError
    opening = opening[opening.index(markers[0]) :]

    rest_of_empty = empty.rpartition(NAMES[0])[2]
    pattern = r"\{\s*" + r",\s*".join(rf'"{k}":\s*"{v}"' for k, v in strings.items()) + r"\s*\}"
    if as_object := re.search(pattern, rest):
        lead, closing = rest[: as_object.start()], rest[as_object.end() :]
        named = re.fullmatch(r'([^{]*)\{[^{}]*"(\w+)":\s*"', opening)
        if named and (key := re.fullmatch(r'",\s*"(\w+)":\s*', lead)):
            return JsonCalls(markers[0] if named[1].strip() else None, named[2], key[1])
    else:
        lead, closing = "", _common_suffix([rest, rest_of_empty])
    between = None
    if messages.takes_several_calls:
        both = _text(messages, {}, {}).rpartition(NAMES[0])[2].rpartition(NAMES[1])[0]
        between = both[len(rest_of_empty) - len(closing) :]
    last = closing.removesuffix(rest[len(commonprefix(rests)) :]).rstrip()  # noqa: RUF071
    ends = "|".join([_loose(last), *([_loose(between) + _NAME] if between else [])])
    return CallFormat(
        markers[0],
        _compiled(f"{_loose(opening)}(?P<name>{_NAME})"),
        None if between is None else _compiled(f"{_loose(between)}(?P<name>{_NAME})"),
        _compiled(_loose(last)),
        # Models vary what stands between the name and the object, such as gpt-oss's channel.
        _compiled(r"[^{]*(?=\{)")
        if as_object and "{" not in lead
        else _pairs(messages, closing, ends),
    )


def _pairs(messages: MessageFormat, closing: str, ends: str) -> _Pairs:
    def around(*values: object) -> list[str]:
        """The text before the first key, before its value, after that, and after the last."""
        rest = _text(messages, dict(zip(KEYS, values, strict=True))).rpartition(NAMES[0])[2]
        marks = (KEYS[0], values[0], KEYS[1], values[1])
        first, before, joining, _, last = re.split("|".join(map(str, marks)), rest)
        return [first, before, joining, last.removesuffix(closing)]

    first, before_text, *after_text = around(VALUE, _OTHER_VALUE)
    _, before_literal, *after_literal = around(*_NUMBERS)
    a_key = f"{_KEY}{_exact(commonprefix([before_text, before_literal]))}"  # noqa: RUF071

    def after(joining: str, last: str) -> Pattern:
        return _compiled(f"(?P<more>{_exact(joining)})(?={a_key})|{_exact(last)}(?={ends})")

    is_verbatim = _AWKWARD in _text(messages, {KEYS[0]: _AWKWARD})
    quote = (
        before_text.removeprefix(before_literal) if before_text.startswith(before_literal) else ""
    )
    none = _text(messages, {}).rpartition(NAMES[0])[2].removesuffix(closing)
    return _Pairs(
        _compiled(f"{_loose(first)}(?={a_key})"),
        _compiled(_loose(none)),
        _compiled(_exact(before_text)) if is_verbatim else None,
        after(*after_text),
        _compiled(_exact(before_literal)) if before_literal != before_text else None,
        after(*after_literal),
        "" if quote in "'\"" else quote,
    )


def _whole_name(named: re.Match[str], tools: list[Json]) -> str:
    """An offered tool's name may have characters, such as spaces, at which any other ends."""
    offered = (str(tool["function"]["name"]) for tool in tools)
    fitting = [name for name in offered if named.string.startswith(name, named.start("name"))]
    return max([named["name"], *fitting], key=len)


def _text(messages: MessageFormat, *arguments: Json) -> str:
    return messages.probe(calling(*arguments)) or ""


def _common_suffix(texts: list[str]) -> str:
    return commonprefix([text[::-1] for text in texts])[::-1]  # noqa: RUF071


def _loose(text: str) -> str:
    """A pattern for markup, with any white space where it has some, and with any name or id."""
    words = (map(re.escape, _WILDCARDS.split(word)) for word in re.split(r"\s+", text))
    return r"\s*+".join(map(_IN_MARKUP.join, words))


def _exact(text: str) -> str:
    """For markup beside a value, whose own white space it must not take."""
    before, markup, after = re.split(r"(?s)(\S(?:.*\S)?)", text) if text.strip() else (text, "", "")
    return "".join(f"{c}?" for c in before) + _loose(markup) + "".join(f"{c}?" for c in after)


def _compiled(pattern: str) -> Pattern:
    return re.compile(pattern, re.DOTALL)
