"""Data from https:// and from the Hub, each served on loopback."""

import gzip

import datasets
import pytest
import yaml
from huggingface_hub import HfFileSystem, constants
from transformers import AutoTokenizer

from support import web
from support.image_rows import asking, png, read
from support.manifests import jsonl, sums
from support.tables import as_csv, as_parquet
from support.training import local_run, path_of, sets_of, start, train
from tunewright_trainer.data.sources import web as downloads
from tunewright_trainer.errors import JobError

ROWS = "hf://datasets/org/rows"


@pytest.fixture
def prepare(tmp_path, tiny_model, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def run(source, **data):
        downloads.list_files.cache_clear()  # as in a driver that has just started
        data = {"train": source, **(data or {"evalFraction": 0})}
        return start(local_run(tmp_path, tiny_model, [], data, uid=str(data)))

    return run


@pytest.fixture
def answers(tiny_model):
    decode = AutoTokenizer.from_pretrained(tiny_model).decode
    return lambda task: [
        [decode(row.targets[:-1]) for row in part.sequences()] for part in sets_of(task)
    ]


def table(*answers):
    return [{"prompt": "x", "completion": answer} for answer in answers]


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Its URL, and for each path the answers that it gives in turn. The last one stays."""
    pages, certificate = {}, web.self_signed(tmp_path / "site.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
    monkeypatch.setattr(downloads._BACKOFF, "backoff_factor", 0)

    def respond(request):
        queue = pages.get(request.path.partition("?")[0], [(404, {}, b"")])
        return queue.pop(0) if len(queue) > 1 else queue[0]

    with web.serving(respond, certificate) as url:
        yield url, pages


def test_a_file_on_the_web_behind_a_redirect_and_a_hiccup(prepare, answers, site):
    url, pages = site
    pages["/a.csv"] = [(503, {}, b""), (302, {"Location": "/blob"}, b"")]
    pages["/blob"] = [(200, {"Content-Encoding": "gzip"}, gzip.compress(as_csv(table("007", ""))))]
    task = prepare(source := {"uri": f"{url}/a.csv?signature=secret"})
    assert answers(task)[0] == ["007"]
    assert "secret" not in path_of(task, "data/issues.jsonl").read_text()
    train(task)
    pages["/blob"] = [(200, {}, as_csv(table("008")))]
    with pytest.raises(JobError, match="has changed") as changed:
        prepare(source)
    assert "secret" not in str(changed.value)


@pytest.mark.parametrize(
    ("answer", "words", "retry"),
    [
        ((403, {}, b""), "answers 403", "Never"),
        ((200, {}, b"<!doctype html>Sign in"), "a web page", "Never"),
        ((302, {"Location": "http://127.0.0.1:1/a.csv"}, b""), "plain http", "Never"),
        ((503, {}, b""), "answers 503", "Counted"),
        ((200, {"Content-Length": 9999}, as_csv(table("a"))), "Cannot fetch", "Counted"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_of_the_web_is_final_and_an_outage_is_not(prepare, site, answer, words, retry):
    url, pages = site
    pages["/a.csv"] = [answer]
    with pytest.raises(JobError, match=words) as refused:
        prepare({"uri": f"{url}/a.csv?signature=secret"})
    assert refused.value.failure.retry == retry
    assert "secret" not in str(refused.value)


def test_a_certificate_that_is_not_trusted_is_refused(prepare, site, tmp_path, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(web.self_signed(tmp_path / "other.pem")))
    with pytest.raises(JobError, match="REQUESTS_CA_BUNDLE"):
        prepare({"uri": f"{site[0]}/a.csv"})


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with web.serving(hub := web.Hub()) as url:
        template = f"{url}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        ours = {"ENDPOINT": url, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_OFFLINE": False}
        for name, value in (ours | {"HF_HUB_CACHE": str(tmp_path / "hub")}).items():
            monkeypatch.setattr(constants, name, value)
        theirs = {"HF_ENDPOINT": url, "HF_HUB_OFFLINE": False, "HF_DATASETS_CACHE": tmp_path / "hf"}
        for name, value in theirs.items():
            monkeypatch.setattr(datasets.config, name, value)
        HfFileSystem.clear_instance_cache()
        yield hub


def card(**configs):
    listed = [
        {"config_name": name, "data_files": [{"split": s, "path": f"{name}/{s}-*"} for s in splits]}
        for name, splits in configs.items()
    ]
    return f"---\n{yaml.safe_dump({'configs': listed})}---\n".encode()


TWO_CONFIGS = {
    "README.md": card(en=["train", "validation", "test"], de=["alles"]),
    "en/train-0.parquet": as_parquet(table("a", "b")),
    "en/train-1.parquet": as_parquet(table("c", "d")),
    "en/train-2.parquet": as_parquet(table("e")),
    "en/validation-0.parquet": as_parquet(table("v")),
    "en/test-0.parquet": as_parquet(table("t")),
    "de/alles-0.parquet": as_parquet(table("ja")),
}


def test_config_split_and_limit_on_the_hub(prepare, answers, hub):
    hub.push(TWO_CONFIGS)
    english = {"uri": ROWS, "config": "en"}
    task = prepare(english | {"limit": 3}, eval=english, test=english)
    assert answers(task) == [["a", "b", "c"], ["v"], ["t"]]
    assert {"en/train-2.parquet", "de/alles-0.parquet"}.isdisjoint(hub.downloads)
    assert answers(prepare(english | {"split": "test"}))[0] == ["t"]
    assert answers(prepare({"uri": ROWS, "config": "de"}))[0] == ["ja"]
    assert answers(prepare({"uri": f"{ROWS}/en/train-[12].parquet"}))[0] == ["c", "d", "e"]
    assert answers(prepare({"uri": f"{ROWS}/de"}))[0] == ["ja"]


def test_a_csv_on_the_hub_is_not_retyped(prepare, answers, hub):
    hub.push({"my rows.csv": as_csv(table("007", "None", "3.10"), ";")})
    assert answers(prepare({"uri": ROWS}))[0] == ["007", "None", "3.10"]


def test_an_image_folder_on_the_hub_gives_only_the_images_that_its_rows_name(tmp_path, hub):
    names = ["red.png", "../test/blue.png", "more"]
    files = {"train/metadata.csv": as_csv(asking(*names, column="file_name"))}
    files |= dict.fromkeys(["train/red.png", "train/more/a.png", "test/blue.png"], png("red"))
    hub.push(files | {"test/metadata.csv": as_csv(asking("blue.png", column="file_name"))})
    kept, outside, folder = read(tmp_path, [], train={"uri": ROWS})
    assert (kept, "is outside" in outside, "is not in" in folder) == ("(red)Q | A", True, True)
    assert [name for name in hub.downloads if name.endswith(".png")] == ["train/red.png"]


def test_a_revision_is_followed_and_a_run_keeps_its_commit(prepare, answers, hub):
    hub.push({"train.jsonl": jsonl(sums(4)).encode()})
    hub.push({"train.jsonl": jsonl(table("old")).encode()}, "v1")
    sources = {"source": {"uri": ROWS}, "eval": {"uri": ROWS, "revision": "v1", "split": "train"}}
    train(task := prepare(**sources))
    assert [len(part) for part in answers(task)] == [4, 1, 0]
    hub.push({"train.jsonl": jsonl(sums(9)).encode()})
    (task.directory / "data").remove()
    assert answers(prepare(**sources))[0] == [row["completion"] for row in sums(4)]


@pytest.mark.parametrize(
    ("source", "data", "words"),
    [
        ({}, {}, r"config.*\['en', 'de'\]"),
        ({"config": "fr"}, {}, r"config.*\['en', 'de'\]"),
        ({"config": "en", "split": "dev"}, {}, r"data.train.split to one of \['train'"),
        ({"config": "de"}, {"eval": {"uri": ROWS, "config": "de"}}, "no split validation"),
        ({"revision": "gone"}, {}, "Correct revision"),
        ({"uri": "hf://datasets/org/other"}, {}, "set HF_TOKEN"),
        ({"uri": f"{ROWS}/typo.csv"}, {}, "Check its path"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_about_the_hub_is_final(prepare, hub, source, data, words):
    hub.push(TWO_CONFIGS)
    with pytest.raises(JobError, match=words) as refused:
        prepare({"uri": ROWS} | source, **data)
    assert refused.value.failure.retry == "Never"


def test_an_outage_of_the_hub_is_retried_and_offline_is_not(prepare, hub, monkeypatch):
    hub.refusal = (503, {}, b"")
    with pytest.raises(JobError, match="Cannot reach the Hub") as refused:
        prepare({"uri": ROWS})
    assert refused.value.failure.retry == "Counted"
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(JobError, match="HF_HUB_OFFLINE is set"):
        prepare({"uri": ROWS})
