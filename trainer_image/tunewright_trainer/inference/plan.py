"""All that is checked and settled without the model's weights."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from itertools import islice
from typing import cast

from tunewright_api.inference import InferenceSpec
from tunewright_api.run import Run
from tunewright_trainer.data.fingerprints import pin_inputs
from tunewright_trainer.data.formats.row_images import TakenBy
from tunewright_trainer.data.issues import RowWarnings, enforced
from tunewright_trainer.data.parsing.replies import unparsable_calls
from tunewright_trainer.data.readers.reader import ROWS_TO_DETECT_BY
from tunewright_trainer.data.rendering.borrowed_template import template_choice, unread_arguments
from tunewright_trainer.data.rendering.limits import Limits
from tunewright_trainer.data.rendering.prompt_format import PromptFormat, system_digests
from tunewright_trainer.data.rendering.renderer import Renderer
from tunewright_trainer.data.trained_format import loses_system, of_unknown_prompt, prompts_differ
from tunewright_trainer.errors import JobError
from tunewright_trainer.generation.decoding import Engine, Request
from tunewright_trainer.inference import vllm_support
from tunewright_trainer.inference.answer import Answer
from tunewright_trainer.inference.classifying import ClassifierRequests, ensure_settings_apply
from tunewright_trainer.inference.inputs import PromptBuilder
from tunewright_trainer.inference.model import InferenceModel, pinning
from tunewright_trainer.inference.output.stats import PartStats, failures_among
from tunewright_trainer.inference.prompting import RequestBuilder
from tunewright_trainer.inference.row_plan import RowPlan, parts_of, stage_input
from tunewright_trainer.inference.staging import StagedInput, StagedRows, read_chunk
from tunewright_trainer.models import adapters
from tunewright_trainer.models.head import is_classifier
from tunewright_trainer.models.pretrained import ensure_loadable, is_multimodal
from tunewright_trainer.models.processor import Processor
from tunewright_trainer.models.tensors import OVERFLOW_IN_FP16
from tunewright_trainer.storage.exports import ensure_as_in_gguf
from tunewright_trainer.storage.location import Location
from tunewright_trainer.storage.older_formats import settle_defaults
from tunewright_trainer.storage.run_directory import RunDirectory

AnswerPart = Callable[[Engine, StagedRows], list[Answer]]


@dataclass(frozen=True)
class InferencePlan(RowPlan):
    """Of a model that the workers load."""

    model: InferenceModel
    prompts: PromptFormat
    answer_with: Callable[[RequestBuilder], AnswerPart] | None = None
    """Each worker calls it once, if an answer takes more than one request to the engine."""
    has_images: bool = False
    job_directory: Location | None = None
    """That of the job which this is a part of, whose features of images it shares."""

    @classmethod
    def of(
        cls,
        run: Run,
        directory: RunDirectory,
        *,
        checking: bool = False,
        trained: PromptFormat | None = None,
        builder: PromptBuilder | None = None,
    ) -> "InferencePlan":
        """When `checking`, not even an adapter's weights are read, and the prompt format may be
        one that is yet to be `trained`."""
        parts = parts_of(spec := cast(InferenceSpec, run.spec), directory)
        fingerprints = pin_inputs(run, directory, begun=(begun := bool(parts.stored())))
        defaults = settle_defaults(run, directory, begun=begun)
        pin = pinning(directory, fingerprints, begun=begun)
        model = InferenceModel.of(spec.model, run, fingerprints, pin)
        base = (model := replace(model, trained=trained or model.trained)).settings()
        is_smoke_test = run.sends_nothing and not checking  # which sets maxNewTokens itself
        if (classifies := is_classifier(base.config)) and not (builder or is_smoke_test):
            ensure_settings_apply(spec, base.name)
        _preflight(spec, model, checking=checking)
        if model.adapter:
            adapters.check_adapter_fits(*model.adapter, base, with_weights=not checking)

        is_settled = begun or builder is not None  # a job's own rows, to score, have passed this
        staged = stored = StagedInput.load_complete(directory / "data")
        if staged is None:
            layout = model.trained.layout if model.trained else None
            builder = builder or PromptBuilder(
                spec.data, layout, encoder_decoder=base.config.is_encoder_decoder or classifies
            )
            taken_by: TakenBy = "model" if is_multimodal(base.config) else None
            expects = bool(model.trained and model.trained.has_images)
            staged = stage_input(
                run,
                parts,
                fingerprints,
                builder,
                taken_by,
                is_settled=is_settled,
                expects_images=expects,
            )

        choice = template_choice(
            spec.data, run, fingerprints, lambda m: pin("chatTemplate", m).folder
        )
        tokenizer = model.tokenizer()
        prompts = model.prompt_format(tokenizer, staged.layout, choice)
        if staged.has_images:
            model.ensure_takes_images(on_vllm=spec.generation.engine == "vllm")
            prompts = model.with_max_pixels(prompts, spec.data.images.max_pixels)
        renderer = Renderer(tokenizer, prompts, Limits(2))
        if stored is None:
            reasons = staged.layout.format != "text" and renderer.message_format({}).has_reasoning
            if spec.generation.probabilities or classifies:
                staged = staged.with_probability_columns(parts.prefix)
            elif (staged.has_tools or reasons) and defaults.reply_columns:
                staged = staged.with_reply_columns(parts.prefix)
            directory.ensure_current()
            staged.save(directory / "data")
        first = read_chunk(directory / "data", 0).within(range(ROWS_TO_DETECT_BY)).inputs()
        systems = system_digests(each.sample for each in first if each.sample)
        chooses_system = spec.data.system_prompt is not None
        of_prompts = [
            *prompts_differ(
                model.trained,
                staged.layout,
                systems,
                chooses_system=chooses_system,
                chooses_prompt=True,
            ),
            *loses_system(model.trained, systems, renderer),
        ]
        warnings = [*staged.warnings, *enforced(of_prompts, begun=is_settled)]
        warnings += filter(None, [model.other_base])
        if model.trained is None:
            found = model.adapter or model.base
            warnings += of_unknown_prompt(found.folder, found.source.name)
        warnings += unread_arguments(choice, tokenizer)
        warnings += (
            unparsable_calls(renderer)
            if staged.has_tools and not staged.probability_columns
            else ()
        )
        parts = replace(
            parts,
            reply_columns=staged.reply_columns or (),
            probability_columns=staged.probability_columns or (),
        )
        plan = cls(
            spec, parts, staged.bounds, staged.layout, staged.columns, (*warnings,), model, prompts
        )
        plan.ensure_few_failed(PartStats(failed=staged.unusable, first_error=staged.first_unusable))
        return replace(plan, has_images=staged.has_images)

    def processor(self) -> Processor | None:
        if not self.has_images:
            return None
        return self.prompts.processor(*self.model.settings().processor_source)

    def request_builder(self) -> RequestBuilder:
        if self.prompts.head:
            return ClassifierRequests.of_classifier(self.spec, self.model, self.prompts)
        return RequestBuilder.of(
            self.spec, self.model, self.prompts, self.layout, parses=bool(self.parts.reply_columns)
        )

    def requests(
        self, request_builder: RequestBuilder, warnings: RowWarnings | None = None
    ) -> Iterator[Request | Answer]:
        """Those of every row, in order."""
        for first in self.bounds[:-1]:
            rows = self.chunk(first)
            yield from request_builder.requests(rows.indices, rows.inputs(), warnings)

    def first_prompts(self, most: int) -> list[str]:
        """As the model sees them."""
        builder = self.request_builder()
        usable = (each for each in self.requests(builder) if isinstance(each, Request))
        decode = partial(builder.renderer.tokenizer.decode, clean_up_tokenization_spaces=False)
        return [decode(each.prompt) for each in islice(usable, most)]

    def refused(self, most: int | None = None, warnings: RowWarnings | None = None) -> PartStats:
        """The rows of which no request can be made, among the first `most`."""
        return failures_among(islice(self.requests(self.request_builder(), warnings), most))


def _preflight(spec: InferenceSpec, model: InferenceModel, *, checking: bool) -> None:
    config = model.settings().config
    if spec.generation.precision == "fp16" and config.model_type in OVERFLOW_IN_FP16:
        message = f"{model.base.source.name} overflows in fp16. Remove generation.precision."
        raise JobError("PrecisionUnsupported", message)
    if spec.generation.engine == "vllm":
        if model.adapter and not checking:  # whose weights show whether it has embeddings
            model.adapter.source.fetch_adapter()
        vllm_support.ensure_supported(spec, model)
    else:
        ensure_loadable(model.settings(), ", or set generation.engine to vllm")
    if folder := model.base.source.folder:
        ensure_as_in_gguf(folder, model.name)
    if model.quantization and not find_spec("bitsandbytes"):
        message = "A QLoRA adapter needs bitsandbytes. Install tunewright[qlora], or use our image."
        raise JobError("LibraryMissing", message)
