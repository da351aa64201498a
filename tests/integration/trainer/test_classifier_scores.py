"""Scoring a classifier and predicting with one, with scikit-learn and `pipeline` as oracles."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import accuracy_score, f1_score, recall_score
from sklearn.preprocessing import MultiLabelBinarizer
from typer.testing import CliRunner

import tunewright as tw
from support.classifiers import (
    LEARNING,
    POSITIONS,
    TOPICS,
    by_pipeline,
    classifier_run,
    save_base,
    tagged,
    tickets,
)
from support.command import write_manifest
from support.endpoint import chat_server, completion, last_message
from support.inference import inference_run, plan_of, read
from support.manifests import jsonl, manifest
from support.scoring import ended
from support.training import planned
from tunewright.main import app
from tunewright_trainer.errors import JobError
from tunewright_trainer.evaluation.confidence import Confidences
from tunewright_trainer.evaluation.intervals import scores_of
from tunewright_trainer.metrics.built_in import Turn
from tunewright_trainer.metrics.label_lists import with_lists
from tunewright_trainer.metrics.scoring import Metrics, Question

METRICS = ["exactMatch", "macroF1", "minRecall"]
NO_DECODING = {"maxNewTokens": 256}


def by_scikit_learn(wanted, given):
    return {
        "exactMatch": accuracy_score(wanted, given),
        "macroF1": f1_score(wanted, given, average="macro"),
        "minRecall": recall_score(wanted, given, average=None).min(),
    }


def succeeded(run):
    report = ended(run.replace(without_ray=True))
    assert report.failure is None, report.failure
    return report.results


def test_lists_of_labels_are_scored_as_scikit_learn_scores_them():
    random, names = np.random.default_rng(0), np.array(list("dcba"))
    wanted = random.random((200, 4)) < [0.5, 0.3, 0.2, 0.1]
    given = [wanted ^ (random.random(wanted.shape) < noise) for noise in (0.05, 0.25)]
    questions = [Question("", Turn(str(names[each].tolist()).upper()), {}) for each in wanted]

    metrics = with_lists(Metrics(tuple(METRICS), {}), True)
    answers = ([Turn(json.dumps(sorted(names[each]))) for each in own] for own in given)
    found = scores_of(*(metrics.score(zip(questions, own, strict=True)) for own in answers))

    own, theirs = (by_scikit_learn(wanted, each) for each in given)
    for name, score in found.items():
        assert (score.value, score.baseline) == pytest.approx((own[name], theirs[name]), abs=1e-6)
        assert (score.rows, score.low < score.value < score.high) == (200, True)
    assert found["macroF1"].gain.low > 0


def test_the_calibration_error_is_that_of_scikit_learns_curve():
    random = np.random.default_rng(0)
    confidence = random.beta(4, 1, 2000)
    is_right = random.random(2000) < confidence**1.5
    accuracy, mean = calibration_curve(is_right, confidence, n_bins=15)
    rows = np.histogram(confidence, 15, (0, 1))[0]

    found = Confidences(confidence, is_right)

    wanted = np.average(np.abs(accuracy - mean), weights=rows[rows > 0])
    assert found.calibration_error() == pytest.approx(wanted, abs=1e-6)
    [half] = [each for each in found.thresholds() if each.confidence == 0.5]
    assert (half.rows, half.accuracy) == (
        sum(confidence >= 0.5),
        is_right[confidence >= 0.5].mean(),
    )


@pytest.fixture(scope="module", params=[tickets, pytest.param(tagged, marks=pytest.mark.slowest)])
def trained(request, tmp_path_factory):
    folder, test = tmp_path_factory.mktemp("classifier"), request.param(48, 500)
    for each, other in zip(test[::8], test[1::8], strict=True):
        each["label"] = other["label"]
    test[2]["text"] += " and so on" * POSITIONS
    (folder / "test.jsonl").write_text(jsonl(test))
    base = save_base(folder / "base", "xlm-roberta")
    gates = [{"metric": "exactMatch", "atLeast": 0.2}]
    run = classifier_run(
        folder,
        base,
        request.param(120),
        {"test": {"uri": "test.jsonl"}},
        evaluation={"metrics": METRICS, "require": gates},
    )
    return succeeded(run), test, base


@pytest.mark.slow
def test_the_export_is_scored_against_tf_idf_and_reported(trained, tmp_path):
    results, test, _ = trained
    table = pq.read_table(results.predictions_uri).to_pydict()
    columns = [table[name] for name in ("reference", "prediction", "baseline_prediction")]
    if isinstance(test[0]["label"], list):
        encode = MultiLabelBinarizer(classes=list(TOPICS)).fit_transform
        columns = [encode(list(map(json.loads, each))) for each in columns]

    own, theirs = (by_scikit_learn(columns[0], each) for each in columns[1:])
    for name, score in results.scores.items():
        assert (score.value, score.baseline) == pytest.approx((own[name], theirs[name]), abs=1e-6)
    assert theirs["exactMatch"] == 42 / 48  # all but the rows that were given a wrong label
    assert results.evidence.baseline == "TF-IDF with logistic regression"
    assert (results.evidence.labels_without_rows, results.verdict.outcome) == (None, "Passed")
    assert 0 < results.calibration_error < 0.5

    root, runner = str(Path(results.model_uri).parent), CliRunner()
    runner.invoke(app, ["report", root, "-o", str(tmp_path / "a.html")], catch_exceptions=False)
    page = (tmp_path / "a.html").read_text()
    assert all(each in page for each in ("share of rows", "most doubts", "calibration error"))
    chat = runner.invoke(app, ["chat", root], input=test[0]["text"], catch_exceptions=False)
    assert chat.stdout == f"{table['prediction'][0]}\n"
    assert "The confidence is" in chat.stderr


@pytest.mark.slow
@pytest.mark.parametrize("is_ours", [True, False])
def test_predictions_have_the_probabilities_of_pipeline(trained, tmp_path, is_ours):
    results, test, _ = trained
    model = shutil.copytree(results.model_uri, tmp_path / "model")
    if not is_ours:
        (model / "tunewright.json").unlink()
    data, scoring = {"columns": {"reference": "label"}}, {"metrics": METRICS}
    run = inference_run(tmp_path, model, test, data, NO_DECODING, evaluation=scoring)

    found = succeeded(run)

    rows, wanted = read(found.output_uri), by_pipeline(model, [each["text"] for each in test])
    for row, own in zip(rows, wanted, strict=True):
        assert dict(row["probabilities"]) == pytest.approx(own, abs=1e-5)
        if isinstance(row["label"], str):
            assert (row["prediction"], row["confidence"]) == row["probabilities"][0]
        else:
            assert json.loads(row["prediction"]) == sorted(k for k, p in own.items() if p > 0.5)
    assert found.acceleration.path == "packed"
    assert found.calibration_error == pytest.approx(results.calibration_error, abs=1e-4)
    assert found.scores["macroF1"].value == results.scores["macroF1"].value
    assert "RowsTruncated" in [each.reason for each in found.warnings]
    with pytest.raises(JobError, match=r"generation\.maxNewTokens does not apply"):
        plan_of(inference_run(tmp_path / "other", model, test))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["earlier", "generative"])
def test_another_model_can_be_the_baseline(trained, tmp_path, tiny_model, kind):
    results, test, base = trained
    (tmp_path / "test.jsonl").write_text(jsonl(test[3:12]))
    scoring = {
        "metrics": ["exactMatch"],
        "baseline": {"uri": results.model_uri if kind == "earlier" else str(tiny_model)},
    }
    rows = [{"text": f"{n}", "label": each["label"]} for n, each in enumerate(test)]
    data, briefly = {"test": {"uri": "test.jsonl"}}, {"maxSteps": 2}
    if kind == "generative":
        longer = shutil.copytree(tiny_model, tmp_path / "writer") / "config.json"
        longer.write_text(
            json.dumps(json.loads(longer.read_text()) | {"max_position_embeddings": 512})
        )
        scoring |= {"baseline": {"uri": str(longer.parent)}, "generation": {"maxNewTokens": 12}}

    found = succeeded(classifier_run(tmp_path, base, rows, data, briefly, evaluation=scoring))

    theirs = pq.read_table(found.predictions_uri)["baseline_prediction"].to_pylist()
    if kind == "earlier":
        assert theirs == pq.read_table(results.predictions_uri)["prediction"].to_pylist()[3:12]
    else:
        [asked] = Path(found.predictions_uri).parent.glob("baseline-*.jsonl")
        assert all(label in asked.read_text().splitlines()[-1] for label in TOPICS)
        assert isinstance(test[0]["label"], list) or set(theirs) <= set(TOPICS)


@pytest.mark.slow
def test_a_baseline_that_is_always_right_does_not_lose_by_how_it_writes(trained, tmp_path):
    results, test, _ = trained
    wanted = {row["text"]: np.ravel(row["label"]).tolist() for row in test}
    forms = [
        lambda labels: f"```json\n{json.dumps(labels)}\n```",
        lambda labels: ", ".join(labels).upper() or "[]",
        lambda labels: completion(json.dumps(labels)[:-1], "length"),
        lambda labels: "another name",
    ]
    form_of = {text: forms[n % 4] for n, text in enumerate(wanted)}

    def respond(body):
        return form_of[text := last_message(body).rpartition("\n")[2]](wanted[text])

    rows = [
        row | {"old": (forms[0], forms[1], str, forms[3])[n % 4](wanted[row["text"]])}
        for n, row in enumerate(test)
    ]
    with chat_server(respond) as server:
        baselines = [({"column": "old"}, 0.75)]
        baselines += [({"endpoint": server.endpoint()}, 0.5)] * isinstance(test[0]["label"], list)
        for baseline, share in baselines:
            scoring = {"metrics": ["exactMatch"], "baseline": baseline}
            given = results.model_uri, rows, {"columns": {"reference": "label"}}, NO_DECODING
            run = inference_run(tmp_path / f"{share}", *given, evaluation=scoring)
            score = succeeded(run).scores["exactMatch"]
            assert (score.baseline, score.undecided_baseline_rows) == (share, 48 * (1 - share))
            assert score.worst_case_gain.value == pytest.approx(score.value - 1, abs=1e-5)


@pytest.mark.slow
def test_a_classifier_with_other_names_for_the_labels_is_refused_at_once(trained, tmp_path):
    results, _, base = trained
    rows = [row | {"label": row["label"][0]} for row in tickets(60, 900)]
    scoring = {"metrics": ["exactMatch"], "baseline": {"uri": results.model_uri}}
    with pytest.raises(JobError, match=r"baseline lacks the labels .* billing, login, shipping"):
        planned(classifier_run(tmp_path, base, rows, {"testRows": 9}, evaluation=scoring))
    given = results.model_uri, tickets(9), {"columns": {"reference": "label"}}, {"maxNewTokens": 9}
    run = inference_run(tmp_path / "decoded", *given, evaluation=scoring).replace(without_ray=True)
    assert "generation.maxNewTokens does not apply" in ended(run).failure.message
    given = results.model_uri, rows, {"columns": {"reference": "label"}}, NO_DECODING
    run = inference_run(tmp_path / "scored", *given, evaluation={"metrics": METRICS})
    assert "model lacks the labels of 60" in ended(run.replace(without_ray=True)).failure.message


@pytest.mark.slow
def test_a_text_that_differs_only_past_the_truncation_has_been_seen(tmp_path):
    def long(rows, end):
        return [row | {"text": row["text"] + " and so on" * POSITIONS + end} for row in rows]

    train = [*long(tickets(6), " then"), *tickets(30, 100)]
    test = [*long(tickets(6), " now"), *long(tickets(3, 50), " then"), *tickets(30, 200)]
    (tmp_path / "test.jsonl").write_text(jsonl(test))
    source, base = {"uri": "test.jsonl"}, save_base(tmp_path / "base", "bert")
    gated = {"metrics": ["exactMatch"], "require": [{"metric": "exactMatch", "atLeast": 0}]}
    suites = {"suites": [{"name": "same", "data": source, "metrics": ["exactMatch"]}]}
    data, training = {"test": source}, {"maxSteps": 1}

    job = succeeded(
        classifier_run(tmp_path, base, train, data, training, evaluation=gated | suites)
    )
    columns = {"columns": {"reference": "label"}}
    run = inference_run(
        tmp_path / "infer", job.model_uri, test, columns, NO_DECODING, evaluation=gated
    )
    inference = ended(run.replace(without_ray=True)).results

    for each in (job, job.suites["same"], inference):
        assert (each.evidence.rows, each.evidence.excluded_rows) == (33, 6)


@pytest.mark.parametrize("where", ["suite", "column"])
def test_decoding_is_refused_where_no_model_generates(tmp_path, where):
    rows = [row | {"old": row["label"]} for row in tickets(30)]
    (tmp_path / "suite.jsonl").write_text(jsonl(tickets(4, 700)))
    scoring = {"metrics": ["exactMatch"], "generation": {"maxNewTokens": 9}}
    if where == "suite":
        suite = scoring | {"name": "new", "data": {"uri": "suite.jsonl"}}
        scoring = {"metrics": ["exactMatch"], "suites": [suite]}
    else:
        scoring["baseline"] = {"column": "old"}
    base = save_base(tmp_path / "base", "bert")
    with pytest.raises(JobError, match=r"generation\.maxNewTokens does not apply"):
        planned(classifier_run(tmp_path, base, rows, evaluation=scoring))


@pytest.mark.slow
def test_a_suite_is_read_like_the_training_rows(tmp_path):
    (tmp_path / "suite.jsonl").write_text(jsonl(tagged(16, 700)))
    suite = {"name": "new", "data": {"uri": "suite.jsonl"}, "metrics": ["macroF1"]}
    base, scoring = save_base(tmp_path / "base", "bert"), {"metrics": METRICS, "suites": [suite]}

    found = succeeded(
        classifier_run(tmp_path, base, tagged(80), {}, {"maxSteps": 1}, evaluation=scoring)
    )

    score = found.suites["new"].scores["macroF1"]
    assert (score.rows, score.baseline) == (16, 1)
    suite["systemPrompt"] = "Route."
    with pytest.raises(JobError, match="reads no systemPrompt"):
        planned(classifier_run(tmp_path / "other", base, tagged(80), evaluation=scoring))


@pytest.mark.slow
@pytest.mark.parametrize("how", ["smoke", "check", pytest.param("run", marks=pytest.mark.slowest)])
def test_a_sweep_feeds_a_job_and_that_an_inference(tmp_path, how):
    rows = sorted(tickets(240), key=lambda row: row["label"])
    (tmp_path / "rows.jsonl").write_text(jsonl(rows))
    shared = {
        "objective": "classification",
        "model": {"uri": str(save_base(tmp_path / "base", "modernbert"))},
        "data": {"train": {"uri": "rows.jsonl"}, "testRows": 30},
        "output": None,
    }
    search = {"trials": 2, "space": {"learningRate": {"choice": [1e-5, 1e-2]}}}
    path = write_manifest(
        tmp_path,
        manifest("search", **shared, training={"maxSteps": 8}, search=search),
        manifest(
            "final",
            **shared,
            training=LEARNING | {"fromSweep": "search"},
            evaluation={"metrics": ["macroF1"]},
        ),
        manifest(
            "route",
            model={"from": {"name": "final"}},
            data={"input": {"uri": "rows.jsonl"}},
            output=None,
        ),
    )

    options = {} if how == "check" else {"in_process": True}
    search, _, route = (
        each.status for each in getattr(tw, how)(path, workdir=tmp_path / "work", **options)
    )

    if how == "run":
        assert search.best.config["learningRate"] == 1e-2
        assert [row["prediction"] for row in read(route.output_uri)] == [r["label"] for r in rows]
    elif how == "check":
        assert route.preview[0].context == f"<s>{rows[0]['text']}</s>"
    else:
        assert route.smoke_test == "Passed"


@pytest.mark.slow
def test_a_version_is_published_and_is_then_the_one_to_beat(tmp_path):
    base, unseen = save_base(tmp_path / "base", "bert"), tickets(40, 500)
    (tmp_path / "test.jsonl").write_text(jsonl([*unseen, {"text": "parcel", "label": "new"}]))
    sections = {
        "evaluation": {
            "metrics": ["exactMatch"],
            "baseline": {"uri": "served@production"},
            "require": [{"metric": "exactMatch", "maxDrop": 0.2}],
        },
        "publish": {"uri": "served", "alias": "production"},
        "training": {"maxSteps": 80},
    }
    data = {"test": {"uri": "test.jsonl"}}

    first, second = (
        succeeded(classifier_run(tmp_path, base, tickets(rows), data, uid=f"{rows}", **sections))
        for rows in (90, 120)
    )

    assert (first.published.version, second.published.version) == (1, 2)
    assert first.evidence.baseline.startswith("TF-IDF")
    assert "served" in second.evidence.baseline
    assert second.scores["exactMatch"].value == pytest.approx(40 / 41)  # but for the new label


@pytest.mark.slow
def test_check_accepts_a_classifier_that_learns_a_teachers_choices(tmp_path, tiny_model):
    (tmp_path / "rows.jsonl").write_text(jsonl({"prompt": row["text"]} for row in tickets(40)))
    teacher = {"model": {"uri": str(tiny_model)}, "generation": {"choices": list(TOPICS)}}
    path = write_manifest(
        tmp_path,
        manifest("teacher", **teacher, data={"input": {"uri": "rows.jsonl"}}, output=None),
        manifest(
            objective="classification",
            model={"uri": str(save_base(tmp_path / "base", "bert"))},
            data={"train": {"from": {"name": "teacher"}}},
            output=None,
        ),
    )
    _, student = tw.check(path, workdir=tmp_path / "work")
    assert student.status.preview[0].context == "<s>0 invoice</s>"
