"""Users' reward functions get what TRL would give them, and their faults name the row."""

import json
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest

from support.kubectl import eventually
from support.processes import descendants, has_ended, kill
from support.rollouts import Scripted, builder, rewards, row, spelt
from tunewright_trainer.data.formats.layout import Layout
from tunewright_trainer.errors import JobError
from tunewright_trainer.evaluation.intervals import summarize
from tunewright_trainer.evaluation.rewarded import add_rewards, selection_scores
from tunewright_trainer.inference.output.parts import StoredAnswer
from tunewright_trainer.metrics.scoring import RowScores
from tunewright_trainer.rollouts.rollout import Rollout
from tunewright_trainer.rollouts.sampler import RolloutSampler
from tunewright_trainer.rollouts.trl_arguments import TrainerProgress
from tunewright_trainer.training import rollout_metrics
from tunewright_trainer.training.rollout_samples import samples_of

TEXT = Layout(format="completion", columns=("prompt", "completion"))
ANSWERS = [["3<|im_end|>"], ["It is 4<|im_end|>"]]


def scored(found, rows=None, **settings):
    rows = rows or [row()]
    with RolloutSampler(builder(**settings), found) as sampler:
        seeds, progress = [[0, 1]] * len(rows), TrainerProgress(7, 20, 0.5)
        return sampler.sample(Scripted(*ANSWERS), rows, seeds, progress)


@pytest.mark.parametrize("layout", [None, TEXT])
def test_a_trl_function_gets_trls_arguments(tmp_path, layout):
    source = f"""
        import json
        def seen(trainer_state, log_metric, log_extra, **given):
            json.dump(given, open({str(tmp_path / "given")!r}, "w"))
            return [trainer_state.global_step, trainer_state.max_steps]
    """
    asked = row(level={"of": [1]})
    asked.cells["prompt"] = "Add one and two."
    [group] = scored(rewards(source, "seen"), [asked], layout=layout)
    prompt, completions = "Add one and two.", ["3", "It is 4"]
    if not layout:
        prompt = [{"role": "user", "content": prompt}]
        completions = [[{"role": "assistant", "content": each}] for each in completions]
    assert json.loads((tmp_path / "given").read_text()) == {
        "prompts": [prompt, prompt],
        "completions": completions,
        "completion_ids": [spelt(text) for [text] in ANSWERS],
        "level": [{"of": [1]}] * 2,
    }
    assert [each.reward for each in group] == [7, 20]


def test_what_a_function_logs_reaches_the_metrics_and_the_kept_answers():
    source = """
        import numpy
        def f(completions, n, log_metric, log_extra, **_):
            log_metric("format ok", n[0]), log_metric(name="format ok", value=numpy.float32(0))
            log_metric("none", float("nan")), log_extra(column="row", values=n)
            log_extra("said", [each[0]["content"] for each in completions])
            return [0, 1]
    """
    groups = scored(rewards(source, "f"), rows := [row(n=1), row(n=5)], layout=TEXT)
    logged = {k: v for k, v in rollout_metrics.summarize(groups).items() if "logged" in k}
    assert logged == {"logged/format_ok": 6 / 4}
    assert samples_of(rows, groups)[0]["extras"] == {"row": "1", "said": "It is 4"}
    with pytest.raises(JobError, match=r"log_metric.* 'high', which is not a number"):
        scored(rewards("def f(log_metric, **_): log_metric('a', 'high')", "f"))


def test_none_does_not_apply_and_the_rest_is_weighted():
    source = """
        import asyncio, signal
        def score(prediction, reference, row):
            return prediction == reference if row.get("task") else None
        async def length(completions, task, **_):
            await asyncio.sleep(0)
            return [len(c[0]["content"]) if t else None for c, t in zip(completions, task)]
        def alarmed(completions, **_):
            signal.signal(signal.SIGALRM, print)
            return [None] * len(completions)
    """
    found = rewards(source, None, "length", "alarmed", weights=(10, -1, 1))
    sums, other = scored(found, [row(task="sum"), row()], layout=TEXT)
    assert sums[0].rewards == {"score": 1, "length": 1, "alarmed": None}
    assert [each.reward for each in (*sums, *other)] == [9, -7, None, None]


