"""A BatchInference of `model.endpoint`, against a server on loopback."""

import json
import os
import subprocess
import threading
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from pydantic import TypeAdapter
from typer.testing import CliRunner

import tunewright
from support.command import run_command, run_locally, write_manifest
from support.endpoint import (
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    chat_server,
    completion,
    error,
    last_message,
)
from support.inference import column, inference_run, read
from support.kubectl import eventually
from support.manifests import jsonl, manifest
from support.scoring import ended
from tunewright.main import app
from tunewright_api.resource import InvalidResourceError
from tunewright_api.spec.data import Data
from tunewright_trainer.data.formats.chunks import SampleReader
from tunewright_trainer.data.formats.teacher import Teacher
from tunewright_trainer.data.sources.listing import list_files
from tunewright_trainer.storage.location import Location

WEATHER = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}
CALL = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": '{"at": "Å"}'}}
CALLED = {"name": "weather", "arguments": {"at": "Å"}}
OPENAI = TypeAdapter(CompletionCreateParamsNonStreaming)


def numbered(count):
    return [{"prompt": str(n)} for n in range(count)]


def hosted(folder, server, rows, endpoint=None, **sections):
    model = {"endpoint": server.endpoint(**endpoint or {})}
    return inference_run(folder, model, rows, **sections).replace(without_ray=True)


def answered(folder, respond, rows, generation=None, **sections):
    """The output's rows, and the requests."""
    generation = {"maxFailedRows": "100%"} | (generation or {})
    with chat_server(respond) as server:
        report = ended(
            hosted(folder, server, rows, {"concurrency": 1}, generation=generation, **sections)
        )
    assert report.succeeded, report.failure
    for body in server.requests:
        checked = OPENAI.validate_python(body)
        assert checked.keys() == body.keys()
        assert len([*checked["messages"], *checked.get("tools", ())]) >= len(body["messages"])
    return read(report.results.output_uri), server.requests


def test_rows_are_answered_scored_and_counted(tmp_path):
    rows = [{"prompt": str(n), "right": str(n if n % 2 else -1)} for n in range(300)]
    with chat_server() as server:
        data = {"columns": {"reference": "right"}, "systemPrompt": "Repeat."}
        run = hosted(tmp_path, server, rows, data=data, evaluation={"metrics": ["exactMatch"]})
        results = ended(run).results
        assert ended(run).reused
    assert column(read(results.output_uri)) == column(rows, "prompt")
    assert results.scores["exactMatch"].value == 0.5
    tokens = {"inputTokens": 300 * INPUT_TOKENS, "outputTokens": 300 * OUTPUT_TOKENS}
    assert results.usage["hosted"].to_json() == {"requests": 300} | tokens
    assert len(server.requests) == 300
    assert server.requests[0] == {
        "model": "hosted",
        "messages": [{"role": "system", "content": "Repeat."}, {"role": "user", "content": "0"}],
        "max_tokens": 6,
        "temperature": 0,
    }
    assert len(list(Path(results.run_uri).glob("requests/*/*"))) == 1


def test_equal_prompts_are_sampled_each_with_its_own_seed(tmp_path):
    rows, _ = answered(tmp_path, lambda b: str(b["seed"]), [{"text": "a"}] * 3, {"temperature": 1})
    assert column(rows) == ["42", "43", "44"]


def test_a_chat_goes_through_the_apis_own_fields(tmp_path):
    image = {
        "type": "image_url",
        "image_url": {"url": "data:image/png;base64,AA==", "detail": "low"},
    }
    said = [
        {"role": "user", "content": [{"type": "text", "text": "Where?"}, image]},
        {"role": "assistant", "content": "", "tool_calls": [CALL]},
        {"role": "tool", "content": "rain", "tool_call_id": "c1"},
    ]
    files = [{"role": "user", "content": [{"type": "image", "image": "cat.png"}]}]
    rows = [
        {"messages": [*said, {"role": "assistant", "content": "Wet."}], "tools": [WEATHER]},
        {"messages": files},
    ]
    settings = {"data": {"columns": {"reference": "messages"}}}
    with chat_server(lambda _: completion("Wet.", reasoning_content="It rains.")) as server:
        settings |= {"evaluation": {"metrics": ["exactMatch"]}, "generation": {"maxFailedRows": 1}}
        results = ended(hosted(tmp_path, server, rows, **settings)).results
    [body], (first, second) = server.requests, read(results.output_uri)
    assert (body["messages"], body["tools"], len(body)) == (said, [WEATHER], 5)
    assert first["reasoning"] == "It rains."
    assert (results.scores["exactMatch"].value, results.scores["exactMatch"].rows) == (1, 1)
    assert 'the image "cat.png" is not in' in second["error"]


