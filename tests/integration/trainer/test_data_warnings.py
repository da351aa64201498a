"""Files that are legal but probably not meant: the job says so, and stops if they cannot be."""

import json

import pytest
from typer.testing import CliRunner

from support import tiny
from support.command import write_manifest
from support.inference import inference_run, plan_of, prompts
from support.manifests import jsonl, manifest, sums
from support.tables import as_csv
from support.training import drive_without_ray, local_run, sets_of, start, train
from tunewright.main import app
from tunewright_trainer.check.inference import check_inference
from tunewright_trainer.errors import JobError
from tunewright_trainer.models.pretrained import load_tokenizer

NO_EVAL = {"evalFraction": 0}
NAMED = {"columns": {"prompt": "prompt"}}
NO_SYSTEM = tiny.CHATML.replace("in messages", "in messages if m.role != 'system'")
REFUSES_SYSTEM = "{{ raise_exception('no') if messages[0].role == 'system' }}" + tiny.CHATML


@pytest.fixture
def prepare(tmp_path, tiny_model):
    def run(rows, file="train.jsonl", model=tiny_model, **data):
        return start(local_run(tmp_path, model, rows, NO_EVAL | data, f"{file}{data}", file))

    return run


@pytest.fixture
def warnings(prepare):
    return lambda *args, **options: said(prepare(*args, **options).data.warnings)


@pytest.fixture
def refusal(prepare):
    return lambda *args, **options: refused(lambda: prepare(*args, **options))


def refused(job):
    """The message, or nothing if the job goes on."""
    try:
        job()
    except JobError as error:
        assert (error.failure.reason, error.failure.retry) == ("DataInvalid", "Never")  # noqa: PT017
        return str(error)
    return ""


def said(warnings):
    return "\n".join(f"{each.reason}: {each.message}" for each in warnings or ())


def beside(rows, **cells):
    return [row | cells for row in rows]


def chats(count=4, **answer):
    return [
        {
            "messages": [
                {"role": "user", "content": row["prompt"]},
                {"role": "assistant", "content": row["completion"], **answer},
            ]
        }
        for row in sums(count)
    ]


def with_template(tmp_path, template):
    return tiny.save_llama(tmp_path / "model", tiny.tokenizer(template))


@pytest.mark.parametrize(
    "rows",
    [
        beside(sums(9), id=1, category="sums", prompt_id="a", input_tokens=7, context="", label=1),
        beside(sums(9), system="Be so", history=[["a", "b"]], context=None, choices=[]),
        [row | {"text": f"Q: {row['prompt']} A: {row['completion']}"} for row in sums(9)],
        [row | {"prompt": row["messages"][0]["content"]} for row in chats(9, weight=1, name=None)],
        beside([{"text": f"It is {n}"} for n in range(9)], title="A", url="b", source="c"),
        sums(9) * 2,
        [
            {"prompt": f"{n}?", "completion": f"{'NY'[n % 2]}: {n}", "label": n % 2}
            for n in range(9)
        ],
        [
            {"prompt": f"{n}?", "completion": f'{{"spam": {n % 2}}}', "label": n % 2}
            for n in range(9)
        ],
        beside(sums(9), completion="card lost", label=0),
        beside(sums(9), toxicity_score=0.0, correct_index=0, has_feedback=False),
    ],
    ids=[
        "metadata",
        "context that is used",
        "all in a text",
        "a repeated turn",
        "text",
        "twice",
        "a class",
        "classes that begin alike",
        "the first class of a sorted file",
        "a zero that rates no answer",
    ],
)
def test_ordinary_rows_give_no_warning(warnings, rows):
    assert warnings(rows) == ""


@pytest.mark.parametrize(
    ("rows", "data", "name", "count"),
    [
        (beside(sums(4), context="A page."), {}, "context", 4),
        ([*sums(30), *beside(sums(1), Passages=["A page."])], {}, "Passages", 1),
        (beside(sums(4), systemPrompt="Be so"), {}, "systemPrompt", 4),
        (beside(sums(4), history="No pairs"), {}, "history", 4),
        (beside(sums(4), system="Be so"), {"promptTemplate": "{prompt}"}, "system", 4),
        (beside(sums(4), original_question="Why?"), {"format": "auto"}, "original_question", 4),
        (beside(sums(4), context="A page."), {"columns": {"prompt": "prompt"}}, "context", 4),
        (beside(sums(4), A="p", B="q", C="r"), {}, "B", 4),
        (beside(chats(), image="IMG_1"), {}, "image", 4),
        (beside(chats(), system_prompt="Be so"), {}, "system_prompt", 4),
        (beside(sums(4), system_message="Be so"), {}, "system_message", 4),
        ([{"text": f"It is {n}", "label": "late"} for n in range(4)], {}, "label", 4),
    ],
)
def test_a_column_that_looks_like_part_of_the_task_is_named(
    warnings, refusal, rows, data, name, count
):
    found = warnings(rows, **data) if data else refusal(rows)
    [line] = [line for line in found.splitlines() if f'"{name}"' in line]
    assert line.startswith("UnusedColumn")
    assert line.endswith(f"train.jsonl, line {len(rows) - count + 1})")
    assert f"({count} row(s)" in line


