"""The model that answers: a base, perhaps an adapter on it, and what they were trained with."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from peft import load_peft_weights

from tunewright_api.run import Run
from tunewright_api.spec.model import AnsweringModel
from tunewright_api.status import JobWarning
from tunewright_trainer.data.fingerprints import ensure_unchanged
from tunewright_trainer.data.formats.layout import Layout
from tunewright_trainer.data.rendering.prompt_format import PromptFormat, TemplateChoice
from tunewright_trainer.data.trained_format import TrainedFormat
from tunewright_trainer.errors import JobError
from tunewright_trainer.inference.served_template import ServedTemplate
from tunewright_trainer.models import adapters
from tunewright_trainer.models.added_tokens import trained_token_ids
from tunewright_trainer.models.folders import ModelFolders
from tunewright_trainer.models.head import Head, is_classifier
from tunewright_trainer.models.image_encoder import vision_modules
from tunewright_trainer.models.image_probe import against_any_image
from tunewright_trainer.models.pretrained import (
    Pretrained,
    Tokenizer,
    add_tokens,
    context_length,
    is_multimodal,
    load_adapter_config,
    load_tokenizer,
    read_config,
    skeleton,
    text_modules,
)
from tunewright_trainer.models.processor import has_processor
from tunewright_trainer.models.source import ModelRepo, fingerprint_model, pin_model
from tunewright_trainer.storage.location import Location
from tunewright_trainer.storage.run_directory import RunDirectory

_LONGEST_TEXT = 2048
"""For a classifier that does not say."""


class PinnedModel(NamedTuple):
    """A model or an adapter at one revision, with its config files at hand."""

    source: ModelRepo
    folder: Path
    """Has the settings. Every node that fetches the weights has them at this same path."""


Pin = Callable[[str, ModelRepo], PinnedModel]
"""Holds the model that has the given role to what the run first found."""


def unpinned(_: str, source: ModelRepo) -> PinnedModel:
    return PinnedModel(source, source.fetch_config())


def pinning(
    directory: RunDirectory, fingerprints: dict[str, str], *, begun: bool, prefix: str = ""
) -> Pin:
    """`prefix` keeps a second model's pins apart."""

    def pin(role: str, source: ModelRepo) -> PinnedModel:
        role = prefix + role.title() if prefix else role
        if source.folder and source.name not in fingerprints:  # such as an adapter's own base
            found = {source.name: fingerprint_model(source.folder, cards=False)}
            pinned = directory.pinned(f"{role}Folder")
            # Earlier releases pinned it with its card, which is its version.
            if begun and pinned != {source.name: source.version}:
                ensure_unchanged(pinned, found)
            directory.pin(f"{role}Folder", found)
        return PinnedModel(*pin_model(source, directory, f"{role}Commit"))

    return pin


