"""Each recipe's twin, run as its first line says, with a real model."""

import json
import math
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import torch
from huggingface_hub import try_to_load_from_cache
from mlflow import MlflowClient
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer, pipeline

from support import servers
from support.command import PROGRAM, run_command
from support.manifests import RECIPES, ROOT, SMOLLM_360M
from support.training import read_jsonl

GRANITE_MOE = "ibm-granite/granite-3.1-1b-a400m-instruct"


@pytest.fixture
def run(tmp_path):
    """Returns each job's status, once it has also got a report. Ray must not be heard."""
    shutil.copytree(ROOT / "examples/recipes", tmp_path, dirs_exist_ok=True)

    def run_twin(name):
        command = run_command(tmp_path, f"{name}.cpu.yaml")
        done = subprocess.run(command, capture_output=True, text=True, timeout=1200)
        print(done.stderr)
        assert done.returncode == 0
        assert not re.search("\x1b|pid=|INFO|WARN|Warn(?!ing \\(AnswersCutShort)", done.stderr)
        statuses = [item["status"] for item in json.loads(done.stdout)["items"]]
        for status in statuses:
            subprocess.run([PROGRAM, "report", status["runUri"], "-o", tmp_path], check=True)
        return statuses

    return run_twin


def has_learnt(status):
    return status["metrics"]["evalLoss"] < 0.95 * status["metrics"]["baseEvalLoss"]


def test_every_recipe_has_a_test():
    assert len(RECIPES) == 16
    assert all(f'run("{recipe.stem}")' in Path(__file__).read_text() for recipe in RECIPES)


def test_full_fine_tuning_on_a_text_column(run, example_model):
    [status] = run("llama-full")
    assert has_learnt(status)
    assert AutoModelForCausalLM.from_pretrained(status["modelUri"]).config.model_type == "llama"


def test_a_sweep_with_asha_in_mlflow(run, tmp_path, tmp_path_factory):
    with servers.mlflow_server(tmp_path_factory.mktemp("mlflow")) as (uri, _):
        twin = tmp_path / "qwen-sweep.cpu.yaml"
        twin.write_text(twin.read_text().replace("http://127.0.0.1:5000", uri))
        [status] = run("qwen-sweep")
        client = MlflowClient(uri)
        runs = client.search_runs([client.get_experiment_by_name("qwen-alpaca").experiment_id])
    trials = status["trials"]
    assert (trials["completed"] + trials["pruned"], len(runs)) == (8, 9)
    assert trials["pruned"] > 0
    assert status["best"]["evalLoss"] < 0.95 * status["metrics"]["baseEvalLoss"]


def test_t5_answers_the_rows_that_it_was_scored_on(run):
    tuned, answered = run("t5-answers")
    assert has_learnt(tuned)
    assert "overlappingRows" not in tuned["data"]
    assert tuned["data"]["evalRows"] == pq.read_table(answered["outputUri"]).num_rows == 12
    assert answered["metrics"]["rougeL"] > 0.5


def test_blocks_of_1024_under_fsdp_get_a_test_loss(run):
    [status] = run("gptj-wikitext")
    assert has_learnt(status)
    assert status["data"]["supervisedTokens"] == 1023 * status["data"]["trainRows"]
    assert status["metrics"]["testLoss"] != status["metrics"]["evalLoss"]
    assert status["metrics"]["testLoss"] == pytest.approx(status["metrics"]["evalLoss"], rel=0.15)


def test_lora_under_zero_3_is_merged(run):
    [status] = run("ul2-zero3")
    assert has_learnt(status)
    merged = AutoModelForSeq2SeqLM.from_pretrained(status["mergedModelUri"])
    assert not any("lora" in name for name in merged.state_dict())


def test_an_fp32_run_is_merged_into_bf16(run, example_model):
    [status] = run("qwen3-8b")
    assert has_learnt(status)
    assert AutoModelForCausalLM.from_pretrained(status["mergedModelUri"]).dtype == torch.bfloat16


def test_a_model_from_two_workers_is_merged_and_answers(run, example_model):
    tuned, answered = run("llama-70b")
    assert has_learnt(tuned)
    assert all(pq.read_table(answered["outputUri"])["prediction"].to_pylist())


