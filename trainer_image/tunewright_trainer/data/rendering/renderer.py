"""Turns samples into token ids, and says which of them the model is to learn.

Context and answers are tokenized apart. Tokenizing the whole text and masking by the prompt's
length goes wrong wherever a token spans the border; and at inference, too, the prompt is alone.

Each answer is learnt in the context that a server would give it. While that context continues the
text so far, a chat is one sequence. Where the template rewrites an earlier turn, another begins.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from os.path import commonprefix
from typing import NamedTuple

from tunewright_api.base import Json
from tunewright_trainer.data.examples import Extras, MaskedIds
from tunewright_trainer.data.formats.cells import UnusableRowError
from tunewright_trainer.data.formats.conversation import ChatMessage, Conversation, Sample
from tunewright_trainer.data.rendering import omissions
from tunewright_trainer.data.rendering.chat_template import ChatTemplate
from tunewright_trainer.data.rendering.limits import TEXT_ONLY, Limits, TooLongError
from tunewright_trainer.data.rendering.message_format import NO_TOOLS, MessageFormat
from tunewright_trainer.data.rendering.prompt_format import PromptFormat, bos_ids
from tunewright_trainer.data.rendering.tokenizer import (
    BatchTokenizer,
    Stretches,
    TextPiece,
    TokenIds,
)
from tunewright_trainer.models.images import Image
from tunewright_trainer.models.pretrained import Tokenizer

_MAX_LENGTH_MULTIPLE = 64
"""Times maxLength, over all the sequences of a row, which grow with the square of its turns."""
_CONTEXT, _SUPERVISED = b"\0", b"\1"
_MAX_VARIANTS = 256


class RenderedRow(NamedTuple):
    """One row. For an encoder-decoder model, what is not supervised is the encoder's input."""

    sequences: list[MaskedIds]
    truncated: bool
    unknown_characters: str
    """The characters that became the unknown token."""
    omitted: list[str]
    """What the chat template does not write as it stands: roles, `reasoning` and `tools`."""
    reasoning_as_text: bool
    """Whether the template writes an answer's `<think>` block where the final answer goes."""
    extras: Extras = {}  # noqa: RUF012 (a Mapping is not written to)
    """For the row's `Example`. An objective gives every row the same keys."""
    source: str = ""
    """For a row that is answered during training: what its objective keeps of it."""
    keys: tuple[int, ...] = ()
    """Further hashes by which its prompt is known to have been seen."""


class Prompt(NamedTuple):
    """The token ids that generation starts from."""

    ids: list[int]
    cut: bool
    """Whether it is too long to have been tokenized to its end."""
    omitted: list[str]
    images: tuple[Image, ...] = ()
    """In the order of their placeholders."""


class _Stop(NamedTuple):
    token: int
    text: str
    """As later contexts have it. Empty for an EOS that stands in for the template's turn end."""


class _Turn(NamedTuple):
    row: "_Row"
    context: str
    completion: str
    """Up to the stop token."""
    stop: _Stop


@dataclass(eq=False)
class _Row:
    """A row while it is encoded."""

    messages: list[ChatMessage]
    format: MessageFormat
    tools: list[Json] = field(default_factory=list)
    written: list[Json] = field(default_factory=list)
    """The first of the messages, in the template's spelling."""
    sequences: list[MaskedIds] = field(default_factory=list)
    text: str = ""
    """That of the last sequence, up to its stop token."""
    stop: str | None = None
    """The `_Stop.text` at the end of that, or None if nothing may continue the sequence."""
    context: str = ""
    """That of the last answer so far."""
    in_context: int = 0
    """How many messages that stands for."""
    turn: int = -1
    """The position of the answer that is being added."""
    truncated: bool = False
    unknown_characters: str = ""
    omitted: list[str] = field(default_factory=list)
    reasoning_as_text: bool = False
    error: UnusableRowError | None = None

    def before(self, turn: int) -> list[Json]:
        self.written += map(self.format.written, self.messages[len(self.written) : turn])
        return self.written[:turn]