@dataclass(frozen=True)
class InferenceModel:
    """It is small, so that it can be sent to the workers."""

    base: PinnedModel
    adapter: PinnedModel | None
    trained: PromptFormat | None
    """Unless the model is not one of our exports or checkpoints."""
    quantization: str | None
    """That of the base, as the adapter knew it."""
    other_base: JobWarning | None = None
    """If the job names another base than the adapter was trained on."""
    edited_template: str | None = None
    """If an export's owner has changed its file."""

    @classmethod
    def of(
        cls,
        model: AnsweringModel,
        run: Run,
        fingerprints: dict[str, str],
        pin: Pin = unpinned,
        field: str = "model",
    ) -> "InferenceModel":
        """`field` is where the spec names it."""
        asked = replace(ModelRepo.of(model, run, fingerprints), field=field)
        adapter, warning = None, None
        if model.adapter:
            source = ModelRepo.of(model.adapter, run, fingerprints)
            adapter = pin("adapter", replace(source, field=f"{field}.adapter"))
            asked, warning = adapters.chosen_base(asked, *adapter, run)
        base = pin("model", asked)
        if not adapter and (named := adapters.base_of_adapter(*base, run)):
            base, adapter = pin("base", named), base
        for source, folder in filter(None, (adapter, base)):
            trained = TrainedFormat.of(folder, source.name, source.folder)
            if trained.prompts:
                prompts, edited, _ = ServedTemplate.of(Location.local(folder), trained.prompts)
                return cls(base, adapter, prompts, trained.quantization, warning, edited)
        return cls(base, adapter, None, None, warning)

    @property
    def name(self) -> str:
        return (self.adapter or self.base).source.name

    def settings(self) -> Pretrained:
        head = self.trained.head if self.trained else None
        if head and is_classifier(read_config(self.base.folder)):
            head = None  # or else it is a check, of a classifier that is yet to be trained
        base = Pretrained.of(self.base.folder, self.base.source.name, head=head)
        return replace(base, processor_folder=self.processor_folder)

    @property
    def processor_folder(self) -> Path | None:
        """Someone else's adapter may have been trained with other tiles or sizes than its base."""
        folder = self.adapter.folder if self.adapter and not self.trained else None
        return folder if folder and has_processor(folder) else None

    def adapter_config(self) -> dict[str, Any]:
        if self.adapter is None:
            return {}
        return load_adapter_config(self.adapter.folder, self.adapter.source.name)

    def tokenizer(self) -> Tokenizer:
        """The adapter's has the chat template that it was trained with."""
        owner = self.base
        if self.adapter and (self.adapter.folder / "tokenizer_config.json").exists():
            owner = self.adapter
        tokenizer = load_tokenizer(owner.folder, owner.source.name)
        return add_tokens(tokenizer, self.trained.added_tokens if self.trained else ())

    def vocabulary(self, tokenizer: Tokenizer) -> int:
        """How many tokens the model has an embedding for, once its adapter is loaded."""
        added = self.trained.added_tokens if self.trained else ()
        ids = [
            *tokenizer.convert_tokens_to_ids(list(added)),
            *trained_token_ids(self.adapter_config()),
        ]
        if self.adapter:
            variant = adapters.base_variant(self.adapter.folder, self.base.folder)
            if variant.is_exact:
                return variant.vocabulary
        return int(
            max(self.settings().config.get_text_config().vocab_size, max(ids, default=0) + 1)
        )

    def prompt_format(
        self, tokenizer: Tokenizer, layout: Layout, choice: TemplateChoice
    ) -> PromptFormat:
        """The model's own, unless the job has another template or other arguments for it."""
        if is_classifier(config := self.settings().config):  # whose owner may have edited it
            longest = min(tokenizer.model_max_length, context_length(config) or _LONGEST_TEXT)
            return PromptFormat.of_classifier(layout, Head.of(config).replace(max_length=longest))
        if (trained := self.trained) and not choice.text:
            if not (choice.arguments or self.edited_template):
                return trained
            choice = choice._replace(
                text=self.edited_template or trained.chat_template,
                response_template=trained.response_template,
            )
        base = self.settings()
        return PromptFormat.choose(
            layout,
            tokenizer,
            base.stop_token_ids(),
            encoder_decoder=base.config.is_encoder_decoder,
            choice=choice,
        )

    def ensure_takes_images(self, *, on_vllm: bool = False) -> None:
        is_text_only = (
            self.adapter and adapters.base_variant(self.adapter.folder, self.base.folder).text_only
        )
        if is_text_only or not is_multimodal(self.settings().config):
            message = f"{self.name} reads only text, and rows have images."
            raise JobError("ModelUnsupported", f"{message} Name a vision-language model.")
        if not on_vllm and (problem := against_any_image(self.settings().config)):
            message = f"{self.name} cannot be given images, since {problem}. Name another model."
            raise JobError("ModelUnsupported", message)
        if on_vllm and self._adapts_tower():  # vLLM would pass over those weights
            message = "vllm cannot run an adapter on the vision tower or its projector."
            raise JobError(
                "ModelUnsupported", f"{message} Use the engine transformers, or a merged model."
            )

    def _adapts_tower(self) -> bool:
        """As far as is known, if its weights have not been fetched."""
        if not (self.adapter and any(self.adapter.folder.glob("adapter_model.*"))):
            return False
        layers, weights = (
            skeleton(self.settings().config),
            load_peft_weights(str(self.adapter.folder), "cpu"),
        )
        tower, text = ({*".".join(of(layers)).split(".")} for of in (vision_modules, text_modules))
        trained = (name for name, weight in weights.items() if "lora_B" in name and weight.any())
        return not (tower - text).isdisjoint(".".join(trained).split("."))

    def with_max_pixels(self, prompts: PromptFormat, own: int | None) -> PromptFormat:
        """That of training, unless the job has its `own`."""
        return prompts.replace(max_pixels=own or (self.trained and self.trained.max_pixels))

    def fetch(
        self, run: Callable[[Callable[[], Path]], Path] = lambda fetch: fetch()
    ) -> ModelFolders:
        """`run` may have that done elsewhere, by a process that is spared importing this module."""
        base = self.base.source
        adapter = run(self.adapter.source.fetch_adapter) if self.adapter else None
        return ModelFolders(base.name, run(base.fetch_weights), adapter, self.quantization)
