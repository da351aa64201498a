"""`tunewright check`."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
from torch.profiler import profile
from transformers import LlamaConfig
from typer.testing import CliRunner

from support import tiny
from support.command import write_manifest
from support.manifests import jsonl, manifest, sums
from support.training import CPU, local_run, sets_of, start
from tunewright.main import app
from tunewright_trainer.check import activations
from tunewright_trainer.check.activations import (
    largest_microbatches,
    sample_steps,
    trace,
    trace_model,
)
from tunewright_trainer.check.workload import Workload
from tunewright_trainer.data.examples import Example, TokenSequence
from tunewright_trainer.models.forward import Forward
from tunewright_trainer.models.pretrained import Pretrained
from tunewright_trainer.models.probing import enable_fast_paths, fast_paths
from tunewright_trainer.training.objectives.sft import Sft


@pytest.fixture
def no_weights(tmp_path, tiny_model):
    return shutil.copytree(tiny_model, tmp_path / "model", ignore=shutil.ignore_patterns("model.*"))


@pytest.fixture
def check(tmp_path, no_weights):
    def run(rows, *options, data=None, others=(), exit_code=0, **sections):
        (tmp_path / "train.jsonl").write_text(jsonl(rows))
        data = {"train": {"uri": "train.jsonl"}, **(data or {})}
        job = manifest(**{"model": {"uri": str(no_weights)}, "data": data, **sections})
        path = write_manifest(tmp_path, job, *others)
        arguments = ["check", "-f", path, "--workdir", tmp_path / "work", *options]
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return (
            json.loads(result.stdout)["items"][0]["status"] if "json" in options else result.stdout
        )

    return run


def test_it_finds_what_the_job_will_find_and_stores_nothing(check, tmp_path, tiny_model):
    rows, data = sums(40), {"evalRows": 30, "maxLength": 64}
    rows[1]["completion"] = rows[2]["completion"] = ""
    status = check(
        rows, "-o", "json", "--rows", 2, data=data, training={"batchSize": 3, "epochs": 2}
    )
    assert not (tmp_path / "work").exists()
    job = start(local_run(tmp_path / "job", tiny_model, rows, data))
    assert status["data"] == job.data.summary.to_json()
    assert status["preview"] == [
        {
            "context": f"<|start|>user\n{row['prompt']}<|end|>\n<|start|>assistant\n",
            "supervised": f"{row['completion']}<|end|>",
        }
        for row in (rows[0], rows[3])
    ]
    assert status["steps"] == 6
    assert sum(each["rows"] for each in status["lengths"]["histogram"]) == 8
    assert [(each["rows"], each["first"][-6:]) for each in status["issues"]] == [(2, "line 2")]


def test_what_it_prints(check):
    texts = ["[bold]a\x1b[2J", "yes", "b", "no"]
    talk = [{"from": r, "value": t} for r, t in zip(["human", "gpt"] * 2, texts, strict=True)]
    shown = check([{"conversations": talk, "id": 1}] * 3 + [{"conversations": []}])
    for words in (
        "format chat, from conversations",
        "columns not used: id",
        "[bold]a\\x1b[2J",
        "[[yes<|end|>]]\n  <|start|>user\n  b<|end|>",
        "[[no<|end|>]]",
        "up to      64          2 ####",
        "1 overlapping, such as",
        "train.jsonl, line 4: conversations is not a list",
        "It fits in 5.5 GiB, which Ray leaves",
    ):
        assert words in shown


def test_bad_data_exits_with_1_and_a_bad_manifest_with_2(check):
    status = check([{"q": "a", "a": "b"}], "-o", "json", exit_code=1)
    assert (status["phase"], status["reason"]) == ("Failed", "DataInvalid")
    assert 'columns: {prompt: "q", completion: "a"}' in status["message"]
    assert check(sums(4), data={"lossOn": "prompt"}, exit_code=2) == ""


def test_a_whole_config_map_is_a_folder(check):
    def rows_with(*keys):
        files = {key: jsonl(sums(4)) for key in keys}
        config_map = {"kind": "ConfigMap", "metadata": {"name": "rows"}, "data": files}
        data = {"train": {"uri": "configmap://rows"}, "evalFraction": 0}
        return check([], "-o", "json", data=data, others=[config_map])["data"]["trainRows"]

    assert (rows_with("a.jsonl", "b.jsonl"), rows_with("b.jsonl")) == (8, 4)


@pytest.mark.parametrize(
    ("compute", "options", "device", "available", "advice"),
    [
        ({"memory": "3Gi"}, [], "cpu", 0.5, "set compute.memory to 4Gi"),
        ({}, ["--gpu-memory", 24], "cuda", 24, ""),
        ({"gpusPerWorker": 1, "gpuType": "NVIDIA-A100-SXM4-80GB"}, [], "cuda", 80, ""),
        ({"gpusPerWorker": 1, "gpuType": "Other"}, [], "cuda", None, "pass --gpu-memory"),
    ],
)
def test_what_the_estimate_is_held_against(check, compute, options, device, available, advice):
    memory = check(sums(4), "-o", "json", *options, compute=compute)["memory"]
    assert (memory["device"], memory.get("available")) == (device, available)
    assert advice in memory["advice"] if advice else memory["fits"]


def test_bf16_on_a_card_without_it_is_refused(check):
    sections = {
        "training": {"precision": "bf16"},
        "compute": {"gpusPerWorker": 1, "gpuType": "Tesla-T4"},
    }
    assert "PrecisionUnsupported" in check(sums(4), exit_code=1, **sections)


@pytest.fixture
def memory_of_7b(check, no_weights):
    LlamaConfig(eos_token_id=0).save_pretrained(no_weights)  # the defaults are Llama 2 7B's

    def run(training, compute, *options):
        rows, data = [{"text": "It is so. " * 9000}], {"concatenate": True, "evalFraction": 0}
        sections = {"training": training, "compute": {"gpusPerWorker": 2, **compute}}
        return check(rows, "-o", "json", *options, data=data, **sections)["memory"]

    return run


@pytest.mark.slow
def test_a_full_7b_on_24_gb_is_flagged_with_a_change_that_fits(memory_of_7b):
    card = {"gpuType": "NVIDIA-A10G", "strategy": "ddp"}
    full = memory_of_7b({"method": "full"}, card)
    assert (full["fits"], full["available"]) == (False, 22.5)
    assert full["weights"] + full["optimizer"] == pytest.approx(6.738e9 * 16 / 2**30, rel=0.001)
    assert "training.method: lora and compute.activationCheckpointing: true" in full["advice"]
    changed = memory_of_7b({}, {"activationCheckpointing": True}, "--gpu-memory", 22.5)
    assert changed["fits"]
    assert f"({changed['total']:.1f} GiB)" in full["advice"]


@pytest.mark.slow
def test_sharding_offloading_and_quantizing_shrink_the_estimate(memory_of_7b):
    size, eight = 6.738e9 / 2**30, {"gpusPerWorker": 8, "activationCheckpointing": True}
    full, card = {"method": "full"}, ("--gpu-memory", 40)
    assert "set compute.strategy: fsdp (" in memory_of_7b(full, eight, *card)["advice"]
    sharded = memory_of_7b(full, eight | {"strategy": "fsdp"}, *card)
    assert 2 * size < sharded["weights"] + sharded["optimizer"] < 2 * size + 4
    offload = {"strategy": "deepspeed", "offload": {"optimizer": True, "parameters": True}}
    offloaded = memory_of_7b(full, eight | offload, *card)
    assert offloaded["weights"] + offloaded["optimizer"] < 4
    assert offloaded["offloaded"] == pytest.approx(20 * size / 8, rel=0.01)
    assert (
        "model.quantization: nf4"
        in memory_of_7b({}, {"gpusPerWorker": 1}, "--gpu-memory", 12)["advice"]
    )


def test_a_job_that_starts_from_another_is_checked_on_that_ones_model(check, no_weights):
    first = manifest(
        "first", model={"uri": str(no_weights)}, data={"train": {"uri": "train.jsonl"}}
    )
    after = {"from": {"name": "first"}}
    assert check(sums(4), "-o", "json", model=after, others=[first])["data"]["trainRows"] == 3
    assert check(sums(4), model=after, exit_code=2) == ""
    assert check(sums(4), model={"from": {"name": "job"}}, exit_code=2) == ""


def packed_llama():
    enable_fast_paths(model := tiny.llama(), fast_paths(model.config))
    return model


@pytest.mark.parametrize("build", [tiny.llama, tiny.t5, packed_llama])
def test_a_traced_pass_takes_the_memory_of_a_real_one(build):
    rows = [TokenSequence([5] * 80 + [n] * 40, [False] * 30 + [True] * 90) for n in range(16)]
    model = build()
    Forward.of(model, rows, CPU).cross_entropy().backward()  # so that the gradients exist
    with profile(profile_memory=True) as real:
        Forward.of(model, rows, CPU).cross_entropy().backward()
    events = [each for each in real.profiler.kineto_results.events() if each.name() == "[memory]"]
    sizes = [each.nbytes() for each in sorted(events, key=lambda each: each.start_ns())]
    with torch.device("meta"):
        skeleton = build()
    peak = torch.tensor(sizes).cumsum(0).max().item()
    traced = trace_model(skeleton, Sft(), [Example([row]) for row in rows], "fp32")
    assert traced.peak == pytest.approx(peak, rel=0.05)


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("method", ["lora", "full"])
@pytest.mark.sampled(1)
def test_counting_blocks_gives_what_tracing_them_all_does(
    tmp_path, tiny_model, method, checkpointing
):
    config = tiny.causal("llama", num_hidden_layers=7).config
    spec = local_run(tmp_path, tiny_model, sums(8)).spec
    job = Workload(spec, replace(Pretrained.of(tiny_model, "model"), config=config)).changed(
        {"training.method": method, "compute.activationCheckpointing": checkpointing}
    )
    rows = [Example([TokenSequence([5] * 120, [False] * 30 + [True] * 90)])] * 4
    enable_fast_paths(base := job.skeleton(), fast_paths(config))
    whole = trace_model(job.trainable(base), Sft(), rows, "fp32")
    assert trace(job, job.skeleton(), rows) == pytest.approx(whole, rel=0.01)


def largest_of(run, model):
    """The tokens of the micro-batches that are traced."""
    steps = sample_steps(run.spec.training, sets_of(start(run)).train)
    batches = largest_microbatches(Workload(run.spec, Pretrained.of(model, "model")), steps)
    return [sum(part.length for part in batch) for batch in batches]


def test_the_longest_row_is_traced_wherever_it_comes(tmp_path, tiny_model, monkeypatch):
    monkeypatch.setattr(activations, "_SAMPLED_TOKENS", 1)
    rows = [{"prompt": f"Add {n}.", "completion": "so"} for n in range(50)]
    rows[7]["prompt"] += " It is so." * 12
    run = local_run(tmp_path, tiny_model, rows, {"evalFraction": 0}, training={"batchSize": 1})
    longest = max(row.length for row in sets_of(start(run)).train.examples())
    assert largest_of(run, tiny_model)[0] == longest > 60


def test_a_pair_is_traced_with_its_prompt_once(tmp_path, tiny_model):
    def peak(**compute):
        rows = [{"prompt": "It is so. " * 20, "chosen": "yes", "rejected": "no"}]
        sections = {"objective": "dpo", "compute": compute}
        run = local_run(tmp_path, tiny_model, rows, {"evalFraction": 0}, **sections)
        job = Workload(run.spec, Pretrained.of(tiny_model, "model"))
        steps = sample_steps(run.spec.training, sets_of(start(run)).train)
        return activations.trace(job, job.skeleton(), largest_microbatches(job, steps)[0]).peak

    assert peak() / peak(acceleration="none") == pytest.approx(0.53, abs=0.05)


@pytest.mark.slow
def test_a_sweep_and_a_job_from_it_are_sized_by_the_largest_trial(check, tmp_path, no_weights):
    search = {"space": {"lora.rank": {"choice": [1, 4096]}}, "trials": 5}
    plain = check(sums(40), "-o", "json", training={"lora": {"rank": 4096}})
    found = check(sums(40), "-o", "json", search=search)
    assert found["search"]["trials"] == 2
    assert found["memory"] == plain["memory"] != check(sums(40), "-o", "json")["memory"]
    assert "only 2 combination(s)" in check(sums(40), search=search)

    shared = {"model": {"uri": str(no_weights)}, "data": {"train": {"uri": "train.jsonl"}}}
    others = [manifest("search", search=search, **shared)]
    downstream = check(sums(40), "-o", "json", training={"fromSweep": "search"}, others=others)
    assert downstream["memory"] == plain["memory"]


def test_a_row_that_the_locale_cannot_encode_is_escaped(tmp_path, no_weights):
    (tmp_path / "rows.jsonl").write_text(jsonl([{"prompt": "café", "completion": "yes"}] * 2))
    job = manifest(model={"uri": str(no_weights)}, data={"train": {"uri": "rows.jsonl"}})
    arguments = ["check", "-f", str(write_manifest(tmp_path, job))]
    assert r"caf\xe9" in CliRunner(charset="ascii").invoke(app, arguments).stdout