class Renderer:
    """Turns conversations into token ids and a loss mask, or into prompts."""

    def __init__(self, tokenizer: Tokenizer, prompts: PromptFormat, limits: Limits) -> None:
        self.tokenizer, self.limits, self.format = tokenizer, limits, prompts
        template = ChatTemplate(prompts.chat_template, tokenizer.special_tokens_map)
        self._default, self._variants = MessageFormat(template), dict[str, MessageFormat]()
        longest = None if limits.concatenate else max(limits.length, limits.target_length)
        self._batch_tokenizer = BatchTokenizer(tokenizer, longest)
        self._bos, self._stop = bos_ids(tokenizer), prompts.stop_token_id
        self._target_start = [] if tokenizer.chat_template else self._bos  # as BART's targets have
        self._bos_text = tokenizer.bos_token if self._bos else ""
        self._stop_text = tokenizer.convert_ids_to_tokens(prompts.stop_token_id)
        is_written = self._stop_text in (template.turn_end.strip() or template.between_turns())
        self._answer_stop = _Stop(self._stop, self._stop_text if is_written else "")
        self._call_stop = _Stop(self._stop, "")
        if (token := prompts.call_stop_token_id) is not None:
            self._call_stop = _Stop(token, tokenizer.convert_ids_to_tokens(token))
        self.truncation_reason = (
            f"the answer runs past maxTargetLength, {limits.target_length}"
            if prompts.encoder_decoder
            else f"it runs past maxLength, {limits.length}"
        )

    def encode(self, samples: list[Sample]) -> list[RenderedRow | UnusableRowError]:
        texts = [each for each in samples if isinstance(each, str)]
        documents = map(self._document, self._batch_tokenizer.encode(list(map(self._bare, texts))))
        chats = self._chats(samples)
        if self.format.encoder_decoder:
            self._add_sources_and_targets(chats)
        else:
            active, known = [row for row in chats if self._is_learnable(row)], Stretches()
            while active := [row for row in active if _advance(row)]:
                active = self._add_turns(active, known)
        rows = iter(chats)
        return [self._finish(next(documents if isinstance(s, str) else rows)) for s in samples]

    def prompts(self, samples: list[Sample]) -> list[Prompt | UnusableRowError]:
        """What a server makes of the turns before each last answer; or a text without its end."""
        texts = self._batch_tokenizer.encode([self._bare(s) for s in samples if isinstance(s, str)])
        documents = (Prompt(self._bos + each.ids, each.cut, []) for each in texts)
        rows = self._chats(samples)
        found = self._last_contexts(rows)
        chats = (row.error or _prompt(row, found[row]) for row in rows)
        return [next(documents if isinstance(each, str) else chats) for each in samples]

    def answers(self, texts: list[str]) -> list[list[int]]:
        """The ids of each as it is learnt after a prompt, through its stop token."""
        seq2seq = self.format.encoder_decoder
        pieces = [TextPiece(text, "" if seq2seq else "\n") for text in texts]
        found = BatchTokenizer(self.tokenizer, None).encode(pieces)
        return [[*self._target_start * seq2seq, *each.ids, self._stop] for each in found]

    def message_format(self, template_args: Json) -> MessageFormat:
        """Raises if the template refuses these variables."""
        if not template_args:
            return self._default
        if not (found := self._variants.get(key := json.dumps(template_args))):
            own = self._default.template
            found = MessageFormat(ChatTemplate(own.text, own.variables | template_args))
            if len(self._variants) < _MAX_VARIANTS:
                self._variants[key] = found
        return found

    def _chats(self, samples: list[Sample]) -> list[_Row]:
        return [self._chat(each) for each in samples if not isinstance(each, str)]

    def _chat(self, chat: Conversation) -> _Row:
        row = _Row(list(map(self._without_stop_token, chat.messages)), self._default, chat.tools)
        try:
            row.format = self._format_of(chat)
            row.tools = row.format.offered(chat.tools)
        except UnusableRowError as error:
            row.error = UnusableRowError(*error.args)
        if any("optional" in each for each in row.messages):
            try:
                _last_context(row)
            except UnusableRowError:
                row.omitted = [each["role"] for each in row.messages if "optional" in each]
                row.messages = [each for each in row.messages if "optional" not in each]
                row.written = []
        return row

    def _format_of(self, chat: Conversation) -> MessageFormat:
        if chat.images:
            raise UnusableRowError(TEXT_ONLY)
        return self.message_format(chat.template_args)

    def _is_learnable(self, row: _Row) -> bool:
        """A row that offers tools teaches when not to call them, which takes knowing how to."""
        has_calls = any("tool_calls" in each or each["role"] == "tool" for each in row.messages)
        if has_calls and self.format.encoder_decoder:
            row.error = UnusableRowError("an encoder-decoder model is not trained on tool calls")
        elif (has_calls or (row.tools and not row.format.writes_tools)) and not row.format.calls:
            row.error = UnusableRowError(NO_TOOLS)
        return not row.error

    def _without_stop_token(self, message: ChatMessage) -> ChatMessage:
        if message["role"] != "assistant" or self._stop_text not in message["content"]:
            return message
        return {**message, "content": self._without_stop(message["content"])}

    def _without_stop(self, text: str) -> str:
        """People often add it themselves."""
        before, stop, after = text.rpartition(self._stop_text)
        return before if stop and not after.strip() else text

    def _bare(self, document: str) -> TextPiece:
        return TextPiece(self._without_stop(document.removeprefix(self._bos_text)))

    def _document(self, tokens: TokenIds) -> _Row:
        ids = [*self._bos, *tokens.ids, *([] if tokens.cut else [self._stop])]
        sequence = MaskedIds(ids, _SUPERVISED * len(ids))
        return _Row(
            [],
            self._default,
            sequences=[sequence],
            truncated=tokens.cut,
            unknown_characters=tokens.unknown,
        )

    def _last_contexts(self, rows: list[_Row]) -> dict[_Row, TokenIds]:
        """Of each row that the template takes."""
        for row in rows:
            try:
                row.context, row.in_context = _last_context(row), len(row.messages) - 1
            except UnusableRowError as error:
                row.error = UnusableRowError(*error.args)
        usable = [row for row in rows if not row.error]
        contexts = [TextPiece(row.context) for row in usable]
        found = self._batch_tokenizer.encode_contexts(contexts, {})
        return dict(zip(usable, found, strict=True))

    def _add_sources_and_targets(self, rows: list[_Row]) -> None:
        sources, limits = self._last_contexts(rows), self.limits
        usable = [row for row in rows if not row.error and self._is_learnable(row)]
        targets = self._batch_tokenizer.encode(
            [TextPiece(row.messages[-1]["content"]) for row in usable]
        )
        for row, target in zip(usable, targets, strict=True):
            source = sources[row]
            if source.cut or len(source.ids) > limits.length:
                row.error = self._too_long(source)
                continue
            whole = [*self._target_start, *target.ids, *([] if target.cut else [self._stop])]
            kept = whole[: limits.target_length]
            supervised = _CONTEXT * len(source.ids) + _SUPERVISED * len(kept)
            row.sequences.append(MaskedIds(source.ids + kept, supervised))
            row.truncated = target.cut or len(kept) < len(whole)
            row.unknown_characters = source.unknown + target.unknown
            row.omitted += ["reasoning"] * ("reasoning" in row.messages[-1])

    def _add_turns(self, rows: list[_Row], known: Stretches) -> list[_Row]:
        """Adds one answer to each row. Returns those that have room for another."""
        turns = list(self._render_turns(rows))
        continuations = [_continuation(turn.row, turn.context) for turn in turns]
        contexts = self._batch_tokenizer.encode_contexts(continuations, known)
        targets = self._batch_tokenizer.encode([TextPiece(turn.completion, "\n") for turn in turns])
        full = set[_Row]()
        for (row, text, completion, stop), new, context, target in zip(
            turns, continuations, contexts, targets, strict=True
        ):
            if self._append(row, context, target, stop.token, continues=bool(new.after)):
                row.context, row.in_context, row.text = text, row.turn, text + completion
                # The model must stop after each call, so there an EOS gives way to no later turn.
                is_call = "tool_calls" in row.messages[row.turn]
                row.stop = None if is_call and not stop.text else stop.text
                self._compare(row, completion)
            else:
                full.add(row)
        return [row for row in rows if not row.error and row not in full]

    def _compare(self, row: _Row, completion: str) -> None:
        """Notes what the template has made of the answer."""
        reasoning, answer = map(str.strip, row.format.split(row.messages[row.turn]))
        row.omitted += omissions.of_answer(reasoning, answer, completion, row.context)
        if "</think>" in answer and (prefix := self.format.answer_prefix).strip():
            row.reasoning_as_text |= completion.startswith(prefix + answer)

    def _render_turns(self, rows: list[_Row]) -> Iterator[_Turn]:
        for row in rows:
            try:
                yield self._render_turn(row)
            except UnusableRowError as error:
                if "optional" not in row.messages[row.turn]:  # a greeting may be only context
                    row.error = UnusableRowError(*error.args)

    def _render_turn(self, row: _Row) -> _Turn:
        answer, messages = row.messages[row.turn], row.format
        calls = answer.get("tool_calls", ())
        end = messages.call_end if calls else messages.template.turn_end
        context, completion = messages.template.turn(
            row.before(row.turn), messages.as_answer(answer), row.tools, end
        )
        if any(call["function"]["name"] not in completion for call in calls):
            raise UnusableRowError("the chat template leaves out a tool call")
        if calls and not end.strip():
            return _Turn(
                row, context, completion.removesuffix(self._call_stop.text), self._call_stop
            )
        return _Turn(row, context, completion + self.format.answer_suffix, self._answer_stop)

    def _append(
        self, row: _Row, context: TokenIds, target: TokenIds, stop: int, *, continues: bool
    ) -> bool:
        """False if the context leaves no room for the answer."""
        so_far = row.sequences[-1] if continues else MaskedIds([], b"")
        # An EOS that stands in for the template's turn end is in no later context.
        keep = len(so_far.input_ids) - (continues and not row.stop)
        spent = sum(len(each.input_ids) for each in row.sequences)
        is_spent = spent >= _MAX_LENGTH_MULTIPLE * self.limits.length
        if context.cut or is_spent or keep + len(context.ids) >= self.limits.length:
            row.truncated = True
            row.error = None if row.sequences else self._too_long(context)
            return False
        answer = target.ids if target.cut else [*target.ids, stop]
        supervised = (
            so_far.supervised[:keep] + _CONTEXT * len(context.ids) + _SUPERVISED * len(answer)
        )
        row.sequences[len(row.sequences) - continues :] = [
            MaskedIds([*so_far.input_ids[:keep], *context.ids, *answer], supervised)
        ]
        row.truncated |= target.cut
        row.unknown_characters += context.unknown + target.unknown
        return not target.cut

    def _too_long(self, prompt: TokenIds) -> UnusableRowError:
        count = f"{'over ' * prompt.cut}{len(prompt.ids)}"
        return TooLongError(f"the prompt takes {count} tokens; maxLength is {self.limits.length}")

    def _finish(self, row: _Row) -> RenderedRow | UnusableRowError:
        if row.error:
            return row.error
        limits, sequences, earlier = self.limits, list[MaskedIds](), list[int]()
        end = None if limits.concatenate or self.format.encoder_decoder else limits.length
        for ids, supervised, _ in row.sequences:
            if len(ids) < 2 or (row.messages and supervised[0]):
                return UnusableRowError("it has no tokens")
            if limits.loss_on_all:  # but for what the sequence before has taught already
                known = len(commonprefix([earlier, ids]))  # noqa: RUF071
                supervised = supervised[:known] + _SUPERVISED * (len(ids) - known)
            supervised, earlier = _CONTEXT + supervised[1:], ids  # nothing predicts the first token
            # A cut answer gets no stop token, or the model would learn to stop in mid-sentence.
            if end and len(ids) > end:
                ids, supervised, row.truncated = ids[:end], supervised[:end], True
            sequences.append(MaskedIds(ids, supervised))
        unknown_characters = "".join(dict.fromkeys(row.unknown_characters))
        return RenderedRow(
            sequences, row.truncated, unknown_characters, _omitted(row), row.reasoning_as_text
        )


def _advance(row: _Row) -> bool:
    """Moves on to the next answer that is learnt, if there is one."""
    for turn in range(row.turn + 1, len(row.messages)):
        if row.messages[turn]["role"] == "assistant" and row.messages[turn].get("learn", True):
            row.turn = turn
            return True
    return False


def _last_context(row: _Row) -> str:
    before = row.before(len(row.messages) - 1)
    return row.format.template.render(before, row.tools, generation_prompt=True)


def _continuation(row: _Row, context: str) -> TextPiece:
    """What the context adds to the row's last sequence, or all of it for a new one."""
    if row.stop is not None and context.startswith(so_far := row.text + row.stop):
        return TextPiece(context[len(so_far) :], row.stop or "\n")
    return TextPiece(context)


def _prompt(row: _Row, context: TokenIds) -> Prompt:
    return Prompt(context.ids, context.cut, [] if context.cut else _omitted(row))


def _omitted(row: _Row) -> list[str]:
    tools = ["tools"] if row.tools and not row.format.writes_tools else []
    missing = omissions.of_context(row.messages[: row.in_context], row.context)
    return list(dict.fromkeys(chain(row.omitted, tools, missing)))