@pytest.mark.parametrize("kind", ["parquet", "jsonl", "csv"])
@pytest.mark.parametrize("as_chat", [True, False])
def test_a_student_learns_the_text_reasoning_and_calls_of_a_hosted_teacher(tmp_path, kind, as_chat):
    replies = [
        completion("=1+1"),
        completion("Two.", reasoning_content="Add."),
        completion("I ask the weather.", "tool_calls", tool_calls=[CALL]),
        completion("Tw", "length"),
        completion(None, refusal="No."),
    ]
    asked = [
        {"messages": [{"role": "user", "content": row["prompt"]}]} if as_chat else row
        for row in numbered(5)
    ]
    with chat_server(lambda body: replies[int(last_message(body))]) as server:
        rows = [row | {"tools": [WEATHER]} for row in asked]
        run = hosted(
            tmp_path, server, rows, output={"format": kind}, generation={"maxFailedRows": 1}
        )
        uri = ended(run).results.output_uri
    teacher, data = Teacher.of(Location.of(uri, run), Data(train={"uri": uri}))
    reader = SampleReader(data, data.train, list_files(data.train, "train", run), teacher)
    samples = [e.sample for chunk in reader.chunks(reader.first().layout) for e in chunk.entries]
    plain, reasoned, calling = (each.messages[-1] for each in samples[:3])
    assert plain["content"] == "=1+1"
    assert reasoned["content"].endswith("Two.")
    assert "Add." in reasoned.get("reasoning", reasoned["content"])
    assert [call["function"] for call in calling["tool_calls"]] == [CALLED]
    assert [str(each).split("answer ")[-1] for each in samples[3:]] == ["was cut short", "failed"]


def test_choices_are_asked_as_a_schema_and_checked(tmp_path):
    replies = ['{"answer": "no"}', " yes\n", "maybe", completion('{"answer": "y', "length")]
    respond, choices = (lambda body: replies[int(last_message(body))]), {"choices": ["yes", "no"]}
    rows, [body, *_] = answered(tmp_path, respond, numbered(4), choices)
    asked = body["response_format"]["json_schema"]
    assert (asked["strict"], asked["schema"]["properties"]["answer"]["enum"]) == (
        True,
        ["yes", "no"],
    )
    assert column(rows) == ["no", "yes", None, ""]
    assert column(rows, "finish_reason") == ["stop", "stop", "error", "length"]


def test_an_answer_is_held_to_the_schema_and_the_stop_strings(tmp_path):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    prompts = [{"prompt": each} for each in ('{"n": 1}', '{"n": "1"}', "Sure!")]
    rows, [body, *_] = answered(tmp_path / "a", last_message, prompts, {"jsonSchema": schema})
    assert body["response_format"]["json_schema"] == {
        "name": "answer",
        "schema": schema,
        "strict": False,
    }
    assert column(rows) == ['{"n": 1}', None, None]
    assert "'integer'" in rows[1]["error"]
    rows, [body] = answered(tmp_path / "b", last_message, [{"prompt": "xye"}], {"stop": [*"abcde"]})
    assert (column(rows), body["stop"]) == (["xy"], [*"abcd"])


def test_a_schema_fetches_no_reference(tmp_path):
    with chat_server(lambda _: "{}") as server:
        schema = {"jsonSchema": {"$ref": f"{server.url}/schema.json"}}
        failure = ended(hosted(tmp_path, server, numbered(1), generation=schema)).failure
    assert "is not within it" in failure.message


def test_a_parquet_file_and_a_batch_request_file_are_read(tmp_path):
    pq.write_table(pa.Table.from_pylist(numbered(2)), tmp_path / "in.parquet")
    assert column(answered(tmp_path, last_message, None, file="in.parquet")[0]) == ["0", "1"]
    body = {"model": "other", "messages": [{"role": "user", "content": "a"}]}
    rows, [sent] = answered(tmp_path / "b", last_message, [{"custom_id": "1", "body": body}])
    assert (column(rows), sent["model"]) == (["a"], "hosted")


def test_after_the_quota_is_raised_only_the_rest_is_paid_for(tmp_path):
    spent = error(429, code="insufficient_quota")
    with chat_server(lambda body: spent if server.requests[45:] else last_message(body)) as server:
        first = hosted(tmp_path, server, numbered(60), {"concurrency": 1}, output={"runId": "a"})
        report = ended(first)
        assert (report.failure.reason, len(server.requests)) == ("EndpointRefused", 46)
        assert report.results.usage["hosted"].requests == 45
        server.respond, server.requests = last_message, []
        results = ended(hosted(tmp_path, server, None, output={"runId": "a"})).results
    assert (len(server.requests), results.usage["hosted"].requests) == (15, 60)
    assert column(read(results.output_uri)) == column(numbered(60), "prompt")


def test_a_job_that_allows_more_failed_rows_pays_for_no_row_again(tmp_path):
    def run(rows, most):
        return hosted(tmp_path, server, rows, generation={"maxFailedRows": most})

    def respond(body):
        return error(400, "too long") if last_message(body) in "78" else last_message(body)

    with chat_server(respond) as server:
        assert ended(first := run(numbered(10), 1)).failure.reason == "TooManyFailedRows"
        assert (again := run(None, 2)).identity == first.identity
        assert (ended(again).results.rows.succeeded, len(server.requests)) == (8, 10)
        assert ended(first).failure.reason == "TooManyFailedRows"
    own = (inference_run(tmp_path, tmp_path, None, None, {"maxFailedRows": n}) for n in (1, 2))
    assert len({each.identity for each in own}) == 2


