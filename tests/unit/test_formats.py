"""Which conversation a row becomes, and what is said when it becomes none."""

import json
import re

import pytest
import yaml

from tunewright_api.spec.data import Data
from tunewright_trainer.data.formats.cells import UnusableRowError
from tunewright_trainer.data.formats.detection import LayoutDetector
from tunewright_trainer.data.readers.rows import Unreadable
from tunewright_trainer.errors import JobError


def sample(row, file_type="json", **data):
    data = Data.model_validate({"train": {"uri": "rows"}, **data})
    found = LayoutDetector(data).detect([row], "rows", file_type).sample(row)
    return found if isinstance(found, str) else found.messages


def turns(*pairs, keys=("role", "content")):
    return [dict(zip(keys, pair, strict=True)) for pair in pairs]


def said(messages):
    return [(message["role"], message["content"]) for message in messages]


EXCHANGE = [("user", "Add\n\none"), ("assistant", "two")]
SHARE_GPT = ("from", "value")


@pytest.mark.parametrize(
    ("row", "data"),
    [
        ({"prompt": "Add\n\none", "completion": "two", "system": [1], "history": "Long"}, {}),
        ({"query": "Add\n\none", "response": "two"}, {}),
        (
            {"Body": "Add\n\none", "Reply": "two", "System": "Windows"},
            {"columns": {"prompt": "Body", "completion": "Reply"}},
        ),
        ({"prompt": "one", "output": "two", "system": "OS"}, {"promptTemplate": "Add\n\n{prompt}"}),
        ({"messages": turns(EXCHANGE[0], ("assistant", [{"type": "text", "value": "two"}]))}, {}),
        ({"input": "Add\n\none", "output": "two", "section": Unreadable("is broken")}, {}),
        ({"instruction": "Add", "input": "one", "output": "two", "text": "All of it"}, {}),
        ({"instruction": "Add\n\none", "output": "two"}, {"format": "alpaca"}),
        ({"instruction": "Add", "context": "one", "response": "two", "category": [{}]}, {}),
        (
            {
                " Instruction": "Add",
                "INPUT": "one",
                "Response ": "two",
                "history": "[]",
                "tools": "hammer",
            },
            {},
        ),
        ({"instruction": "Add", "context": "one", "input": "", "output": "two", "system": ""}, {}),
        (
            {"Q": "Add\n\none", "a": "two", "A": "no"},
            {"columns": {"prompt": "q", "completion": "a"}},
        ),
        ({"q": "Add\n\none", "output": "two"}, {"columns": {"prompt": "q"}}),
        ({"a": "Add", "b.c": "one", "output": "two"}, {"promptTemplate": "{a}\n\n{B.c}"}),
        ({"messages": turns(*EXCHANGE, ("user", "Thanks")), "tools": "[]"}, {}),
        ({"talk": json.dumps(turns(*EXCHANGE))}, {"columns": {"messages": "talk"}}),
        ({"conversations": turns(("human", "Add\n\none"), ("GPT", "two"), keys=SHARE_GPT)}, {}),
        ({"messages": turns(EXCHANGE[0], ("assistant", [{"type": "text", "text": "two"}]))}, {}),
        ({"prompt": turns(EXCHANGE[0]), "completion": turns(EXCHANGE[1])}, {}),
    ],
)
def test_every_format_gives_the_same_conversation(row, data):
    assert said(sample(row, systemPrompt="Be so", **data)) == [("system", "Be so"), *EXCHANGE]


def test_every_spelling_of_several_turns_gives_the_same_conversation():
    talk = [("system", "Mine"), ("user", "a"), ("assistant", "b"), *EXCHANGE]
    names = {"user": "human", "assistant": "gpt"}
    spellings = [
        {"messages": turns(*talk)},
        {
            "system": "Mine",
            "conversations": turns(*((names[r], t) for r, t in talk[1:]), keys=SHARE_GPT),
        },
        {"system": "Mine", "history": [["a", "b"]], "instruction": "Add\n\none", "output": "two"},
    ]
    assert [sample(row, systemPrompt="No") for row in spellings] == [turns(*talk)] * 3


@pytest.mark.parametrize(
    "history", [[["a", "b"]], '[["a", "b"]]', turns(("user", "a"), ("gpt", "b"))]
)
@pytest.mark.parametrize(
    ("prompt", "data"), [("prompt", {}), ("query", {}), ("query", {"columns": {"prompt": "query"}})]
)
def test_system_and_history_beside_a_prompt_are_used(prompt, data, history):
    row = {"system": "Mine", "history": history, prompt: "Add\n\none", "response": "two"}
    assert said(sample(row, **data)) == [
        ("system", "Mine"),
        ("user", "a"),
        ("assistant", "b"),
        *EXCHANGE,
    ]


