"""`llama-tokenize` gives a GGUF export the ids of its tokenizer, or the tokenizer is refused."""

import json
import random

import pytest
from tokenizers import Regex, Tokenizer, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre
from transformers import AddedToken, PreTrainedTokenizerFast

from support import tiny
from support.llama_cpp import llama_server, ollama_server, tokenized, written
from tunewright_trainer.errors import JobError
from tunewright_trainer.export.gguf.vocabulary import vocabulary
from tunewright_trainer.models.pretrained import add_tokens, load_tokenizer
from tunewright_trainer.models.source import ModelRepo

SPACE = "\u2581"
ADDED = ["<ticket>", "[[end of 工单]]"]
PIECES = [
    *("Hello", "world", " the", "It's", "we'LL", "DON'T", "naïve", "Straße", "Привет", "مرحبا"),
    *("1", "23", "1234567", "3.14", "٣٤", "½", "你好世界", "こんにちは", "한국어", "नमस्ते", "สวัสดี"),
    *(
        "🙂",
        "👩\u200d💻",
        "🇩🇪",
        " ",
        " ",
        "  ",
        " " * 7,
        " " * 40,
        "\t",
        "\n",
        "\n\n",
        "\r\n",
        "\xa0",
    ),
    *("\u3000", "!!!", "...", "“", "->", "_", "<s>", "</s>", "<|end|>", "<tick", *ADDED),
]
TEXT = "".join(random.Random(0).choices(PIECES, k=3000))
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEMPLATE = "{% for m in messages %}{{ m.content + eos_token }}{% endfor %}"


def trained(model, pre_tokenizer, alphabet=()):
    """With merges across the places where a tokenizer may cut, so that a wrong cut shows."""
    core = Tokenizer(model)
    core.pre_tokenizer = pre_tokenizer
    settings = {"vocab_size": 900, "max_token_length": 12, "show_progress": False}
    trainer = trainers.BpeTrainer(initial_alphabet=list(alphabet), **settings)
    core.train_from_iterator(TEXT.replace("🇩🇪", "").split("<"), trainer)
    return core


def wrapped(core, normalizer, pre_tokenizer, adds_bos=True):
    core.normalizer, core.pre_tokenizer = normalizer, pre_tokenizer
    core.add_special_tokens(["<s>", "<|end|>"])
    if adds_bos:
        bos = [("<s>", core.token_to_id("<s>"))]
        core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=bos)
    return PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="<|end|>", chat_template=TEMPLATE
    )


def byte_level(digits, normalizer=None, adds_bos=False, prefix=False, **options):
    as_bytes = pre.ByteLevel(add_prefix_space=prefix, use_regex=False)
    spec = json.loads(trained(models.BPE(), as_bytes, pre.ByteLevel.alphabet()).to_str())["model"]
    tokens = [*spec["vocab"], "</s>"]  # as Qwen has, and llama.cpp knows by name
    ids, merges = {t: n for n, t in enumerate(tokens)}, list(map(tuple, spec["merges"]))
    words = pre.Split(Regex(WORDS.replace("DIGITS", digits)), "isolated")
    core = Tokenizer(models.BPE(ids, merges, **options))
    return wrapped(core, normalizer, pre.Sequence([words, as_bytes]), adds_bos)


def sentencepiece(normalizer, pre_tokenizer=None, adds_bos=True, keep=slice(None)):
    """As such a model is converted: every way to cut a token in two is a merge."""
    marks = pre.Metaspace(prepend_scheme="never", split=False)
    learnt = trained(models.BPE(), pre.Sequence([pre.Split("\n", "isolated"), marks])).get_vocab()
    tokens = [*(f"<0x{byte:02X}>" for byte in range(256)), *sorted(learnt, key=learnt.get)]
    cuts = [(t[:n], t[n:]) for t in tokens for n in range(1, len(t))]
    merges = [cut for cut in cuts if learnt.keys() >= {*cut}][keep]
    core = Tokenizer(models.BPE({t: n for n, t in enumerate(tokens)}, merges, byte_fallback=True))
    return wrapped(core, normalizer, pre_tokenizer, adds_bos)


def with_added(tokenizer, *tokens):
    tokenizer.add_tokens(list(tokens))
    return tokenizer


def metaspace(scheme, **more):
    return sentencepiece(None, pre.Metaspace(prepend_scheme=scheme, split=False), **more)


