"""The BatchInferences in which an export and its baseline answer the held-out rows."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, repeat
from typing import Any, cast

from tunewright_api.finetune import FineTuneSpec
from tunewright_api.inference import InferenceSpec
from tunewright_api.run import Run, digest
from tunewright_api.spec.generation import DecodingSettings
from tunewright_api.spec.model import AnsweringModel
from tunewright_api.status import JobWarning
from tunewright_trainer.data.formats.conversation import ChatMessage, Conversation, Sample
from tunewright_trainer.data.formats.image_labels import with_images
from tunewright_trainer.data.formats.layout import Layout
from tunewright_trainer.data.lineage import Lineage, lineage_of
from tunewright_trainer.data.rendering.prompt_format import PromptFormat
from tunewright_trainer.evaluation.baseline_prompts import roles
from tunewright_trainer.evaluation.held_out import HeldOutRow
from tunewright_trainer.evaluation.rewarded import RolloutAnswering
from tunewright_trainer.evaluation.scored_inputs import BASELINE, EXPORT
from tunewright_trainer.generation.generation_config import as_published
from tunewright_trainer.inference.image_parts import images_of
from tunewright_trainer.inference.inputs import InputRow, PromptBuilder
from tunewright_trainer.inference.model import InferenceModel
from tunewright_trainer.inference.plan import InferencePlan
from tunewright_trainer.inference.served_template import ServedTemplate
from tunewright_trainer.models.images import Image
from tunewright_trainer.models.source import ModelRepo, fingerprint_model
from tunewright_trainer.rollouts.turns import can_call_tools
from tunewright_trainer.storage.exports import ExportFiles
from tunewright_trainer.storage.location import Location
from tunewright_trainer.storage.run_directory import RunDirectory

_CHAT = Layout(format="chat", columns=("messages",))
_OF_REWARDS = ("reward.", "scorer.", "judges")
"""How the names of the `inputs` begin that a reward may read."""


@dataclass(frozen=True)
class Answering:
    """`layout` is that of the job, and `folder` gets a run directory for each model."""

    run: Run
    layout: Layout
    folder: Location
    inputs: dict[str, str]
    """The fingerprints of `scored_inputs`."""
    generation: DecodingSettings
    precision: str = "auto"
    checking: bool = False
    rollouts: RolloutAnswering | None = None
    """With rewards: how the models answer the `rows`."""
    rows: Sequence[HeldOutRow] = ()

    def by_the_export(
        self, uri: str, prompts: PromptFormat, chats: list[Conversation]
    ) -> InferencePlan:
        """With the chat template, the system prompt and the decoding that are published with it,
        which its owner may have edited."""
        model, export = AnsweringModel.model_construct(uri=uri), Location.of(uri, self.run)
        answering = self
        manifest = ExportFiles.load(export)
        if manifest and manifest.generation == self.generation.to_json():  # a suite has its own
            answering = replace(self, generation=as_published(export, self.generation))
        served, system = ServedTemplate.of(export, prompts), self.layout.system_prompt
        return answering._plan(model, [served.rendered(chat, system) for chat in chats], EXPORT)

    def by_the_baseline(
        self, model: AnsweringModel, chats: Sequence[Sample | None], **data: object
    ) -> InferencePlan:
        return self._plan(model, chats, BASELINE, **data)

    def by_the_starting_model(
        self,
        source: ModelRepo,
        quantization: str | None,
        prompts: PromptFormat,
        chats: Sequence[Sample | None],
    ) -> InferencePlan:
        """Through its own chat template, unless only the job's `prompts` can render the rows."""
        named = {"name": source.name, "revision": source.version}
        model = AnsweringModel.model_construct(
            None, **({"uri": source.name} if source.folder else named)
        )
        arguments = cast(FineTuneSpec, self.run.spec).data.chat_template_args
        plan = self._plan(model, chats, BASELINE, chatTemplateArgs=arguments)
        if plan.has_images and not (plan.model.trained and plan.model.trained.has_images):
            plan = replace(
                plan, prompts=plan.model.with_max_pixels(plan.prompts, prompts.max_pixels)
            )
        answering = replace(plan.model, quantization=quantization or plan.model.quantization)
        if plan.refused().failed <= plan.total / 2 and not self.lacks_tools(plan):
            return replace(plan, model=answering)
        return replace(plan, model=replace(answering, trained=prompts), prompts=prompts)

    def lacks_tools(self, plan: InferencePlan) -> bool:
        """Whether its chat template keeps its model from playing the environment."""
        needs_them = self.rollouts and self.rollouts.rewards.environment
        return bool(needs_them and not can_call_tools(plan.request_builder().renderer))

    def _plan(
        self, model: AnsweringModel, chats: Sequence[Sample | None], role: str, **data: object
    ) -> InferencePlan:
        """Its folder is named for the model's files and the prompts, so that a change to either
        has them answered anew."""
        compute = self.run.spec.compute
        cells = map(self.rollouts.cells_of, self.rows) if self.rollouts else repeat({})
        rows = (_as_input(chat) | more for chat, more in zip(chats, cells, strict=False))
        lines = "".join(f"{json.dumps(row)}\n" for row in rows)
        read = (role, *_OF_REWARDS) if self.rollouts else role
        files = [each for name, each in sorted(self.inputs.items()) if name.startswith(read)]
        files += fingerprints_of(model, self.run).values()
        folder = self.folder / f"{role}-{digest(files, lines)[:8]}"
        source = self.folder / f"{folder.name}.jsonl"
        source.write(lines.encode())
        generation = {"precision": self.precision, "maxFailedRows": "100%"}
        spec = {
            "model": model.essentials(),
            "data": {"input": {"uri": source.uri}, **data},
            "generation": self.generation.essentials() | generation,
            "evaluation": {"metrics": ["jsonValid"]},  # so that it keeps answers to score
            "compute": {
                "workers": compute.workers,
                "gpusPerWorker": compute.gpus_per_worker,
                "gpusPerModel": compute.gpus_per_model,
                "acceleration": compute.acceleration,
            },
        }
        run = self.run.replace(
            kind="BatchInference",
            uri=folder.uri,
            spec=InferenceSpec.model_validate(spec),
            upstream=None,
        )
        # The layout decides what a model with no chat template is given.
        is_plain = all(
            roles(chat) == ["user", "assistant"] and self.layout.format != "text"
            for chat in chats
            if isinstance(chat, Conversation)
        )
        images = dict(chain(*(c.images.items() for c in chats if isinstance(c, Conversation))))
        builder = _Prebuilt(self.layout if is_plain else _CHAT, images)
        directory = RunDirectory.claim(run)
        plan = InferencePlan.of(run, directory, checking=self.checking, builder=builder)
        return replace(
            plan, answer_with=self.rollouts, job_directory=Location.of(self.run.uri, self.run)
        )