@pytest.mark.parametrize("key", ["weight", "loss", "loss_weight", "Loss"])
@pytest.mark.parametrize(
    ("value", "learnt"),
    [
        *((v, False) for v in (False, 0, 0.0, "0.00", "False")),
        *((v, True) for v in (True, 1, "1.0", None)),
    ],
)
def test_a_turn_that_is_flagged_is_only_context(key, value, learnt):
    flagged = turns(*EXCHANGE, *EXCHANGE)
    flagged[1][key] = value
    answer = sample({"messages": flagged})[1]
    assert (answer.get("learn", True), answer.get("ignored")) == (learnt, None)


def test_a_first_row_that_lacks_a_column_does_not_change_the_format():
    top = [{"input": "a", "output": "b"}, {"instruction": "c", "input": "a", "output": "b"}]
    assert LayoutDetector(Data(train={"uri": "rows"})).detect(top, "rows").format == "alpaca"


@pytest.mark.parametrize(
    "names", [("prompt", "input", "output"), ("instruction", "input", "answer")]
)
def test_the_yaml_that_is_shown_keeps_every_part_of_the_prompt(names):
    row = dict(zip(names, ("Add", "one", "two"), strict=True))
    with pytest.raises(JobError) as refused:
        sample(row)
    assert said(sample(row, **yaml.safe_load(str(refused.value).partition("\n")[2]))) == EXCHANGE


def test_answers_with_no_weight_or_in_the_prompt_are_only_context():
    weighed = turns(*EXCHANGE, *EXCHANGE)
    weighed[1]["weight"] = 0
    for row in (
        {"messages": weighed},
        {"prompt": turns(*EXCHANGE, EXCHANGE[0]), "completion": "two"},
    ):
        assert [message.get("learn", True) for message in sample(row)[1::2]] == [False, True]


def test_a_template_takes_only_names_and_reads_no_cell_as_a_template():
    row = {"a": "{b} \\1", "b": None, "c:>9": True, "output": "x"}
    assert (
        sample(row, promptTemplate='{{"k": "{a}"}}{b}{c:>9}')[0]["content"]
        == '{"k": "{b} \\1"}true'
    )


@pytest.mark.parametrize(
    ("row", "data"),
    [
        ({"Text": " a\n"}, {}),
        ({"body": " a\n", "text": "no"}, {"columns": {"text": "body"}}),
        ({"instruction": "no", "output": "no", "text": " a\n"}, {"concatenate": True}),
    ],
)
def test_plain_text(row, data):
    assert sample(row, **data) == " a\n"