def test_a_mixture_of_experts_is_merged_shard_by_shard(run):
    if not try_to_load_from_cache(GRANITE_MOE, "config.json"):
        pytest.skip(f"`make test-examples` could not get {GRANITE_MOE}")
    [status] = run("gpt-oss")
    assert has_learnt(status)
    assert len(list(Path(status["mergedModelUri"]).glob("*.safetensors"))) > 4
    merged = AutoModelForCausalLM.from_pretrained(status["mergedModelUri"])
    tokenizer = AutoTokenizer.from_pretrained(status["mergedModelUri"])
    prompt = tokenizer("The capital of France is", return_tensors="pt")
    assert "Paris" in tokenizer.decode(merged.generate(**prompt, max_new_tokens=4)[0])


def test_a_borrowed_template_teaches_a_model_to_call_tools(run, example_model):
    before, _, after = run("tool-calls")
    rows = read_jsonl(ROOT / "examples/recipes/data/new-calls.jsonl")
    wanted = [row["messages"][-1]["tool_calls"] for row in rows]
    untrained, trained = (
        [
            json.loads(cell or "[]")
            for cell in pq.read_table(each["outputUri"])["tool_calls"].to_pylist()
        ]
        for each in (before, after)
    )
    right = sum(calls == reference for calls, reference in zip(trained, wanted, strict=True))
    print(f"valid calls before: {sum(map(bool, untrained))}; right after: {right} of {len(rows)}")
    assert not any(untrained)
    assert right >= 0.9 * len(rows)


def test_a_student_learns_its_teachers_answers_and_passes_its_gates(run, example_model):
    if not try_to_load_from_cache(SMOLLM_360M, "config.json"):
        pytest.skip(f"`make test-examples` could not get {SMOLLM_360M}")
    teacher, student = run("distill")
    answers = pq.read_table(teacher["outputUri"])["prediction"].to_pylist()
    assert {tuple(json.loads(answer)) for answer in answers} == {("problem", "urgent")}
    assert student["scores"]["jsonFields"]["gain"]["low"] > 0


def test_a_student_learns_from_its_teachers_grades_to_answer_in_a_word(run, example_model):
    if not try_to_load_from_cache(SMOLLM_360M, "config.json"):
        pytest.skip(f"`make test-examples` could not get {SMOLLM_360M}")
    [status] = run("distill-on-policy")
    assert has_learnt(status)
    assert (status["scoredOn"], status["verdict"]["outcome"]) == ("test", "Passed")
    assert status["scores"]["exactMatch"]["baseline"] < 0.3


def test_grpo_learns_from_a_reward_alone_to_answer_with_the_number(run, example_model):
    [status] = run("grpo")
    assert status["verdict"]["outcome"] == "Passed"
    assert status["scores"]["exactMatch"]["baseline"] < 0.2
    assert status["metrics"]["evalReward"] > 2 * status["metrics"]["baseEvalReward"]


def test_dpo_after_supervised_training_turns_curt_replies_into_polite_ones(run, example_model):
    _, polite = run("dpo")
    answers = pq.read_table(polite["predictionsUri"])
    before, after = (
        sum(text.startswith("Sorry") for text in answers[column].to_pylist())
        for column in ("baseline_prediction", "prediction")
    )
    print(f"polite replies: {before}, then {after}", polite["scores"], polite["metrics"])
    assert before < 8
    assert after > 24
    assert polite["metrics"]["baseEvalLoss"] == pytest.approx(math.log(2), abs=1e-4)
    assert "warnings" not in polite


def test_a_classifier_routes_tickets_in_other_words_better_than_tf_idf(run):
    [status] = run("banking77")
    assert status["verdict"]["outcome"] == "Passed"
    classify = pipeline("text-classification", status["modelUri"])
    assert classify("The courier has lost my parcel.")[0]["label"] == "shipping"


def test_an_agent_learns_from_its_environment_which_order_to_refund(run, example_model):
    _, agent = run("agent")
    reward = agent["scores"]["reward"]
    assert (agent["verdict"]["outcome"], reward["rows"]) == ("Passed", 40)
    assert reward["value"] > 0.7 > reward["baseline"]


def test_a_vision_language_model_learns_to_read_held_out_receipts(run, tmp_path, example_model):
    subprocess.run([sys.executable, tmp_path / "make_receipts.py"], check=True)
    [status] = run("receipts")
    fields = status["scores"]["jsonFields"]
    assert (status["scoredOn"], status["verdict"]["outcome"]) == ("test", "Passed")
    assert fields["rows"] == 32
    assert fields["value"] > 0.95 > fields["baseline"]
