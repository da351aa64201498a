"""A tokenizer as llama.cpp's settings, or a refusal where that would give other ids.

llama.cpp has each way of cutting a text in its code, under a name. The name is found from the
structure of tokenizer.json, so it is also right for a tokenizer that has been extended.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby

from gguf import TokenType

from tunewright_api.base import Json
from tunewright_trainer.models.gguf_layout import unsupported
from tunewright_trainer.models.pretrained import Tokenizer

_SPACE = "\u2581"
_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}%s| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_BYTE_LEVEL = {
    ("ByteLevel use_regex",): "gpt-2",
    ("Digits individual_digits", "ByteLevel use_regex"): "smollm",
    (f"Split {_WORDS % ''} Isolated", "ByteLevel"): "qwen2",
    (f"Split {_WORDS % '{1,3}'} Isolated", "ByteLevel"): "smaug-bpe",
    (f"Split {_WORDS % '{1,3}'} Isolated", "ByteLevel", "ignore_merges"): "llama-bpe",
}
_FIRST_ONLY = (f"Metaspace {_SPACE} first", "byte_fallback")
_SENTENCEPIECE = {
    (f"Prepend {_SPACE}", f"Replace   {_SPACE}", "byte_fallback"): True,
    (f"Replace   {_SPACE}", "byte_fallback"): False,
    (f"Replace   {_SPACE}", "Split   MergedWithPrevious", "byte_fallback"): False,
    (f"Metaspace {_SPACE} never", "byte_fallback"): False,
    _FIRST_ONLY: False,
}
"""Whether a space goes before the text after each added token."""
_OPTIONS = "dropout continuing_subword_prefix end_of_word_suffix byte_fallback ignore_merges"
_BYTES = frozenset(f"<0x{byte:02X}>" for byte in range(256))
_MARKUP = re.compile(r"_?[<\[].*[A-Za-z].*[>\]]")
_RESERVED = re.compile(
    r"<(PRE|SUF|MID|PAD|REPO|EOT|reponame|eos|end_of_turn|end_of_utterance|turn\|)>"
    r"|\[(PAD|EOS|EOT)\]|<\|(repo_name|file_sep|return|call|calls|flush)\|>"
    r"|<\|?fim[-_](prefix|suffix|middle|pad|repo)\|?>|<\|(code_)?(prefix|suffix|middle)\|>"
    r"|<\|(eot_id|eom_id|im_end|end|endoftext|end_of_text)\|>"
)
"""By these names llama.cpp knows a token for the end of a text, or for filling in the middle."""


def ensure_no_reserved(added: Iterable[str]) -> None:
    if token := next(filter(_RESERVED.fullmatch, added), None):
        what = f"the added token {token!r}, which llama.cpp leaves out of an answer or stops at"
        raise unsupported(what, "Give it another name in model.addTokens and in the data.")


def vocabulary(tokenizer: Tokenizer, rows: int, *, adds_bos: bool) -> Json:
    """By their keys in the file, with a token for each of the embedding's `rows`."""
    if not tokenizer.is_fast:
        raise unsupported("a tokenizer that has no tokenizer.json")
    spec = json.loads(tokenizer.backend_tokenizer.to_str())
    model, added = spec["model"], {each["content"]: each for each in spec["added_tokens"]}
    if model["type"] != "BPE":
        raise unsupported(f"a {model['type']} tokenizer, only BPE")
    steps = (*_steps(spec["normalizer"]), *_steps(spec["pre_tokenizer"]))
    steps += tuple(filter(model.get, _OPTIONS.split()))
    _ensure_matched_alike(added, spec["normalizer"] if model["byte_fallback"] else None)
    ids = model["vocab"] | {text: each["id"] for text, each in added.items()}
    types = {
        t: TokenType.CONTROL if a["special"] else TokenType.USER_DEFINED for t, a in added.items()
    }
    if name := _BYTE_LEVEL.get(steps[steps[:1] == ("NFC",) :]):
        own: Json = {"model": "gpt2", "pre": name, "merges": list(map(" ".join, model["merges"]))}
        own |= {"normalizer.nfc": True} if "NFC" in steps else {}
        # llama.cpp takes Qwen's </s> for a control token by its name. No text is ever cut into it.
        for text in filter(_MARKUP.fullmatch, model["vocab"].keys() - added.keys()):
            if len(tokenizer.backend_tokenizer.pre_tokenizer.pre_tokenize_str(text)) > 1:
                del ids[text]
    elif steps in _SENTENCEPIECE and (adds_bos or steps != _FIRST_ONLY):
        own = {"model": "llama", "add_space_prefix": _SENTENCEPIECE[steps]}
        # As user-defined tokens, llama.cpp would print Gemma's spaces as marks, and Ollama would
        # cut its blank lines in two.
        runs = _runs(ids, added)
        types = {t: kind for t, kind in types.items() if t.strip(_SPACE) and t not in runs}
        types |= dict.fromkeys(_BYTES, TokenType.BYTE)
    else:
        raise unsupported(f"a tokenizer with the steps [{'; '.join(steps)}], which llama.cpp lacks")
    texts = {index: text for text, index in ids.items()}
    tokens = [texts.get(index, f"[PAD{index}]") for index in range(rows)]
    if own["model"] == "llama":
        ranks = _ranks(model, added) | {run: -len(run) for run in runs}
        own["scores"] = [-float(ranks.get(text, len(ranks))) for text in tokens]
    kinds = [types.get(t, TokenType.NORMAL if t in ids else TokenType.UNUSED) for t in tokens]
    own |= {"tokens": tokens, "token_type": list(map(int, kinds))}
    own |= {"add_bos_token": adds_bos, "add_eos_token": False}
    own |= {"bos_token_id": tokenizer.bos_token_id, "unknown_token_id": tokenizer.unk_token_id}
    return {f"tokenizer.ggml.{key}": value for key, value in own.items() if value is not None}


