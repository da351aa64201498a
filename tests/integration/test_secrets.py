"""No secret is in any file, field or log line that a job writes."""

import json
import logging
from pathlib import Path

import pytest
from typer.testing import CliRunner

from support import tiny, web
from support.command import write_manifest
from support.manifests import jsonl, manifest, resource, sums
from support.training import KilledError, drive_without_ray, local_run, start, train
from tunewright.main import app
from tunewright_api.masking import MaskingFormatter, masked, unsigned
from tunewright_api.run import digest, identity, unsigned_identity
from tunewright_api.status import JobWarning, shorten
from tunewright_trainer.data.fingerprints import input_fingerprints
from tunewright_trainer.data.sources import web as downloads
from tunewright_trainer.errors import JobError
from tunewright_trainer.jobs.driver import drive
from tunewright_trainer.runtime.reporting import Reporter
from tunewright_trainer.storage.run_directory import RunDirectory

KEY = "hush-0123456789/abcdef"
SCORER = """
import os, sys
def score(prediction, reference, row):
    print("calling with", os.environ["JUDGE_API_KEY"], file=sys.stderr)
    raise PermissionError(f"{os.environ['JUDGE_API_KEY']} is refused")
"""


@pytest.fixture
def site(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("site")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate := web.self_signed(folder / "ca.pem")))
    monkeypatch.setenv("JUDGE_API_KEY", KEY)
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    monkeypatch.setattr(web.BaseHTTPRequestHandler, "log_message", lambda *_: None)
    downloads.list_files.cache_clear()

    def respond(request):
        return 200, {}, (tiny.CHATML if ".jinja" in request.path else jsonl(sums(12))).encode()

    with web.serving(respond, certificate) as url:
        yield url


def leaks(*folders):
    files = [file for folder in folders for file in Path(folder).rglob("*") if file.is_file()]
    assert files
    return [file for file in files if b"hush-" in file.read_bytes()]


def command(folder, *words, exit_code=0):
    done = CliRunner().invoke(app, [*map(str, words), "--workdir", str(folder / "work")])
    assert done.exit_code == exit_code, done.output
    return done