def tickets(column, classes=3, **more):
    return [{"text": f"It is {n}", column: f"c{n * classes // 60}", **more} for n in range(60)]


@pytest.mark.parametrize(
    ("rows", "limit"),
    [
        (tickets("category"), 60),
        (tickets("category", id=1), 5),
        (tickets("Abteilung", id=1, url="a"), 60),
        (tickets("french", classes=60), 60),
        (tickets("label_id", id=1), 60),
        (tickets("score"), 60),
    ],
    ids=["two columns", "a sorted file", "by its values", "the only other", "an id", "a score"],
)
def test_text_beside_labels_is_not_taken_for_plain_text(prepare, refusal, warnings, rows, limit):
    name, source = list(rows[0])[1], {"uri": "a.csv", "limit": limit}
    found = refusal(as_csv(rows), "a.csv", train=source)
    assert f'set data.columns to {{prompt: text, completion: "{name}"}}' in found
    labelled = prepare(as_csv(rows), "a.csv", columns={"prompt": "text", "completion": name})
    assert (labelled.data.prompts.layout.format, labelled.data.warnings) == ("completion", ())
    assert warnings(as_csv(rows), "a.csv", format="text") == ""


def test_text_beside_lists_of_labels_is_not_taken_for_plain_text(refusal):
    rows = [row | {"tags": [row["tags"], "a"]} for row in tickets("tags", id=1)]
    assert refusal(rows).startswith('UnusedColumn: The column "tags" looks like the answers')


@pytest.mark.parametrize(
    "rows",
    [
        tickets("source"),
        tickets("note", classes=60, dump="a"),
        tickets("int_score", url="a"),
        *(tickets(name, classes=60) for name in ("link", "sha256", "n_chars", "score")),
    ],
)
def test_text_beside_its_provenance_is_plain_text(warnings, rows):
    assert warnings(rows) == ""


@pytest.mark.parametrize("key", [{"name": "bot"}, {"mask": False}, {"loss_weight": 0.5}])
def test_a_key_of_a_turn_that_has_no_effect_is_named(warnings, key):
    assert warnings(chats(**key)).startswith(f'IgnoredKey: The key "{next(iter(key))}"')


def test_a_flag_that_cannot_be_honoured_is_named(warnings):
    [first, second] = (row["messages"] for row in chats(2))
    rows = [{"messages": [first[0], first[1] | {"loss": False}, *second]}]
    assert warnings(rows) == ""
    assert "is trained on, since data.lossOn is all" in warnings(rows, lossOn="all")
    assert 'The key "loss"' in warnings(
        chats(content=[{"type": "text", "text": "a", "loss": False}])
    )


def test_a_system_column_that_displaces_the_system_prompt_is_named(warnings, tmp_path, tiny_model):
    rows, data = beside(sums(4), system="Windows"), {"systemPrompt": "Be so"}
    assert warnings(rows, **data).startswith("SystemPromptOverridden")
    assert "Overridden" in said(plan_of(inference_run(tmp_path, tiny_model, rows, data)).warnings)
    assert warnings(rows, systemPrompt="Windows") == ""


def test_keys_that_are_ever_new_give_few_warnings(prepare):
    rows = [chats(1, **{f"key{n}": 1})[0] for n in range(200)]
    assert len(prepare(rows).data.warnings) == 10


def rated(rows, good=1, bad=0, column="label"):
    """The bad answer comes late, past the rows that the format is told by."""
    return [*beside(rows[:-1], **{column: good}), rows[-1] | {column: bad}]


@pytest.mark.parametrize(
    ("rows", "file"),
    [
        (as_csv(rated(sums(30))), "train.csv"),
        (rated(chats(30)), "train.jsonl"),
        (rated(chats(30), True, False, "kto_tag"), "train.jsonl"),
        (rated(sums(30), "thumbs_up", "thumbs_down", "userRating"), "train.jsonl"),
    ],
    ids=["csv", "messages", "booleans", "words"],
)
def test_answers_that_are_rated_bad_are_refused(prepare, rows, file):
    with pytest.raises(JobError, match=r"rates 1 answer.* as bad, first in .*line 3[01]"):
        prepare(rows, file)


