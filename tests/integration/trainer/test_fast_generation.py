"""The generating path of a GPU. On a CPU all of it runs but the kernel and the capture itself."""

import pytest
import torch

from support import tiny
from support.acceleration import FAULTS, fail_at_call, forced
from support.engines import alone, build, decoding, requests, tokens_of
from support.inference import answer, column, inference_run, plan_of, read, work
from support.manifests import sums
from tunewright_trainer.generation.cache import ATTENTION, KvShape
from tunewright_trainer.generation.causal import GraphedCausalLM
from tunewright_trainer.generation.choice import engine_for, path_for
from tunewright_trainer.generation.continuous import Capacity, ContinuousBatchingEngine
from tunewright_trainer.generation.decoding import Decoding, Request
from tunewright_trainer.generation.fallback import FallbackEngine
from tunewright_trainer.generation.prefixes import PrefixCache
from tunewright_trainer.inference import predictor
from tunewright_trainer.models.attention import set_attention


@pytest.mark.parametrize("kind", tiny.OLDER_TYPES)
def test_replayed_steps_give_what_generate_gives(kind):
    model = build(kind)
    few, many = ([alone(model, each) for each in requests(count)] for count in (3, 20))
    engine = FallbackEngine(model, decoding(), forced("graphs"), None)
    assert tokens_of(engine, requests(3)) == few
    assert tokens_of(engine, requests(20)) == many  # on a cache that has had to grow
    assert engine.choice.path == "graphs"


def test_sampling_and_stop_strings_are_those_of_the_plain_path():
    rules = decoding(temperature=1.5, top_k=40, stop=["e", "s"])
    fast, plain = (engine_for(build("llama"), rules, path=path) for path in ("graphs", "plain"))
    assert tokens_of(fast, requests(30)) == tokens_of(plain, requests(30))
    assert len(fast._cached_model.graphs) == 2


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_fast_path_ends_in_the_plain_answers_and_a_reason(monkeypatch, fault):
    (spoil, words), sampling = FAULTS[fault], decoding(temperature=1.0)
    expected = tokens_of(engine_for(build("llama"), sampling, path="plain"), requests())
    spoil(monkeypatch)
    engine = FallbackEngine(build("llama"), sampling, forced("graphs"), None)
    assert tokens_of(engine, requests()) == expected
    assert (engine.choice.path, words in engine.choice.reason) == ("plain", True)


def test_memory_that_runs_out_halves_the_batch_and_keeps_the_path(monkeypatch):
    model = build("llama")
    expected = [alone(model, each) for each in requests(30)]
    engine = FallbackEngine(model, decoding(), forced("graphs"), 32)
    engine.generate(requests(2))
    fail_at_call(monkeypatch, 3, torch.OutOfMemoryError)
    batches, advance = [], Decoding.advance
    monkeypatch.setattr(Decoding, "advance", lambda *a: (batches.append(len(a[1])), advance(*a)))
    assert (tokens_of(engine, requests(30)), engine.choice.path) == (expected, "graphs")
    assert (batches[0], max(batches[1:])) == (31, 16)


def test_memory_that_runs_out_in_the_check_keeps_the_path(monkeypatch):
    fail_at_call(monkeypatch, 1, torch.OutOfMemoryError)
    model = build("llama")
    expected = [alone(model, each) for each in requests()]
    engine = FallbackEngine(model, decoding(), forced("graphs"), None)
    assert (tokens_of(engine, requests()), engine.choice.path) == (expected, "graphs")


def test_when_the_cache_is_the_limit_prompts_still_share_their_passes():
    class Counting(GraphedCausalLM):
        prefills = 0

        def prefill(self, cache, rows):
            self.prefills += 1
            return super().prefill(cache, rows)

    model = build("llama")
    asked = [Request(n, [n] * (44 - (limit := 4 + n * 7 % 37)), limit) for n in range(192)]
    engine = ContinuousBatchingEngine(
        model, passes := Counting(model), decoding(frozenset()), Capacity(512, 64 * 44 + 1)
    )
    assert list(map(len, tokens_of(engine, asked))) == [request.limit for request in asked]
    assert passes.prefills <= 1 + (192 - 64) / 8


@pytest.mark.parametrize("kind", tiny.OLDER_TYPES)
def test_with_the_gpus_kernel_a_step_reads_no_value(kind):
    """Which would break a capture. Tensors on the meta device have none, and check arguments."""
    set_attention(model := build(kind).to("meta", torch.bfloat16), ATTENTION)
    layers, *cell = KvShape.of(model.config)
    cache = torch.empty(layers, 2, 50, *cell, dtype=model.dtype, device="meta")
    prefixes, passes = PrefixCache(49), GraphedCausalLM(model)
    rows = prefixes.rows_of([Request(n, [5] * 10 + [n], 9) for n in range(2)])
    placed = [segment for row in rows for segment in prefixes.place(row, alone=False)]
    with torch.inference_mode():
        assert passes.prefill(cache, placed).shape == (3, model.config.vocab_size)
        assert passes.decode(cache, rows).shape == (2, model.config.vocab_size)


def test_none_takes_the_sorted_path_to_the_same_answers(tmp_path, tiny_model):
    def run(name, **compute):
        plan = plan_of(inference_run(tmp_path / name, tiny_model, sums(9), compute=compute))
        return list(work(plan))[-1].acceleration.path, column(read(plan.parts.folder.path))

    (auto, answers), none = run("auto"), run("none", acceleration="none")
    assert (auto, none) == ("continuous", ("plain", answers))


def test_when_one_worker_gives_the_path_up_so_do_the_others(tmp_path, tiny_model, monkeypatch):
    expected = column(read(answer(inference_run(tmp_path / "plain", tiny_model, sums(9)))))
    monkeypatch.setattr(predictor, "path_for", lambda *_, **__: forced("graphs"))
    plan = plan_of(inference_run(tmp_path, tiny_model, sums(9)))

    def worker():
        return predictor.Predictor(plan, plan.model.fetch(), "fp32", torch.device("cpu"))

    first, second = worker(), worker()
    fail_at_call(monkeypatch, 1)
    [gave_up] = first.answer(predictor.WorkItem(0, range(4)))
    [followed] = second.answer(predictor.WorkItem(0, range(4, 9)))
    assert gave_up.acceleration == followed.acceleration == worker().ready().acceleration
    assert (gave_up.acceleration.path, column(read(plan.parts.folder.path))) == ("plain", expected)

    monkeypatch.setattr(
        predictor, "path_for", lambda *_, **__: forced("graphs").replace(hardware="other")
    )
    assert worker().ready().acceleration.path == "graphs"


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("kind", tiny.OLDER_TYPES)
def test_a_gpu_takes_graphs_by_itself_and_they_pass_the_check(kind, dtype):
    model = build(kind).to("cuda", dtype)
    engine = FallbackEngine(model, decoding(), path_for(model), None)
    engine.generate(requests(3)), engine.generate(requests(80))
    assert engine.choice.path == "graphs", engine.choice.reason
