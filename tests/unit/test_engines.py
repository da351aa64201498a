"""Every engine gives what `generate` gives for each row alone."""

import random
from collections import Counter

import pytest
import torch
from transformers import BartConfig, BartForConditionalGeneration

from support import tiny
from tunewright_api.spec.generation import Generation
from tunewright_trainer.inference.engines.by_length import ByLength
from tunewright_trainer.inference.engines.cache import Pass, Span
from tunewright_trainer.inference.engines.choice import CAUSAL, engine_for
from tunewright_trainer.inference.engines.continuous import Continuous
from tunewright_trainer.inference.engines.decoding import Answer, Decoding, Request

TOKENIZER = tiny.tokenizer()
STOPS = frozenset(range(0, tiny.VOCABULARY, 12))  # so many that rows end at different steps
WINDOWED = {"use_sliding_window": True, "sliding_window": 6, "max_window_layers": 1}
SETTINGS = {"gptj": {"rotary_dim": 4}, "mistral": {"sliding_window": 6}, "qwen2": WINDOWED}


def t5():
    model = tiny.t5()
    for name, weight in model.named_parameters():  # as it starts, it only repeats its input
        weight.data *= 8 if "relative_attention_bias" in name or name.endswith("o.weight") else 1
    return model


def bart():
    torch.manual_seed(0)
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    both = {f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in sizes.items()}
    config = BartConfig(
        vocab_size=tiny.VOCABULARY, d_model=16, init_std=1.0, forced_eos_token_id=None, **both
    )
    return BartForConditionalGeneration(config)


def build(kind):
    if kind in ("t5", "bart"):
        return {"t5": t5, "bart": bart}[kind]().eval()
    sharing = {} if kind in ("llama", "mistral", "qwen2", "qwen3") else {"num_key_value_heads": 4}
    return tiny.causal(kind, **sharing, **SETTINGS.get(kind, {})).eval()


def requests(count=9, limit=10):
    """Of uneven length, with a common beginning. Two are the same, and one has no more."""
    draw = random.Random(0)
    ends = [[draw.randrange(4, tiny.VOCABULARY) for _ in range(n * 5 % 17)] for n in range(count)]
    return [Request(n, [7, 8, 9, *end], limit) for n, end in enumerate([*ends, ends[1]])]


def alone(model, request):
    output = model.generate(
        torch.tensor([request.prompt], device=model.device),
        attention_mask=torch.ones(1, len(request.prompt), dtype=int, device=model.device),
        max_new_tokens=request.limit,
        eos_token_id=list(STOPS),
        pad_token_id=0,
    )
    return output[0, 1 if model.config.is_encoder_decoder else len(request.prompt) :].tolist()


def decoding(stops=STOPS, **settings):
    return Decoding(Generation(**settings), TOKENIZER, stops)


def tokens_of(engine, asked):
    engine.generate(asked)
    return [request.tokens for request in asked]


@pytest.mark.parametrize("kind", [*sorted(CAUSAL), "t5", "opt", "bart"])
def test_greedy_answers_equal_generate_on_each_row_alone(kind):
    """B1"""
    model = build(kind)
    expected = [alone(model, request) for request in requests()]
    assert len(set(map(tuple, expected))) > 3
    engine = engine_for(model, decoding(), most_rows=4)
    assert type(engine) is (ByLength if kind in ("opt", "bart") else Continuous)
    assert tokens_of(engine, requests()) == expected
    assert tokens_of(engine, requests()[:1]) == expected[:1]  # on a cache that has been used


def test_a_small_cache_is_shared_and_no_token_is_computed_in_vain(monkeypatch):
    model, computed = build("llama"), []
    expected = [alone(model, request) for request in requests(20)]
    model.model.embed_tokens.register_forward_hook(lambda _, i, o: computed.append(i[0].numel()))
    monkeypatch.setattr("tunewright_trainer.inference.engines.choice._HOST_CACHE", 70 * 256)
    engine = engine_for(model, decoding())
    assert tokens_of(engine, asked := requests(20)) == expected
    assert engine._cache.nbytes == 70 * 256
    assert sum(computed) < sum(len(each.prompt) + len(each.tokens) - 1 for each in asked)


