"""Training on rows with images, against plain transformers with pixels."""

import gc
import shutil
import threading
import weakref
from dataclasses import replace
from functools import cache, partial

import pytest
import torch
import transformers as tf
from peft import PeftModel

from support import image_training
from support.image_training import (
    ROWS,
    WIDE,
    applied_with_images,
    assert_as_plain,
    examples,
    image_task,
    plain_logprobs,
    plain_sft,
    with_images,
)
from support.manifests import sums
from support.objective import assert_as_stock
from support.preferences import dpo, kto, orpo, rows_for, step_task, stock_model
from support.sweeps import Sweep, grid
from support.training import (
    CPU,
    KilledError,
    curve,
    drive_without_ray,
    local_run,
    planned,
    same_weights,
    sets_of,
    start,
    train,
    weights,
)
from support.vision import FAMILIES, file_of, picture, save_vision_model
from tunewright_trainer.acceleration import choice
from tunewright_trainer.data.examples import sequences_of
from tunewright_trainer.errors import JobError
from tunewright_trainer.models import image_probe, vision
from tunewright_trainer.models.forward import Forward
from tunewright_trainer.models.image_encoder import vision_weights
from tunewright_trainer.models.images import Image
from tunewright_trainer.models.loading import load_model
from tunewright_trainer.models.pretrained import Pretrained, read_config
from tunewright_trainer.models.processor import Processor
from tunewright_trainer.models.source import ModelRepo
from tunewright_trainer.storage.location import Location
from tunewright_trainer.storage.node_cache import NodeCache
from tunewright_trainer.training.graphs import choice as graphs_choice
from tunewright_trainer.training.images import check_images
from tunewright_trainer.training.loop_builder import build_loop

SLOWEST = [pytest.mark.slow, pytest.mark.slowest]
TRAINING = {"epochs": 2, "batchSize": 4, "learningRate": 0.01, "checkpointEverySteps": 2}


@pytest.fixture(scope="module")
def model_of(tmp_path_factory):
    return cache(lambda family: save_vision_model(tmp_path_factory.mktemp(family), family))


@pytest.fixture(autouse=True)
def own_temporary_folder(tmp_path, monkeypatch):
    """Any other test's driver would remove a cache that no driver holds."""
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))


@pytest.fixture
def encoded(monkeypatch):
    """Has an item for each pass of a tower."""
    calls, encode = [], vision.encode
    monkeypatch.setattr(vision, "encode", lambda *given: calls.append(1) or encode(*given))
    return calls


@pytest.fixture
def job(tmp_path, model_of):
    def make(model="qwen3_vl", uid="uid-1", training=None, **sections):
        model = model_of(model) if isinstance(model, str) else model
        sections["training"] = TRAINING | (training or {})
        rows = with_images(sums(16), tmp_path)
        return local_run(tmp_path, model, rows, {"evalRows": 4}, uid, **sections)

    return make


def readied(folder, cache=None, precision="fp32", max_pixels=None):
    model = load_model(folder, "", torch.float32, CPU, packed=True, has_images=True)
    vision.Vision(model, Processor(folder, "", max_pixels), precision, cache).attach(model)
    return model


@pytest.mark.parametrize(
    ("method", "train_vision", "compute"),
    [
        pytest.param("lora", False, {}, marks=pytest.mark.slow),
        pytest.param("full", False, {"microBatchSize": 3}, marks=SLOWEST),
        pytest.param("lora", True, {"activationCheckpointing": True}, marks=SLOWEST),
        pytest.param("full", True, {"acceleration": "none"}, marks=SLOWEST),
    ],
)
@pytest.mark.parametrize("family", FAMILIES)
def test_the_gradient_is_that_of_plain_transformers(
    tmp_path, model_of, device, family, method, train_vision, compute
):
    task = image_task(tmp_path, model := model_of(family), method, train_vision, **compute)
    assert_as_plain(task, steps := applied_with_images(task, examples(model), device))
    of_text = ("language_model", "text_model", "lm_head")
    others = [g for name, g in steps[0][-1].items() if not any(each in name for each in of_text)]
    assert any(each.any() for each in others) if train_vision else not others


