"""The arguments of `examples/serving/vllm-*.yaml` start the real server, on a published image."""

import openai
import pyarrow.parquet as pq
import pytest
import requests

from support import servers, vllm
from support.command import run_locally
from support.kubectl import eventually
from support.manifests import ROOT, jsonl, manifest
from support.processes import descendants, kill
from support.registry import pull, registry
from support.serving import answer_of, card_code, that_samples
from tunewright_api.manifests import load_documents
from tunewright_trainer.models.source import ModelRepo

TEAMS = {"invoice": "billing", "parcel": "shipping", "password": "account"}
TICKETS = [
    {"prompt": f"About my {thing}, number {n}.", "completion": team}
    for n in range(16)
    for thing, team in TEAMS.items()
]
TEMPLATE = (
    "{% for m in messages %}{{ m.role | upper }}: {{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}ASSISTANT:{% endif %}"
)
"""Not the base model's, which a server takes unless it is told otherwise."""
SYSTEM = "Name the team's queue, as in {{ team }}."


def arguments_of(form, image, base):
    """With `image` where the manifest mounts its image volume, whole, and `base` for its model."""
    deployment, _ = load_documents((ROOT / f"examples/serving/vllm-{form}.yaml").read_bytes())
    pod = deployment["spec"]["template"]["spec"]
    [container], [volume] = pod["containers"], [v["name"] for v in pod["volumes"] if "image" in v]
    [mount] = [each for each in container["volumeMounts"] if each["name"] == volume]
    return [
        each.replace(mount["mountPath"], str(image)).replace("Qwen/Qwen3-1.7B", base)
        for each in container["args"]
    ]


@pytest.mark.parametrize("form", ["adapter", "merged"])
def test_a_bare_request_gets_the_answer_that_was_scored(tmp_path, example_model, form, monkeypatch):
    """The choices are so few that they change answers, which only the card's request applies."""
    base = ModelRepo(example_model, None).fetch_weights()
    base = str(that_samples(base, tmp_path / "base"))
    (tmp_path / "train.jsonl").write_text(jsonl(TICKETS))
    (tmp_path / "template.jinja").write_text(TEMPLATE)
    with registry(tmp_path) as host:
        job = manifest(
            model={"uri": base},
            data={
                "train": {"uri": "train.jsonl"},
                "evalRows": 9,
                "systemPrompt": SYSTEM,
                "chatTemplate": {"uri": "template.jinja"},
            },
            training={"maxSteps": 24, "batchSize": 4, "learningRate": 0.002},
            evaluation={
                "metrics": ["chrF"],
                "generation": {"maxNewTokens": 6, "choices": ["billing", "shipping", "users"]},
            },
            output={"merge": form == "merged"},
            publish={"oci": {"ref": f"{host}/models/support:v3", "insecure": True}},
        )
        status = run_locally(tmp_path, job)
        image = pull(status["published"]["oci"], tmp_path / "image")
    scored = pq.read_table(status["predictionsUri"]).to_pylist()
    unforced = [row for row in scored if row["prediction"] == row["reference"]]
    assert len({row["prediction"] for row in unforced}) > 1
    assert len(unforced) < len(scored)

    [port] = servers.free_ports(1)
    url, here = (
        f"http://127.0.0.1:{port}",
        ["--host=127.0.0.1", f"--port={port}", "--enforce-eager"],
    )
    monkeypatch.setenv("VLLM_CPU_KVCACHE_SPACE", "1")
    command = [*vllm.SERVE, *arguments_of(form, image, base), *here]
    with servers.running(command, log := tmp_path / "log") as server:
        try:
            eventually(lambda: server.poll() or requests.get(f"{url}/health", timeout=5).ok, 600)
            assert server.poll() is None, log.read_text()
            ask = openai.OpenAI(base_url=f"{url}/v1", api_key="none").chat.completions.create
            for row in unforced:
                messages = [{"role": "user", "content": row["prompt"]}]
                reply = ask(model="support", messages=messages)
                assert reply.choices[0].message.content.strip() == row["prediction"].strip()
            rendered = requests.post(
                f"{url}/tokenize", json={"model": "support", "messages": messages}, timeout=9
            )
            text = requests.post(f"{url}/detokenize", json=rendered.json(), timeout=9).json()
            turns = f"SYSTEM: {SYSTEM}", f"USER: {row['prompt']}", "ASSISTANT:"
            assert text["prompt"] == "<|im_end|>\n".join(turns)

            code = card_code(image / "models")[1].replace("http://localhost:8000", url)
            for row in scored:
                answer = answer_of(code.replace('"model"', '"support"'), row["prompt"])
                assert answer == row["prediction"]
        finally:
            kill(descendants(of=server.pid))