SPACES = norm.Replace(" ", SPACE)
KINDS = {
    "llama 2": lambda: sentencepiece(norm.Sequence([norm.Prepend(SPACE), SPACES])),
    "gemma": lambda: with_added(
        sentencepiece(SPACES, pre.Split(" ", "merged_with_previous")),
        *(AddedToken(text, normalized=False) for text in (SPACE * 2, "\n", "\n\n", "\n\n\n")),
    ),
    "mistral": lambda: metaspace("first"),
    "no space before": lambda: metaspace("never", adds_bos=False),
    "qwen": lambda: byte_level(r"\p{N}", norm.NFC()),
    "llama 3": lambda: byte_level(r"\p{N}{1,3}", adds_bos=True, ignore_merges=True),
    "llama 3 by merges": lambda: byte_level(r"\p{N}{1,3}"),
}


def assert_same_ids(tokenizer, folder):
    """The servers drop the BOS that the template writes, and add their own."""
    written(folder, tokenizer=add_tokens(tokenizer, ADDED))
    bos = tokenizer.bos_token if tokenizer.encode("") else ""
    wanted = tokenizer.encode(bos + TEXT, add_special_tokens=False, verbose=False)
    found = tokenized(folder, TEXT)
    at = next((n for n, pair in enumerate(zip(found, wanted, strict=False)) if len({*pair}) > 1), 0)
    shown = [
        tokenizer.convert_ids_to_tokens(ids[max(0, at - 3) : at + 5]) for ids in (found, wanted)
    ]
    assert shown[0] == shown[1]
    assert found == wanted


@pytest.mark.sampled(2)
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_tokenizer_gives_its_ids(kind, tmp_path):
    assert_same_ids(KINDS[kind](), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["example", "distilbert/distilgpt2"])
def test_a_real_tokenizer_gives_its_ids(name, example_model, tmp_path):
    folder = ModelRepo(name.replace("example", example_model), None).fetch_config()
    assert_same_ids(load_tokenizer(folder, name), tmp_path)


@pytest.mark.slow
def test_gemmas_runs_of_blanks_are_read_and_written_as_such(tmp_path):
    """Ollama has a tokenizer of its own for Gemma 3."""
    tokenizer, text = KINDS["gemma"](), "Hello\n\nworld" + "\n" * 7 + "the  world"
    sizes = {"vocab_size": len(tokenizer), "head_dim": 16, "query_pre_attn_scalar": 16}
    written(tmp_path, tiny.causal("gemma3_text", num_hidden_layers=6, **sizes), tokenizer)
    with ollama_server(tmp_path) as (create, call):
        create("tiny", tmp_path)
        how = {"raw": True, "stream": False, "options": {"num_predict": 1, "num_thread": 1}}
        found = call("/api/generate", model="tiny", prompt=text, **how)
    assert found["prompt_eval_count"] == len(tokenizer.encode(text))
    with llama_server(tmp_path, tmp_path / "log") as call:
        forced = [[tokenizer.convert_tokens_to_ids(SPACE * 2), 1000]]
        assert call("/completion", prompt="a", n_predict=1, logit_bias=forced)["content"] == "  "


REFUSED = {
    "Lowercase": lambda: byte_level(r"\p{N}", norm.Lowercase()),
    r"p\{N\}\{1,2\}": lambda: byte_level(r"\p{N}{1,2}"),
    "add_prefix_space": lambda: byte_level(r"\p{N}", prefix=True),
    "ignore_merges": lambda: byte_level(r"\p{N}", ignore_merges=True),
    "always": lambda: metaspace("always"),
    "first; byte_fallback": lambda: metaspace("first", adds_bos=False),
    "first split": lambda: tiny.tokenizer(sentencepiece=True),
    "not SentencePiece's": lambda: metaspace("never", keep=slice(-1)),
    "WordLevel": lambda: wrapped(Tokenizer(models.WordLevel({"a": 0}, "a")), None, None),
    "'<x>', which has rstrip": lambda: with_added(tiny.tokenizer(), AddedToken("<x>", rstrip=True)),
    "'<x>', which has normalized": lambda: with_added(KINDS["llama 2"](), "<x>"),
    "'ab' and 'bcd'": lambda: with_added(tiny.tokenizer(), "ab", "bcd"),
}


@pytest.mark.sampled(4)
@pytest.mark.parametrize("named", REFUSED)
def test_a_tokenizer_that_llama_cpp_would_not_follow_is_refused(named):
    tokenizer = REFUSED[named]()
    with pytest.raises(JobError, match=f"A GGUF file cannot hold .*{named}"):
        vocabulary(tokenizer, len(tokenizer), adds_bos=bool(tokenizer.encode("")))
