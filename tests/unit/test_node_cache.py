"""The files that a run's processes on one node share."""

import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from tunewright_trainer.storage.location import Location
from tunewright_trainer.storage.node_cache import NodeCache


@pytest.fixture
def cache_of(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return lambda run="run", *limit: NodeCache(Location.local(tmp_path / run), *limit)


def test_a_runs_processes_share_it_and_no_other_run_or_user_does(cache_of):
    cache_of().put("name", b"content")
    assert (cache_of().get("name"), cache_of("other").get("name")) == (b"content", None)
    assert cache_of().folder.stat().st_mode & 0o777 == 0o700


def test_writers_together_stay_within_the_limit(cache_of):
    def put(n):
        cache_of("run", 10 * 8192).put(str(n), bytes([n]) * 8000)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(put, range(40)))
    kept = {n: content for n in range(40) if (content := cache_of().get(str(n)))}
    assert len(kept) == 10
    assert all(content == bytes([n]) * 8000 for n, content in kept.items())


def test_it_leaves_as_much_room_as_it_takes(cache_of, monkeypatch):
    cache, usage = cache_of(), shutil.disk_usage("/")
    for n in range(10):
        stored = sum(file.stat().st_size for file in cache.folder.glob("?"))
        monkeypatch.setattr(
            shutil, "disk_usage", lambda _, s=stored: usage._replace(free=32768 - s)
        )
        cache.put(str(n), bytes(4096))
    assert len(list(cache.folder.glob("?"))) == 4


@pytest.mark.parametrize("how", ["open to others", "a link"])
def test_a_folder_that_is_not_private_is_not_used(cache_of, tmp_path, how):
    cache = cache_of()
    planted = tmp_path / "elsewhere" if how == "a link" else cache.folder
    planted.mkdir(0o700)
    cache.folder.symlink_to(planted) if how == "a link" else planted.chmod(0o777)
    (planted / "name").write_bytes(b"planted")
    cache.put("mine", b"private")
    assert (cache.get("name"), list(planted.iterdir())) == (None, [planted / "name"])


def test_a_driver_removes_its_own_and_what_a_killed_one_left(cache_of, tmp_path):
    for run in ("killed", "resumed"):
        cache_of(run).put("name", b"content")
    with cache_of("resumed").in_use():
        assert not cache_of("killed").folder.exists()
        with cache_of("other").in_use(), cache_of("resumed").in_use():
            pass
        assert cache_of("resumed").get("name") == b"content"
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_writer_that_is_killed_leaves_no_half_of_a_file(cache_of, tmp_path):
    script = (
        "import os, pathlib\n"
        "from tunewright_trainer.storage.node_cache import Location, NodeCache\n"
        "os.fsync = lambda _: os.kill(os.getpid(), 9)\n"
        f"NodeCache(Location.local(pathlib.Path({str(tmp_path / 'run')!r}))).put('name', b'lost')"
    )
    killed = subprocess.run([sys.executable, "-c", script], env=os.environ | {"TMPDIR": tmp_path})
    assert killed.returncode == -9
    cache = cache_of()
    assert cache.folder.exists()
    assert cache.get("name") is None
    cache.put("name", b"content")
    assert cache.get("name") == b"content"