def chat_with(**answer):
    return {"messages": [*turns(EXCHANGE[0]), {"role": "assistant", "content": "a"} | answer]}


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"prompt": "a", "completion": " "}, "completion is empty"),
        ({"prompt": "a", "completion": float("nan")}, "completion is empty"),
        ({"prompt": "a", "completion": {"k": 1}}, "a list or an object"),
        ({"prompt": "\ud800", "completion": "a"}, "surrogate"),
        ({"Prompt": "a", "PROMPT": "b", "completion": "c"}, "could be any of"),
        ({"prompt": "a", "completion": Unreadable("holds the error #REF!")}, "#REF!"),
        ({"instruction": "a", "output": "b", "history": ["c"]}, "pairs"),
        ({"messages": "[{'role': 'user'}]"}, "json.dumps"),
        ({"prompt": "a", "completion": "b", "tools": "[{'name': 'f'}]"}, "json.dumps"),
        ({"messages": "hello"}, "not a list of objects"),
        ({"messages": turns(EXCHANGE[0])}, "no assistant message"),
        ({"messages": turns(EXCHANGE[1])}, "no message comes before"),
        (chat_with(role="narrator"), 'the role "narrator"'),
        (chat_with(content=None, tool_calls=[{}]), "has no name"),
        (chat_with(role="function_call"), "not a JSON object"),
        (chat_with() | {"tools": [{"type": "function"}]}, "only functions"),
        (chat_with(content=[{"type": "image"}]), "such as an image"),
        (chat_with(function_call={"name": "f", "arguments": "{a: 1"}), "not a JSON object"),
        (chat_with(function_call={"name": "f", "arguments": "[1]"}), "not a JSON object"),
        (chat_with(function_call={"name": "f", "arguments": '{"a": 1e999}'}), "too large"),
        (chat_with(function_call={"name": "f", "arguments": '{"a": "\\ud800"}'}), "surrogate"),
        (chat_with(content="", reasoning="Hm"), "is empty"),
        (chat_with() | {"chat_template_kwargs": {"messages": []}}, "comes from the row"),
        (chat_with() | {"chat_template_kwargs": "yes"}, "not a JSON object"),
        (chat_with(weight="0.5"), "a weight"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_row_that_cannot_be_rendered_rightly_is_refused_by_name(row, words):
    with pytest.raises(UnusableRowError, match=words):
        sample(row)


@pytest.mark.parametrize(
    ("row", "data", "columns"),
    [
        (
            {"id": "1", "Answer": "b", "Question": "a"},
            {},
            {"prompt": "Question", "completion": "Answer"},
        ),
        (
            {"user_id": "1", "Problem": "a", "Solution": "b"},
            {},
            {"prompt": "Problem", "completion": "Solution"},
        ),
        ({"id": "1", "dialog": turns(*EXCHANGE)}, {}, {"messages": "dialog"}),
        ({"id": "1", "body": "Some words"}, {"format": "text"}, {"text": "body"}),
        ({"q": "a", "reply": "b"}, {"promptTemplate": "{q}"}, {"completion": "reply"}),
    ],
)
def test_a_failed_detection_lists_the_columns_and_shows_yaml_that_works(row, data, columns):
    with pytest.raises(JobError, match=re.escape(json.dumps(list(row)))) as refused:
        sample(row, **data)
    shown = yaml.safe_load(str(refused.value).splitlines()[-1])
    assert shown == {"columns": columns}
    found = json.dumps(sample(row, **data, **shown))
    assert all(json.dumps(row[name]).strip('"') in found for name in columns.values())


@pytest.mark.parametrize(
    ("row", "data", "words"),
    [
        ({"prompt": "a", "chosen": "b", "rejected": "c"}, {}, "preference data"),
        (chat_with() | {"chosen": [], "rejected": []}, {}, "preference data"),
        ({"prompt": "a", "completion": "b", "label": False}, {}, "preference data"),
        (
            {"name": "a", "version": "1", "data": [{"prompt": "a", "completion": "b"}]},
            {},
            "jq '.data\\[\\]'",
        ),
        ({"Answer": "a", "prompt": "b"}, {"columns": {"completion": "Anwser"}}, "mean Answer"),
        ({"a": "a", "output": "b"}, {"promptTemplate": '{a} {"k": 1}'}, "written twice"),
        (
            {"text": "q;a"},
            {"columns": {"prompt": "q", "completion": "a"}, "file_type": "text"},
            "fileType to csv",
        ),
        ({"Instructions": "a", "input": "b", "output": "c"}, {}, "would leave out Instructions"),
        ({"role": "user", "content": "a"}, {}, "single messages"),
        ({"prompt": {"0": "a"}, "completion": {"0": "b"}}, {}, "orient='records'"),
        ({"output": "a", "b": "c"}, {"columns": {"prompt": "output"}}, "Name the columns"),
        ({"text": "a"}, {"systemPrompt": "Hi"}, "Remove data.systemPrompt"),
        ({"prompt": "a", "completion": "b"}, {"format": "chat"}, "chat needs messages"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_fits_no_format_is_refused(row, data, words):
    with pytest.raises(JobError, match=words):
        sample(row, **data)


@pytest.mark.parametrize(
    "row",
    [
        {"Question": "Which floats?", "A": "cork", "B": "lead", "C": "gold", "Answer": "A"},
        {"question": "Which floats?", "choices": ["cork", "lead"], "answer": "0"},
        {"name": "halve", "instruction": "Halve it.", "instances": [{"input": "8", "output": "4"}]},
        {"Why is the sea salty?": "Why do leaves fall?", "Rivers bring salt.": "To save water."},
        {"id": "1", "en": "one", "de": "eins"},
        {"question": "Say hi", "language": "French", "answer": "Salut"},
        {"question": "Who?", "passage": "Ann did.", "answer": "Ann"},
        {"question": "Who?", "answer": "Ann", "solution": "Ann, since"},
    ],
    ids=lambda row: ",".join(row),
)
def test_no_yaml_is_shown_for_columns_that_leave_a_doubt(row):
    with pytest.raises(JobError, match=re.escape(json.dumps(list(row)))) as refused:
        sample(row, "csv")
    assert "columns: {" not in str(refused.value)
    assert "data.promptTemplate" in str(refused.value)


@pytest.mark.parametrize("data", [{}, {"columns": {"prompt": "q", "completion": "a"}}])
@pytest.mark.parametrize(
    ("file_type", "hints"),
    [
        ("csv", [True, True]),
        ("xlsx", [False, True]),
        ("json", [False] * 2),
        ("parquet", [False] * 2),
    ],
)
def test_advice_on_delimiters_and_headers_is_for_tables(file_type, hints, data):
    with pytest.raises(JobError) as refused:
        sample({"body": "x"}, file_type, **data)
    assert [words in str(refused.value) for words in ("csv.delimiter", "header row")] == hints
