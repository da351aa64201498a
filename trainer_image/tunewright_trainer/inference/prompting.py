"""From input rows to requests for an engine, and from what that writes to answers."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import chain
from typing import cast

from tunewright_api.inference import InferenceSpec
from tunewright_api.spec.generation import DecodingSettings
from tunewright_trainer.data.formats.cells import UnusableRowError
from tunewright_trainer.data.formats.conversation import Conversation, Sample
from tunewright_trainer.data.formats.layout import Layout
from tunewright_trainer.data.issues import RowLocation, RowWarnings
from tunewright_trainer.data.parsing.replies import parse_reply, reasoning_tags
from tunewright_trainer.data.rendering.images import ImageRenderer, renderer_of
from tunewright_trainer.data.rendering.limits import Limits
from tunewright_trainer.data.rendering.omissions import omitted_message
from tunewright_trainer.data.rendering.prompt_format import PromptFormat
from tunewright_trainer.data.rendering.renderer import Prompt, Renderer
from tunewright_trainer.errors import JobError
from tunewright_trainer.generation.decoding import Decoding, Request
from tunewright_trainer.generation.probabilities import ChoiceRequest
from tunewright_trainer.inference.answer import Answer
from tunewright_trainer.inference.choices import ChoiceTokens
from tunewright_trainer.inference.inputs import InputRow
from tunewright_trainer.inference.model import InferenceModel
from tunewright_trainer.models import pretrained

_DEFAULT_LENGTH = 2048
_BATCH_ROWS = 256
_MARKER_TOKENS = 16


@dataclass(frozen=True)
class RequestBuilder:
    """Tokenizes prompts, and decodes what an engine has generated."""

    renderer: Renderer
    decoding: Decoding
    longest: int
    """The most tokens of a prompt."""
    context: int | None
    encoder_decoder: bool
    vocabulary: int
    parses: bool
    """Whether answers get their tool calls and reasoning."""
    for_vllm: bool = field(default=False, kw_only=True)
    _choices: dict[tuple[str, str], ChoiceTokens] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls,
        spec: InferenceSpec,
        model: InferenceModel,
        style: PromptFormat,
        layout: Layout,
        *,
        parses: bool,
    ) -> "RequestBuilder":
        base, tokenizer = model.settings(), model.tokenizer()
        stops, seq2seq = base.stop_token_ids(), base.config.is_encoder_decoder
        # Whoever trained an adapter may have taught it to end with another token than its base.
        taught = [tokenizer.eos_token_id] if model.adapter and not model.trained else []
        is_text = layout.format == "text"
        decoding = decoding_for(
            spec.generation, tokenizer, style, [*stops, *taught], is_text=is_text
        )

        context, asked = pretrained.context_length(base.config), spec.data.max_length
        if asked and context and asked > context:
            message = f"data.maxLength is {asked}; lower it to the model's {context}."
            raise JobError("SettingsInvalid", message)
        room = context and (context if seq2seq else context - 1)  # a causal answer shares it
        longest = min(filter(None, (asked, room)), default=_DEFAULT_LENGTH)
        return cls(
            renderer_of(base, tokenizer, style, Limits(longest)),
            decoding,
            longest,
            context,
            seq2seq,
            model.vocabulary(tokenizer),
            parses,
            for_vllm=spec.generation.engine == "vllm",
        )

    def requests(
        self, indices: range, inputs: list[InputRow], warnings: RowWarnings | None = None
    ) -> Iterator[Request | Answer]:
        """A row that cannot be asked has its answer already, which is an error."""
        samples = [each.sample for each in inputs if each.sample]
        batches = (samples[at : at + _BATCH_ROWS] for at in range(0, len(samples), _BATCH_ROWS))
        prompts = chain.from_iterable(map(self.renderer.prompts, batches))
        for index, input_row in zip(indices, inputs, strict=True):
            prompt = next(prompts) if input_row.sample else input_row.error
            if not isinstance(prompt, Prompt):
                yield Answer.failed(prompt)
                continue
            request = self._request(index, prompt, sample := input_row.sample)
            if prompt.images and isinstance(request, Request):
                request.images = prompt.images
                if self.for_vllm and isinstance(sample, Conversation):
                    request.unexpanded = cast(ImageRenderer, self.renderer).unexpanded(sample)
            yield request
            if warnings is not None:
                for role in prompt.omitted:
                    warnings.add(omitted_message(role), RowLocation("data.input", index + 1, None))

    def answers(self, inputs: list[InputRow], asked: list[Request | Answer]) -> list[Answer]:
        return [
            self.answer(each, row.sample) if isinstance(each, Request) else each
            for each, row in zip(asked, inputs, strict=True)
        ]

    def with_unknown_tokens(self, asked: Iterable[Request | Answer]) -> int:
        """How many prompts have the unknown token. A tokenizer with none may name its EOS."""
        tokenizer = self.renderer.tokenizer
        if (unknown := tokenizer.unk_token_id) in (None, tokenizer.eos_token_id):
            return 0
        return sum(isinstance(each, Request) and unknown in each.prompt for each in asked)

    def answer(self, request: Request, chat: Sample | None) -> Answer:
        if request.problem:
            return Answer.failed(request.problem)
        if isinstance(request, ChoiceRequest):
            return Answer.likeliest(request.probabilities)
        answer = Answer(*self.decoding.text_of(request))
        if not (self.parses and isinstance(chat, Conversation)):
            return answer
        decode = partial(self.renderer.tokenizer.decode, clean_up_tokenization_spaces=False)
        reply = parse_reply(self.renderer, chat, decode(request.prompt), decode(request.tokens))
        # Without tools, what looks like a call is likely just text.
        problem = reply.problem if chat.tools else None
        content = reply.content and _without_special_tokens(reply.content, self.renderer.tokenizer)
        if content and answer.finish_reason == "stop":
            content = content.removesuffix(self.decoding.answer_suffix)
            content = content[: min(self.decoding.cuts_in(content), default=None)]
        return answer._replace(
            error=problem, tool_calls=reply.tool_calls, reasoning=reply.reasoning, content=content
        )

    def _prefix(self, chat: Sample | None) -> str | None:
        if isinstance(chat, Conversation) and chat.template_args and not self.encoder_decoder:
            with suppress(UnusableRowError):
                return _without_special_tokens(self._written_prefix(chat), self.renderer.tokenizer)
        return None

    def _request(self, index: int, prompt: Prompt, sample: Sample | None) -> Request | Answer:
        if prompt.cut or len(ids := prompt.ids) > self.longest:
            count = f"{'over ' * prompt.cut}{len(prompt.ids)}"
            fix = "; lower data.images.maxPixels" * bool(prompt.images)
            return Answer.failed(f"the prompt takes {count} tokens, and {self.longest} fit{fix}")
        if not ids:
            return Answer.failed("the prompt has no tokens")
        if max(ids) >= self.vocabulary:
            token = self.renderer.tokenizer.convert_ids_to_tokens(max(ids))
            return Answer.failed(f"the tokenizer has the token {token}, and the model has not")
        if self.decoding.generation.probabilities:
            return self._choice_request(index, ids, sample)
        limit = self.decoding.generation.max_new_tokens
        if self.context:
            limit = min(limit, self.context - (1 if self.encoder_decoder else len(ids)))
        grammar = self._grammar(sample, ids)
        return Request(index, ids, limit, answer_prefix=self._prefix(sample), grammar=grammar)

    def _choice_request(self, index: int, ids: list[int], chat: Sample | None) -> Request | Answer:
        affixes = "", ""
        if isinstance(chat, Conversation) and not self.encoder_decoder:
            affixes = self._written_prefix(chat), self.renderer.format.answer_suffix
        if affixes not in self._choices:
            texts = self.decoding.generation.choices or []
            self._choices[affixes] = ChoiceTokens.of(self.renderer, texts, affixes, self.vocabulary)
        choices = self._choices[affixes]
        ids = ids + choices.common
        needed = choices.longest + (1 if self.encoder_decoder else len(ids))
        if self.context and needed > self.context:
            return Answer.failed(f"a choice takes the row to {needed} tokens; {self.context} fit")
        return ChoiceRequest(index, ids, choices.longest, choices=choices.own)

    def _written_prefix(self, chat: Conversation) -> str:
        """With its special tokens."""
        if not chat.template_args:
            return self.renderer.format.answer_prefix
        return self.renderer.message_format(chat.template_args).answer_prefix

    def _grammar(self, chat: Sample | None, prompt: list[int]) -> str | None:
        if (grammars := self.decoding.grammars) is None:
            return None
        if not isinstance(chat, Conversation) or self.encoder_decoder:
            return grammars.text("")
        messages = self.renderer.message_format(chat.template_args)
        prefix = self._written_prefix(chat)
        tags = reasoning_tags(messages) if messages.has_reasoning else None
        return grammars.text(prefix, tags, self.renderer.tokenizer.decode(prompt[-_MARKER_TOKENS:]))


def decoding_for(
    generation: DecodingSettings,
    tokenizer: pretrained.Tokenizer,
    style: PromptFormat,
    stops: list[int],
    *,
    is_text: bool,
) -> Decoding:
    """A special token is no part of an answer's text, so as a stop string it would never match."""
    special = _special_tokens(tokenizer)
    named = [special[text] for text in generation.stop if text in special]
    ends = {*stops, *named, style.stop_token_id, style.call_stop_token_id}
    affixes = ["", ""] if is_text else [style.answer_prefix, style.answer_suffix]
    stop_ids, grammars = frozenset(token for token in ends if token is not None), None
    if generation.is_constrained:
        from tunewright_trainer.generation.grammar import Grammars

        grammars = Grammars(generation, tokenizer, stop_ids)
    prefix, suffix = (_without_special_tokens(text, tokenizer) for text in affixes)
    return Decoding(generation, tokenizer, stop_ids, prefix, suffix, grammars)


@lru_cache(4)
def _special_tokens(tokenizer: pretrained.Tokenizer) -> dict[str, int]:
    return {t.content: n for n, t in tokenizer.added_tokens_decoder.items() if t.special}


def _without_special_tokens(text: str, tokenizer: pretrained.Tokenizer) -> str:
    for token in sorted(_special_tokens(tokenizer), key=len, reverse=True):
        text = text.replace(token, "")
    return text