@pytest.mark.parametrize(
    ("rows", "data"),
    [
        (rated(sums(9)), {"columns": {"prompt": "prompt"}}),
        (rated(sums(9), 5), {}),
        (rated(sums(9), column="score"), {}),
        (rated(chats(9), column="weight"), {}),
    ],
    ids=["named columns", "stars", "a score", "a weight"],
)
def test_what_may_be_a_rating_is_refused_until_it_is_ignored(refusal, warnings, rows, data):
    assert refusal(rows, **data).startswith("RatingIgnored")
    assert warnings(rows, **data, ignoreColumns=[list(rows[0])[-1].upper()]) == ""


@pytest.mark.parametrize(
    ("template", "rows", "data"),
    [
        (NO_SYSTEM, sums(4), {"systemPrompt": "Be so"}),
        (NO_SYSTEM, beside(chats(), system="Be so"), {}),
        (REFUSES_SYSTEM, beside(sums(4), system="Be so"), {}),
    ],
)
def test_a_system_prompt_that_the_template_drops_is_refused(
    refusal, tmp_path, template, rows, data
):
    model = with_template(tmp_path, template)
    for found in (
        refusal(rows, model=model, **data),
        refused(lambda: plan_of(inference_run(tmp_path, model, rows, data))),
    ):
        assert found.startswith("TemplateDropsMessage: The model's chat template has no place")
        assert "data.chatTemplate" in found


def test_reasoning_that_would_become_the_final_answer_is_refused(refusal, tmp_path):
    final = tiny.CHATML.replace("+ m.content", "+ 'Final: ' * (m.role == 'assistant') + m.content")
    rows = chats(content="<think>Hm.</think>So.")
    assert refusal(rows, model=with_template(tmp_path, final)).startswith("ReasoningAsText")


def test_a_system_prompt_that_the_template_only_changes_is_counted(prepare, tmp_path):
    template = tiny.CHATML.replace("+ m.content", "+ m.content.replace('/quiet', '')")
    model, rows, data = with_template(tmp_path, template), sums(4), {"systemPrompt": "So /quiet"}
    prepared = prepare(rows, model=model, **data).data
    assert (prepared.summary.train_rows, prepared.summary.incomplete_rows) == (4, 4)
    for found in (
        prepared.warnings,
        check_inference(inference_run(tmp_path, model, rows, data), 0).warnings,
    ):
        assert (
            "TemplateDropsMessage: The model's chat template drops or changes the system"
            in said(found)
        )