@pytest.mark.slow
@pytest.mark.parametrize("family", ["qwen3_vl", pytest.param("gemma3", marks=pytest.mark.slowest)])
def test_in_bf16_the_loss_is_near_that_in_fp32(job, device, family):
    """On a GPU, packed rows take the flash kernel."""
    exact, rounded = (
        train(start(job(family, each), each), device=torch.device(device))[0].metrics
        for each in ("fp32", "bf16")
    )
    assert rounded.base_eval_loss == pytest.approx(exact.base_eval_loss, rel=0.02)
    assert rounded.eval_loss < rounded.base_eval_loss - 0.1


@pytest.mark.slow
@pytest.mark.slowest
def test_the_real_smolvlm_has_the_loss_and_gradient_of_plain_transformers(monkeypatch):
    folder = ModelRepo("HuggingFaceTB/SmolVLM-256M-Instruct", None).fetch_weights()
    plain = tf.AutoProcessor.from_pretrained(folder, size={"longest_edge": 512})
    monkeypatch.setattr(image_training, "plain_processor", lambda _: plain)
    rows, gradients = examples(folder, [ROWS[n] for n in (1, 3, 4)]), []
    stock = tf.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    ours, count = readied(folder, max_pixels=512 * 512), sum(r.supervised_tokens for r in rows)
    for model, loss_of in (
        (stock, lambda: plain_sft(folder, stock, rows)["loss"]),
        (ours, lambda: Forward.of(ours, sequences_of(rows), CPU).cross_entropy() / count),
    ):
        model.requires_grad_(False).get_decoder().layers[0].requires_grad_()
        (loss := loss_of()).backward()
        gradients.append([loss, *(w.grad for w in model.parameters() if w.requires_grad)])
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("family", ["qwen3_vl", pytest.param("gemma4", marks=pytest.mark.slow)])
@torch.no_grad()
def test_each_token_has_the_loss_that_it_has_in_a_row_alone(model_of, family):
    rows, stock = sequences_of(examples(folder := model_of(family))), tf.AutoModelForImageTextToText
    wanted = [plain_logprobs(folder, stock.from_pretrained(folder), row) for row in rows]
    found = Forward.of(readied(folder), rows, CPU).logprobs()
    torch.testing.assert_close(found, torch.cat(wanted), atol=1e-4, rtol=0)


@torch.no_grad()
def test_rows_share_their_images_only_if_those_are_the_same(model_of, encoded):
    rows, model = sequences_of(examples(folder := model_of("qwen3_vl"))), readied(folder)

    def image_tokens(*numbers):
        ids = Forward.of(model, [rows[n] for n in numbers], CPU).inputs.arguments["input_ids"]
        return int((ids == model.config.image_token_id).sum())

    assert rows[1].prompt == rows[2].prompt
    assert image_tokens(1) == image_tokens(1, 4) == image_tokens(1, 2) / 2
    both = Forward.of(model, rows[1:3], CPU).inputs.arguments
    assert max(both["prefix_tree"].shared) == rows[1].input_ids.index(model.config.image_token_id)
    Forward.of(model, rows, CPU).logprobs()
    assert len(encoded) == 4


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_only_two_way_attention_in_an_image_keeps_rows_from_being_packed(model_of, family):
    config = read_config(model_of(family))
    assert image_probe.training_paths(config, False).against_packing is None
    problem = image_probe.training_paths(config, True).against_packing
    assert "see each other" in problem if "gemma" in family else problem is None


