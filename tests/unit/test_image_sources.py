"""What a row may read, and how a changed image shows. Every server is the test's own."""

import gzip
import hashlib
import os
import struct
import zlib

import pytest

from support import web
from support.image_rows import asking, png, read, run_of, with_files
from support.manifests import jsonl
from support.tables import as_csv, as_parquet
from tunewright_trainer.data.fingerprints import ensure_unchanged, input_fingerprints
from tunewright_trainer.data.sources import web as downloads
from tunewright_trainer.errors import JobError
from tunewright_trainer.models import images

RED = "(red)Q | A"


@pytest.fixture
def folder(tmp_path):
    """With other images in the folder above it, and in one whose name begins alike."""
    with_files(tmp_path), with_files(tmp_path / "data2")
    return with_files(tmp_path / "data")


def test_no_file_outside_the_root_is_read(folder):
    (folder / "link.png").symlink_to(folder.parent / "red.png")
    (folder / "up").symlink_to(folder.parent)
    outside = str(folder.parent / "red.png")
    names = ["../red.png", "..\\red.png", "scans/../../red.png", "../data2/red.png", "link.png"]
    names += ["up/red.png", outside, f"file://{outside}", f"{folder}/../red.png", "../gone.png"]
    names += [f"{folder}2/red.png", "pvc://claim/red.png", "C:\\red.png"]
    for name, found in zip(names, read(folder, asking(*names)), strict=True):
        assert "is outside data.images.root" in found, name


def test_paths_and_links_that_stay_within_it_are(folder):
    (folder / "link.png").symlink_to("scans/red.png")
    names = ["link.png", "scans/../red.png", str(folder / "red.png"), f"file://{folder}/red.png"]
    assert read(folder, asking(*names)) == [RED] * 4


def test_the_root_may_be_another_folder(folder):
    (folder / "red.png").write_bytes(png("blue"))
    found = read(folder, asking("red.png", "../red.png"), images={"root": str(folder / "scans")})
    assert found[0] == RED
    assert "is outside" in found[1]


def test_what_is_no_plain_file_drops_its_row(folder):
    os.mkfifo(folder / "pipe.png")
    (folder / "loop.png").symlink_to("loop.png")
    names = ["pipe.png", "loop.png", "scans", ".", "a\0.png", "\ud800.png", "red.png/a.png"]
    names += [f"{'a' * 300}.png", f"{'a/' * 3000}.png", "data:image/png;base64,é"]
    *dropped, last = read(folder, asking(*names, "red.png"))
    assert all(each.startswith(("the image", "an image")) for each in dropped), dropped
    assert last == RED


def test_limits_hold_before_a_file_is_read_or_decoded(folder):
    with (folder / "large.png").open("wb") as file:
        file.truncate(images.MAX_BYTES + 1)
    header = b"IHDR" + struct.pack(">II", 9000, 9000) + (small := png("red"))[24:29]
    claimed = small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]
    (folder / "wide.png").write_bytes(claimed)
    assert read(folder, asking("large.png", "wide.png")) == [
        'the image "large.png" is larger than 50 MiB',
        'the image "wide.png" has more than 64,000,000 pixels',
    ]


class Site:
    def __init__(self):
        self.pages, self.requests = {"/red.png": (200, {}, png("red"))}, []

    def __call__(self, request):
        self.requests.append(request)
        return self.pages.get(request.path.partition("?")[0], (404, {}, b""))


@pytest.fixture
def sites(tmp_path, monkeypatch):
    """One that is allowed, and one that is not."""
    certificate, own, other = web.self_signed(tmp_path / "site.pem"), Site(), Site()
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
    monkeypatch.setattr(downloads._BACKOFF, "backoff_factor", 0)
    with web.serving(own, certificate) as own.url, web.serving(other, certificate) as other.url:
        own.host, other.host = (each.url.removeprefix("https://") for each in (own, other))
        own.allowed = {"images": {"allowHosts": [own.host]}}
        yield own, other


def test_no_url_is_fetched_unless_its_host_is_listed(folder, sites):
    own, other = sites
    own.pages["/away.png"] = 302, {"Location": f"{other.url}/red.png"}, b""
    own.pages["/plain.png"] = 302, {"Location": f"http://{own.host}/red.png"}, b""
    own.pages["/file.png"] = 302, {"Location": f"file://{folder}/red.png"}, b""
    urls = [f"{own.url}/{name}.png" for name in ("away", "plain", "file")]
    urls += [f"{other.url}/red.png?secret", f"http://{own.host}/red.png"]
    urls += [f"{own.url}{trick}@{other.host}/red.png" for trick in ("", "\\", ":secret", "%2f")]
    urls += [f"https://secret@{own.host}/red.png"]
    for found in read(folder, asking(*urls), **own.allowed):
        assert "data.images.allowHosts" in found
        assert "secret" not in found
    assert "allowHosts" in read(folder, asking(f"{own.url}/red.png"))[0]
    assert (len(own.requests), other.requests) == (3, [])