@pytest.mark.parametrize(
    ("names", "pooled"),
    [
        (["train.jsonl", "validation.jsonl", "test.jsonl"], True),
        (["training_data_train.jsonl", "training_data_testset.jsonl"], True),
        (["train/0.jsonl", "dev/0.jsonl"], True),
        (["train-0.jsonl", "train-1.jsonl", "contest.jsonl"], False),
    ],
)
def test_a_folder_that_pools_its_splits_is_refused(refusal, tmp_path, tiny_model, names, pooled):
    for name in names:
        (file := tmp_path / "test-data" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(jsonl(sums(2)))
    source = {"uri": "test-data"}
    assert ("SplitsPooled" in refusal([], train=source)) == pooled
    scored = {"input": source, "columns": {"reference": "completion"}}
    found = refused(
        lambda: plan_of(
            inference_run(tmp_path, tiny_model, None, scored, output={"runId": "scored"})
        )
    )
    assert ("SplitsPooled" in found) == pooled
    plan = plan_of(inference_run(tmp_path, tiny_model, None, {"input": source}))
    assert ("SplitsPooled" in said(plan.warnings)) == pooled


@pytest.mark.parametrize(
    ("names", "stops"),
    [
        (["tickets", "test"], True),
        (["a", "b", "c", "validation/0"], True),
        (["billing", "dev-tools", "login", "refunds", "unit-testing"], False),
    ],
)
def test_a_split_is_told_from_a_subject(refusal, tmp_path, names, stops):
    for name in names:
        (file := tmp_path / "rows" / f"{name}.jsonl").parent.mkdir(parents=True, exist_ok=True)
        file.write_text(jsonl(sums(2)))
    assert refusal([], train={"uri": "rows"}).startswith("SplitsPooled") == stops


@pytest.mark.parametrize(
    ("lines", "swallowed"),
    [
        (['"No|a', "fine|b", 'yes"|c'], True),
        (['x|"5 ft', "fine|b", 'y|6"'], True),
        (['x|"Dear Ann', 'thanks, and bye"'], False),
        (['x|"if a:', '|return"'], False),
    ],
)
@pytest.mark.parametrize("delimiter", ["\t", ","])
def test_quotes_that_swallow_rows_are_refused(
    refusal, warnings, tmp_path, tiny_model, lines, swallowed, delimiter
):
    content = "\n".join(["prompt|completion", *lines, "last|d"]).replace("|", delimiter).encode()
    found = refusal(content, "a.csv")
    assert (found.startswith("QuotedRows") and found.endswith("a.csv, line 2)")) == swallowed
    found = refused(lambda: plan_of(inference_run(tmp_path, tiny_model, content, file="a.csv")))
    assert ("QuotedRows" in found) == swallowed
    assert warnings(content, "a.csv", train={"uri": "a.csv", "csv": {"multiline": True}}) == ""


def test_an_answer_in_its_prompt_is_refused_unless_copying_is_asked_for(refusal, warnings):
    data = {"promptTemplate": "{prompt} {Completion}"}
    assert refusal(sums(4), **data).startswith("AnswerInPrompt")
    assert warnings(sums(4), **data, completionTemplate="{completion}") == ""


def test_most_rows_are_cut_only_at_a_length_that_is_set(refusal):
    rows = beside(sums(3), completion="so " * 3000)
    assert refusal(rows).startswith("RowsTruncated: 3 of 3 rows")


def test_a_run_that_has_begun_goes_on_with_a_warning(tmp_path, tiny_model):
    rows, steps = rated(sums(9), column="score"), {"maxSteps": 2}
    begun = local_run(tmp_path, tiny_model, rows, {"ignoreColumns": ["score"]}, training=steps)
    first, _ = train(task := start(begun))
    (task.directory / "data").remove()
    again = start(
        begun.replace(spec=begun.spec.replace(data=begun.spec.data.replace(ignore_columns=[])))
    )
    assert said(again.data.warnings).startswith("RatingIgnored")
    assert train(again)[0].metrics.eval_loss == first.metrics.eval_loss


@pytest.mark.parametrize(
    ("rows", "data", "words"),
    [
        ([*sums(1), *beside(sums(9)[1:], completion="so " * 99)], {}, "RowsTruncated: 8 of 9 rows"),
        ([*sums(1), *beside(sums(9)[1:], completion="")], {}, "RowsDropped: 8 of 9 rows"),
        ([*sums(4), sums(2)[1] | {"completion": "no"}], {}, "line 2 and line 5"),
        (sums(4), {"test": {"uri": "train.jsonl", "limit": 1}}, "EvalOverlap: 1 eval or test"),
    ],
)
def test_what_harms_training_is_warned_of(warnings, rows, data, words):
    [line] = warnings(rows, maxLength=64, **data).splitlines()
    assert words in line


def test_inference_prompts_with_system_and_history_and_names_what_it_leaves_out(
    prepare, tmp_path, tiny_model
):
    rows = beside(sums(1), system="Be so", history=[["a", "b"]], context="A page.", label="x")
    [(ids, supervised, *_)] = sets_of(prepare(rows, **NAMED)).train.sequences()
    unnamed = inference_run(tmp_path / "unnamed", tiny_model, rows)
    assert refused(lambda: plan_of(unnamed)).startswith('UnusedColumn: The column "context"')
    run = inference_run(tmp_path, tiny_model, rows, NAMED)
    assert prompts(run) == [ids[: len(ids) - supervised[::-1].index(False)]]
    assert "Be so<|end|>\n<|start|>user\na" in load_tokenizer(tiny_model, "").decode(ids)
    [warning] = drive_without_ray(run)[-1].results.warnings
    assert warning.message.startswith('The column "context" is not part of the prompt')


SEARCH = {"search": {"space": {"lora.rank": {"choice": [1, 2]}}, "trials": 5}}


@pytest.mark.parametrize("search", [{}, SEARCH], ids=["job", "sweep"])
def test_check_and_the_job_report_the_same_warnings(tmp_path, tiny_model, search):
    run = local_run(tmp_path, tiny_model, beside(sums(9), context="A page."), NAMED, **search)
    reported = drive_without_ray(run)[-1].results.to_json()["warnings"]
    assert {each["reason"] for each in reported} == {
        "UnusedColumn",
        *["SearchLimited"] * bool(search),
    }
    assert drive_without_ray(run)[-1].results.to_json()["warnings"] == reported  # from the store

    data = {"train": {"uri": "train.jsonl"}} | NAMED
    file = write_manifest(tmp_path, manifest(model={"uri": str(tiny_model)}, data=data, **search))
    command = ["check", "-f", str(file), "--workdir", str(tmp_path / "work")]
    if search:
        [item] = json.loads(CliRunner().invoke(app, [*command, "-o", "json"]).stdout)["items"]
        assert item["status"]["warnings"] == reported
    else:
        last = CliRunner().invoke(app, command).stdout.splitlines()[-1]
        assert last == f"Warning (UnusedColumn): {reported[0]['message']}"
