"""A job with `quantization: gguf`: what it publishes gives its scored answers from real servers."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from transformers import AutoConfig
from typer.testing import CliRunner

import tunewright as tw
from support import templates, tiny
from support.command import write_manifest
from support.inference import answer, column, inference_run, plan_of, read
from support.llama_cpp import llama_server, ollama_server
from support.manifests import ROOT, jsonl, manifest, sums
from support.scoring import ended, gated_run, labelled
from support.serving import answer_of, card_code
from support.training import local_run, planned
from tunewright.main import app
from tunewright_api.manifests import load_documents
from tunewright_trainer.errors import JobError
from tunewright_trainer.export.formats import QuantizedFormat
from tunewright_trainer.models.pretrained import Pretrained
from tunewright_trainer.models.source import ModelRepo
from tunewright_trainer.storage.exports import damage_to
from tunewright_trainer.storage.location import Location

GGUF = {"quantization": "gguf"}


def assert_served_as_scored(folder, rows, scratch, count):
    """With no more than the user's message. Each answer must end by itself."""
    scored = [(row["prediction"], "stop") for row in rows]
    chats = [[{"role": "user", "content": row["prompt"]}] for row in rows]
    with llama_server(folder, scratch / "log") as call:
        choices = [call("/v1/chat/completions", messages=chat)["choices"][0] for chat in chats]
    assert [(each["message"]["content"], each["finish_reason"]) for each in choices] == scored
    with ollama_server(scratch) as (create, call):
        create("model", folder)
        how = {"model": "model", "stream": False, "options": {"num_thread": 1}}
        found = [call("/api/chat", messages=chat, **how) for chat in chats[:count]]
    assert [(each["message"]["content"], each["done_reason"]) for each in found] == scored[:count]


@pytest.fixture(scope="module")
def job(tmp_path_factory, tiny_model):
    folder, rows = tmp_path_factory.mktemp("job"), labelled(120)
    sections = {"data": {"systemPrompt": "Answer:"}, "output": GGUF, "publish": {"uri": "out"}}
    run = gated_run(folder, tiny_model, rows[:80], rows[80:], [{"atLeast": 0.9}], **sections)
    report = ended(run)
    assert report.failure is None
    return folder / "out", pq.read_table(report.results.predictions_uri).to_pylist()


@pytest.mark.slow
def test_the_published_file_gives_the_scored_answers(job, tmp_path):
    published, scored = job
    assert_served_as_scored(published, scored, tmp_path, 8)
    assert not list(published.glob("*.safetensors"))
    card = (published / "README.md").read_text()
    assert all(text in card for text in ("llama-server --model", "Verdict: Passed", "## Settings"))
    assert not any(text in card for text in ("vllm", "transformers"))


@pytest.mark.slow
def test_it_answers_and_is_a_baseline_but_not_under_vllm(job, tmp_path, tiny_model):
    published, scored = job
    rows = [{"prompt": row["prompt"]} for row in scored]
    assert column(read(answer(inference_run(tmp_path / "a", published, rows)))) == column(scored)
    [root] = published.parent.glob("runs/*")
    chat = CliRunner().invoke(app, ["chat", str(root)], input=rows[0]["prompt"])
    assert chat.stdout.strip() == scored[0]["prediction"], chat.output
    with pytest.raises(JobError, match="vllm cannot run a GGUF export"):
        plan_of(inference_run(tmp_path / "b", published, rows, generation={"engine": "vllm"}))

    sections = {"training": {"maxSteps": 1}, "evaluation": {"baseline": {"uri": str(published)}}}
    other = gated_run(
        tmp_path / "c", tiny_model, labelled(200)[160:], labelled(120)[80:], **sections
    )
    assert ended(other).results.scores["exactMatch"].baseline > 0.9


@pytest.mark.slow
def test_an_edit_of_the_unquantized_export_reaches_the_file(tmp_path, tiny_model):
    sections = {"data": {"systemPrompt": "Answer:"}, "output": GGUF, "training": {"maxSteps": 1}}
    run = gated_run(tmp_path, tiny_model, labelled(24), **sections)
    model = Path(ended(run).results.model_uri)
    for name, old, new in (
        ("chat_template.jinja", "Answer:", "Reply:"),
        ("generation_config.json", '"max_new_tokens": 6', '"max_new_tokens": 5'),
    ):
        (model / name).write_text((model / name).read_text().replace(old, new))
    (model.parent / "result.json").unlink()
    folder = Path(ended(run).results.quantized_model_uri)
    assert "num_predict 5" in (folder / "Modelfile").read_text()
    with llama_server(folder, tmp_path / "log") as call:
        prompt = call("/apply-template", messages=[{"role": "user", "content": "a"}])["prompt"]
    assert prompt.startswith("<|start|>system\nReply:<|end|>")


