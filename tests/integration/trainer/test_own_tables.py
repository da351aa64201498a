"""Tables as users have them, read with no conversion script."""

import gzip
import json
import re

import datasets
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather
from transformers import AutoTokenizer

from support.inference import inference_run, plan_of
from support.manifests import jsonl, sums
from support.training import local_run, path_of, read_jsonl, sets_of, start, train
from tunewright_trainer.errors import JobError

NESTED = [
    {"ticket": {"body": f"Add {n}"}, "labels": [{"name": f"a{n}"}, {"name": "b"}]} for n in range(3)
]
WANTED = [(f"Add {n}", f"a{n}") for n in range(3)]
PATHS = {"columns": {"prompt": "ticket.body", "completion": "labels[0].name"}}


@pytest.fixture
def prepared(tmp_path, tiny_model):
    def prepare(rows=b"", file="rows.jsonl", source=None, **data):
        data = {"train": {"uri": file, **(source or {})}, "evalFraction": 0} | data
        if "evalRows" in data:
            del data["evalFraction"]
        return start(local_run(tmp_path, tiny_model, rows, data, file=file if rows else "unused"))

    return prepare


def exchanges(task, split="train"):
    tokenizer = AutoTokenizer.from_pretrained(task.model_folder)
    texts = (tokenizer.decode(each.input_ids) for each in getattr(sets_of(task), split).sequences())
    return [tuple(re.findall(r"(?s)<\|start\|>\w+\n(.*?)<\|end\|>", text)) for text in texts]


@pytest.mark.parametrize("kind", ["jsonl", "parquet", "feather", "feather.gz", "save_to_disk"])
def test_paths_lead_into_nested_rows_of_any_file(prepared, tmp_path, kind):
    path, table = tmp_path / f"rows.{kind}", pa.Table.from_pylist(NESTED)
    if kind == "save_to_disk":
        datasets.Dataset(table).save_to_disk(path, num_shards=2)
        datasets.load_from_disk(path).map(lambda row: row)  # which leaves a cache file there
    elif kind == "jsonl":
        path.write_text(jsonl(NESTED))
    else:
        (pq.write_table if kind == "parquet" else feather.write_feather)(table, path)
        path.write_bytes((gzip.compress if kind.endswith("gz") else bytes)(path.read_bytes()))
    task = prepared(file=path.name, **PATHS)
    assert (exchanges(task), task.data.warnings) == (WANTED, ())


def test_templates_take_paths_and_a_column_of_that_very_name_wins(prepared):
    rows = [row | {"ticket.body": "own"} for row in NESTED]
    task = prepared(
        rows, promptTemplate="{ticket.body}?", completionTemplate="{{{labels[-1].name}}}"
    )
    assert exchanges(task) == [("own?", "{b}")] * 3


def test_inference_follows_the_paths_of_training_and_needs_no_answer(prepared, tmp_path):
    task = prepared(NESTED, promptTemplate="{ticket.body}?", completionTemplate="{labels[0].name}")
    model, rows = train(task)[0].model_uri, [{"ticket": {"body": "new"}, "truth": ["x"]}]
    plan = plan_of(
        inference_run(tmp_path / "asking", model, rows, {"columns": {"reference": "truth[0]"}})
    )
    [row] = plan.chunk(0).inputs()
    assert (row.sample.messages[0]["content"], row.reference) == ("new?", "x")


@pytest.mark.parametrize(
    "text", ["Add 1,a,b\r\nAdd 2,c,d\r\n", "\ufeffAdd 1\ta\tb\n\nAdd 2\tc\td", None]
)
def test_a_table_without_a_header_loses_no_row(prepared, tmp_path, text):
    if text is None:
        book = openpyxl.Workbook()
        book.active.append(["Add 1", "a", "b"])
        book.active.append(["Add 2", "c", "d"])
        book.save(tmp_path / "rows.csv")
    source = {"csv": {"columns": ["Body", "Team", "Priority"]}}
    templates = {"promptTemplate": "{Body}", "completionTemplate": "{Team}/{Priority}"}
    task = prepared((text or "").encode(), "rows.csv", source, **templates)
    assert exchanges(task) == [("Add 1", "a/b"), ("Add 2", "c/d")]


