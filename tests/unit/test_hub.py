"""What the Hub's refusals become. A server on loopback gives them."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from support.manifests import DISTILGPT2, sums
from support.training import local_run, start
from support.web import serving
from tunewright_api.spec.model import AdapterSource, ModelSource
from tunewright_trainer import sources
from tunewright_trainer.errors import JobError
from tunewright_trainer.rundir import RunDirectory
from tunewright_trainer.sources import Source


@pytest.mark.parametrize(
    ("status", "code", "words", "retry"),
    [
        (401, "RepoNotFound", "if it is private, set HF_TOKEN", "Never"),
        (403, "GatedRepo", "Accept its terms", "Never"),
        (404, "RevisionNotFound", "Correct model.revision", "Never"),
        (429, "", "Cannot reach the Hub", "Counted"),
        (503, "", "Cannot reach the Hub", "Counted"),
    ],
)
def test_a_refusal_is_final_and_an_outage_is_not(monkeypatch, tmp_path, status, code, words, retry):
    requests = []
    monkeypatch.setattr(sources, "BACK_OFF", (0.01, 0.02))

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        try:
            with pytest.raises(JobError, match=words) as refused:
                Source("org/model", "v1").fetch_settings()
            monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
            with pytest.raises(JobError, match="HF_HUB_OFFLINE is set"):
                Source("org/offline", "v1").fetch_settings()
        finally:
            server.shutdown()
    assert refused.value.failure.retry == retry
    asked = [path for path in requests if "/org/" in path]
    assert asked == ["/api/models/org/model/revision/v1"] * (1 if retry == "Never" else 3)


def test_an_error_names_the_adapters_own_field():
    adapter = Source.of(AdapterSource(name="org/two--dashes"), None, {})
    with pytest.raises(JobError, match=r"Correct model\.adapter\.name"):
        adapter.fetch_settings()


def test_a_run_keeps_the_commit_that_it_first_found(tmp_path):
    run = local_run(tmp_path, "unused", sums(8))
    run = run.but(spec=run.spec.but(model=ModelSource(name=DISTILGPT2)))
    commit = Source(DISTILGPT2, None).fetch_settings().name
    assert start(run).source.version == RunDirectory.claim(run).pinned("modelCommit") == commit
    branch_is_gone = run.spec.but(model=ModelSource(name=DISTILGPT2, revision="gone"))
    assert start(run.but(spec=branch_is_gone)).source.version == commit


def test_importing_the_trainer_fetches_no_code():
    """bitsandbytes would, on the CPU that this pretends to have."""
    script = (
        "import runpy, tunewright_trainer, torch, bitsandbytes.functional as functional;"
        "functional.has_avx512bf16 = lambda: True;"
        "import bitsandbytes._ops as ops; ops.register_kernel = lambda *_: lambda kernel: kernel;"
        "runpy.run_module('bitsandbytes.backends.cpu.ops')"
    )
    requests = []
    with serving(lambda request: requests.append(request.path) or (404, {}, b"")) as url:
        env = os.environ | {"HF_HUB_OFFLINE": "0", "HF_ENDPOINT": url}
        del env["LOCAL_KERNELS"]
        subprocess.run([sys.executable, "-c", script], env=env, check=True)
    assert requests == []