def test_a_cut_sample_is_given_as_it_is():
    source = """
        def score(prediction, reference, row): return prediction == "It i"
        def trl(completions, **_): return [each == "It i" for each in completions]
    """
    [[_, cut]] = scored(rewards(source, None, "trl"), layout=TEXT, max_new_tokens=4)
    assert (cut.finish_reason, cut.rewards) == ("length", {"score": 1, "trl": 1})


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("return [1, float('nan')]", "returned nan"),
        ("return [1]", "not a list of 2 rewards"),
        ("return [int(gold[0])]", r"TypeError.*\(line 4\); the row has no column gold"),
        ("while True: pass", "did not return within 0.6 s"),
        ("import os; os._exit(3)", "exit code 3"),
    ],
)
def test_a_reward_that_fails_names_the_row(body, words):
    source = f"\ndef f(bad, gold, **_):\n if not bad[0]: return [0, 1]\n {body}"
    found = rewards(source, "f", seconds=0.3 if "while" in body else 60)
    with pytest.raises(JobError, match=f"reward f failed on rows.jsonl, line 2: .*{words}") as got:
        scored(found, [row(), row(number=2, bad=True)])
    assert got.value.failure.reason == "RewardFailed"


def test_groups_are_scored_side_by_side_and_no_process_is_left(tmp_path):
    source = f"""
        import os, subprocess, time
        def meet(me, **_):
            open(os.path.join({str(tmp_path)!r}, me[0]), "w")
            while len(os.listdir({str(tmp_path)!r})) < 2:
                time.sleep(0.01)
            return [os.getpid(), subprocess.Popen(["sleep", "60"]).pid]
    """
    groups = scored(rewards(source, "meet", seconds=10), [row(me="a"), row(me="b")])
    ids = {int(each.reward) for group in groups for each in group}
    assert len(ids - {os.getpid()}) == 4
    left = [each for each in psutil.process_iter() if each.pid in ids]
    eventually(lambda: all(map(has_ended, left)), 5)


def compared(own, baseline):
    """Each answer is a reward, with its finish reason unless that is stop. `...` has failed."""

    def stored(each):
        value, reason = each if isinstance(each, tuple) else (each, "stop")
        return StoredAnswer("", reason, None, rewards=None if each is ... else {"reward": value})

    models = [(RowScores({}), [*map(stored, answers)], ()) for answers in (own, baseline)]
    add_rewards([], models)
    return summarize("reward", *(scores for scores, *_ in models))


def test_no_model_gains_by_escaping_a_reward_or_failing():
    found = compared([1, None, None, ...], [0.5, 1, None, 0.5])
    assert (found.rows, found.value, found.baseline) == (4, 1 / 4, 2 / 4)
    assert compared([-1, None], [-2, -3]).unscored_rows == 1


def test_rows_are_left_out_only_if_none_does_not_depend_on_the_answer():
    assert compared([1, None, ...], [0, None, 0]).rows == 2
    found = compared([1] * 30 + [None] * 70, [None] * 100)
    assert (found.rows, found.value) == (100, 0.3)


@pytest.mark.parametrize("wrong", [0, -5])
def test_a_checkpoint_does_not_win_by_getting_none_on_the_hard_rows(wrong):
    def rollouts(*values):
        return [Rollout([], finish_reason="stop", rewards={"own": v}, reward=v) for v in values]

    def floors(*steps):
        metrics, schedule = {}, SimpleNamespace(steps=9, training=SimpleNamespace(batch_size=2))
        for groups in steps:
            given = [rollouts(*each) for each in groups]
            metrics = rollout_metrics.summarize_step(given, metrics, schedule, 1)
        return rollout_metrics.skipping(metrics)

    assert floors([(1, wrong), (None, None)]) == {}
    found = floors([(1, None), (1, 1)], [(1, wrong), (1, 1)], [(1, 1), (1, 1)])
    escaping, trying = (
        selection_scores(rollouts(*each), {"own": 1}, found)
        for each in ((1, None, None, None), (1, 0.5, wrong, wrong))
    )
    assert escaping == dict.fromkeys(("reward", "rewards/own"), (1 + 3 * wrong) / 4)
    assert trying == dict.fromkeys(("reward", "rewards/own"), (1.5 + 2 * wrong) / 4)


