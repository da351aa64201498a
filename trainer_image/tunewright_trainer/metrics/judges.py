"""A model that grades answers: how an answer is quoted to it, and which replies count."""

import json
import re
from abc import abstractmethod
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from tunewright_api.base import Json
from tunewright_api.spec.data import TEMPLATE_PART
from tunewright_api.spec.evaluation import Judge
from tunewright_api.status import shorten
from tunewright_trainer.data.formats.cells import Cells, UnusableRowError
from tunewright_trainer.data.formats.conversation import ChatMessage
from tunewright_trainer.data.formats.layout import columns_in
from tunewright_trainer.data.formats.tools import read_calls
from tunewright_trainer.endpoints.replies import ChatReply, ChatRequest
from tunewright_trainer.metrics.built_in import label
from tunewright_trainer.metrics.grades import Case, Grade, Grader

if TYPE_CHECKING:
    from tunewright_trainer.endpoints.client import Client

_LINE_BREAK = re.compile("[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
_CONTROL_TOKEN = r"<(?=[|\uff5c]|/?s>|\w+\|>|(start|end)_of_turn>)|\[(?=/?INST\])"
_CLOSING_TAG = re.compile(r"</([\w-]+)>")
_MARKUP = " .!*_`\"'#\u3002\u201c\u201d"
_HEADING = re.compile(r"(final answer|(final )?(verdict|score|rating|grade|judge?ment))[*_]*:")
_FIRST_CLAUSE = re.compile(r"(.+?)(?:[.,:;!][*_]* | [-\u2013\u2014] )(.*)")
_AS_YAML_READS = {"yes": "true", "no": "false"}
"""kubectl makes these of keys without quotes."""
_WITH_IMAGES, _PIXELS = 64, 2048 * 2048
"""How many such requests are in memory at a time, and the most that an image in them has."""


class ModelGrader(Grader):
    """Asks an endpoint. Equal requests are sent once."""

    needs_images = True

    def __init__(self, client: "Client") -> None:
        self._client = client

    @abstractmethod
    def request(self, case: Case) -> Json | None:
        """None if the answer lacks what is to be graded, which gets it the lowest score."""

    @abstractmethod
    def read(self, reply: str) -> float | None: ...

    def grade(self, cases: list[Case]) -> list[Grade]:
        assert self.scale
        if len(cases) > _WITH_IMAGES and any(case.images for case in cases):
            parts = (cases[at : at + _WITH_IMAGES] for at in range(0, len(cases), _WITH_IMAGES))
            return [grade for part in parts for grade in self.grade(part)]
        asked = [ChatRequest(body) if (body := self._body(case)) else None for case in cases]
        distinct = {each.key: each for each in asked if each}
        replies = dict(zip(distinct, self._client.ask_all(distinct.values()), strict=True))
        return [self._grade(replies[each.key]) if each else Grade(self.scale[0]) for each in asked]

    def try_out(self, cases: list[Case]) -> str | None:
        """Pays for one request, and for more only while no reply fits."""
        requests, reply = [ChatRequest(body) for body in map(self._body, cases) if body], ""
        self._client.try_out(requests or [ChatRequest({"messages": [user_message("Say OK.")]})])
        for request in requests:
            value, text, _ = self._grade(*self._client.ask_all([request]))
            if value is not None:
                return None
            reply = shorten(json.dumps(text, ensure_ascii=False), 300)
        return (
            f"none of its {len(requests)} replies gives a score; the last: {reply}"
            if reply
            else None
        )

    def _body(self, case: Case) -> Json | None:
        """Each image follows its label, which the row's prompt has in its place."""
        if (body := self.request(case)) and (case.images or case.urls) and self.needs_images:
            last, parts = body["messages"][-1], list[Json]()
            files = {
                name: {"type": "image_url", "image_url": {"url": image.data_url(_PIXELS)}}
                for name, image in case.images.items()
            }
            for name, shown in {**files, **case.urls}.items():
                parts += [{"type": "text", "text": name}, shown]
            last["content"] = [*parts, {"type": "text", "text": last["content"]}]
        return body

    def _grade(self, reply: ChatReply) -> Grade:
        if reply.error:
            return Grade(None, f"(failed) {reply.error}")
        if reply.is_cut:
            return Grade(None, f"(cut short) {reply.text}")
        said = reply.text.rpartition("</think>")[2].strip()
        return Grade(None if said.startswith("<think>") else self.read(said), reply.text)


class JudgeGrader(ModelGrader):
    """One of `evaluation.judges`."""

    def __init__(self, judge: Judge, client: "Client") -> None:
        super().__init__(client)
        self._judge, self._names = judge, columns_in(judge.prompt)
        self.needs_images = set(self._names) != {"reference", "prediction"}
        self.scale = min(judge.scores.values()), max(judge.scores.values())

    def lacks(self, case: Case) -> str | None:
        if "reference" in self._names and not case.reference.strip():
            return "a reference"
        columns = (n for n in self._names if n not in ("prompt", "reference", "prediction"))
        absent = next((name for name in columns if cell(case.cells, name) is None), None)
        hint = "" if str(absent).isidentifier() else " (double a brace that is only text)"
        return absent and f"the column {absent}{hint}"

    def request(self, case: Case) -> Json:
        template, scores = self._judge.prompt, self._judge.scores
        known = {"prompt": case.prompt, "reference": case.reference}
        known["prediction"] = quoted(answer_of(case), template)
        if len(case.messages) > 1:
            known["prompt"] = "\n".join(_line_of(each, template) for each in case.messages)

        def filled(part: re.Match[str]) -> str:
            if part[1] is None:
                return part[0][0]
            return known[part[1]] if part[1] in known else as_text(cell(case.cells, part[1]))

        options = ", ".join(sorted(scores, key=lambda name: (-scores[name], name)))
        text = f"{TEMPLATE_PART.sub(filled, template)}\n\nReply with exactly one of: {options}"
        limit = self._judge.max_new_tokens
        return {"messages": [user_message(text)], "temperature": 0, "max_tokens": limit}

    def read(self, reply: str) -> float | None:
        return score_in(reply, self._judge.scores)


def answer_of(case: Case) -> str:
    """With any text beside its calls, unless that is only how a column has recorded them."""
    if not (case.answer and case.answer.calls):
        return case.prediction
    with suppress(UnusableRowError):
        if [call["function"] for call in read_calls(case.answer.text)] == case.answer.calls:
            return case.prediction
    return f"{case.answer.text} {case.prediction}".strip()


def _line_of(message: ChatMessage, template: str) -> str:
    calls = [call["function"] for call in message.get("tool_calls", ())]
    said = f"{message['content']} {as_text(calls or None)}"
    return f"{message['role']}: {quoted(said, template)}"


def score_in(reply: str, scores: dict[str, float]) -> float | None:
    """The one that the first or the last line consists of, or that alone begins the reply."""
    known = {word: scores[key] for word, key in _AS_YAML_READS.items() if key in scores}
    known |= {_bare(name): score for name, score in scores.items()}
    exact = {name.strip(): score for name, score in scores.items()}  # as they may differ in case
    if reply in exact:
        return exact[reply]
    lines = [bare for line in reply.splitlines() if (bare := _bare(line))] or [""]
    said = {_bare(line[end.end() :]) if (end := _HEADING.match(line)) else line for line in lines}
    ends = {_bare(_HEADING.sub("", line)) for line in (lines[0], lines[-1])}
    found = said & known.keys() if ends & known.keys() else set()
    clause = _FIRST_CLAUSE.match(" ".join(lines))
    # A number there may be that of a list's first item.
    if clause and (first := _bare(clause[1])) in known and not clause[1][-1].isdigit():
        words = (w for w in known if re.search(rf"(?<!\w){re.escape(w)}(?!\w)", clause[2]))
        found |= {first} if found else {first, *words}
    values = {known[each] for each in found}
    return values.pop() if len(values) == 1 else None


def quoted(answer: str, template: str) -> str:
    """As a JSON string, if it could pass for another line, tag or turn of the template."""
    tags = "".join(f"|<(?=/{name}\\s*>)" for name in set(_CLOSING_TAG.findall(template)))
    markup = re.compile(_CONTROL_TOKEN + tags, re.IGNORECASE)
    if not (_LINE_BREAK.search(answer := answer.strip()) or markup.search(answer)):
        return answer
    text = json.dumps(answer, ensure_ascii=False)
    for pattern in (_LINE_BREAK, markup):
        text = pattern.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
    return text


def cell(values: Json, path: str) -> Any:
    try:
        return Cells(values).get(path)
    except UnusableRowError:
        return None


def as_text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def user_message(text: str) -> Json:
    return {"role": "user", "content": text}


def _bare(text: str) -> str:
    return label(text).strip(_MARKUP)
