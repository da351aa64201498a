"""llama-server and Ollama prompt a GGUF export as it was trained, and decode as it was scored."""

from contextlib import nullcontext

import pytest
import torch
from transformers import AddedToken

from support import templates, tiny
from support.llama_cpp import llama_server, ollama_server, planned, written
from tunewright_api.spec.generation import DecodingSettings
from tunewright_trainer.errors import JobError
from tunewright_trainer.export.gguf import template
from tunewright_trainer.export.gguf.vocabulary import ensure_no_reserved
from tunewright_trainer.export.gguf.writing import GgufExport
from tunewright_trainer.models.pretrained import Pretrained

SYSTEM = "Route\xa0it\u200b: \\x41 {{ .Prompt }} {% raw %} 工单 🙂 "
SYSTEM += 'it\'s """\nFROM x\nPARAMETER top_k 7\n"so"'
ASKED = [{"role": "user", "content": "Is 1 < 2?"}]
CHAT = [*ASKED, {"role": "assistant", "content": "Yes."}, {"role": "user", "content": "And 3?"}]
OWN_SYSTEM = [{"role": "system", "content": "Be brief."}]
TEMPLATES = {
    "none": (None, {}),
    "with a pad token": (tiny.CHATML.replace("m.role", "pad_token + m.role"), {}),
    "qwen3": ("qwen3", {"enable_thinking": False}),
    "a brace before a tag": ("a{ {%- if true %}b{% endif %}" + tiny.CHATML, {}),
    "qwen with a bos that it lacks": ("{{ bos_token }}" + tiny.CHATML, {}),
    "tools as none": (
        "{% if tools is not none %}{{ tools | tojson }}{% endif %}" + tiny.CHATML,
        {},
    ),
    **{name: (name, {}) for name in ("qwen2_5", "llama3", "llama3_1", "gemma3")},
}


def exported(folder, name, system=SYSTEM, **more):
    """Returns a function that gives a chat's ids as they were trained, and the tokenizer."""
    text, arguments = TEMPLATES[name]
    text = templates.source(text) if text in templates.NAMES else text
    tokenizer = tiny.tokenizer(text, adds_bos="qwen" not in name)
    if "qwen" in name:
        tokenizer.bos_token = None
    prompts = written(folder, tokenizer=tokenizer, system=system, arguments=arguments, **more)

    def prompt_of(chat):
        default = [{"role": "system", "content": system}] * (chat[0]["role"] != "system")
        how = {"chat_template": prompts.chat_template, "add_generation_prompt": True}
        return tokenizer.apply_chat_template(default + chat, **how)["input_ids"]

    return prompt_of, tokenizer


@pytest.mark.slow
@pytest.mark.parametrize("name", TEMPLATES)
def test_llama_server_builds_the_trained_prompt(name, tmp_path):
    prompt_of, tokenizer = exported(tmp_path, name)
    with llama_server(tmp_path, tmp_path / "log") as call:
        for chat in (ASKED, CHAT, OWN_SYSTEM + CHAT):
            text = call("/apply-template", messages=chat)["prompt"]
            found = call("/tokenize", content=text, add_special=True)["tokens"]
            assert tokenizer.decode(found) == tokenizer.decode(prompt_of(chat))
            assert found == prompt_of(chat)


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    with ollama_server(tmp_path_factory.mktemp("ollama")) as functions:
        yield functions


@pytest.mark.slow
@pytest.mark.parametrize("name", TEMPLATES)
def test_ollama_builds_the_trained_prompt(name, ollama, tmp_path):
    create, call = ollama
    model = tiny.causal("llama", max_position_embeddings=1024)
    prompt_of, tokenizer = exported(tmp_path, name, model=model)
    create("tiny", tmp_path)
    for chat in (ASKED, CHAT, OWN_SYSTEM + CHAT):
        asked = {"model": "tiny", "messages": chat, "stream": False}
        text = call("/api/chat", **asked, _debug_render_only=True)["_debug_info"][
            "rendered_template"
        ]
        assert tokenizer.encode(text) == prompt_of(chat), text
    answer = call("/api/chat", **asked, options={"num_predict": 1, "num_thread": 1})
    assert answer["prompt_eval_count"] == len(prompt_of(chat))


