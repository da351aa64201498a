import codecs
import gzip
from itertools import compress

import pytest
from transformers import AutoTokenizer

from support.manifests import jsonl, sums
from support.training import local_run, path_of, read_jsonl, start, train
from tunewright_trainer.errors import JobError

NO_EVAL = {"evalFraction": 0}


@pytest.fixture
def prepare(tmp_path, tiny_model):
    return lambda rows, **data: start(local_run(tmp_path, tiny_model, rows, data))


@pytest.fixture
def texts(prepare, tiny_model):
    """The whole text and the supervised text of each training row."""
    decode = AutoTokenizer.from_pretrained(tiny_model).decode

    def read(rows, **data):
        task = prepare(rows, **NO_EVAL, **data)
        examples = task.data.open(task.directory)[0].examples()
        return [(decode(row.input_ids), decode(list(compress(*row)))) for row in examples]

    return read


@pytest.mark.parametrize(
    ("row", "data"),
    [
        ({"prompt": "Add\n\none", "completion": "two"}, {}),
        ({"instruction": "Add", "input": "one", "output": "two"}, {}),
        ({"instruction": "Add\n\none", "output": "two"}, {"format": "alpaca"}),
        ({"instruction": "Add", "context": "one", "response": "two", "category": [{}]}, {}),
        ({"instruction": "Add", "input": "one", "response": "two"}, {}),
        ({"instruction": "Add", "context": "one", "input": "", "output": "two", "system": ""}, {}),
        ({"q": "Add\n\none", "a": "two"}, {"columns": {"prompt": "q", "completion": "a"}}),
        (
            {
                "messages": [
                    {"role": "user", "content": "Add\n\none"},
                    {"role": "assistant", "content": "two"},
                    {"role": "user", "content": "Thanks"},
                ]
            },
            {},
        ),
    ],
)
def test_every_format_gives_the_same_conversation(texts, row, data):
    whole = (
        "<|start|>system\nBe so<|end|>\n<|start|>user\nAdd\n\none<|end|>\n"
        "<|start|>assistant\ntwo<|end|>"
    )
    assert texts([row], systemPrompt="Be so", **data) == [(whole, "two<|end|>")]


def test_a_row_with_a_system_column_keeps_it(texts):
    [(whole, _)] = texts([{"system": "Mine", "instruction": "a", "output": "b"}], systemPrompt="No")
    assert whole.startswith("<|start|>system\nMine<|end|>")


def test_cells_are_read_as_written(texts):
    cells = ["1.10", "1e3", "12345678901234567890123", "true", '"007"', '"NA"', '"a\u2028b"']
    content = "".join(f'{{"prompt": "x", "completion": {cell}}}\r\n\r\n' for cell in cells)
    found = [answer for _, answer in texts(codecs.BOM_UTF8 + content.encode())]
    assert found == [cell.strip('"') + "<|end|>" for cell in cells]


def test_unusable_rows_are_counted_and_listed_by_line(prepare):
    rows = sums(10)
    rows[1]["prompt"] = "long " * 100
    rows[3]["completion"] = " "
    rows[4]["completion"] = "long " * 100
    rows[6]["prompt"] = "\ud800"
    del rows[8]["completion"]
    task = prepare(rows, maxLength=64, **NO_EVAL)
    summary = task.data.summary
    assert (summary.train_rows, summary.dropped_rows, summary.truncated_rows) == (6, 4, 1)
    issues = read_jsonl(path_of(task, "data/issues.jsonl"))
    assert [each["line"] for each in issues if each["outcome"] == "dropped"] == [2, 4, 7, 9]
    assert "maxLength is 64" in issues[0]["reason"]


@pytest.mark.parametrize(
    ("data", "kept", "held_out"),
    [({}, 38, 2), ({"evalRows": 7}, 33, 7), ({"evalFraction": 0.25}, 30, 10), (NO_EVAL, 40, 0)],
)
def test_held_out_rows_are_not_trained_on(prepare, data, kept, held_out):
    task = prepare(sums(40), **data)
    parts = [{str(row) for row in part.examples()} for part in task.data.open(task.directory)]
    assert [len(part) for part in parts] == [kept, held_out]
    assert not parts[0] & parts[1]


def test_an_eval_file_and_limits(prepare, tmp_path):
    (tmp_path / "eval.jsonl").write_text(jsonl([{"instruction": "a", "output": "b"}] * 9))
    rows, evaluation = {"uri": "train.jsonl", "limit": 5}, {"uri": "eval.jsonl", "limit": 3}
    summary = prepare(sums(40), train=rows, eval=evaluation).data.summary
    assert (summary.train_rows, summary.eval_rows) == (5, 3)


GOOD = jsonl(sums(6)).encode()
TOOL_CALL = {"role": "assistant", "content": None, "tool_calls": [{}]}


@pytest.mark.parametrize(
    ("content", "data", "words"),
    [
        (GOOD + b'{"prompt": "a",\n' + GOOD, {}, "line 7"),
        (GOOD + b'{"prompt": "caf\xe9"}\n', {}, "line 7: not UTF-8"),
        (GOOD + b'"text"\n', {}, "line 7: each line must be one JSON object"),
        (GOOD + b'{"a": ' + b"[" * 200_000, {}, "line 7: nested too deeply"),
        (GOOD.decode().encode("utf-16"), {}, "UTF-16"),
        (gzip.compress(GOOD), {}, "compressed"),
        (b'[\n{"prompt": "a", "completion": "b"}\n]', {}, "JSON array"),
        (b"\n", {}, "has no rows"),
        ([{"question": "a", "answer": "b"}], {}, r'\["question", "answer"\].*data.columns'),
        ([{"messages": [{"role": "gpt", "content": "a"}]}], {}, 'Line 1: the role "gpt"'),
        ([{"messages": [TOOL_CALL]}], {}, "tool calls"),
        ([{"messages": [{"role": "assistant", "content": "a", "weight": 0}]}], {}, "a weight"),
        ([{"instruction": "a", "output": "b", "history": [["c", "d"]]}], {}, "history is not"),
        (GOOD, {"maxLength": 4}, "None of the 6 row.*maxLength is 4"),
        (GOOD, {"maxLength": 4096}, "lower it to the model's 128"),
        (GOOD, {"evalRows": 6}, "leaves none to train on"),
        (GOOD, {"train": {"uri": "typo.jsonl"}}, "no file at .*typo.jsonl"),
        (GOOD, {"train": {"uri": "."}}, "is a folder"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_data_is_refused_with_its_cause(prepare, content, data, words):
    with pytest.raises(JobError, match=words) as refused:
        prepare(content, **data)
    assert refused.value.failure.retry == "Never"


def test_input_can_be_mended_until_something_is_learnt_from_it(prepare):
    with pytest.raises(JobError, match="line 7"):
        prepare(GOOD + b"{")
    assert prepare(GOOD).data.summary.train_rows == 5
    task = prepare(GOOD + GOOD)
    assert task.data.summary.train_rows == 11
    train(task)
    with pytest.raises(JobError, match="has changed") as refused:
        prepare(GOOD)
    assert refused.value.failure.reason == "InputChanged"