SQUAD = {"data": [{"paragraphs": [{"context": "c", "qas": [{"question": "q", "id": "1"}]}]}]}
TWO = {"source": {"csv": {"columns": ["prompt", "completion"]}}, "file": "rows.csv"}
BY_TEAM = [row | {"team": "same"} for row in sums(9)]


@pytest.mark.parametrize(
    ("rows", "settings", "words"),
    [
        (NESTED, {}, r'a path, such as "ticket.body", "labels\[0\].name"'),
        (
            NESTED,
            {
                "promptTemplate": "{labels[1].name} {ticket.bdy}",
                "completionTemplate": "{labels[0].name}",
            },
            "nothing at ticket.bdy",
        ),
        (sums(3), {"completionTemplate": "{completoin}"}, "completionTemplate.*mean completion"),
        (json.dumps(SQUAD).encode(), {}, r"lists of lists.*\.data\[\]\.paragraphs\[\]\.qas\[\]"),
        (b"a,b,c\n", TWO, "no row has the 2 field"),
        (b"a,b\tc\n", TWO, "several delimiters"),
        (b'"a\nb",c\nd,e,f\n', TWO, r"line 3 \(row 2 in a spreadsheet\).*csv.columns has 2"),
        (b"", {"file": "tatsu-lab/alpaca"}, "write hf://datasets/tatsu-lab/alpaca"),
        (BY_TEAM, {"groupBy": "taem"}, "groupBy names taem; did you mean team"),
        (BY_TEAM, {"groupBy": "team", "evalRows": 2}, "groups of team are too few"),
    ],
)
def test_a_refusal_names_the_fix(prepared, rows, settings, words):
    with pytest.raises(JobError, match=words):
        prepared(rows, **settings)


def test_a_dropped_row_has_its_number_in_a_spreadsheet(prepared):
    task = prepared(b'Notes\n\nprompt,completion\n"a\nb\nc",d\n\ne,\n', "rows.csv")
    [issue] = read_jsonl(path_of(task, "data/issues.jsonl"))
    assert (issue["line"], issue["sheetRow"]) == (8, 6)
    assert task.data.issues[0].first.endswith("line 8 (row 6 in a spreadsheet)")


def test_equal_rows_count_once(prepared):
    rows = [row | {"id": n} for n, row in enumerate(sums(5) * 3)]
    task = prepared([*rows, rows[0] | {"completion": "other"}], dedupe=True)
    assert exchanges(task)[:5] == [tuple(row.values()) for row in sums(5)]
    summary = task.data.summary
    assert (summary.train_rows, summary.duplicate_rows, summary.dropped_rows) == (6, 10, 0)


def test_rows_that_teach_other_turns_are_not_equal(prepared):
    def chat(weight):
        asked, answer = {"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}
        return {"messages": [asked, answer | {"weight": weight}, asked, answer]}

    assert prepared([chat(0), chat(1), chat(0)], dedupe=True).data.summary.train_rows == 2


def test_a_group_is_held_out_together(prepared):
    rows = [
        {"prompt": f"Add {n}", "completion": f"{n % 10}", "of": {"document": n % 10}}
        for n in range(40)
    ]
    task = prepared(rows, groupBy="of.document", evalRows=8)
    trained, held = ({answer for _, answer in exchanges(task, each)} for each in ("train", "eval"))
    assert (len(trained), len(held), trained & held) == (8, 2, set())


def test_the_cards_example_sends_the_trained_prompt(prepared, monkeypatch):
    template = 'On "{ticket.body}" {{as}}\n```{labels[1].name}'
    task = prepared(
        NESTED, promptTemplate=template, columns={"completion": "labels[0].name"}, systemPrompt="Hi"
    )
    monkeypatch.chdir(train(task)[0].model_uri)
    card = path_of(task, "model/README.md").read_text()
    code = re.search("```python(.*?)```", card, re.S)[1].replace(
        "max_new_tokens=200", "max_new_tokens=1"
    )
    exec(code.replace('"..."', '"Add 0"', 1).replace('"..."', '"b"', 1), scope := {})
    first = sets_of(task).train.sequences()[0]
    assert (
        scope["prompt"]["input_ids"][0].tolist() == first.input_ids[: first.supervised.index(True)]
    )
    assert "3 rows of `rows.jsonl`" in card
    assert "alpha: 32" in card
