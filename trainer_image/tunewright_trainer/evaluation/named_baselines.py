"""The baselines that a manifest can name, and the one that it gets by naming none."""

from dataclasses import dataclass

from tunewright_api.run import Run
from tunewright_api.spec.model import AnsweringModel, BaselineModel
from tunewright_trainer.data.rendering.prompt_format import PromptFormat
from tunewright_trainer.data.trained_format import TrainedFormat
from tunewright_trainer.errors import JobError
from tunewright_trainer.evaluation.answering import fingerprints_of, lineage_of_answering
from tunewright_trainer.evaluation.baselines import Asked, Baseline, BaselineAnswers, FutureBaseline
from tunewright_trainer.evaluation.choices import ensure_labels_fit
from tunewright_trainer.evaluation.comparing import ScoringWork, ensure_few_refused, of_the_prompts
from tunewright_trainer.evaluation.label_baselines import ReadAsLabels
from tunewright_trainer.evaluation.recorded import RecordedBaseline
from tunewright_trainer.inference.model import InferenceModel
from tunewright_trainer.inference.plan import InferencePlan
from tunewright_trainer.inference.served_template import ServedTemplate
from tunewright_trainer.models.head import is_classifier
from tunewright_trainer.models.source import ModelRepo
from tunewright_trainer.storage.location import Location


def baseline_of(named: BaselineModel, run: Run) -> Baseline:
    found = _as_named(named, run)
    return ReadAsLabels(found.name, found.trained, found.lineage, found.writes, source=found)


def _as_named(named: BaselineModel, run: Run) -> Baseline:
    if named.from_:  # in a check, of a job that is yet to run
        return FutureBaseline(writes=True)
    if named.column:
        return RecordedBaseline(f"the column {named.column}", column=named.column)
    if named.endpoint:
        from tunewright_trainer.evaluation.hosted import HostedBaseline

        return HostedBaseline(
            f"{named.endpoint.model} (hosted)", writes=True, endpoint=named.endpoint
        )
    found, source = (
        InferenceModel.of(named, run, fingerprints_of(named, run)),
        named.adapter or named,
    )
    name, lineage = str(source.uri or source.name), lineage_of_answering(found, run)
    writes = not is_classifier(found.settings().config)
    return ModelBaseline(name, found.trained, lineage, writes, model=named)


@dataclass(frozen=True, kw_only=True)
class ModelBaseline(Baseline):
    """One that the job's workers load."""

    model: AnsweringModel

    def check(self, asked: Asked, preview: int = 0) -> list[str]:
        ensure_few_refused((plan := self._plan(asked)).refused(), plan.total)
        if plan.prompts.head:
            ensure_labels_fit(asked.answering.run, "baseline", plan.prompts.head, asked.questions)
        if asked.answering.lacks_tools(plan):
            message = (
                "The baseline's chat template writes no tool calls, so it would lose by default"
            )
            raise JobError("SettingsInvalid", f"{message} in the environment. Name another.")
        return plan.first_prompts(preview)

    def answer(self, asked: Asked, work: ScoringWork) -> BaselineAnswers:
        return _answered(self._plan(asked), work)

    def _plan(self, asked: Asked) -> InferencePlan:
        # One of ours has the arguments of its training in its template.
        arguments = {} if self.trained else asked.template_args or {}
        return asked.answering.by_the_baseline(
            self.model, asked.samples, chatTemplateArgs=arguments
        )


@dataclass(frozen=True, kw_only=True)
class StartingModel(Baseline):
    """The job's own hashes have all that it has seen."""

    source: ModelRepo
    quantization: str | None
    prompts: PromptFormat
    """The job's."""

    def answer(self, asked: Asked, work: ScoringWork) -> BaselineAnswers:
        starting = self.source, self.quantization, self.prompts
        return _answered(asked.answering.by_the_starting_model(*starting, asked.samples), work)


def format_of(source: ModelRepo) -> PromptFormat | None:
    """As it is served, if it is one of ours."""
    folder = source.fetch_config()
    trained = TrainedFormat.of(folder, source.name, source.folder).prompts
    return trained and ServedTemplate.of(Location.local(folder), trained).prompts


def _answered(plan: InferencePlan, work: ScoringWork) -> BaselineAnswers:
    work.answer(plan)
    warnings = [*of_the_prompts("baseline", plan), *filter(None, [plan.model.other_base])]
    return BaselineAnswers(plan.parts.answers, warnings)