def test_the_probe_notices_positions_without_m_rope(model_of, monkeypatch):
    (config := read_config(model_of("qwen3_vl"))).not_yet_probed = True
    monkeypatch.setattr(image_probe, "positions_of", lambda _, ids, *__: ids.ge(0).cumsum(1) - 1)
    assert "other logits" in image_probe.training_paths(config, True).against_packing


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "reason"), [("qwen3_vl", "no fixed shape"), ("gemma3", "padded and not packed")]
)
def test_the_status_says_why_a_gpu_replays_no_graph(job, monkeypatch, family, reason):
    def on_a_gpu(*given, **more):
        return replace(choice.facts_of(*given, **more), device="cuda", has_kernel=True)

    monkeypatch.setattr(graphs_choice, "facts_of", on_a_gpu)
    found = build_loop(start(job(family), "bf16"), CPU, lambda _: None).runner.choice
    assert (found.path, reason in found.reason) == ("plain", True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "family"),
    [
        (dpo, "qwen3_vl"),
        pytest.param(dpo, "gemma3", marks=pytest.mark.slowest),
        pytest.param(orpo, "llava", marks=pytest.mark.slowest),
        pytest.param(kto, "qwen3_vl", marks=pytest.mark.slowest),
    ],
)
def test_preferences_have_the_gradient_of_their_papers(
    tmp_path, model_of, encoded, formula, family
):
    rows = with_images(rows_for(formula.__name__, 8), tmp_path)
    task, rows = step_task(tmp_path, model_of(family), formula.__name__, rows=rows)
    assert [{len(s.images) for s in row.sequences} for row in rows].count({1}) == 6
    reference = partial(formula, stock_model(task), task.training.preference)
    assert_as_stock(task, applied_with_images(task, rows), reference, 1e-4, 2e-4)
    assert len(encoded) == len({image for each in sequences_of(rows) for image in each.images})