@pytest.mark.parametrize(
    "fault", [error(504), (200, {}, {"error": {"code": 502}}), completion("", "abort")]
)
def test_a_run_goes_on_after_an_outage_that_lets_short_requests_through(tmp_path, fault):
    def respond(body):
        return fault if last_message(body) in ("7", "8", "9") else last_message(body)

    with chat_server(respond) as server:
        run = hosted(tmp_path, server, numbered(10), {"concurrency": 1})
        assert ended(run).failure.reason == "EndpointUnavailable"
        server.respond, server.requests = last_message, []
        results = ended(run).results
    assert sorted(map(last_message, server.requests)) == [*"789"]
    assert column(read(results.output_uri)) == [*"0123456789"]


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"data": {"maxLength": 9}}, "data.maxLength does not apply"),
        ({"generation": {"choices": ["a"], "probabilities": True}}, "probabilities does not apply"),
        ({"compute": {"gpusPerWorker": 1}}, "gpusPerWorker does not apply"),
        ({"compute": {"workers": 2}}, "raise its concurrency"),
        ({"endpoint": {"apiKeyEnv": "sk-abc"}}, "never the key itself"),
        ({"endpoint": {"url": "https://me:secret@host/v1"}}, "no password"),
        ({"endpoint": {"url": "https://host/v1/chat/completions"}}, "the base URL"),
    ],
)
def test_what_an_endpoint_cannot_do_is_refused_by_name(tmp_path, sections, message):
    with chat_server() as server, pytest.raises(InvalidResourceError, match=message):
        hosted(tmp_path, server, [], **sections)


def document(folder, server, rows, **endpoint):
    (folder / "in.jsonl").write_text(jsonl(rows))
    model, data = {"endpoint": server.endpoint(**endpoint)}, {"input": {"uri": "in.jsonl"}}
    return manifest(model=model, data=data, output=None)


@pytest.mark.slow
def test_a_check_and_a_smoke_test_send_nothing_and_say_so(tmp_path, capsys):
    with chat_server() as server:
        file = write_manifest(tmp_path, document(tmp_path, server, numbered(3), apiKeyEnv="ABSENT"))
        options = {"workdir": tmp_path / "work", "in_process": True, "progress": True}
        [checked] = tunewright.check(file, **options)
        tunewright.smoke(file, **options)
    assert last_message(json.loads(checked.status.preview[0].context)) == "0"
    said = " ".join(capsys.readouterr().err.split())
    assert said.count("Nothing is sent now") == said.count("ABSENT, which is not set here") == 2
    assert server.requests == []


@pytest.mark.slow
def test_the_commands_show_a_run_that_has_no_model(tmp_path, monkeypatch):
    def said(*words):
        done = CliRunner().invoke(app, list(map(str, words)))
        assert done.exit_code == 0, done.output
        return done.output

    monkeypatch.chdir(tmp_path)
    with chat_server() as server:
        file = write_manifest(tmp_path, document(tmp_path, server, numbered(3)))
        assert '"content": "0"' in said("check", "-f", file)
        [job] = tunewright.run(file, in_process=True)
    assert "job" in said("runs")
    said("report", job.status.run_uri, "-o", "report.html")
    assert "hosted: 3 requests, 21 input and 9 output tokens" in Path("report.html").read_text()


@pytest.mark.slow
@pytest.mark.slowest
def test_a_kill_loses_only_the_requests_in_flight(tmp_path, monkeypatch):
    monkeypatch.setenv("TEACHER", key := "the-key-of-this-test-123")
    killed = threading.Event()

    def respond(body):
        if int(last_message(body)) >= 100:
            killed.wait(300)
        return error(400, f"Bad, {key}") if last_message(body) == "7" else last_message(body)

    with chat_server(respond) as server:
        job = document(tmp_path, server, numbered(150), apiKeyEnv="TEACHER", concurrency=4)
        write_manifest(tmp_path, job)
        with subprocess.Popen(run_command(tmp_path), start_new_session=True) as process:
            eventually(lambda: len(server.requests) == 104, 200)
            os.killpg(process.pid, 9)
        killed.set()
        status = run_locally(tmp_path, job)
    twice = {text for text, n in Counter(map(last_message, server.requests)).items() if n > 1}
    assert twice == {"100", "101", "102", "103"}
    assert (status["rows"]["succeeded"], status["usage"]["hosted"]["requests"]) == (149, 149)
    files = [each.read_bytes() for each in (tmp_path / "work").rglob("*") if each.is_file()]
    assert not any(key.encode() in each for each in files)
    assert read(status["outputUri"])[7]["error"] == "HTTP 400: Bad, ***"
