"""The real vLLM computes with a quantized export what the job has scored."""

import subprocess

import openai
import pyarrow.parquet as pq
import pytest
import requests
import torch

from support import servers, vllm
from support.command import run_locally
from support.families import FAMILIES, save_family
from support.inference import column, read
from support.kubectl import eventually
from support.manifests import ROOT, jsonl, manifest
from support.processes import descendants, kill
from support.quantizing import quantized, random_rows
from support.training import CPU
from tunewright_api.manifests import load_documents
from tunewright_trainer.models.loading import load_model
from tunewright_trainer.models.source import ModelRepo

WIDE = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 2, "head_dim": 64}
WIDE |= {"linear_key_head_dim": 128, "linear_value_head_dim": 128}
"""vLLM's CPU kernels take no narrower heads."""
ROWS = [row[:20] for row in random_rows(4, seed=1)]
LOGPROBS = f"""
import sys, torch, vllm

folder, dtype, output = sys.argv[1:]
model = vllm.LLM(
    folder, dtype=dtype, enforce_eager=True, max_model_len=64, max_logprobs=-1,
    kv_cache_memory_bytes=1 << 28, language_model_only=True,
)
settings = vllm.SamplingParams(max_tokens=1, prompt_logprobs=-1, detokenize=False)
answers = model.generate([{{"prompt_token_ids": row}} for row in {ROWS}], settings)
found = [[[at[n].logprob for n in sorted(at)] for at in a.prompt_logprobs[1:]] for a in answers]
torch.save(torch.tensor(found), output)
"""
WITHOUT_AMX = """
from vllm.model_executor.layers.fused_moe.experts import cpu_moe

for kernel in (cpu_moe.CPUExpertsInt8, cpu_moe.CPUExpertsInt4):
    kernel._supports_current_device = staticmethod(lambda: True)
"""
"""vLLM offers its kernels for quantized experts only with AMX. They run with AVX-512 BF16 too."""


@pytest.fixture
def errors_against_vllm(tmp_path, monkeypatch):
    """For each token: that of the export as it is scored, and that of the unquantized model."""
    monkeypatch.setenv("VLLM_ENABLE_V1_MULTIPROCESSING", "0")

    @torch.no_grad()
    def compare(family, settings, name, dtype, preamble=""):
        base, output = save_family(tmp_path / "base", family, settings), tmp_path / "out"
        folder, python = quantized(tmp_path, base, name), vllm.BIN / "python"
        subprocess.run([python, "-c", preamble + LOGPROBS, folder, dtype, output], check=True)
        for model in (folder, base):
            logits = load_model(model, "", torch.float32, CPU)(torch.tensor(ROWS)).logits
            yield (logits[:, :-1].log_softmax(-1) - torch.load(output)).square().mean(-1).sqrt()

    return compare


@pytest.mark.parametrize(
    ("family", "name", "dtype"),
    [
        ("llama", "int8", "float32"),
        ("llama", "int4", "bfloat16"),
        ("llama", "fp8", "float32"),
        ("qwen3_5_text", "int4", "bfloat16"),
    ],
)
def test_its_logprobs_are_those_that_were_scored(errors_against_vllm, family, name, dtype):
    scored, unquantized = errors_against_vllm(family, FAMILIES[family] | WIDE, name, dtype)
    assert scored.norm() < 0.5 * unquantized.norm()


@pytest.mark.skipif(not torch.cpu._is_avx512_bf16_supported(), reason="needs AVX-512 BF16")
@pytest.mark.parametrize(
    ("family", "name"), [("qwen3_moe", "int4"), ("qwen3_5_moe", "int4"), ("mixtral", "int8")]
)
def test_so_are_those_of_a_mixture_of_experts(errors_against_vllm, family, name):
    """By the median, since a near tie may route a token to another expert. These kernels take only
    bf16, which rounds as much as int8 does. Log-probabilities have a spread of about 1."""
    settings, wide = FAMILIES[family], WIDE | {"moe_intermediate_size": 128}
    if text := settings.get("text_config"):
        wide = {"text_config": text | wide | {"shared_expert_intermediate_size": 128}}
    scored, unquantized = errors_against_vllm(
        family, settings | wide, name, "bfloat16", WITHOUT_AMX
    )
    assert scored.median() < (0.25 * unquantized.median() if name == "int4" else 0.06)


def test_the_quickstart_as_int8_is_served_as_it_was_scored(tmp_path, example_model, monkeypatch):
    _, job, rows = load_documents((ROOT / "examples/finetune.yaml").read_bytes())
    job["spec"]["output"] = {"quantization": "int8"}
    job["spec"]["publish"] = {"uri": str(published := tmp_path / "published")}
    status = run_locally(tmp_path, job, rows)
    scored = pq.read_table(status["predictionsUri"]).to_pylist()
    in_bf16 = (ModelRepo(example_model, None).fetch_weights() / "model.safetensors").stat().st_size
    assert sum(file.stat().st_size for file in published.iterdir()) < 0.65 * in_bf16

    (tmp_path / "in.jsonl").write_text(jsonl({"prompt": row["prompt"]} for row in scored))
    inference = manifest(
        model={"uri": str(published)},
        data={"input": {"uri": "in.jsonl"}},
        generation={"engine": "vllm", "maxNewTokens": 16},
        compute={"acceleration": "none"},
        output=None,
    )
    answered = run_locally(tmp_path, inference, program=vllm.BIN / "tunewright")
    assert column(read(answered["outputUri"])) == column(scored)

    [port] = servers.free_ports(1)
    url, here = f"http://127.0.0.1:{port}", ["--host=127.0.0.1", f"--port={port}"]
    monkeypatch.setenv("VLLM_CPU_KVCACHE_SPACE", "1")
    command = [*vllm.SERVE, published, "--served-model-name=model", "--enforce-eager", *here]
    with servers.running(command, log := tmp_path / "log") as server:
        try:
            eventually(lambda: server.poll() or requests.get(f"{url}/health", timeout=5).ok, 600)
            assert server.poll() is None, log.read_text()
            ask = openai.OpenAI(base_url=f"{url}/v1", api_key="none").chat.completions.create
            for row in scored:
                reply = ask(model="model", messages=[{"role": "user", "content": row["prompt"]}])
                [choice] = reply.choices
                assert (choice.message.content, choice.finish_reason) == (row["prediction"], "stop")
        finally:
            kill(descendants(of=server.pid))