@pytest.mark.parametrize(
    ("url", "is_allowed"),
    [
        ("https://CDN.example.com:443/a", True),
        ("https://a.b.example.org?a", True),
        ("https://example.org/a", False),
        ("https://badexample.org/a", False),
        ("https://cdn.example.com:8443/a", False),
        ("https://cdn.example.com.test/a", False),
        ("https://other.test/.example.org/a", False),
        ("https://other.test#.example.org/a", False),
        ("https://other.test\\.example.org/a", False),
        ("https://cdn.example.com\n", False),
    ],
)
def test_a_host_is_matched_whole(url, is_allowed):
    assert downloads.is_allowed(url, ["cdn.example.com", "*.example.org"]) == is_allowed


def test_an_image_is_fetched_once_and_with_no_credentials(folder, sites, monkeypatch):
    own, _ = sites
    (netrc := folder / "netrc").write_text("machine 127.0.0.1 login me password mine")
    monkeypatch.setenv("NETRC", str(netrc))
    own.pages["/photo"] = 302, {"Location": "/red.png", "Set-Cookie": "a=b"}, b""
    rows = asking(*[f"{own.url}/photo?size=1"] * 50)
    input_fingerprints(run_of(folder, rows, **own.allowed))
    assert read(folder, rows, **own.allowed) == [RED] * 50
    assert [each.path for each in own.requests] == ["/photo?size=1", "/red.png"]
    assert not any(each.headers["Authorization"] or each.headers["Cookie"] for each in own.requests)


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ((404, {}, b""), "answers 404"),
        ((403, {}, b""), "answers 403"),
        ((302, {"Location": "/a.png"}, b""), "redirects too often"),
        ((302, {"Location": "https://["}, b""), "valid URL"),
        ((200, {"Content-Length": 1 << 40}, bytes(2 << 20)), "is larger than 1 MiB"),
        ((200, {"Content-Encoding": "gzip"}, gzip.compress(bytes(2 << 20))), "is larger than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_or_too_many_bytes_drop_the_row(folder, sites, monkeypatch, answer, words):
    own, _ = sites
    own.pages["/a.png"] = answer
    monkeypatch.setattr(images, "MAX_BYTES", 1 << 20)
    dropped, kept = read(folder, asking(f"{own.url}/a.png", f"{own.url}/red.png"), **own.allowed)
    assert words in dropped
    assert kept == RED


@pytest.mark.parametrize(
    ("answer", "seconds"),
    [
        ((503, {"Retry-After": "3600"}, b""), 60),
        ((507, {}, b""), 60),
        ((200, {"Content-Length": 9999}, png("red")), 60),
        ((200, {}, png("red")), -1),
    ],
    ids=["503", "507", "cut off", "too slow"],
)
def test_an_outage_is_no_missing_image(folder, sites, monkeypatch, answer, seconds):
    own, _ = sites
    own.pages["/a.png"] = answer
    monkeypatch.setattr(downloads, "_SECONDS_AN_IMAGE", seconds)
    with pytest.raises(JobError, match="Cannot fetch images from 127") as failed:
        read(folder, asking("red.png", f"{own.url}/a.png?secret"), **own.allowed)
    failure = failed.value.failure
    assert (failure.reason, failure.retry) == ("StorageUnavailable", "Counted")
    assert "secret" not in failure.message


def chats(*last):
    contents = [*[[{"type": "text", "text": "Q"}]] * 30, list(last)]
    answer = {"role": "assistant", "content": [{"type": "text", "text": "A"}]}
    return [{"messages": [{"role": "user", "content": each}, answer]} for each in contents]


PART = {"type": "image", "path": "red.png"}


@pytest.mark.parametrize(
    ("file", "content", "data"),
    [
        ("a.jsonl", jsonl(asking(*[None] * 30, "red.png")).encode(), {}),
        ("a.jsonl", jsonl(chats(PART)).encode(), {}),
        ("a.jsonl.gz", gzip.compress(jsonl(chats(PART)).encode()), {}),
        ("a.parquet", as_parquet(chats(PART)), {}),
        ("a.csv", as_csv(asking(*[""] * 30, "red.png")), {}),
        ("a.csv", as_csv(asking("red.png", column="Scan")), {"columns": {"images": "Scan"}}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_changed_image_is_changed_input(folder, file, content, data):
    pinned = input_fingerprints(run := run_of(folder, content, file, **data))
    (folder / "blue.png").write_bytes(png("green"))
    (folder / "red.png").write_bytes(png("red"))
    assert input_fingerprints(run) == pinned
    (folder / "red.png").write_bytes(png("green"))
    with pytest.raises(JobError, match=f"An image of .*{file} has changed"):
        ensure_unchanged(pinned, input_fingerprints(run))
    (folder / "red.png").unlink()
    ensure_unchanged(pinned, input_fingerprints(run))


def test_so_is_a_changed_image_on_the_web(folder, sites):
    own, _ = sites
    rows = asking(f"{own.url}/red.png")
    pinned = input_fingerprints(run := run_of(folder, rows, **own.allowed))
    own.pages["/red.png"] = 200, {}, png("blue")
    assert input_fingerprints(run) != pinned
    assert read(folder, rows, **own.allowed) == ["(blue)Q | A"]


def test_rows_of_text_keep_the_hash_of_their_file(folder):
    for cell, data in [("nginx", {}), ("red.png", {"ignoreColumns": ["image"]})]:
        [found] = input_fingerprints(run_of(folder, asking(cell), **data)).values()
        assert found == hashlib.sha256((folder / "train.jsonl").read_bytes()).hexdigest()
