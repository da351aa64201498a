"""Answers one prompt at a time, in this process, through the code of a BatchInference."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import torch

from tunewright_api.inference import InferenceSpec
from tunewright_api.run import Run
from tunewright_trainer.data.fingerprints import model_fingerprints
from tunewright_trainer.data.formats.cells import UnusableRowError
from tunewright_trainer.data.formats.conversation import Conversation
from tunewright_trainer.data.formats.image_labels import with_cell, with_images, with_labels
from tunewright_trainer.data.readers.rows import RowValues, fold
from tunewright_trainer.data.rendering.images import ImageRenderer
from tunewright_trainer.data.rendering.prompt_format import PromptFormat, TemplateChoice
from tunewright_trainer.errors import JobError
from tunewright_trainer.generation.classifier import ClassifierEngine
from tunewright_trainer.generation.decoding import Decoding, Request
from tunewright_trainer.generation.generate import GenerateEngine
from tunewright_trainer.generation.images import has_vision
from tunewright_trainer.generation.probabilities import complete
from tunewright_trainer.inference.answer import Answer
from tunewright_trainer.inference.classifying import ClassifierRequests, ensure_settings_apply
from tunewright_trainer.inference.inputs import PromptBuilder, prompt_columns
from tunewright_trainer.inference.model import InferenceModel
from tunewright_trainer.inference.prompting import RequestBuilder
from tunewright_trainer.models.images import Image
from tunewright_trainer.models.pretrained import is_multimodal
from tunewright_trainer.models.vision import Vision

Write = Callable[[str], object]


class Chat:
    """`trained` says how the run was prompted, which a base model is then prompted like."""

    def __init__(self, run: Run, trained: PromptFormat) -> None:
        spec = cast(InferenceSpec, run.spec)
        model = InferenceModel.of(spec.model, run, model_fingerprints(run))
        is_seq2seq = model.settings().config.is_encoder_decoder
        if trained.head:
            ensure_settings_apply(spec, "The model")
        self._prompts = PromptBuilder(spec.data, trained.layout, encoder_decoder=is_seq2seq)
        self._layout = self._prompts.preferred
        tokenizer = model.tokenizer()
        choice = TemplateChoice(arguments=spec.data.chat_template_args)
        has_its_own = model.trained or tokenizer.chat_template
        style = model.prompt_format(tokenizer, self._layout, choice) if has_its_own else trained
        own = model.trained and model.trained.has_images
        style = model.with_max_pixels(style, None if own else trained.max_pixels)
        self._source, self._image_column = model, fold(trained.layout.images or "")
        self.takes_images = is_multimodal(model.settings().config)
        self._requests = (
            ClassifierRequests.of_classifier(spec, model, style)
            if style.head
            else RequestBuilder.of(spec, model, style, self._layout, parses=False)
        )
        has_bf16 = torch.cuda.is_available() and torch.cuda.is_bf16_supported(
            including_emulation=False
        )
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self._precision = "bf16" if has_bf16 else "fp32"
        self._model = model.fetch().load(self._precision, device)
        self.attached: list[Image] = []
        """For the next prompt."""
        self._shown: dict[str, Image] = {}
        self.history: list[RowValues] = []
        """Only a model that was trained on chats is given its earlier turns."""

    @property
    def columns(self) -> list[str]:
        """Those that a prompt is made of."""
        every = prompt_columns(self._layout)
        return [each for each in every if fold(each) != self._image_column] or every

    @property
    def optional_columns(self) -> list[str]:
        return list(self._layout.columns[2:])

    def ask(self, cells: RowValues, write: Write) -> Answer:
        """`write` gets the answer piece by piece."""
        asked, labels = [], [each.label for each in self.attached]
        self._shown |= zip(labels, self.attached, strict=True)
        self.attached = []
        if self._layout.format == "chat":
            said = "".join(labels) + cells[self.columns[0]] if labels else cells[self.columns[0]]
            asked = [*self.history, {"role": "user", "content": said}]
            cells = {self.columns[0]: asked}
        elif self._image_column:
            if not labels and fold(self.columns[0]) == self._image_column:
                message = "This model's prompt is only an image. Give --image FILE, or /image FILE."
                raise JobError("DataInvalid", message)
            cells = with_cell(cells, self._image_column, labels)
        row = self._prompts.build(self._layout, cells)
        if labels and not has_vision(self._model):
            self._source.ensure_takes_images()
            processor = cast(ImageRenderer, self._requests.renderer).processor
            self._model.vision = Vision(self._model, processor, self._precision)
        if isinstance(chat := row.sample, Conversation):
            try:
                row = row._replace(sample=with_images(with_labels(chat, labels), self._shown))
            except UnusableRowError as error:
                row = row._replace(sample=None, error=str(error))
        elif chat and labels:
            raise JobError("DataInvalid", "This model was trained on plain text. Give it no image.")
        [request] = self._requests.requests(range(1), [row])
        if not isinstance(request, Request):
            raise JobError("DataInvalid", f"That cannot be asked: {request.error}.")
        decoding = _Streaming(**vars(self._requests.decoding), write=write, written=[""])
        if self._requests.renderer.format.head:
            ClassifierEngine(self._model, "none").generate([request])
        else:
            complete(GenerateEngine(self._model, decoding, 1, request.size), [request])
        answer = self._requests.answer(request, None)
        if answer.probabilities:
            write(str(answer.prediction))
        if asked and answer.prediction and answer.prediction.strip():
            self.history = [*asked, {"role": "assistant", "content": answer.prediction}]
        return answer


@dataclass(frozen=True, kw_only=True)
class _Streaming(Decoding):
    write: Write
    written: list[str]

    def advance(self, requests: list[Request], logits: torch.Tensor) -> None:
        """Holds back half a character, and what may be the template's own text."""
        super().advance(requests, logits)
        [request] = requests
        text = "" if request.problem or request.forced else self.text_of(request)[0]
        if not request.ended:
            is_prefix = self.prefix_of(request).startswith(text)
            text = "" if is_prefix else text.rstrip("\ufffd").removesuffix(self.answer_suffix)
        if len(text) > len(self.written[0]):
            self.write(text[len(self.written[0]) :])
            self.written[0] = text
