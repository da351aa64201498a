"""Scores a BatchInference's predictions. With gates, only those of rows that are evidence.

Its baseline answers only the rows that are scored.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import compress, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, Self, cast

import numpy as np

from tunewright_api.inference import InferenceMetrics, InferenceResults
from tunewright_api.run import Run
from tunewright_api.status import JobWarning
from tunewright_trainer.data.formats.conversation import Conversation, Sample
from tunewright_trainer.data.formats.image_labels import labels_in
from tunewright_trainer.data.image_groups import image_groups
from tunewright_trainer.data.lineage import Lineage
from tunewright_trainer.data.prompt_hashes import PromptKeys, SeenPrompts, keys_of
from tunewright_trainer.data.rendering.texts import keys_as_read
from tunewright_trainer.evaluation import comparing
from tunewright_trainer.evaluation.answering import (
    Answering,
    lineage_of_answering,
)
from tunewright_trainer.evaluation.baseline_prompts import as_trained
from tunewright_trainer.evaluation.baselines import Asked, Baseline
from tunewright_trainer.evaluation.choices import check_choices, ensure_labels_fit
from tunewright_trainer.evaluation.evidence import Exposure, Mask
from tunewright_trainer.evaluation.held_out import HeldOutRow
from tunewright_trainer.evaluation.label_baselines import ensure_decoding_applies, with_instructions
from tunewright_trainer.evaluation.named_baselines import baseline_of
from tunewright_trainer.evaluation.scored_inputs import scored_inputs
from tunewright_trainer.evaluation.suite import Answers, Suite
from tunewright_trainer.evaluation.warnings import rows_left_out, seen_rows_scored
from tunewright_trainer.inference.image_parts import images_of
from tunewright_trainer.inference.output.turns import without_files
from tunewright_trainer.inference.plan import InferencePlan
from tunewright_trainer.inference.row_plan import RowPlan
from tunewright_trainer.metrics.scoring import ROWS_TO_TRY, Metrics, Question
from tunewright_trainer.models.head import Head
from tunewright_trainer.runtime.reporting import Reporter
from tunewright_trainer.storage.location import Location

_SUMMED = {"exactMatch": "exact_match", "rougeL": "rouge_l"}


class _Compared(NamedTuple):
    """The rows that are scored, as the baseline is asked them."""

    asked: Asked
    problems: dict[int, str]

    @classmethod
    def of(cls, own: RowPlan, scored: Mask, baseline: Baseline, answering: Answering) -> Self:
        rows = list(compress(zip(_questions(own), _samples(own), strict=True), scored))
        questions, samples = [question for question, _ in rows], [sample for _, sample in rows]
        problems, chats = dict[int, str](), dict[int, HeldOutRow]()
        takes_prompts = baseline.trained and baseline.trained.layout.format != "text"
        for number, (question, sample) in enumerate(rows):
            if images_of(sample) and own.spec.baseline and own.spec.baseline.has_weights:
                problems[number] = (
                    f"{question.place} has an image's URL, and the baseline needs a file"
                )
            elif isinstance(sample, Conversation):
                chats[number] = HeldOutRow(question.place, sample, question.cells)
            elif sample and takes_prompts:
                problems[number] = f"{question.place} is plain text, and no prompt"
        asked = as_trained([*chats.values()], own.layout, baseline.trained)
        for place, (number, chat) in enumerate(zip(chats, asked.chats, strict=True)):
            samples[number] = chat
            if place in asked.problems:
                problems[number] = asked.problems[place]
        arguments = own.spec.data.chat_template_args
        given = Asked(answering, own.layout, questions, samples, (), arguments)
        return cls(with_instructions(given, _head(own), baseline), problems)


def check_scoring(
    run: Run, plan: RowPlan, look_at: Callable[[list[str]], object] = len, preview: int = 0
) -> list[JobWarning]:
    """All that can fail without answers. `look_at` gets a `preview` of the baseline's prompts."""
    if (evaluation := plan.spec.evaluation) is None:
        return []
    found = []
    if evaluation.custom or evaluation.judges:
        found = Metrics.of(run).try_scorers(list(islice(_questions(plan), ROWS_TO_TRY)))
    if evaluation.baseline:
        with TemporaryDirectory() as scratch:
            answering = _answering(run, plan, Location.local(Path(scratch)), {})
            answering, every = replace(answering, checking=True), np.ones(plan.total, bool)
            baseline = baseline_of(evaluation.baseline, run)
            asked, problems = _Compared.of(plan, every, baseline, answering)
            comparing.ensure_prompted_as_trained(problems, plan.total)
            ensure_decoding_applies(asked, baseline)
            look_at(baseline.check(asked, preview))
    begun = bool(plan.parts.stored())
    if (head := _head(plan)) and evaluation.metrics:
        ensure_labels_fit(run, "model", head, plan.questions())
    choices = plan.spec.generation.choices
    return found + check_choices(evaluation, choices, plan.questions(), begun=begun)