@pytest.mark.slow
def test_an_edit_that_no_server_would_see_is_refused_before_any_work(job, tmp_path, tiny_model):
    edited = shutil.copytree(job[0], tmp_path / "edited")
    (file := edited / "Modelfile").write_text(f"{file.read_text()}PARAMETER num_ctx 9999\n")
    assert not damage_to(Location.local(edited), hashing=True)
    file.write_text(file.read_text().replace("Answer:", "Answer;"))
    assert "Modelfile has changed" in damage_to(Location.local(edited), hashing=False)

    (file := edited / "tokenizer_config.json").write_text(file.read_text().replace("<s>", "</s>"))
    baseline = {"baseline": {"uri": str(edited)}}
    report = ended(gated_run(tmp_path, tiny_model, labelled(24), evaluation=baseline))
    assert "a server reads only model.gguf" in report.failure.message
    assert report.results.model_uri is None


@pytest.mark.slow
def test_a_head_that_the_config_takes_for_tied_is_served(tmp_path):
    (model := tiny.causal("llama", tie_word_embeddings=False)).save_pretrained(tmp_path / "base")
    model.config.tie_word_embeddings = True
    model.config.save_pretrained(tmp_path / "base")
    tiny.tokenizer(tiny.CHATML).save_pretrained(tmp_path / "base")
    results = ended(gated_run(tmp_path, tmp_path / "base", labelled(80), output=GGUF)).results
    assert not AutoConfig.from_pretrained(results.model_uri).tie_word_embeddings
    scored = read(results.predictions_uri)
    assert_served_as_scored(Path(results.quantized_model_uri), scored, tmp_path, 1)


@pytest.mark.slow
def test_calls_are_learnt_in_the_order_to_which_llama_server_holds_them(tmp_path):
    tokenizer = tiny.tokenizer(templates.source("qwen2_5").replace("<|im_", "<|"))
    tokenizer.add_tokens(["<tool_call>", "</tool_call>"])
    tokenizer.save_pretrained(base := tmp_path / "base")
    tiny.causal("llama", vocab_size=len(tokenizer), max_position_embeddings=1024).save_pretrained(
        base
    )
    pair = {"type": "object", "properties": {key: {"type": "string"} for key in "ab"}}
    tool = templates.tool("f", c="string", o="object")
    tool["function"]["parameters"]["properties"]["o"] = pair
    tool["function"]["parameters"]["required"] = ["o"]
    given = {"c": "one", "o": {"b": "no", "a": "yes"}}
    answer = {"role": "assistant", "content": "", "tool_calls": [templates.call("f", **given)]}
    chats = [[{"role": "user", "content": f"{n} two"}] for n in range(100, 140)]
    rows = [{"tools": [tool], "messages": [*chat, answer]} for chat in chats]
    evaluation = {"metrics": ["toolCalls"], "generation": {"maxNewTokens": 90}}
    training = {"maxSteps": 160, "batchSize": 2, "learningRate": 0.005}
    run = gated_run(tmp_path, base, rows, training=training, evaluation=evaluation, output=GGUF)
    results = ended(run).results
    assert results.score == 1
    with llama_server(Path(results.quantized_model_uri), tmp_path / "log") as call:
        reply = call("/v1/chat/completions", messages=chats[0], tools=[tool], max_tokens=90)
    [served] = reply["choices"][0]["message"]["tool_calls"]
    assert json.loads(served["function"]["arguments"]) == given


def run_with_reasoning(folder, generation, more="", **sections):
    """Qwen 3's template writes an empty reasoning before each answer. It learns to say `more`."""
    template = templates.source("qwen3").replace("<|im_", "<|")
    (tokenizer := tiny.tokenizer(template)).add_tokens(["<think>", "</think>"])
    tokenizer.save_pretrained(base := folder / "base")
    tiny.causal("llama", vocab_size=len(tokenizer)).save_pretrained(base)
    sections |= {"evaluation": {"generation": {"maxNewTokens": 24} | generation}, "output": GGUF}
    rows = [row | {"completion": row["completion"] + more} for row in labelled(80)]
    run = gated_run(folder, base, rows, labelled(86)[80:], training={"maxSteps": 60}, **sections)
    results = ended(run).results
    return Path(results.quantized_model_uri), read(results.predictions_uri)


