"""`baseline.endpoint` and `baseline.column`, under the rules of every verdict."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.endpoint import chat_server, completion, error, last_message
from support.grpo import grpo_run
from support.inference import inference_run
from support.manifests import jsonl
from support.scoring import BRIEFLY, ended, gated_run, labelled
from tunewright_api.spec.evaluation import Requirement
from tunewright_api.spec.rewards import EnvironmentSpec
from tunewright_trainer.errors import JobError
from tunewright_trainer.evaluation.comparing import ensure_text_suffices

ROWS = [{"prompt": str(n), "right": str(n)} for n in range(40)]
BEATS = {"metric": "exactMatch", "beatsBaseline": True}
CALL = {"name": "weather", "arguments": {"at": "Oslo"}}
API_CALL = {"type": "function", "function": CALL | {"arguments": json.dumps(CALL["arguments"])}}


@pytest.fixture
def perfect():
    with chat_server() as server:
        yield server


def compared(folder, own, baseline, rows=ROWS, data=None, generation=None, **evaluation):
    evaluation = {"metrics": ["exactMatch"], "require": [BEATS], "baseline": baseline} | evaluation
    data, model = {"columns": {"reference": "right"}} | (data or {}), {"endpoint": own.endpoint()}
    run = inference_run(folder, model, rows, data, generation, evaluation=evaluation)
    return ended(run.replace(without_ray=True))


def recorded(*cells):
    """The rows without one of these have the right answer."""
    old = [*cells, *(row["right"] for row in ROWS[len(cells) :])]
    return [row | {"old": cell} for row, cell in zip(ROWS, old, strict=True)]


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        ("wrong", "Passed"),
        (completion("wrong", "length"), "Passed"),
        (completion("", "length", reasoning_content="Hm"), "Inconclusive"),
        (completion(None, refusal="No."), "Inconclusive"),
        (completion("x", "content_filter"), "Inconclusive"),
        (completion(None), "Inconclusive"),
        (completion("<think>Hm"), "Inconclusive"),
        (error(400, "too long"), "Inconclusive"),
    ],
)
def test_only_a_wrong_answer_of_a_hosted_baseline_is_a_gain(tmp_path, perfect, reply, outcome):
    with chat_server(lambda b: reply if 0 < int(last_message(b)) < 20 else last_message(b)) as old:
        results = compared(tmp_path, perfect, {"endpoint": old.endpoint(model="old")}).results
    assert (results.verdict.outcome, results.scores["exactMatch"].baseline) == (outcome, 21 / 40)
    assert (len(old.requests), results.verdict.baseline) == (40, "old (hosted)")
    assert results.usage.keys() == {"hosted", "old"}


def test_a_cut_choice_of_a_hosted_baseline_may_have_been_right(tmp_path, perfect):
    choices = {"choices": [row["right"] for row in ROWS]}
    with chat_server(lambda _: completion('{"answer": "', "length")) as old:
        report = compared(tmp_path, perfect, {"endpoint": old.endpoint()}, generation=choices)
    assert report.failure.reason == "GateInconclusive"


def test_a_changed_scorer_scores_again_and_pays_nothing(tmp_path, perfect):
    custom = [{"name": "own", "uri": "own.py"}]
    with chat_server(lambda _: "wrong") as old:
        for value in (1, 2):
            (tmp_path / "own.py").write_text(
                f"def score(prediction, reference, row): return {value}"
            )
            report = compared(tmp_path, perfect, {"endpoint": old.endpoint()}, custom=custom)
            assert report.results.scores["own"].baseline == value
    assert (len(old.requests), len(perfect.requests)) == (40, 40)


@pytest.mark.parametrize(
    ("cell", "outcome"),
    [
        ("wrong", "Passed"),
        (completion("wrong")[2], "Passed"),
        ("", "Inconclusive"),
        (None, "Inconclusive"),
        (completion("wro", "length")[2], "Inconclusive"),
        (json.dumps(completion(None, refusal="No.")[2]), "Inconclusive"),
        (error(500)[2], "Inconclusive"),
    ],
)
def test_only_a_wrong_recorded_answer_is_a_gain(tmp_path, perfect, cell, outcome):
    results = compared(tmp_path, perfect, {"column": "old"}, recorded(*[cell] * 15)).results
    assert (results.verdict.outcome, results.scores["exactMatch"].baseline) == (outcome, 25 / 40)
    assert ("BaselineUnanswered" in str(results.warnings)) == (outcome == "Inconclusive")
    assert {json.dumps(each["messages"]) for each in perfect.requests} == {
        json.dumps([{"role": "user", "content": row["prompt"]}]) for row in ROWS
    }


def test_recorded_calls_are_read_in_any_spelling(tmp_path, perfect):
    message = {"role": "assistant", "content": None, "tool_calls": [API_CALL]}
    cells = [CALL, [API_CALL], json.dumps([CALL]), message, {"tool_calls": [API_CALL]}, "No call."]
    rows = [{"prompt": str(n), "right": [CALL], "old": cell} for n, cell in enumerate(cells)]
    report = compared(tmp_path, perfect, {"column": "old"}, rows, metrics=["toolCalls"], require=[])
    assert report.results.scores["toolCalls"].baseline == pytest.approx(5 / 6)


def test_a_recorded_prediction_is_read_with_its_calls_and_its_end(tmp_path, perfect):
    old = [("", "stop", [API_CALL]), ("I wi", "length", None), ("No call.", "stop", None)]
    names = "old_prediction", "old_finish_reason", "old_tool_calls"
    rows = [
        {"prompt": str(n), "right": [CALL], **dict(zip(names, cells, strict=True))}
        for n, cells in enumerate(old)
    ]
    report = compared(
        tmp_path, perfect, {"column": names[0]}, rows, metrics=["toolCalls"], require=[]
    )
    score = report.results.scores["toolCalls"]
    assert (round(score.baseline * 3, 3), score.undecided_baseline_rows) == (1, 1)


def test_a_recorded_number_keeps_its_spelling(tmp_path, perfect):
    rows = b'{"prompt": "a", "right": 1.50, "old": 1.50}\n'
    report = compared(tmp_path, perfect, {"column": "old"}, rows, require=[])
    assert report.results.scores["exactMatch"].baseline == 1


@pytest.mark.parametrize(
    ("column", "rows", "data", "message"),
    [
        ("odl", recorded(), {}, "have only prompt, right, old"),
        ("old", recorded(*[""] * 21), {}, "no answer in 21 of the 40"),
        ("old", recorded(), {"promptTemplate": "{prompt} {Old}"}, "a part of the prompt"),
        ("system", [row | {"system": "1"} for row in ROWS], {}, "a part of the prompt"),
        ("right", ROWS, {}, "the reference"),
    ],
)
def test_an_unfit_column_is_refused_before_any_request(
    tmp_path, perfect, column, rows, data, message
):
    assert message in compared(tmp_path, perfect, {"column": column}, rows, data).failure.message
    assert perfect.requests == []


def test_the_template_of_the_test_rows_cannot_show_the_column_either(tmp_path, tiny_model):
    rows = [row | {"old": "yes"} for row in labelled(12)]
    data = {"test": {"uri": "test-uid-1.jsonl", "promptTemplate": "{prompt} {old}"}}
    (tmp_path / "test-uid-1.jsonl").write_text(jsonl(rows[8:]))
    run = gated_run(
        tmp_path, tiny_model, rows[:8], data=data, evaluation={"baseline": {"column": "old"}}
    )
    assert "a part of the prompt" in ended(run).failure.message


@pytest.mark.slow
@pytest.mark.parametrize("field", ["column", "endpoint"])
def test_a_baseline_without_rollouts_is_compared_only_by_text(tmp_path, tiny_model, perfect, field):
    baseline = {field: "old" if field == "column" else perfect.endpoint()}
    evaluation = {"metrics": ["exactMatch"], "baseline": baseline, "generation": BRIEFLY}
    rows = [{"prompt": str(n), "completion": str(n), "old": str(n)} for n in range(12)]
    sections = {"data": {"evalRows": 4}, "rows": rows, "evaluation": evaluation}
    run = grpo_run(tmp_path, tiny_model, training={"maxSteps": 1}, **sections)
    gated = run.spec.evaluation.replace(require=[Requirement(metric="reward", max_drop=0)])
    failure = ended(run.replace(spec=run.spec.replace(evaluation=gated))).failure
    assert f"baseline.{field} earns no rewards" in failure.message
    acting = run.spec.replace(environment=EnvironmentSpec(uri="shop.py"))
    with pytest.raises(JobError, match="cannot act in the environment"):
        ensure_text_suffices(acting, field)
    assert perfect.requests == []
    report = ended(run.replace(without_ray=True))
    assert (report.succeeded, report.results.scores["exactMatch"].baseline) == (True, 1)


@pytest.mark.slow
def test_a_hosted_baseline_is_tried_before_training_and_paid_once(tmp_path, tiny_model):
    rows, brief = labelled(72), {"maxSteps": 1}
    with chat_server(lambda _: error(404, "no such model")) as old:
        baseline = {"baseline": {"endpoint": old.endpoint()}}
        gates, data = [{"maxDrop": 0.9}], {"systemPrompt": "Be brief."}
        run = gated_run(
            tmp_path,
            tiny_model,
            rows[:32],
            rows[32:],
            gates,
            data=data,
            evaluation=baseline,
            training=brief,
        )
        assert (ended(run).failure.reason, len(old.requests)) == ("EndpointRefused", 1)
        assert not list(tmp_path.rglob("checkpoints"))
        old.respond = lambda body: "yes" if body["messages"][0]["content"] == "Be brief." else "?"
        results = ended(run).results
    assert (results.scores["exactMatch"].baseline, results.verdict.outcome) == (0.5, "Passed")
    assert (len(old.requests), results.usage["hosted"].requests) == (41, 40)


@pytest.mark.slow
def test_recorded_answers_stay_with_their_rows_when_seen_ones_are_left_out(tmp_path, tiny_model):
    rows = labelled(72)
    test = [row | {"old": row["completion"] if n >= 32 else "?"} for n, row in enumerate(rows)]
    pq.write_table(pa.Table.from_pylist(test[20:]), tmp_path / "test.parquet")
    sections = {"evaluation": {"baseline": {"column": "old"}}, "training": {"maxSteps": 1}}
    data = {"test": {"uri": "test.parquet"}, "evalRows": None, "evalFraction": 0}
    run = gated_run(
        tmp_path, tiny_model, rows[:32], None, [{"maxDrop": 0.1}], data=data, **sections
    )
    results = ended(run).results
    assert (results.scores["exactMatch"].baseline, results.evidence.rows) == (1, 40)
    assert (results.verdict.outcome, results.verdict.baseline) == ("Failed", "the column old")


def said(text):
    return {"role": "assistant", "content": text}


def of_a_batch(reply):
    return {
        "custom_id": "1",
        "response": {"status_code": reply[0], "body": reply[2]},
        "error": None,
    }


def test_a_recorded_answer_is_found_in_any_wrapping(tmp_path, perfect):
    asked = {"role": "user", "content": "Which?"}
    wrappings = [
        lambda text: of_a_batch(completion(text)),
        lambda text: repr(said(text) | {"refusal": None}),
        lambda text: [{"type": "text", "text": text}],
        lambda text: {"messages": [asked, said("earlier"), asked, said(text)]},
        lambda text: json.dumps([asked, said(text)]),
        lambda text: completion(text)[2]["choices"],
        lambda text: f"Let me see.\n</think>\n\n{text}",
    ]
    rows = recorded(*(wrap(str(n)) for n, wrap in enumerate(wrappings)))
    assert (
        compared(tmp_path, perfect, {"column": "old"}, rows).results.scores["exactMatch"].baseline
        == 1
    )


def test_a_cell_that_cannot_be_read_is_no_wrong_answer(tmp_path, perfect):
    cells = [
        of_a_batch(error(500)),
        of_a_batch(completion("1", "length")),
        {"output": [said([{"type": "refusal", "refusal": "No."}])]},
        {"error": "timeout"},
        {"content": "4"},
        ["5"],
        "ChatCompletionMessage(content='6', role='assistant')",
        "{'answer': 7}",
        *("nan", "NULL", "<think>Let me"),
    ]
    results = compared(tmp_path, perfect, {"column": "old"}, recorded(*cells)).results
    assert results.scores["exactMatch"].undecided_baseline_rows == len(cells)


def test_an_error_that_is_recorded_as_prose_is_no_wrong_answer(tmp_path, perfect):
    failures = [
        *("Error: rate limit exceeded", "Request timed out", "ERROR", "[ERROR] no reply"),
        *("Error code: 429 - {'error': 'slow down'}", "openai.APITimeoutError: Request timed out."),
        *("Connection error.", "503 Service Unavailable", "HTTP 429: Too Many Requests", "timeout"),
        *("Rate limit reached for gpt-4o", "An error occurred (ThrottlingException) when calling"),
        *("API call failed: overloaded", "Traceback (most recent call last):\n  File"),
        *("Internal Server Error", "You exceeded your current quota, please check your plan."),
    ]
    answers = [
        *("Your request timed out, so try again.", "Error-correcting codes", "Terror: a novel"),
        *("503", "Errors happen.", "Timeout values are in seconds.", "ValueError is raised."),
    ]
    compared(tmp_path, perfect, {"column": "old"}, recorded(*failures, *answers))
    [file] = tmp_path.rglob("evaluation/predictions/*.parquet")
    given = pq.read_table(file)["baseline_prediction"].to_pylist()
    assert given[: len(failures) + len(answers)] == [None] * len(failures) + answers


def test_an_error_is_an_answer_where_the_task_has_such_answers(tmp_path, perfect):
    pairs = [("error", "Error"), ("info", "ERROR"), ("Error: no date", "Error: no name")]
    rows = [{"prompt": a, "right": a, "old": b} for a, b in [*pairs, ("warning", "Timeout")]]
    generation = {"choices": [*(row["right"] for row in rows), "timeout"], "maxFailedRows": 4}
    report = compared(tmp_path, perfect, {"column": "old"}, rows, None, generation, require=[])
    assert not report.results.scores["exactMatch"].undecided_baseline_rows


def test_json_and_none_are_answers_where_the_references_are_such(tmp_path, perfect):
    pairs = [('{"a": 1}', {"a": 2}), ("none", "x"), ("x", "None"), (json.dumps(said("a")),) * 2]
    rows = [{"prompt": str(n), "right": a, "old": b} for n, (a, b) in enumerate(pairs)]
    report = compared(tmp_path, perfect, {"column": "old"}, rows, require=[])
    score = report.results.scores["exactMatch"]
    assert (score.baseline, score.undecided_baseline_rows or 0) == (1 / 4, 0)


def test_a_recorded_prediction_keeps_its_text_whatever_its_calls(tmp_path, perfect):
    calls = ["[]", "null", "", [API_CALL], repr([API_CALL])]
    rows = [
        {"prompt": str(n), "right": "a", "old_prediction": "a", "old_tool_calls": cell}
        for n, cell in enumerate(calls)
    ]
    report = compared(tmp_path, perfect, {"column": "old_prediction"}, rows, require=[])
    assert report.results.scores["exactMatch"].baseline == 1


def test_a_column_that_the_test_file_has_as_its_reference_is_refused(tmp_path, tiny_model):
    rows = labelled(12)
    test = [{"prompt": row["prompt"], "response": "old", "gold": "yes"} for row in rows[8:]]
    baseline = {"baseline": {"column": "response"}}
    run = gated_run(tmp_path, tiny_model, rows[:8], test, evaluation=baseline)
    assert "read as the reference" in ended(run).failure.message


def test_a_hosted_baselines_reasoning_is_not_its_answer(tmp_path, perfect):
    with chat_server(lambda body: f"Let me see.\n</think>\n\n{last_message(body)}") as old:
        results = compared(tmp_path, perfect, {"endpoint": old.endpoint()}).results
    assert results.scores["exactMatch"].baseline == 1


def test_a_retry_asks_the_baseline_only_for_the_rows_that_left_the_gate_open(tmp_path, perfect):
    def respond(body):
        row = int(last_message(body))
        return completion("", "abort") if row >= 20 else str(row)

    with chat_server(respond) as old:
        baseline = {"endpoint": old.endpoint()}
        assert compared(tmp_path, perfect, baseline).failure.reason == "GateInconclusive"
        old.respond, old.requests = lambda _: "wrong", []
        results = compared(tmp_path, perfect, baseline).results
    assert (results.verdict.outcome, len(old.requests), len(perfect.requests)) == ("Passed", 20, 40)
    assert "BaselineUnanswered" not in str(results.warnings)


def test_sampled_rows_that_move_up_are_not_paid_again(tmp_path, perfect):
    rows, sampling = [ROWS[0], *ROWS], {"temperature": 1}
    with chat_server(lambda _: "wrong") as old:
        for gates in ([], [BEATS]):  # which leaves the repeated row out
            baseline = {"endpoint": old.endpoint()}
            report = compared(tmp_path, perfect, baseline, rows, None, sampling, require=gates)
    assert report.results.verdict.rows == 40
    assert len({each["seed"] for each in old.requests}) == len(old.requests) == 41