def _steps(step: Json | None) -> list[str]:
    """Each as its type, its texts, and the names of those of its switches that are on."""
    if step is None:
        return []
    if step["type"] == "Sequence":
        inner = step.get("normalizers") or step.get("pretokenizers") or []
        return [found for each in inner for found in _steps(each)]
    values = {k: next(iter(v.values())) if k == "pattern" else v for k, v in step.items()}
    values.pop("trim_offsets", None)
    return [" ".join(name if v is True else str(v) for name, v in values.items() if v)]


def _ensure_matched_alike(added: dict[str, Json], normalizer: Json | None) -> None:
    """Of two added tokens that overlap in a text, llama.cpp takes the longer, and not the first."""
    starting = defaultdict[str, list[str]](list)
    for text, token in added.items():
        options = ["lstrip", "rstrip", "single_word", *["normalized"] * bool(normalizer)]
        if option := next(filter(token.get, options), None):
            raise unsupported(f"the added token {text!r}, which has {option} set")
        for end in range(1, len(text)):
            starting[text[:end]].append(text)
    for text in added:
        for other in (o for start in range(1, len(text)) for o in starting.get(text[start:], ())):
            if (
                other != text
                and len(other.encode()) >= len(text.encode())
                and len({*text, *other}) > 1
            ):
                what = f"both added tokens {text!r} and {other!r}, which can overlap in a text"
                raise unsupported(
                    what, "Enclose each of model.addTokens in brackets, as in <name>."
                )


def _runs(ids: dict[str, int], added: dict[str, Json]) -> list[str]:
    """Added runs of a blank that is in no other token. Joining them, longest first, is the same."""
    found = list[str]()
    for blank in "\n\t":
        own = {text for text in ids if blank in text}
        if own == {blank * n for n in range(1, len(own) + 1)} and own <= added.keys():
            found += own
    return found


def _ranks(model: Json, added: dict[str, Json]) -> dict[str, int]:
    """SentencePiece has no merges: it joins any two pieces that make a token, the best first."""
    known, merges = model["vocab"], set(map(tuple, model["merges"]))
    made = list(map("".join, model["merges"]))
    in_turn = [text for text, _ in groupby(text for text in made if len(set(text)) > 1)]
    splits = ((t[:n], t[n:]) for t in known.keys() - added.keys() for n in range(1, len(t)))
    unmerged = (
        pair for pair in splits if pair[0] in known and pair[1] in known and pair not in merges
    )
    if len(in_turn) > len(set(in_turn)) or any(unmerged) or _BYTES - known.keys():
        raise unsupported("a tokenizer with byte_fallback whose merges are not SentencePiece's")
    return {text: rank for rank, text in enumerate(dict.fromkeys(made))}
