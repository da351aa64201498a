"""GGUF exports of tiny models, and the real llama.cpp and Ollama on loopback."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from urllib.request import Request, urlopen

from support import tiny
from support.kubectl import eventually
from support.servers import free_ports, running
from tunewright_trainer.data.formats.layout import Layout
from tunewright_trainer.data.rendering.prompt_format import PromptFormat, TemplateChoice
from tunewright_trainer.export.gguf.writing import GgufExport
from tunewright_trainer.models.blocks import weights_by_part
from tunewright_trainer.models.pretrained import Pretrained

OLLAMA = Path(sys.prefix, "tools/ollama/bin/ollama")


def planned(folder, config, tokenizer, system=None, generation=None, arguments=None):
    """The export, and the prompts that it was trained with."""
    config.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    model = Pretrained.of(folder, "tiny")
    prompts = PromptFormat.choose(
        Layout(format="chat", columns=("messages",), system_prompt=system),
        model.tokenizer(),
        model.stop_token_ids(),
        encoder_decoder=False,
        choice=TemplateChoice(arguments=arguments or {}),
    )
    return GgufExport(model, prompts, generation), prompts


def written(folder, model=None, tokenizer=None, **settings):
    """Returns the prompts."""
    tokenizer = tokenizer or tiny.tokenizer(tiny.CHATML)
    model = model or tiny.causal(
        "llama", vocab_size=len(tokenizer) + 3, eos_token_id=tokenizer.eos_token_id
    )
    export, prompts = planned(folder, model.config, tokenizer, **settings)
    export.write(weights_by_part(model).values(), folder / "model.gguf")
    (folder / "Modelfile").write_text(export.modelfile)
    return prompts


def tokenized(folder, text):
    command = ["llama-tokenize", "-m", folder / "model.gguf", "--ids", "--no-escape", "--stdin"]
    done = subprocess.run(command, input=text.encode(), capture_output=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return json.loads(done.stdout)


def _call(port, path, **body):
    data = json.dumps(body).encode() if body else None
    request = Request(f"http://127.0.0.1:{port}{path}", data, {"Content-Type": "application/json"})
    with urlopen(request, timeout=60) as response:
        return json.load(response)


@contextmanager
def llama_server(folder, log):
    """Yields a function that sends its keywords to a path."""
    [port] = free_ports(1)
    command = ["llama-server", "-m", folder / "model.gguf", "--host", "127.0.0.1", "--port", port]
    command += ["--offline", "--threads", 1, "--parallel", 1, "--no-warmup", "--fit", "off"]
    with running(command, log) as process:
        eventually(lambda: process.poll() is not None or _call(port, "/health"), 60)
        assert process.poll() is None, log.read_text()[-2000:]
        yield partial(_call, port)


@contextmanager
def ollama_server(home):
    """Yields a function that creates a model from a folder, and one that sends to a path."""
    [port] = free_ports(1)
    env = os.environ | {"HOME": str(home), "OLLAMA_HOST": f"127.0.0.1:{port}"}
    env |= {"OLLAMA_MODELS": str(home / "models"), "OLLAMA_NO_CLOUD": "1"}

    def create(name, folder):
        command = [OLLAMA, "create", name, "-f", folder / "Modelfile"]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-2000:]

    with running([OLLAMA, "serve"], home / "ollama.log", env=env) as process:
        eventually(lambda: _call(port, "/api/version"), 60)
        try:
            yield create, partial(_call, port)
        finally:
            process.terminate()  # so that it ends its runners
            process.wait(30)