@pytest.mark.slow
def test_a_job_computes_each_images_features_once_and_leaves_none(job, tmp_path, encoded):
    run = job(training={"lora": {"targetModules": ["q_proj", "qkv", "proj"]}})
    report = drive_without_ray(run.replace(without_ray=True))[-1]
    assert report.failure is None
    assert not [name for name in weights(report.results.model_uri) if "visual" in name]
    assert 5 <= len(encoded) <= 5 + 2, "the export's probe has two rows, and computes afresh"
    assert not list((tmp_path / "tmp").glob("*cache*"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "state", ["warm", *(pytest.param(s, marks=SLOWEST) for s in ("cold", "damaged", "full"))]
)
def test_a_run_resumes_bit_for_bit_whatever_its_cache_holds(
    job, model_of, tmp_path, encoded, state
):
    model = shutil.copytree(model_of("idefics3"), tmp_path / "model")
    (config := read_config(model)).vision_config.attention_dropout = 0.5
    config.save_pretrained(model)
    run_of = partial(job, model, training={"lora": {"dropout": 0.2}})
    expected, _ = train(whole := start(run_of("whole")))
    with pytest.raises(KilledError):
        train(task := start(run_of("broken")), die_after=5)
    for file in NodeCache(task.directory.root).folder.iterdir() if state != "warm" else ():
        file.write_bytes(file.read_bytes()[:900]) if state == "damaged" else file.unlink()
    encoded.clear()
    task = replace(start(run_of("broken")), cache_bytes=0 if state == "full" else 1 << 20)
    assert task.resume_from
    assert same_weights(train(task)[0].model_uri, expected.model_uri)
    assert curve(task, "evalLoss") == curve(whole, "evalLoss")
    assert (len(encoded) <= 2) == (state == "warm")


@pytest.mark.slow
@pytest.mark.slowest
def test_trials_share_features_but_with_one_that_trains_the_tower(job, encoded):
    sweep, passes = Sweep(job(search=grid(trainVision=[False, True], lora_rank=[2, 4]))), {}

    def note(assignment, _):
        passes[assignment.trial] = passes.get(assignment.trial, 0) + len(encoded)
        encoded.clear()

    assert sweep.run(note).trials.completed == 4
    frozen = [each for each in sweep.assignments[:4] if not each.task.training.train_vision]
    assert 5 <= sum(passes[each.trial] for each in frozen) <= 5 + 2, "with the export's probe"
    for each in frozen:
        train(alone := start(job(uid=f"alone-{each.trial}", training=each.task.training.to_json())))
        assert sweep.store.trials[each.trial].scores == tuple(curve(alone, "evalLoss").values())[1:]


def test_stored_features_belong_to_their_tower_pixels_and_precision(model_of, tmp_path, encoded):
    folder, cache = model_of("qwen3_vl"), NodeCache(Location.local(tmp_path))

    def computes(model, *more, precision="fp32"):
        encoded.clear()
        vision.Vision(model, Processor(folder, "", *more), precision, cache).features(WIDE)
        return bool(encoded)

    model = readied(folder)
    assert [computes(model), computes(model)] == [True, False]
    assert computes(model, 2048)
    assert computes(model, precision="bf16")
    model.get_decoder().norm.weight.data += 1
    assert not computes(model)
    vision_weights(model)[-1].data += 1
    assert computes(model)


def test_few_images_are_decoded_ahead_and_none_is_kept(model_of, monkeypatch):
    model, alive, threads = readied(model_of("llava")), weakref.WeakSet(), set()
    pixels, most = model.vision.processor.pixels, 0

    def noting(image):
        threads.add(threading.current_thread())
        alive.add((found := pixels(image))["pixel_values"])
        return found

    monkeypatch.setattr(model.vision.processor, "pixels", noting)
    model.vision.expect(images := [Image.of(file_of(picture(n))) for n in range(40)])
    for image in images:
        alive.add(model.vision.features(image).outputs["pooler_output"][0])
        most = max(most, len(alive))
    gc.collect()
    assert (most <= 4, len(alive) <= 1) == (True, True)
    assert threading.current_thread() not in threads


@pytest.mark.slow
@pytest.mark.slowest
def test_a_steps_first_images_are_decoded_during_the_one_before(job, monkeypatch):
    loop, expected = build_loop(start(job()), CPU, lambda _: None), []
    monkeypatch.setattr(loop.strategy.model.vision, "expect", expected.extend)
    loop.runner.backward(rows := loop.batches.examples(1), seed=(0,))
    both = sequences_of(rows + loop.batches.examples(2))
    assert sorted(i.digest for i in expected) == sorted(i.digest for s in both for i in s.images)


@pytest.mark.slow
@pytest.mark.slowest
@pytest.mark.parametrize(
    ("family", "quantization", "train_vision"),
    [("qwen3_vl", "nf4", False), ("idefics3", "nf4", True), ("gemma3", None, True)],
)
def test_an_adapter_and_its_merged_model_have_the_eval_loss_of_training(
    job, model_of, family, quantization, train_vision
):
    model = {"uri": str(folder := model_of(family)), "quantization": quantization}
    run = job(model, training={"trainVision": train_vision}, output={"merge": True})
    results, _ = train(task := start(run))
    base = load_model(folder, "", torch.float32, CPU, quantization=quantization)
    for model in (
        PeftModel.from_pretrained(base, results.model_uri),
        tf.AutoModelForImageTextToText.from_pretrained(results.merged_model_uri),
    ):
        loss = plain_sft(folder, model, sets_of(task).eval.examples())["loss"].item()
        assert loss == pytest.approx(results.metrics.eval_loss, abs=1e-3)
    assert results.metrics.eval_loss < results.metrics.base_eval_loss - 0.1


@pytest.mark.slow
@pytest.mark.slowest
def test_an_adapter_on_the_tower_is_continued_only_as_such(job):
    first, _ = train(start(job(training={"trainVision": True})))
    model = {"uri": first.model_uri, "continueAdapter": True}
    with pytest.raises(JobError, match=r"adapts the vision tower\. Set training\.trainVision"):
        planned(job(model, "frozen"))
    second, _ = train(start(job(model, "trained", {"trainVision": True})))
    assert second.metrics.base_eval_loss == pytest.approx(first.metrics.eval_loss, abs=1e-5)


def test_what_cannot_train_the_tower_is_refused(job, tmp_path, tiny_model):
    with pytest.raises(JobError, match="No row has an image"):
        planned(local_run(tmp_path / "text", tiny_model, sums(8), training={"trainVision": True}))
    with pytest.raises(JobError, match="ZeRO-3 cannot"):
        planned(job(training={"trainVision": True}, compute={"strategy": "deepspeed"}))


@pytest.mark.slow
def test_a_model_whose_text_attends_ahead_is_refused(job, model_of):
    plan, _ = planned(run := job())
    text = read_config(model_of("llava")).text_config.to_dict() | {"model_type": "gemma"}
    config = tf.PaliGemmaConfig(text_config=text)
    with pytest.raises(JobError, match="attends to the tokens that follow"):
        check_images(run.spec, Pretrained(model_of("llava"), "it", config), plan.data.prompts)