@pytest.mark.parametrize(("weight", "unscored"), [(-1, 1), (1, None)])
def test_the_sum_does_not_gain_by_escaping_a_penalty(weight, unscored):
    def answers(*errors):
        terms = ({"error": e, "form": 0, "reward": weight * (e or 0)} for e in errors)
        return RowScores({}), [StoredAnswer("", "stop", None, rewards=each) for each in terms], ()

    own, baseline = answers(None, 2), answers(1, 2)
    add_rewards(["error"], [own, baseline], {"error": weight})
    found = summarize("reward", own[0], baseline[0])
    assert (found.gain.value < 0, found.unscored_rows) == (True, unscored)


def test_nor_by_a_penalty_whose_grader_raises():
    def answers(*errors, raised=()):
        scores = RowScores({"error": [*errors]}, undecided={"error": {}}, raised={"error": raised})
        scores.scales["error"], terms = (0, 1), ({"error": e, "reward": -e} for e in errors)
        return scores, [StoredAnswer("", "stop", None, rewards=each) for each in terms], ()

    own, baseline = answers(0, 1, raised=[0]), answers(0.5, 1)
    add_rewards([], [own, baseline], {"error": -1})
    found = summarize("reward", own[0], baseline[0])
    assert (found.gain.value < 0, found.unscored_rows) == (True, 1)


def test_a_baselines_cut_and_missing_answers_might_have_earned_the_best():
    found = compared([1, 1, 1, (0.5, "length")], [0, (0, "length"), None, 0])
    assert (found.value, found.gain.value) == (3.5 / 4, 3.5 / 4)
    assert (found.undecided_baseline_rows, found.worst_case_gain.value) == (2, 1.5 / 4)


@pytest.mark.slow
def test_trls_own_function_works_on_prompts_that_are_texts():
    found = rewards("from trl.rewards import think_format_reward", "think_format_reward")
    engine = Scripted(["<think>1 + 2</think>3<|im_end|>"], ["3<|im_end|>"])
    with RolloutSampler(builder(layout=TEXT), found) as sampler:
        [group] = sampler.sample(engine, [row()], [[0, 1]])
    assert [each.reward for each in group] == [1, 0]


@pytest.mark.parametrize("read", ["each[0]['content']", "each[-1].get('content')"])
def test_a_function_for_messages_takes_an_empty_answer(read):
    found = rewards(f"def f(completions, **_): return [len({read}) for each in completions]", "f")
    with RolloutSampler(builder(layout=TEXT), found) as sampler:
        [group] = sampler.sample(Scripted(["<|im_end|>"], ["12<|im_end|>"]), [row()], [[0, 1]])
    assert [each.reward for each in group] == [0, 2]


def test_a_function_for_texts_is_never_given_messages():
    found = rewards("def f(completions, **_): return [e[0] == '1' for e in completions]", "f")
    with (
        RolloutSampler(builder(layout=TEXT), found) as sampler,
        pytest.raises(JobError, match="Index"),
    ):
        sampler.sample(Scripted(["<|im_end|>"], ["12<|im_end|>"]), [row()], [[0, 1]])


@pytest.mark.slow
def test_a_killed_job_leaves_no_process_though_a_call_holds_the_gil():
    source = (
        b"import re, subprocess\nsubprocess.Popen(['sleep', '60'])\n"
        b"print('begun', flush=True)\nre.match('(a+)+$', 'a' * 99 + 'b')"
    )
    code = (
        "from tunewright_trainer.metrics.custom import UserFile, UserProcess\n"
        f"UserProcess().load(UserFile('own.py', {source!r}))"
    )
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE) as job:
        assert job.stderr.readline() == b"begun\n"
        time.sleep(0.2)
        started = descendants(of=job.pid)
        job.kill()
    assert started
    try:
        eventually(lambda: all(map(has_ended, started)), 5)
    finally:
        kill(started)