def score_predictions(
    run: Run, plan: RowPlan, reporter: Reporter, answer: comparing.AnswerRows
) -> None:
    assert plan.spec.evaluation
    reporter.stage("Scoring")
    inputs, lineage = scored_inputs(run, reporter.results), Lineage()
    if isinstance(plan, InferencePlan):  # what an endpoint's model has seen is not known
        lineage = lineage_of_answering(plan.model, run)
    named, progress = plan.spec.baseline, reporter.results.progress
    if baseline := baseline_of(named, run) if named else None:
        # Rows that picked the baseline's checkpoint stay, since they can only favour it.
        lineage |= Lineage(SeenPrompts(baseline.lineage.seen.trained), baseline.lineage.unknown)
    exposure, is_gated = Exposure.of(_prompts(plan), lineage.seen), bool(run.spec.gates)
    scored = exposure.unseen() if is_gated else np.ones(plan.total, bool)
    evidence = exposure.evidence(scored).replace(inputs=inputs, baseline=baseline and baseline.name)
    headline, theirs = plan.spec.evaluation.headline, None
    suite = Suite(Metrics.of(run), headline, lambda: compress(_questions(plan), scored), evidence)
    suite = suite._replace(choices=plan.spec.generation.choices or ())
    suite = suite._replace(groups=_groups(plan, scored))
    if head := _head(plan):
        suite = suite._replace(choices=head.labels, has_label_lists=head.multi_label)
    warnings = list(reporter.results.warnings or ())
    if baseline and scored.any():
        answering = _answering(run, plan, plan.parts.directory / "evaluation", inputs)
        asked, problems = _Compared.of(plan, scored, baseline, answering)
        work = comparing.ScoringWork(run, reporter, answer, len(asked.questions))
        given, suite = (
            baseline.answer(asked, work),
            suite._replace(questions=lambda: asked.questions),
        )
        theirs = Answers(given.read, problems)
        warnings += [*given.warnings, *comparing.misprompted(problems)]
    answers = Answers(lambda: compress(plan.parts.answers(), scored))
    outcome = suite.evaluate(plan.parts.directory, answers, theirs)
    warnings, scores = [*warnings, *outcome.warnings], outcome.scores
    if is_gated:
        warnings += [*rows_left_out(evidence, "input"), *lineage.warnings()]
    elif trained := int(exposure.trained.sum()):
        warnings.append(seen_rows_scored(trained, "input"))
    reporter.warn(warnings)
    # The running sums took all rows, and some may be from an earlier release.
    final = {field: scores[name].value for name, field in _SUMMED.items() if name in scores}
    running = cast(InferenceResults, reporter.results).metrics or InferenceMetrics()
    reporter.update(**outcome.results(), metrics=running.replace(**final), progress=progress)


def _head(plan: RowPlan) -> Head | None:
    return plan.prompts.head if isinstance(plan, InferencePlan) else None


def _answering(run: Run, plan: RowPlan, folder: Location, inputs: dict[str, str]) -> Answering:
    generation = plan.spec.generation
    return Answering(run, plan.layout, folder, inputs, generation, generation.precision)


def _questions(plan: RowPlan) -> Iterator[Question]:
    """With their prompts, if anything reads or shows those."""
    scoring = plan.spec.evaluation
    if not (scoring and (scoring.custom or scoring.judges or scoring.baseline)):
        yield from plan.questions()
        return
    for question, sample in zip(plan.questions(), _samples(plan), strict=True):
        if isinstance(sample, Conversation):
            if sample.images:  # whose bytes, in the cells, would be kept with every row
                cells = without_files(question.cells, plan.layout, [*labels_in(sample)])
                question = question._replace(cells=cells)
            yield question.of_chat(sample.messages, sample.images)._replace(urls=images_of(sample))
        else:
            yield question._replace(prompt=sample or "")


def _samples(plan: RowPlan) -> Iterator[Sample | None]:
    return (row.sample for first in plan.bounds[:-1] for row in plan.chunk(first).inputs())


def _groups(plan: RowPlan, scored: Mask) -> list[str]:
    """Rows about one image depend on each other."""
    if isinstance(plan, InferencePlan) and not plan.has_images:
        return []
    shown = [
        [*each.images, *images_of(each)] if isinstance(each, Conversation) else []
        for each in compress(_samples(plan), scored)
    ]
    images = image_groups(shown)
    return [image or str(number) for number, image in enumerate(images)] if any(images) else []


def _prompts(plan: RowPlan) -> list[PromptKeys]:
    """A row that has no prompt is like no other."""
    own = plan if isinstance(plan, InferencePlan) else None
    keys = keys_as_read(own.prompts, own.model.tokenizer) if own else keys_of
    return [
        keys(sample, plan.layout) if sample else PromptKeys(number)
        for number, sample in enumerate(_samples(plan))
    ]
