"""A job's rewards and environment give its export scores, and are inputs of its verdict."""

import random

import numpy as np
import pyarrow.parquet as pq
import pytest

from support import templates, tiny
from support.manifests import jsonl
from support.scoring import ended
from support.training import local_run, planned
from tunewright_api.run import Run
from tunewright_trainer.errors import JobError

SOURCE = '''
class Environment:
    def reset(self, n, **_):
        self.n = n

    def look(self) -> int:
        """Looks."""
        return self.n

    def get_reward(self):
        return self.n % 2

def typo(completions, solution, **_):
    return [a == b for a, b in zip(completions, solution)]

def score(prediction, reference, row):
    return {score}
'''
ROWS = [{"prompt": f"Add {n}", "completion": "yes", "n": n} for n in range(12)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder, tokenizer = tmp_path_factory.mktemp("model"), tiny.filled_tokenizer()
    tiny.causal("llama", max_position_embeddings=1024).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def job(folder, model, score="len(prediction)", with_tools=True, **sections):
    (folder / "own.py").write_text(SOURCE.replace("{score}", score))
    template = templates.source("qwen2_5").replace("im_start", "start").replace("im_end", "end")
    (folder / "tools.jinja").write_text(template)
    data = {"evalRows": 4} | ({"chatTemplate": {"uri": "tools.jinja"}} if with_tools else {})
    rollout = {"numGenerations": 2, "maxNewTokens": 4}
    usual = {
        "objective": "grpo",
        "rewards": [{"name": "own", "uri": "own.py", "weight": 2}],
        "training": {"maxSteps": 1, "batchSize": 2, "rollout": rollout},
    }
    return local_run(folder, model, ROWS, data, **usual | sections).replace(without_ray=True)


@pytest.mark.slow
@pytest.mark.slowest
def test_both_models_play_and_play_again_when_a_file_changes(tmp_path, model):
    evaluation = {"generation": {"maxNewTokens": 4}, "selectBy": "own"}
    sections = {"environment": {"uri": "own.py"}, "evaluation": evaluation}
    first = ended(job(tmp_path, model, "row['n'] + len(prediction)", **sections)).results
    table = pq.read_table(first.predictions_uri).to_pydict()
    numbers = [int(prompt.split()[1]) for prompt in table["prompt"]]
    for prefix in ("baseline_", ""):
        own = np.add(numbers, [len(text) for text in table[f"{prefix}prediction"]])
        assert table[f"{prefix}score_own"] == list(own)
        assert table[f"{prefix}score_environment"] == [n % 2 for n in numbers]
        assert table[f"{prefix}score_reward"] == list(2 * own + np.mod(numbers, 2))
    assert first.score == first.scores["own"].value == own.mean()
    again = ended(job(tmp_path, model, "row['n'] + len(prediction) + 1", **sections)).results
    assert again.scores["own"].baseline == first.scores["own"].baseline + 1
    assert "RewardChanged" in {each.reason for each in again.warnings}
    assert again.checkpoint_uri == first.checkpoint_uri


@pytest.mark.slow
@pytest.mark.parametrize(
    ("score", "words"),
    [
        ("prediction == reference", None),
        ("len(prediction)", "cannot tell the references from nonsense"),
        ("None", "applies to none"),
    ],
)
def test_a_reward_is_tried_on_references_and_nonsense(tmp_path, model, score, words):
    warnings = planned(job(tmp_path, model, score))[0].data.warnings
    found = [each.message for each in warnings if each.reason == "RewardUninformative"]
    assert [words in each for each in found] == [True] * bool(words)


@pytest.mark.parametrize(
    ("score", "sections", "words"),
    [
        ("1 / len(prediction)", {}, r"reward own failed on .*train.jsonl.*ZeroDivisionError"),
        ("0", {"environment": {"uri": "own.py"}}, "chat template writes tools"),
        (
            "0",
            {"rewards": [{"name": "own", "uri": "own.py", "function": "typo"}]},
            "takes solution, but no row has",
        ),
    ],
)
def test_what_cannot_work_fails_before_weights_load(tmp_path, model, score, sections, words):
    with pytest.raises(JobError, match=words):
        planned(job(tmp_path, model, score, with_tools=False, **sections))


def test_a_column_that_reset_takes_must_be_in_some_row(tmp_path, model):
    run = job(tmp_path, model, environment={"uri": "own.py"})
    file = tmp_path / "own.py"
    file.write_text(file.read_text().replace("self, n,", "self, prompt, n, level, hint=1,"))
    with pytest.raises(JobError, match=r"environment failed .* takes level, but no row") as raised:
        planned(run)
    assert raised.value.failure.reason == "EnvironmentFailed"


@pytest.mark.slow
@pytest.mark.parametrize(("skips", "rows"), [(True, 4), (False, 2)])
def test_none_for_both_models_counts_if_training_shows_that_it_depends_on_the_answer(
    tmp_path, model, skips, rows
):
    """Greedy answers come one to a prompt. Of those, both models get None in the odd rows."""
    (tmp_path / "test.jsonl").write_text(jsonl({"prompt": f"Take {n}", "n": n} for n in range(4)))
    rewards = [{"name": "own", "uri": "own.py", "function": "hard"}]
    training = {"maxSteps": 1, "batchSize": 2, "rollout": {"numGenerations": 3, "maxNewTokens": 4}}
    evaluation = {"generation": {"maxNewTokens": 2}}
    run = job(tmp_path, model, rewards=rewards, training=training, evaluation=evaluation)
    data = run.spec.data
    held = {name: data.train.replace(uri="test.jsonl") for name in ("eval", "test")}
    run = run.replace(spec=run.spec.replace(data=data.replace(eval_rows=None, **held)))
    (tmp_path / "own.py").write_text(
        f"def hard(n, **_):\n    if n[1:]:\n        return [1, None if {skips} else 0, 0]"
        "\n    return [None if n[0] % 2 else 1]"
    )
    results = ended(run).results
    for name in ("reward", "own"):
        assert results.scores[name].rows == rows
    assert (results.scores["own"].value, results.metrics.eval_reward) == (2 / rows, 2 / rows)


def test_a_limit_that_is_written_holds_though_it_is_the_default(tmp_path, model):
    def sent(**generation):
        run = job(tmp_path, model, training={}, evaluation={"generation": generation})
        return Run.model_validate(run.to_json())

    written, unset = sent(maxNewTokens=256), sent()
    assert [each.spec.scoring.generation.max_new_tokens for each in (written, unset)] == [256, 512]
    assert written.identity != unset.identity


@pytest.mark.slow
@pytest.mark.slowest
def test_the_eval_rows_draw_other_tasks_than_a_gates(tmp_path, model):
    sections = {"environment": {"uri": "own.py"}, "evaluation": {"generation": {"maxNewTokens": 2}}}
    run = job(tmp_path, model, rewards=[], **sections)
    drawn = SOURCE.replace("self.n = n", "self.n = __import__('random').random()")
    (tmp_path / "own.py").write_text(drawn.replace("{score}", "0"))
    results = ended(run).results
    tasks = np.mean([random.Random(seed).random() for seed in range(4)])
    assert results.scores["environment"].value == pytest.approx(tasks, abs=1e-5)
    assert results.metrics.eval_reward != pytest.approx(tasks, abs=1e-3)