def run(folder, document, exit_code=0):
    file = write_manifest(folder, document)
    done = command(folder, "run", "-f", file, "-o", "json", exit_code=exit_code)
    status = json.loads(done.stdout)["items"][0]["status"]
    assert "hush-" not in json.dumps(status) + done.stderr
    return status


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (f"bad key {KEY}.", "bad key ***."),
        ("sent hush-0123456789%2Fabcdef", "sent ***"),
        ("with url: /a.csv?sig=abc&se=1 (refused)", "with url: /a.csv?*** (refused)"),
        ("postgres://me:pa55@db/x", "postgres://me:***@db/x"),
        ("{'Authorization': 'Bearer abcdefghij'}", "{'Authorization': 'Bearer ***'}"),
        ("authorization: bearer abcdefghij", "authorization: bearer ***"),
        ("sent Bearer eyJhbGci.eyJzdWIi", "sent Bearer ***"),
        ("sent Bearer abc-defghij", "sent Bearer ***"),
        ("sent Basic dXNlcjpwYXNzd29yZA==", "sent Basic ***"),
        ("https://0123456789abcdef0123@host/a", "https://***@host/a"),
        ("(for /a.csv?name=b(1).csv&sig=abc)", "(for /a.csv?***)"),
        ("with url: /a.csv?0123456789abcdef (refused)", "with url: /a.csv?*** (refused)"),
        ("Basic responsibilities for Bearer instruments.", None),
        ("No file matches s3://b/part-?/day=3/a.csv", None),
        ("What is x?y=3, or 100000 in /var/token", None),
    ],
)
def test_what_is_masked(monkeypatch, text, wanted):
    variables = {"judge_key": KEY, "MAX_TOKENS": "100000", "WEB_TOKEN_FILE": "/var/token"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    record = logging.makeLogRecord({"msg": "%s", "args": (text,)})
    found = masked(text), JobWarning.of("Any", text).message, MaskingFormatter().format(record)
    assert {*found, masked(masked(text))} == {wanted or text}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, KEY) for name in ("JUDGE_CREDENTIALS", "OPENAI_KEY_2", "MYSQL_PWD")),
        ("API_TOKENS", f"other-key,{KEY}"),
        ("JUDGE_KEYS", f"{KEY}, other-key"),
        ("JUDGE_AUTH", f"Bearer {KEY}"),
        ("STORAGE_CONNECTION_STRING", f"AccountName=tickets;AccountKey={KEY};Port=1"),
    ],
)
def test_a_key_is_masked_however_its_variable_holds_it(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert masked(f"tickets refuses {KEY}") == "tickets refuses ***"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SORT_KEY", "prompt"),
        ("PAD_TOKEN", "<|endoftext|>"),
        ("JUDGE_TOKENS", "100000"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/var/login.json"),
        ("DB_PASSWORD", "correct horse prompt staple"),
    ],
)
def test_a_setting_or_a_word_of_a_passphrase_garbles_no_message(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    text = "correct data.promptTemplate: 100000 rows have <|endoftext|>, says /var/login.json"
    assert masked(text) == text


def test_a_secret_is_not_cut_in_two(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", KEY)
    assert not any("hush" in shorten(f"{'a' * n} {KEY} {'b' * 99}", 80) for n in range(60))


def test_a_signature_as_the_cloud_makes_it_is_no_part_of_the_identity():
    import boto3
    from botocore.config import Config

    def of(url):
        return unsigned_identity(resource(data={"train": {"uri": url}}))

    def signed(version, seconds, **more):
        login = {"aws_access_key_id": "a", "aws_secret_access_key": "b", "aws_session_token": "c"}
        settings = {
            "endpoint_url": "https://127.0.0.1",
            "config": Config(signature_version=version),
        }
        client = boto3.client("s3", "us-east-1", **login, **settings)
        return client.generate_presigned_url(
            "get_object", {"Bucket": "b", "Key": "k", **more}, seconds
        )

    plain = identity(resource(data={"train": {"uri": "https://127.0.0.1/b/k"}}))
    assert {of(signed(version, n)) for version in ("s3", "s3v4") for n in (60, 99)} == {plain}
    assert of(signed("s3v4", 60, VersionId="1")) != of(signed("s3v4", 60, VersionId="2"))
    assert unsigned("https://a/b?sv=1&sr=b&sp=r&se=2&id=7&sig=x") == "https://a/b?id=7"


def test_a_crash_that_quotes_a_secret(tmp_path, tiny_model, site):
    def crash():
        raise RuntimeError(f"{KEY} for {site}/a?sig=hush-1")

    job, reports = local_run(tmp_path, tiny_model, sums(8)), []
    drive(job, Reporter(job, reports.append), crash)
    assert reports[-1].failure.message.startswith(f"RuntimeError: *** for {site}/a?***")
    assert leaks(tmp_path) == []


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["FineTuneJob", "HyperSweep", "BatchInference"])
def test_nothing_of_a_job_holds_a_secret_and_a_renewed_url_is_the_same_run(
    tmp_path, tiny_model, site, kind, capfd
):
    def job(signature):
        rows, more, template = (
            {"uri": f"{site}/{name}?code=hush-0&X-Amz-Signature=hush-{signature}"}
            for name in ("a.jsonl", "b.jsonl", "t.jinja")
        )
        brief, scorer = {"maxNewTokens": 2}, {"custom": [{"name": "own", "uri": "score.py"}]}
        if kind == "BatchInference":
            data = {"input": rows, "chatTemplate": template}
            data["columns"] = {"prompt": "prompt", "reference": "completion"}
            spec = {"data": data, "generation": brief, "evaluation": scorer}
        else:
            data = {"train": rows, "mix": [more], "chatTemplate": template, "evalRows": 4}
            spec = {"data": data, "training": {"maxSteps": 1}, "publish": {"uri": "work/copy"}}
            spec["evaluation"] = scorer | {"generation": brief}
            suite = {"name": "a", "data": more, "metrics": ["chrF"], "generation": brief}
            spec["evaluation"]["suites"] = [suite]
        if kind == "HyperSweep":
            spec["search"] = {"trials": 1, "space": {"learningRate": {"choice": [0.1, 0.01]}}}
        spec["model"] = {"uri": str(tiny_model)}
        return manifest() | {"kind": kind, "spec": spec}

    (tmp_path / "score.py").write_text(SCORER)
    failed = run(tmp_path, job(1), exit_code=1)
    assert "PermissionError: *** is refused" in failed["message"]
    (tmp_path / "score.py").write_text("def score(*_): return 1")
    assert run(tmp_path, job(2))["runUri"] == failed["runUri"]
    command(tmp_path, "report", failed["runUri"], "-o", tmp_path / "work/report.html")
    assert leaks(tmp_path / "work") == []
    printed = "".join(capfd.readouterr())
    assert ("calling with ***" in printed, "hush-" in printed) == (True, False)


@pytest.mark.slow
def test_a_run_that_was_stored_with_its_signature_resumes_and_loses_it(tmp_path, tiny_model, site):
    def job(signature, folder):
        data = {"train": {"uri": f"{site}/a.jsonl?sig=hush-{signature}"}}
        training = {"maxSteps": 4, "checkpointEverySteps": 1}
        return local_run(tmp_path, tiny_model, [], data, training=training).replace(uri=folder)

    first = job(1, "")
    url, inputs = first.spec.data.train.uri, input_fingerprints(first)
    inputs[f"{site}/a.jsonl ({digest(url)[:8]})"] = inputs.pop(f"{site}/a.jsonl")
    name = digest(digest(digest(first.namespace, first.identity), inputs))[:8]
    folder = tmp_path / f"work/runs/job-{name}"
    with pytest.raises(KilledError):
        train(start(job(1, str(folder))), die_after=3)
    record = json.loads((folder / "run.json").read_text())
    del record["unsignedIdentity"]
    record["spec"]["data"]["train"]["uri"], record["pins"]["inputs"] = url, inputs
    (folder / "run.json").write_text(json.dumps(record))

    document = manifest() | {"spec": first.spec.essentials()}
    document["metadata"]["namespace"] = first.namespace
    assert run(tmp_path, document)["runUri"] == str(folder)
    assert json.loads((folder / "run.json").read_text())["identity"] == first.identity
    assert leaks(folder) == []
    assert drive_without_ray(job(2, str(folder)))[-1].reused
    with pytest.raises(JobError, match=r"data\.train\.uri is"):
        RunDirectory.claim(job("1&id=2", str(folder)))
