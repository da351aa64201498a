"""All of an evaluation that can fail before training, such as a gate that no model could pass."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

from tunewright_api.finetune import FineTuneSpec
from tunewright_api.run import Run
from tunewright_api.spec.evaluation import (
    BY_LOSS,
    PREFERENCE_ACCURACY,
    SuiteSpec,
    TrainingEvaluation,
)
from tunewright_api.status import JobWarning
from tunewright_api.verdict import foregone_verdict
from tunewright_trainer.data.formats.conversation import Conversation
from tunewright_trainer.data.prepared import PreparedData
from tunewright_trainer.data.rendering.prompt_format import PromptFormat
from tunewright_trainer.data.rendering.texts import keys_as_read
from tunewright_trainer.errors import JobError
from tunewright_trainer.evaluation.answering import Answering
from tunewright_trainer.evaluation.baseline_prompts import as_trained
from tunewright_trainer.evaluation.baselines import Asked, Baseline, FutureBaseline
from tunewright_trainer.evaluation.choices import check_choices, labels_without_rows
from tunewright_trainer.evaluation.comparing import ensure_prompted_as_trained
from tunewright_trainer.evaluation.evidence import Chosen, ScoredSplit
from tunewright_trainer.evaluation.foregone import ForegoneVerdictError
from tunewright_trainer.evaluation.held_out import HeldOutRow, load_rows
from tunewright_trainer.evaluation.label_baselines import ensure_decoding_applies, with_instructions
from tunewright_trainer.evaluation.named_baselines import baseline_of
from tunewright_trainer.evaluation.rewarded import RolloutAnswering
from tunewright_trainer.evaluation.suite_rows import in_suite, naming, read_suite
from tunewright_trainer.evaluation.warnings import rows_left_out
from tunewright_trainer.inference.prompting import decoding_for
from tunewright_trainer.metrics.scoring import ROWS_TO_TRY, Metrics
from tunewright_trainer.models.pretrained import Pretrained
from tunewright_trainer.rollouts.preflight import check_rewards
from tunewright_trainer.rollouts.rewards import Rewards
from tunewright_trainer.storage.location import Location


def check_evaluation(
    run: Run,
    model: Pretrained,
    trained: PromptFormat | None,
    data: PreparedData,
    folder: Location,
    *,
    begun: bool = False,
) -> list[JobWarning]:
    """`trained` is the starting model's format, and `folder` that of the prepared data.

    A run that has `begun` to store work is not stopped for what the verdict will show anyway.
    """
    warnings = _check_rewards(run, model, data, folder)
    if (settings := cast(FineTuneSpec, run.spec).evaluation) is None:
        return warnings
    summary = data.summary
    if not (summary.eval_rows or (summary.test_rows and settings.select_by == BY_LOSS)):
        message = "evaluation needs rows to score. Set data.evalRows, or remove evaluation."
        raise JobError("SettingsInvalid", message)
    keys = keys_as_read(data.prompts, model.tokenizer)
    split = ScoredSplit.of(data, folder, is_gated=bool(settings.require), keys=keys)
    gated = {gate.metric for gate in settings.require if not gate.suite}
    chosen = list[tuple[Chosen, str | None]]()
    trained = None if data.prompts.head else trained  # its baseline is not the starting model
    named = settings.baseline
    baseline = baseline_of(named, run) if named else FutureBaseline(trained=trained)
    if run.spec.scoring:
        answered, found = _check_own_rows(run, model, baseline, split, folder, begun=begun)
        warnings += found
        chosen += [(answered, None)] * bool(gated - {PREFERENCE_ACCURACY})
    chosen += [(split.pairs(), None)] if PREFERENCE_ACCURACY in gated else []
    for suite in settings.suites:
        with naming(suite):
            rows, found = read_suite(run, suite, split)
            answered = rows.to_answer(baseline.lineage.seen)
            found += _check_scoring(run, model, suite, rows, rows.rows, begun=False)
            chats = [row.chat for row in answered.rows]
            _ensure_answerable(run, baseline, suite, rows, answered.rows, chats)
        warnings += in_suite(suite, [*found, *rows_left_out(answered.evidence, rows.name)])
        chosen += [(answered, suite.name)] * rows.is_gated
    for each, name in () if begun else chosen:
        if verdict := foregone_verdict(run.spec, each.evidence, name):
            raise ForegoneVerdictError(verdict)
    return warnings


def _check_rewards(
    run: Run, model: Pretrained, data: PreparedData, folder: Location
) -> list[JobWarning]:
    if not (rewards := Rewards.of(run)):
        return []
    spec, train = cast(FineTuneSpec, run.spec), data.open(folder).train
    read = {gate.metric for gate in spec.gates if not gate.suite}
    read |= {spec.evaluation.select_by} if spec.evaluation else set()
    return check_rewards(rewards, model, data.prompts, train, read)


def _check_own_rows(
    run: Run,
    model: Pretrained,
    baseline: Baseline,
    split: ScoredSplit,
    folder: Location,
    *,
    begun: bool,
) -> tuple[Chosen, list[JobWarning]]:
    settings = cast(TrainingEvaluation, run.spec.scoring)
    selecting = load_rows(folder, "eval") if settings.selects_by_answers else []
    if not split.rows or (settings.selects_by_answers and not selecting):
        message = "Only answers that are labelled good are references, and none is held out."
        raise JobError("SettingsInvalid", f"{message} Hold out more rows, or remove evaluation.")
    warnings = _check_scoring(run, model, settings, split, split.rows + selecting, begun=begun)
    chosen = split.to_answer(baseline.lineage.seen)
    labels = settings.generation.choices or split.data.labels
    references = (row.question.reference.text for row in chosen.rows)
    absent = labels_without_rows(labels, references, in_lists=split.data.prompts.has_label_lists)
    chosen = chosen._replace(evidence=chosen.evidence.replace(labels_without_rows=absent))
    chats, problems = as_trained(chosen.rows, split.layout, baseline.trained)
    is_read = any(gate.reads_baseline and not gate.suite for gate in settings.require)
    if not begun and (settings.baseline or is_read):
        ensure_prompted_as_trained(problems, len(chats))
    _ensure_answerable(run, baseline, settings, split, chosen.rows, chats)
    return chosen, [*warnings, *rows_left_out(chosen.evidence, split.name)]


def _check_scoring(
    run: Run,
    model: Pretrained,
    settings: TrainingEvaluation | SuiteSpec,
    split: ScoredSplit,
    rows: list[HeldOutRow],
    *,
    begun: bool,
) -> list[JobWarning]:
    first = [row.question for row in rows[:ROWS_TO_TRY]]
    found = Metrics.of(run, suite=settings).try_scorers(first)
    if not split.data.prompts.head:
        decoding_for(settings.generation, model.tokenizer(), split.data.prompts, [], is_text=False)
    asked = {row.place: row.question for row in rows}
    return found + check_choices(settings, settings.generation.choices, asked.values(), begun=begun)


def _ensure_answerable(
    run: Run,
    baseline: Baseline,
    settings: TrainingEvaluation | SuiteSpec,
    split: ScoredSplit,
    rows: list[HeldOutRow],
    chats: list[Conversation],
) -> None:
    with TemporaryDirectory() as scratch:
        folder, layout = Location.local(Path(scratch)), split.data.prompts.layout
        rollouts = None if isinstance(settings, SuiteSpec) else RolloutAnswering.of(run)
        answering = Answering(run, layout, folder, {}, settings.generation, checking=True)
        answering = replace(answering, rollouts=rollouts, rows=rows)
        if rows:
            asked = Asked.of(answering, split.layout, rows, chats)
            asked = with_instructions(asked, split.data.prompts.head, baseline)
            ensure_decoding_applies(asked, baseline)
            baseline.check(asked)