def lineage_of_answering(model: InferenceModel, run: Run) -> Lineage:
    found = lineage_of(model.base.source, run)
    return found | lineage_of(model.adapter.source, run) if model.adapter else found


class _Prebuilt(PromptBuilder):
    """For the lines of `_as_input`, whose conversations training has already made."""

    def __init__(self, layout: Layout, images: dict[str, Image]) -> None:
        self._layout, self._images = layout, images

    def wanted(self, names: Collection[str]) -> int:
        return 1

    def layout_of(self, names: Collection[str], uri: str) -> Layout:
        return self._layout

    def ensure_paths(self, *_: object) -> None:
        pass

    def build(self, layout: Layout, values: dict[str, Any], images: object = None) -> InputRow:
        row = InputRow.loads(values["conversation"])
        if isinstance(row.sample, Conversation):
            return row._replace(sample=with_images(row.sample, self._images))
        return row

    def unused(self, *_: object) -> Iterator[JobWarning]:
        return iter(())


def _as_input(chat: Sample | None) -> dict[str, str]:
    if images_of(chat):
        return {
            "conversation": InputRow(
                None, "its image is a URL that only an endpoint fetches", None
            ).dumps()
        }
    if isinstance(chat, Conversation):
        unanswered = [*chat.messages[:-1], ChatMessage(role="assistant", content=".")]
        chat = replace(chat, messages=unanswered)
    return {"conversation": InputRow(chat, None if chat else "it has no prompt", None).dumps()}


def fingerprints_of(model: AnsweringModel, run: Run) -> dict[str, str]:
    uris = (each.uri for each in (model, model.adapter) if each and each.uri)
    return {uri: fingerprint_model(Location.of(uri, run), cards=False) for uri in uris}