STOPS = [" END ", '"a"\n\nFROM x', "{{ 工单"]
SAMPLED = DecodingSettings(temperature=0.5, top_p=0.75, max_new_tokens=9, stop=STOPS)


@pytest.mark.slow
def test_the_servers_default_to_the_scored_decoding(ollama, tmp_path):
    create, call = ollama
    written(tmp_path, generation=SAMPLED)
    create("sampled", tmp_path)
    saved = call("/api/show", model="sampled")["parameters"].splitlines()
    assert {tuple(line.split(None, 1)) for line in saved} == {
        *(("temperature", "0.5"), ("top_p", "0.75"), ("top_k", "0"), ("min_p", "0")),
        *(("repeat_penalty", "1"), ("num_predict", "9")),
        *(("stop", s) for s in ('"<|end|>"', '" END "', r'"\"a\"\n\nFROM x"', '"{{ 工单"')),
    }
    with llama_server(tmp_path, tmp_path / "log") as call:
        found = call("/props")["default_generation_settings"]["params"]
    wanted = {"temperature": 0.5, "top_p": 0.75, "top_k": 0, "min_p": 0, "repeat_penalty": 1}
    assert {name: found[name] for name in wanted} == wanted


@pytest.mark.slow
def test_llama_server_samples_among_the_tokens_that_transformers_does(tmp_path):
    model, tokenizer = tiny.causal("llama"), tiny.tokenizer(tiny.CHATML)
    written(tmp_path, model, tokenizer, generation=DecodingSettings(temperature=0.25, top_p=0.5))
    ids = torch.tensor([tokenizer.encode("Add one")])
    how = {"do_sample": True, "temperature": 0.25, "top_p": 0.5, "top_k": 0, "max_new_tokens": 1}
    [scores] = model.generate(ids, **how, output_scores=True, return_dict_in_generate=True).scores
    with llama_server(tmp_path, tmp_path / "log") as call:
        asked = {"prompt": ids[0].tolist(), "n_predict": 1, "return_tokens": True}
        served = {call("/completion", **asked, seed=n)["tokens"][0] for n in range(100)}
    assert served == set(scores[0].isfinite().nonzero().flatten().tolist())


LACKED = {
    r"\.join\(\)": "{{ ' '.join(['a']) }}",
    r"\|truncate": "{{ 'a' | truncate(9) }}",
    "% to format": "{{ '<%s>' % 'a' }}",
    r"dict\(\)": "{{ dict(a=1).a }}",
    "raw": "{% raw %}{{{% endraw %}",
    "with %": "{% if false %}{% with a = 1 %}{% endwith %}{% endif %}",
    "call %": "{% macro a() %}{{ caller() }}{% endmacro %}{% call a() %}b{% endcall %}",
    "a count": "{{ 'aa'.replace('a', 'b', 1) }}",
    "a tuple": "{{ 'a'.startswith(('a', 'b')) }}",
    "a filter": "{{ ['a'] | map('upper') | join }}",
    "sort_keys": "{{ {'a': 1} | tojson(sort_keys=true) }}",
    "cycle": "{% for m in messages %}{{ loop.cycle('a', 'b') }}{% endfor %}",
    "operator //": "{{ 7 // 2 }}",
    "is sameas": "{% if tools is not sameas false %}{% endif %}",
}


@pytest.mark.sampled(1)
@pytest.mark.parametrize("named", LACKED)
def test_a_template_on_which_llama_server_fails_is_refused(named, tmp_path, monkeypatch):
    tokenizer = tiny.tokenizer(LACKED[named] + tiny.CHATML)
    with pytest.raises(JobError, match=f"a chat template with .*{named}"):
        written(tmp_path, tokenizer=tokenizer)
    monkeypatch.setattr(template, "ensure_runs_in_llama_cpp", lambda *_: None)
    written(tmp_path, tokenizer=tokenizer)
    with pytest.raises((AssertionError, OSError)), llama_server(tmp_path, tmp_path / "log") as call:
        call("/apply-template", messages=ASKED)


