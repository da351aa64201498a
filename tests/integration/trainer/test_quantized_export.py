"""output.quantization: the formats of compressed-tensors, and what a job does with any format."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import save_file
from transformers import (
    AutoModelForImageTextToText,
    AutoProcessor,
    AutoTokenizer,
)
from typer.testing import CliRunner

import tunewright as tw
from support import tiny
from support.command import write_manifest
from support.families import FAMILIES, loader_of, save_family
from support.inference import answer, chat_ids, column, generated, inference_run, read
from support.manifests import jsonl, manifest, sums
from support.quantizing import distance, logits, ours, quantized, quantizing, stock, tensors
from support.scoring import ended, gated_run, labelled
from support.training import CPU, KilledError, drive_without_ray, local_run, planned
from support.vision import file_of, picture, save_vision_model
from tunewright.main import app
from tunewright.sdk.chat import open_chat
from tunewright.sdk.pruning import plan
from tunewright.sdk.stored import StoredRun
from tunewright_api.finetune import FineTuneSpec, FineTuneStatus
from tunewright_api.inference import InferenceSpec
from tunewright_api.references import gather
from tunewright_trainer.check.training import check_training
from tunewright_trainer.errors import JobError
from tunewright_trainer.export import compressed
from tunewright_trainer.export.formats import QuantizedFormat
from tunewright_trainer.export.gptq import gptq
from tunewright_trainer.models.compressed import nearest_e4m3
from tunewright_trainer.models.pretrained import Pretrained
from tunewright_trainer.storage.exports import damage_to
from tunewright_trainer.storage.location import Location
from tunewright_trainer.storage.run_directory import PROMPT_HASHES
from tunewright_trainer.tracking.runs import parameters


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "name"),
    [
        *(("llama", name) for name in ("fp8", "int8", "int4")),
        ("gemma3", "int8"),
        ("qwen3_5", "int4"),
        *(
            pytest.param(family, name, marks=pytest.mark.slowest)
            for family in ("phi3", "gemma2", "lfm2", "gemma4", "mistral3")
            for name in ("fp8", "int8" if family == "gemma4" else "int4")
        ),
    ],
)
def test_transformers_loads_the_weights_that_are_scored(tmp_path, family, name):
    folder = quantized(tmp_path, base := save_family(tmp_path / "base", family), name)
    own, theirs = ours(folder), stock(folder, loader_of(family))
    found = theirs.state_dict()
    for key, weight in own.state_dict().items():
        assert torch.equal(weight, found[key]), key
    rounding = distance(logits(own), logits(ours(base)))
    assert 0 < rounding < {"fp8": 0.25, "int8": 0.1, "int4": 0.4}[name]
    # The library divides a token by 127.5 for int8, and vLLM by 127.
    assert distance(logits(own), logits(theirs)) < (rounding * 1.5 if name == "int8" else 0.01)
    stored = tensors(folder)
    assert not [
        key for key in stored if "weight_scale" in key and ("vis" in key or "linear_a" in key)
    ]
    size = QuantizedFormat.named(name).size(Pretrained.of(base, ""))
    assert size == pytest.approx(sum(each.nbytes for each in stored.values()), rel=0.01)


def test_activations_are_rounded_to_the_numbers_of_fp8():
    values = torch.cat([torch.linspace(-448, 448, 20001), torch.linspace(-0.1, 0.1, 2001)])
    assert torch.equal(nearest_e4m3(values), values.to(torch.float8_e4m3fn).float())


def test_gptq_gives_what_the_papers_plain_recurrence_does():
    generator = torch.Generator().manual_seed(0)
    inputs, mixing, weight = (torch.randn(n, 160, generator=generator) for n in (400, 160, 8))
    hessian = (inputs @ mixing).T @ (inputs @ mixing)
    scales = weight.unflatten(1, (-1, 32)).abs().amax(-1) / 7
    inverse = (hessian + 0.01 * hessian.diag().mean() * torch.eye(160)).double().inverse()
    left, meant = weight.double(), torch.empty_like(weight)
    for at in hessian.diag().argsort(descending=True).tolist():
        meant[:, at] = (left[:, at] / scales[:, at // 32]).round() * scales[:, at // 32]
        left -= torch.outer((left[:, at] - meant[:, at]) / inverse[at, at], inverse[at])
        inverse -= torch.outer(inverse[:, at], inverse[at]) / inverse[at, at]
    torch.testing.assert_close(gptq(weight, scales, hessian, torch.round), meant)

    nearest = (weight / (each := scales.repeat_interleave(32, 1))).round() * each
    torch.testing.assert_close(gptq(weight, scales, 0 * hessian, torch.round), nearest)


@pytest.mark.slow
def test_calibration_beats_rounding_to_the_nearest_on_other_rows(tmp_path, monkeypatch):
    plain = logits(ours(base := save_family(tmp_path / "base", "llama")))
    calibrated = distance(logits(ours(quantized(tmp_path / "gptq", base, "int4"))), plain)
    monkeypatch.setattr(compressed, "_MOST_TOKENS", 0)
    assert calibrated < 0.8 * distance(logits(ours(quantized(tmp_path, base, "int4"))), plain)


@pytest.mark.parametrize(
    ("family", "changes", "name", "why"),
    [
        ("gpt_oss", {}, "fp8", "the experts of a gpt_oss model are not stored as"),
        ("granitemoehybrid", {}, "int8", "the experts of a granitemoehybrid model"),
        ("qwen3_moe", {"moe_intermediate_size": 48}, "int4", "experts.down_proj has a width of 48"),
        ("llama", {"intermediate_size": 80}, "int4", "down_proj has a width of 80"),
        ("gpt2", {}, "int8", "no plain linear layers"),
        ("t5", {}, "fp8", "an encoder-decoder model"),
    ],
)
def test_a_model_is_refused_before_training(tmp_path, tiny_t5, family, changes, name, why):
    settings = FAMILIES.get(family, FAMILIES["llama"]) | changes
    base = tiny_t5 if family == "t5" else save_family(tmp_path / "base", family, settings)
    with pytest.raises(JobError, match=f"cannot be exported as {name}: .*{why}"):
        planned(local_run(tmp_path, base, sums(12), output={"quantization": name}))


def test_after_a_kill_the_stored_blocks_stay_and_the_result_is_the_same(tmp_path, monkeypatch):
    base, calls = save_family(tmp_path / "base", "llama"), []

    def counted(*arguments):
        calls.append(arguments)
        if len(calls) == 10:
            raise KilledError
        return gptq(*arguments)

    whole, work = quantized(tmp_path / "whole", base, "int4"), quantizing(tmp_path, base, "int4")
    monkeypatch.setattr(compressed, "gptq", counted)
    with pytest.raises(KilledError):
        work.run(CPU)
    assert not work.is_done()
    work.run(CPU)
    assert work.is_done()
    assert len(calls) == 10 + 7  # a block has 7 layers
    torch.testing.assert_close(tensors(Path(work.target.path)), tensors(whole), rtol=0, atol=0)

    (work.source / "chat_template.jinja").write(f"{tiny.CHATML}!".encode())
    assert not work.is_done()


def test_a_repair_keeps_what_the_owner_has_edited_or_added(tmp_path):
    (work := quantizing(tmp_path, save_family(tmp_path / "base", "llama"), "fp8")).run(CPU)
    folder = Path(work.target.path)
    whole = {key: weight.clone() for key, weight in tensors(folder).items()}
    own = {"LICENSE": "Ours", "chat_template.jinja": f"!{tiny.CHATML}"}
    own["config.json"] = json.dumps(json.loads((folder / "config.json").read_text()) | {"a": 1})
    for name, text in own.items():
        (folder / name).write_text(text)
    for file in (min(folder.glob("*.safetensors")), folder / "tokenizer_config.json"):
        file.write_bytes(file.read_bytes()[:-9])
    work.run(CPU)
    assert work.is_done()
    assert {name: (folder / name).read_text() for name in own} == own
    torch.testing.assert_close(tensors(folder), whole, rtol=0, atol=0)


def test_rubbish_gets_no_manifest(tmp_path, monkeypatch):
    def shifted(weights, *rest):
        save_file({k: w.roll(1, 0) if "scale" not in k else -w for k, w in weights.items()}, *rest)

    work = quantizing(tmp_path, save_family(tmp_path / "base", "llama"), "int8")
    monkeypatch.setattr(compressed, "save_file", shifted)
    with pytest.raises(JobError, match=r"As int8, the model's logits differ .* by \d+%"):
        work.run(CPU)
    assert "tunewright.json is missing" in damage_to(work.target, hashing=False)


def test_only_training_takes_the_unquantized_model_of_another_job():
    uris = {"modelUri": "s3://a/model", "mergedModelUri": "s3://a/merged"}
    status = FineTuneStatus.model_validate(
        uris | {"phase": "Succeeded", "quantizedModelUri": "s3://a/quantized"}
    )
    other, rows = {"from": {"name": "other"}}, {"uri": "s3://a/rows.csv"}

    def upstream(kind, **spec):
        spec = kind.model_validate({"model": other} | spec)
        return gather(spec, dict.fromkeys(spec.references.values(), status))

    assert upstream(InferenceSpec, data={"input": rows}).model_uri == "s3://a/quantized"
    evaluation = {"metrics": ["chrF"], "baseline": other}
    found = upstream(
        FineTuneSpec,
        data={"train": rows},
        objective="distill",
        teacher=other,
        evaluation=evaluation,
    )
    assert (found.model_uri, found.teacher_uri) == ("s3://a/merged", "s3://a/merged")
    assert found.baseline_uri == "s3://a/quantized"
    found = upstream(FineTuneSpec, data={"train": rows}, model=other | {"continueAdapter": True})
    assert found.model_uri == "s3://a/model"


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """An adapter, whose int4 export has passed a gate and is published."""
    folder = tmp_path_factory.mktemp("job")
    run = gated_run(
        folder,
        save_family(folder / "base", "llama"),
        labelled(120)[:80],
        labelled(120)[80:],
        [{"atLeast": 0.9}],
        training={"method": "lora", "maxSteps": 60},
        output={"quantization": "int4"},
        publish={"uri": "published", "alias": "production"},
    )
    report = ended(run)
    assert report.failure is None
    return run, report.results


@pytest.mark.slow
def test_the_quantized_model_is_scored_and_published(job):
    run, results = job
    export, published = Path(results.quantized_model_uri), run.base / "published/v1"
    torch.testing.assert_close(tensors(published), tensors(export), rtol=0, atol=0)
    assert (published / PROMPT_HASHES).is_file()
    model, tokenizer = stock(published), AutoTokenizer.from_pretrained(published)
    for row in pq.read_table(results.predictions_uri).to_pylist()[:6]:
        assert generated(model, tokenizer, chat_ids(tokenizer, row["prompt"])) == row["prediction"]
    score = results.scores["exactMatch"]
    assert f"| {score.unquantized:.4g} |\n" in (card := (published / "README.md").read_text())
    assert "int4 weights" in card
    assert "Verdict: Passed" in card
    assert "| quantized |" in Path(results.merged_model_uri, "README.md").read_text()


@pytest.mark.slow
def test_check_chat_the_report_and_compare_know_of_it(job, tmp_path):
    run, results = job
    assert "quantizing" in [stage.name for stage in check_training(run, 0, None).stages]
    chat = open_chat(StoredRun.at(Location.of(run.uri, run)), tmp_path, {}, None, base=False)
    assert distance(logits(chat._model), logits(ours(Path(results.quantized_model_uri)))) < 1e-4
    assert chat.ask({"prompt": "7 two"}, len).prediction == "no"
    page, here = tmp_path / "report.html", ["--workdir", str(tmp_path)]
    assert CliRunner().invoke(app, ["report", results.run_uri, "-o", page, *here]).exit_code == 0
    assert ">unquantized<" in page.read_text()
    other = shutil.copytree(results.run_uri, tmp_path / "other")
    compared = CliRunner().invoke(app, ["compare", results.run_uri, str(other), *here])
    assert "exactMatch, unquantized" in compared.stdout


@pytest.mark.slow
def test_a_smoke_test_quantizes_a_model_that_has_learnt_from_rewards(tmp_path):
    (tmp_path / "rows.jsonl").write_text(jsonl(sums(100)))
    document = manifest(
        objective="grpo",
        model={"uri": str(save_family(tmp_path / "base", "llama"))},
        data={"train": {"uri": "rows.jsonl"}},
        rewards=[{"metric": "exactMatch"}],
        evaluation={"metrics": ["chrF"]},
        output={"quantization": "int4"},
    )
    [done] = tw.smoke(write_manifest(tmp_path, document), workdir=tmp_path, in_process=True)
    assert {"Quantizing", "Scoring"} <= {*done.status.stages}


@pytest.mark.slow
def test_the_adapter_is_merged_before_any_weight_is_rounded(job):
    """The scales are those of the merged weights, and so not those of the base."""
    key = "model.layers.0.self_attn.v_proj.weight"
    scales = tensors(Path(job[1].quantized_model_uri))[f"{key}_scale"].float()
    merged, base = (
        tensors(Path(folder))[key].unflatten(1, (-1, 32)).abs().amax(-1) / 7.5
        for folder in (job[1].merged_model_uri, job[0].base / "base")
    )
    assert distance(scales, merged) < 0.004 < 0.04 < distance(scales, base)


@pytest.mark.slow
def test_it_answers_and_is_a_baseline_but_is_not_trained(job, tmp_path, tiny_model):
    run, results = job
    scored, uri = pq.read_table(results.predictions_uri).to_pylist(), results.quantized_model_uri
    rows = [{"prompt": row["prompt"]} for row in scored]
    assert column(read(answer(inference_run(tmp_path, uri, rows)))) == column(scored)

    baseline = {"baseline": {"uri": f"{run.base}/published@production"}}
    other = gated_run(
        tmp_path / "other",
        tiny_model,
        labelled(200)[160:],
        labelled(120)[70:],
        training={"maxSteps": 1},
        evaluation=baseline,
    )
    found = ended(other).results
    assert found.scores["exactMatch"].baseline > 0.9
    assert 0 < found.evidence.excluded_rows <= 10  # those that the baseline was trained on

    with pytest.raises(JobError, match="Train the one that it was made from"):
        planned(local_run(tmp_path / "heir", uri, sums(12)))


@pytest.mark.slow
def test_the_gate_reads_the_quantized_score_and_a_damaged_export_costs_no_training(
    tmp_path, tiny_model, monkeypatch
):
    def without_blocks(weights, *rest):
        save_file({k: 0 * w if "scale" in k else w for k, w in weights.items()}, *rest)

    rows, sections = labelled(120), {"output": {"quantization": "fp8"}, "publish": {"uri": "out"}}
    run = gated_run(tmp_path, tiny_model, rows[:80], rows[80:], [{"atLeast": 0.9}], **sections)
    with monkeypatch.context() as broken:
        broken.setattr(compressed, "save_file", without_blocks)
        report = ended(run)
        assert report.failure.reason == "QuantizationFailed"
        assert Path(report.results.model_uri, "tunewright.json").is_file()
        assert report.results.quantized_model_uri is None

        shutil.rmtree((root := Path(report.results.run_uri)) / "checkpoints")
        broken.setattr(QuantizedFormat, "tolerance", 10)
        reports = drive_without_ray(run)
    score = reports[-1].results.scores["exactMatch"]
    assert (reports[-1].failure.reason, score.value, score.unquantized) == ("GateFailed", 0, 1)
    assert not (tmp_path / "out/config.json").exists()

    for file in (root / "quantized").glob("*.safetensors"):
        file.write_bytes(file.read_bytes()[:-1])
    assert ended(run).failure.reason == "RunDamaged"
    assert "quantized/model-0" in plan(StoredRun.at(Location.local(root)), []).kept
    (root / "result.json").unlink()
    reports += drive_without_ray(run)
    assert reports[-1].failure is None
    assert not (root / "checkpoints").exists()
    config = json.loads((tmp_path / "out/config.json").read_text())
    assert config["quantization_config"]["format"] == "float-quantized"


@pytest.mark.slow
def test_a_system_prompt_that_is_taken_out_of_the_export_is_not_scored(tmp_path, tiny_model):
    sections = {"data": {"systemPrompt": "Answer: it is so"}, "output": {"quantization": "int4"}}
    run = gated_run(tmp_path, tiny_model, labelled(120)[:80], labelled(120)[80:], **sections)
    before = ended(run).results
    with_it = column(read(before.predictions_uri))
    Path(before.model_uri, "chat_template.jinja").write_text(tiny.CHATML)
    rows = read((after := ended(run).results).predictions_uri)
    model = stock(after.quantized_model_uri)
    tokenizer = AutoTokenizer.from_pretrained(after.quantized_model_uri)
    served = [generated(model, tokenizer, chat_ids(tokenizer, row["prompt"])) for row in rows]
    assert with_it != column(rows) == served


@pytest.mark.slow
@pytest.mark.slowest
def test_a_sweep_quantizes_its_winner_of_either_method(tmp_path, tiny_model):
    for method in ("lora", "full"):
        search = {"space": {"method": {"choice": [method]}, "seed": {"choice": [1]}}, "trials": 1}
        sections = {"training": {"maxSteps": 2}, "output": {"quantization": "int8"}}
        run = local_run(tmp_path / method, tiny_model, sums(24), search=search, **sections)
        results = ended(run.replace(without_ray=True)).results
        assert bool(results.best.merged_model_uri) == (method == "lora")
        assert results.model.model_uri == results.quantized_model_uri
        assert logits(stock(results.quantized_model_uri)).isfinite().all()


@pytest.mark.slow
@pytest.mark.slowest
@pytest.mark.parametrize("family", ["qwen3_vl", "idefics3"])
def test_a_model_that_was_trained_on_images_keeps_its_tower(tmp_path, family):
    (tmp_path / "image.png").write_bytes(file_of(picture(0, (64, 64)), "PNG"))
    rows = [row | {"image": "image.png"} for row in labelled(12)]
    sections = {"training": {"method": "lora", "maxSteps": 2}, "output": {"quantization": "int8"}}
    base, data = save_vision_model(tmp_path / "base", family), {"images": {"maxPixels": 2048}}
    report = ended(gated_run(tmp_path, base, rows, data=data, **sections))
    assert report.failure is None
    assert set(column(read(report.results.predictions_uri), "finish_reason")) <= {"stop", "length"}
    export, plain = Path(report.results.quantized_model_uri), tensors(base)
    tower = {key: weight for key, weight in tensors(export).items() if "vis" in key}
    assert tower
    assert all(torch.equal(weight, plain[key].bfloat16()) for key, weight in tower.items())
    assert stock(export, AutoModelForImageTextToText).config.quantization_config
    assert AutoProcessor.from_pretrained(export).image_processor


@pytest.mark.parametrize("name", ["int4", None])
def test_a_tracker_is_told_the_format_that_its_scores_are_of(name):
    spec = FineTuneSpec.model_validate(
        {
            "model": {"name": "org/model"},
            "data": {"train": {"uri": "rows.jsonl"}},
            "output": {"uri": "runs", "quantization": name},
        }
    )
    assert parameters(spec, spec.training).get("output.quantization") == name