@pytest.mark.slow
def test_an_empty_reasoning_is_neither_served_nor_stopped_in(tmp_path):
    folder, scored = run_with_reasoning(tmp_path, {"stop": ["\n"]})
    assert set(column(scored)) <= {"yes", "no"}
    assert_served_as_scored(folder, scored, tmp_path, 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "generation",
    [{"stop": ["\n", "s"]}, {"choices": ["yes", "no", '"`\\']}, {"jsonSchema": {"enum": [17]}}],
)
def test_the_cards_request_gets_the_scored_answers(tmp_path, generation):
    data = {"promptTemplate": "Add {prompt}"}
    folder, scored = run_with_reasoning(tmp_path, generation, " so", data=data)
    [code] = card_code(folder)
    with llama_server(folder, tmp_path / "log") as call:
        code = code.replace("localhost:8000", f"127.0.0.1:{call.args[0]}")
        served = [answer_of(code, row["prompt"].removeprefix("Add ")) for row in scored]
    assert served == column(scored)


@pytest.mark.slow
def test_a_job_is_refused_before_training(tmp_path):
    tiny.causal("gpt_neox").save_pretrained(tmp_path / "base")
    tiny.tokenizer(tiny.CHATML).save_pretrained(tmp_path / "base")
    with pytest.raises(JobError, match="cannot hold a gpt_neox model") as raised:
        planned(local_run(tmp_path, tmp_path / "base", sums(12), output=GGUF))
    assert raised.value.failure.reason == "QuantizationUnsupported"


@pytest.mark.slow
def test_a_job_with_images_is_refused(tmp_path, tiny_model):
    prompts = planned(local_run(tmp_path, tiny_model, sums(12), output=GGUF))[0].data.prompts
    model, with_images = Pretrained.of(tiny_model, "it"), prompts.replace(has_images=True)
    with pytest.raises(JobError, match="the job has images, and no projector"):
        QuantizedFormat.named("gguf").ensure_supported(model, with_images, None)


LARGE = {
    "qwen2_moe": {"num_experts": 4},
    "gemma3_text": {"hidden_size": 5376, "num_attention_heads": 32, "num_key_value_heads": 16}
    | {"num_hidden_layers": 62, "head_dim": 128, "query_pre_attn_scalar": 168},
}


@pytest.mark.slow
@pytest.mark.slowest
@pytest.mark.parametrize("kind", LARGE)
def test_the_stand_in_of_a_smoke_test_fits_the_format_as_the_real_model_does(kind, tmp_path):
    sizes = {"vocab_size": tiny.VOCABULARY, "eos_token_id": 0, **LARGE[kind]}
    AutoConfig.for_model(kind, **sizes).save_pretrained(tmp_path / "base")
    tiny.tokenizer(tiny.CHATML).save_pretrained(tmp_path / "base")
    (tmp_path / "rows.jsonl").write_text(jsonl(sums(40)))
    sections = {"data": {"train": {"uri": "rows.jsonl"}}, "output": GGUF | {"uri": "out"}}
    path = write_manifest(tmp_path, manifest("job", model={"uri": "base"}, **sections))
    [done] = tw.smoke(path, workdir=tmp_path / "work", in_process=True)
    assert "Quantizing" in done.status.stages


@pytest.mark.slow
@pytest.mark.slowest
def test_the_quickstart_is_published_as_gguf_and_served_as_scored(tmp_path, example_model):
    documents = load_documents((ROOT / "examples/finetune.yaml").read_bytes())
    spec = documents[1]["spec"]
    spec |= {"output": GGUF, "publish": {"uri": str(tmp_path / "out")}}
    path = write_manifest(tmp_path, *documents)
    [done] = tw.run(path, workdir=tmp_path / "work", in_process=True)
    scored = pq.read_table(done.status.predictions_uri).to_pylist()
    assert_served_as_scored(tmp_path / "out", scored, tmp_path, len(scored))
    in_bf16 = (ModelRepo(example_model, None).fetch_weights() / "model.safetensors").stat().st_size
    assert sum(file.stat().st_size for file in (tmp_path / "out").iterdir()) < 0.65 * in_bf16