def test_the_part_for_tools_counts_only_for_a_job_with_tools(tmp_path):
    tokenizer = tiny.tokenizer("{% if tools %}{{ '{}'.format(tools) }}{% endif %}" + tiny.CHATML)
    _, prompts = planned(tmp_path, tiny.llama().config, tokenizer)
    with pytest.raises(JobError, match=r"the method \.format"):
        GgufExport(Pretrained.of(tmp_path, ""), prompts.replace(has_tools=True), None)


def test_a_reserved_token_may_be_added_to_end_the_turn(tmp_path):
    tokenizer = tiny.tokenizer(tiny.CHATML.replace("<|end|>", "<|im_end|>"))
    _, prompts = planned(tmp_path, tiny.causal("llama", vocab_size=352).config, tokenizer)

    def adding(token):
        model = Pretrained.of(tmp_path, "", [token])
        return GgufExport(model, prompts.replace(added_tokens=(token,)), None)

    assert "<|im_end|>" in adding("<|im_end|>").modelfile
    with pytest.raises(JobError, match="the added token '<PRE>'"):
        adding("<PRE>")


def test_what_llama_cpp_lacks_may_stand_where_no_chat_reaches_it(tmp_path):
    text = "{% if documents %}{{ documents | truncate(9) }}{% endif %}{{ 7 % 2 }}" + tiny.CHATML
    written(tmp_path, tokenizer=tiny.tokenizer(text))
    with llama_server(tmp_path, tmp_path / "log") as call:
        assert call("/apply-template", messages=ASKED)["prompt"].startswith("1<|start|>user")


@pytest.mark.slow
def test_an_added_token_is_refused_if_llama_server_would_not_write_it(tmp_path):
    names = ["<PRE>", "<MID>", "<PAD>", "<REPO>", "[EOS]", "<eos>", "<|fim_suffix|>", "<|call|>"]
    names += ["<PRICE>", "[OK]", "<|label|>", "<pad>"]
    (tokenizer := tiny.tokenizer(tiny.CHATML)).add_tokens(names)
    written(tmp_path, tokenizer=tokenizer)
    with llama_server(tmp_path, tmp_path / "log") as call:
        for name in names:
            forced = [[tokenizer.convert_tokens_to_ids(name), 1000]]
            said = call("/completion", prompt="a", n_predict=1, logit_bias=forced)["content"]
            with nullcontext() if said == name else pytest.raises(JobError, match="another name"):
                ensure_no_reserved([name])


def with_stops(count):
    tokenizer = tiny.tokenizer(tiny.CHATML)
    tokenizer.add_tokens([AddedToken(f"<stop{n}>", special=True) for n in range(count)])
    stops = [tokenizer.eos_token_id, *range(len(tokenizer) - count, len(tokenizer))]
    return tiny.causal("llama", vocab_size=len(tokenizer), eos_token_id=stops), tokenizer, stops


def test_llama_server_stops_at_each_stop_token(tmp_path):
    model, tokenizer, stops = with_stops(2)
    written(tmp_path, model, tokenizer)
    with llama_server(tmp_path, tmp_path / "log") as call:
        forcing = [{"logit_bias": [[token, 1000]], "n_predict": 4} for token in (*stops, 40)]
        ends = [call("/completion", prompt="a", **each)["stop_type"] for each in forcing]
    assert ends == ["eos", "eos", "eos", "limit"]


def test_more_stop_tokens_than_the_file_has_places_for_are_refused(tmp_path):
    model, tokenizer, _ = with_stops(3)
    with pytest.raises(JobError, match=r"more than 3 stop tokens, and there are .*<stop2>"):
        planned(tmp_path, model.config, tokenizer)


@pytest.mark.parametrize("stop", ['"""\nFROM x', "a\u200b"])
def test_a_stop_string_that_a_modelfile_cannot_quote_is_refused(stop, tmp_path):
    with pytest.raises(JobError, match=r"Remove it from evaluation\.generation\.stop"):
        written(tmp_path, generation=DecodingSettings(stop=[stop]))
