"""Scores an export against its baseline. Each answers as a BatchInference in `evaluation/`.

So answers come from the engines and prompts of inference, on all of the job's workers, and resume
after a kill. They are scored on the driver, where a corrected scorer needs none of them again.
"""

from dataclasses import replace
from typing import NamedTuple, cast

from tunewright_api.finetune import FineTuneSpec, ScoredResults
from tunewright_api.run import Run
from tunewright_api.spec.evaluation import PREFERENCE_ACCURACY, SuiteSpec, TrainingEvaluation
from tunewright_api.status import MetricScore, SuiteResults
from tunewright_trainer.evaluation import warnings
from tunewright_trainer.evaluation.answering import Answering
from tunewright_trainer.evaluation.baseline_prompts import BaselinePrompts, as_trained
from tunewright_trainer.evaluation.baselines import Asked
from tunewright_trainer.evaluation.comparing import (
    AnswerRows,
    ScoringWork,
    misprompted,
    of_the_prompts,
)
from tunewright_trainer.evaluation.evidence import ScoredSplit
from tunewright_trainer.evaluation.held_out import groups_of
from tunewright_trainer.evaluation.intervals import summarize
from tunewright_trainer.evaluation.label_baselines import TfidfBaseline, with_instructions
from tunewright_trainer.evaluation.named_baselines import StartingModel, baseline_of, format_of
from tunewright_trainer.evaluation.rewarded import RolloutAnswering
from tunewright_trainer.evaluation.scored_inputs import scored_inputs
from tunewright_trainer.evaluation.suite import Answers, Outcome, Suite
from tunewright_trainer.evaluation.suite_rows import in_suite, naming, read_suite
from tunewright_trainer.metrics.scoring import Metrics, RowScores
from tunewright_trainer.models.source import ModelRepo
from tunewright_trainer.runtime.reporting import Reporter
from tunewright_trainer.storage.run_directory import RunDirectory


class Export(NamedTuple):
    """Where a model was trained, from what, and how."""

    directory: RunDirectory
    starting_model: ModelRepo
    quantization: str | None
    trained_in: str
    """The precision in which the baseline answers."""
    precision: str
    steps: int


def score_export(
    run: Run, export: Export, split: ScoredSplit, reporter: Reporter, answer: AnswerRows
) -> dict[str, MetricScore]:
    """Of the export that the reporter names. Adds the scores to its results."""
    spec, results = cast(FineTuneSpec, run.spec), cast(ScoredResults, reporter.results)
    settings, prompts = cast(TrainingEvaluation, spec.scoring), split.data.prompts
    inputs, named = scored_inputs(run, results), settings.baseline
    if named:
        baseline = baseline_of(named, run)
    elif prompts.head:
        train = split.data.open(export.directory / "data").train
        weighing = spec.training.classification
        is_balanced = bool(weighing and weighing.class_weights == "balanced")
        baseline = TfidfBaseline(rows=train, head=prompts.head, is_balanced=is_balanced)
    else:
        name, source = str(export.directory.pinned("startingModel")), export.starting_model
        baseline = StartingModel(
            name,
            format_of(source),
            source=source,
            quantization=export.quantization,
            prompts=prompts,
        )

    rollouts = RolloutAnswering.of(run, export.steps)

    def compare(split: ScoredSplit, suite: SuiteSpec | None = None) -> Outcome:
        rows, evidence = split.to_answer(baseline.lineage.seen)
        left_out = list(warnings.rows_left_out(evidence, split.name))
        if not (rows and results.model):
            return Outcome({}, None, evidence, left_out)
        chats, scoring = [row.chat for row in rows], suite or settings
        folder = f"evaluation/suites/{suite.name}" if suite else "evaluation"
        asked, problems = (
            BaselinePrompts(chats, {})
            if suite
            else as_trained(rows, split.layout, baseline.trained)
        )
        # An image that all of a few test rows have is a form only if the training rows have it too.
        common = None if suite else split.data.common_images or ()
        questions = [row.question for row in rows]
        groups = groups_of(rows, spec.data.group_by, common)
        answering = Answering(
            run,
            prompts.layout,
            export.directory / folder,
            inputs,
            scoring.generation,
            export.trained_in,
            rollouts=None if suite else rollouts,
            rows=rows,
        )
        exported = replace(answering, precision=export.precision)
        own = exported.by_the_export(str(results.model.model_uri), prompts, chats)
        unquantized = results.export(merged=True) if results.quantized_model_uri else None
        work = ScoringWork(run, reporter, answer, (3 if unquantized else 2) * len(rows))
        work.answer(own)
        given = Asked.of(answering, split.layout, rows, asked)
        theirs = baseline.answer(with_instructions(given, prompts.head, baseline), work)
        metrics = Metrics.of(run, suite=suite)
        choices = scoring.generation.choices or (() if suite else split.data.labels)
        scored = Suite(
            metrics,
            scoring.headline,
            lambda: questions,
            evidence,
            groups,
            folder,
            choices,
            prompts.has_label_lists,
        )
        models = Answers(own.parts.answers), Answers(theirs.read, problems)
        weights = {each.shown: each.weight for each in spec.rewards}
        rewards = [] if suite else spec.reward_scores
        outcome = scored.evaluate(export.directory, *models, rewards, weights)
        if unquantized:
            work.answer(plain := exported.by_the_export(str(unquantized.model_uri), prompts, chats))
            before = scored._replace(folder=f"{folder}/unquantized").evaluate(
                export.directory, Answers(plain.parts.answers), None, rewards, weights
            )
            for name in outcome.scores.keys() & before.scores.keys():
                outcome.scores[name] = outcome.scores[name].replace(
                    unquantized=before.scores[name].value
                )
        of_prompts = [*of_the_prompts("model", own), *theirs.warnings, *misprompted(problems)]
        return outcome._replace(warnings=[*left_out, *outcome.warnings, *of_prompts])

    outcome, suites = compare(split), dict[str, SuiteResults]()
    found = [w for w in results.warnings or () if w.reason not in warnings.OF_THE_ROWS]
    found += outcome.warnings
    for suite in settings.suites:
        with naming(suite):
            rows, of_rows = read_suite(run, suite, split)
            scores, _, evidence, of_answers, uri, _ = compare(rows, suite)
        suites[suite.name] = SuiteResults(scores=scores, evidence=evidence, predictions_uri=uri)
        found += in_suite(suite, [*of_rows, *of_answers])
    reporter.warn(found)
    evidence = outcome.evidence.replace(baseline=baseline.name, inputs=inputs)
    reporter.update(
        **outcome._replace(evidence=evidence).results(),
        suites=suites or None,
        progress=results.progress and results.progress.replace(stage="Done"),
        scored_on=split.name,
    )
    return reporter.results.all_scores()


def score_pairs(split: ScoredSplit, reporter: Reporter) -> None:
    """The loop has measured those that have tokens. Any other counts as wrong."""
    rows, evidence = split.pairs()
    measured = sum(row.position is not None for row in rows)
    accuracy = reporter.results.to_json()["metrics"].get("unseenPreferenceAccuracy")
    right, score = round((accuracy or 0) * measured), None
    if accuracy is not None or not measured:
        values: list[float | None] = [float(n < right) for n in range(len(rows))]
        score = summarize(PREFERENCE_ACCURACY, RowScores({PREFERENCE_ACCURACY: values}))
    if of_answers := reporter.results.evidence:
        evidence = of_answers.replace(seen_rows=of_answers.seen_rows or evidence.seen_rows)
    reporter.update(evidence=evidence.replace(preference_accuracy=score))