def test_a_row_is_sampled_alike_whatever_is_beside_it():
    sampling = decoding(temperature=1.5, top_k=40, top_p=0.95)
    together = tokens_of(engine_for(build("llama"), sampling), requests())
    assert together[1] != together[-1]  # one prompt, two rows
    assert tokens_of(engine_for(build("llama"), sampling, 2), requests()[3:]) == together[3:]
    assert tokens_of(ByLength(build("llama"), sampling, 3, 1000), requests()) == together
    reseeded = decoding(temperature=1.5, top_k=40, top_p=0.95, seed=43)
    assert tokens_of(engine_for(build("llama"), reseeded), requests()) != together


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({"temperature": 1}, [8, 4, 2, 1]),
        ({"temperature": 0.5}, [64, 16, 4, 1]),
        ({"temperature": 1, "top_k": 3}, [8, 4, 2, 0]),
        ({"temperature": 1, "top_p": 0.7}, [8, 4, 0, 0]),
    ],
)
def test_samples_follow_the_distribution(settings, weights):
    asked = [Request(n, [1], 1) for n in range(4000)]
    decoding(**settings).advance(asked, torch.tensor([[8.0, 4, 2, 1]]).log().expand(4000, 4))
    counts = Counter(request.tokens[0] for request in asked)
    shares = [weight / sum(weights) for weight in weights]
    assert [counts[token] / 4000 for token in range(4)] == pytest.approx(shares, abs=0.025)
    assert set(counts) == {token for token in range(4) if weights[token]}


@pytest.mark.parametrize(
    ("stop", "limit", "answer", "written"),
    [
        ([], 99, Answer("so é\n\nno", "stop"), "so é\n\nno<|end|>"),
        (["no", "é\n"], 99, Answer("so ", "stop"), "so é\n"),
        (["never"], 2, Answer("so", "length"), "so"),
    ],
)
def test_an_answer_ends_at_a_stop_string_a_stop_token_or_its_limit(stop, limit, answer, written):
    rules, request = decoding(frozenset([0]), stop=stop), Request(0, [1], limit)
    script = iter(TOKENIZER.encode("so é\n\nno<|end|> and on"))
    while not request.ended:
        rules.advance([request], torch.eye(tiny.VOCABULARY)[[next(script)]])
    assert (rules.answer(request), TOKENIZER.decode(request.tokens)) == (answer, written)


def test_an_overflow_fails_its_own_row():
    rules, asked = decoding(), [Request(0, [1], 5), Request(1, [1], 5)]
    rules.advance(asked, torch.tensor([[0, torch.nan], [0, 1]]))
    assert [request.ended for request in asked] == [True, False]
    assert "not a number" in rules.answer(asked[0]).error


def test_the_gpu_kernel_takes_our_arguments():
    cache = torch.empty(1, 2, 50, 2, 64, dtype=torch.bfloat16, device="meta")
    query = torch.empty(7, 6, 64, dtype=torch.bfloat16, device="meta")
    step = Pass(cache, [Span(20, 3, 6), Span(0, 9, 1)])
    step.store(0, query[:, :2], query[:, :2])
    assert step.attend(0, query, 0.125, 4).shape == query.shape


@pytest.mark.gpu
@pytest.mark.parametrize("kind", sorted(CAUSAL))
def test_on_a_gpu_each_token_is_nearly_the_likeliest_in_fp32(kind):
    engine = engine_for(build(kind).to("cuda", torch.bfloat16), decoding(), most_rows=4)
    engine.generate(asked := requests())
    exact = build(kind)
    for request in asked:
        logits = exact(torch.tensor([request.prompt + request.tokens[:-1]])).logits[0]
        logits = logits[len(request.prompt) - 1 :]
        chosen = logits[range(len(logits)), request.tokens]
        assert (logits.amax(-1) - chosen).max() < 0.3
