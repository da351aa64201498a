"""Turns samples into token ids, and says which of them the model is to learn.

Context and answers are tokenized apart. Tokenizing the whole text and masking by the prompt's
length goes wrong wherever a token spans the border; and at inference, too, the prompt is alone.

Each answer is learnt in the context that a server would give it. While that context continues the
text so far, a chat is one sequence. Where the template rewrites an earlier turn, another begins.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from os.path import commonprefix
from typing import NamedTuple

from tunewright_trainer.data.examples import Extras, MaskedIds
from tunewright_trainer.data.formats.cells import UnusableRowError
from tunewright_trainer.data.formats.layout import Sample
from tunewright_trainer.data.formats.turns import ChatMessage
from tunewright_trainer.data.rendering.chat_template import ChatTemplate
from tunewright_trainer.data.rendering.limits import Limits
from tunewright_trainer.data.rendering.prompt_format import PromptFormat, bos_ids
from tunewright_trainer.data.rendering.tokenizer import BatchTokenizer, TextPiece, TokenIds
from tunewright_trainer.models.pretrained import Tokenizer

_MAX_LENGTH_MULTIPLE = 64
"""Times maxLength, over all the sequences of a row, which grow with the square of its turns."""
_CONTEXT, _SUPERVISED = b"\0", b"\1"
_NO_SPACE = str.maketrans("", "", " \t\r\n")


class RenderedRow(NamedTuple):
    """One row. For an encoder-decoder model, what is not supervised is the encoder's input."""

    sequences: list[MaskedIds]
    truncated: bool
    unknown_characters: str
    """The characters that became the unknown token."""
    omitted: list[str]
    """The roles of the messages that the chat template does not write as they stand."""
    reasoning_as_text: bool
    """Whether the template writes an answer's `<think>` block where the final answer goes."""
    extras: Extras = {}  # noqa: RUF012 (a Mapping is not written to)
    """For the row's `Example`. An objective gives every row the same keys."""


class Prompt(NamedTuple):
    """The token ids that generation starts from."""

    ids: list[int]
    cut: bool
    """Whether it is too long to have been tokenized to its end."""
    omitted: list[str]


@dataclass(eq=False)
class _Row:
    """A row while it is encoded."""

    messages: list[ChatMessage]
    sequences: list[MaskedIds] = field(default_factory=list)
    text: str = ""
    """That of the last sequence, up to its stop token."""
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


class Renderer:
    """Turns conversations into token ids and a loss mask, or into prompts."""

    def __init__(self, tokenizer: Tokenizer, prompts: PromptFormat, limits: Limits) -> None:
        self.tokenizer, self.limits, self.format = tokenizer, limits, prompts
        self._template = ChatTemplate(tokenizer, prompts.chat_template)
        longest = None if limits.concatenate else max(limits.length, limits.target_length)
        self._batch_tokenizer = BatchTokenizer(tokenizer, longest)
        self._bos, self._stop = bos_ids(tokenizer), prompts.stop_token_id
        self._bos_text = tokenizer.bos_token if self._bos else ""
        self._stop_text = tokenizer.convert_ids_to_tokens(prompts.stop_token_id)
        self._template_stops = self._stop_text in (
            self._template.turn_end.strip() or self._template.between_turns()
        )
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
            active = chats
            while active := [row for row in active if _advance(row)]:
                active = self._add_turns(active)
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

    def _chats(self, samples: list[Sample]) -> list[_Row]:
        rows = [
            _Row(list(map(self._without_stop_token, s))) for s in samples if not isinstance(s, str)
        ]
        doubtful = [row for row in rows if any("optional" in each for each in row.messages)]
        tried = self._template.render([r.messages[:-1] for r in doubtful], generation_prompt=True)
        for row, text in zip(doubtful, tried, strict=True):
            if isinstance(text, UnusableRowError):
                row.omitted = [each["role"] for each in row.messages if "optional" in each]
                row.messages = [each for each in row.messages if "optional" not in each]
        return rows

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
        return _Row([], [sequence], truncated=tokens.cut, unknown_characters=tokens.unknown)

    def _last_contexts(self, rows: list[_Row]) -> dict[_Row, TokenIds]:
        """Of each row that the template takes."""
        texts = self._template.render([row.messages[:-1] for row in rows], generation_prompt=True)
        for row, text in zip(rows, texts, strict=True):
            row.in_context = len(row.messages) - 1
            row.context, row.error = (text, None) if isinstance(text, str) else ("", text)
        usable = [row for row in rows if not row.error]
        found = self._contexts([TextPiece(row.context) for row in usable])
        return dict(zip(usable, found, strict=True))

    def _contexts(self, texts: list[TextPiece]) -> Iterator[TokenIds]:
        cut, shared = self._batch_tokenizer.shared_start(
            [text for text, after in texts if not after]
        )
        rests = [each if each.after else TextPiece(each.text[cut:]) for each in texts]
        for (_, after), tokens in zip(texts, self._batch_tokenizer.encode(rests), strict=True):
            yield tokens if after else TokenIds(shared + tokens.ids, tokens.unknown, tokens.cut)

    def _add_sources_and_targets(self, rows: list[_Row]) -> None:
        sources, limits = self._last_contexts(rows), self.limits
        bos = [] if self.tokenizer.chat_template else self._bos  # BART's targets begin with one
        usable = [row for row in rows if not row.error]
        targets = self._batch_tokenizer.encode(
            [TextPiece(row.messages[-1]["content"]) for row in usable]
        )
        for row, target in zip(usable, targets, strict=True):
            source = sources[row]
            if source.cut or len(source.ids) > limits.length:
                row.error = self._too_long(source)
                continue
            whole = [*bos, *target.ids, *([] if target.cut else [self._stop])]
            kept = whole[: limits.target_length]
            supervised = _CONTEXT * len(source.ids) + _SUPERVISED * len(kept)
            row.sequences.append(MaskedIds(source.ids + kept, supervised))
            row.truncated = target.cut or len(kept) < len(whole)
            row.unknown_characters = source.unknown + target.unknown

    def _add_turns(self, rows: list[_Row]) -> list[_Row]:
        """Adds one answer to each row. Returns those that have room for another."""
        turns = list(self._render_turns(rows))
        continuations = [self._continuation(row, context) for row, context, _ in turns]
        contexts = self._contexts(continuations)
        targets = self._batch_tokenizer.encode(
            [TextPiece(completion, "\n") for _, _, completion in turns]
        )
        full = set[_Row]()
        for (row, text, completion), new, context, target in zip(
            turns, continuations, contexts, targets, strict=True
        ):
            if self._append(row, context, target, continues=bool(new.after)):
                row.context, row.in_context, row.text = text, row.turn, text + completion
                self._compare(row, completion)
            else:
                full.add(row)
        return [row for row in rows if not row.error and row not in full]

    def _compare(self, row: _Row, completion: str) -> None:
        """Notes what the template has made of the answer."""
        answer, prefix = row.messages[row.turn]["content"].strip(), self.format.answer_prefix
        if not _has(completion, answer, begun_in=row.context):
            row.omitted.append("assistant")
        elif prefix.strip() and "</think>" in answer and completion.startswith(prefix + answer):
            row.reasoning_as_text = True

    def _render_turns(self, rows: list[_Row]) -> Iterator[tuple[_Row, str, str]]:
        """Each row's next context, and its completion up to the stop token."""
        render = self._template.render
        contexts = render([row.messages[: row.turn] for row in rows], generation_prompt=True)
        finished = render([row.messages[: row.turn + 1] for row in rows], generation_prompt=False)
        for row, context, whole in zip(rows, contexts, finished, strict=True):
            answer = row.messages[row.turn]
            try:
                completion = self._template.completion(
                    _text(context), _text(whole), answer["content"]
                )
            except UnusableRowError as error:
                if "optional" not in answer:  # a template may take a greeting only as context
                    row.error = UnusableRowError(*error.args)
            else:
                yield row, _text(context), completion + self.format.answer_suffix

    def _continuation(self, row: _Row, context: str) -> TextPiece:
        """What the context adds to the row's last sequence, or all of it for a new one."""
        stop = self._stop_text if self._template_stops else ""
        if row.sequences and context.startswith(so_far := row.text + stop):
            return TextPiece(context[len(so_far) :], stop or "\n")
        return TextPiece(context)

    def _append(self, row: _Row, context: TokenIds, target: TokenIds, *, continues: bool) -> bool:
        """False if the context leaves no room for the answer."""
        so_far = row.sequences[-1] if continues else MaskedIds([], b"")
        # An EOS that stands in for the template's turn end is in no later context.
        keep = len(so_far.input_ids) - (continues and not self._template_stops)
        spent = sum(len(each.input_ids) for each in row.sequences)
        is_spent = spent >= _MAX_LENGTH_MULTIPLE * self.limits.length
        if context.cut or is_spent or keep + len(context.ids) >= self.limits.length:
            row.truncated = True
            row.error = None if row.sequences else self._too_long(context)
            return False
        answer = target.ids if target.cut else [*target.ids, self._stop]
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
        return UnusableRowError(
            f"the prompt takes {count} tokens; maxLength is {self.limits.length}"
        )

    def _finish(self, row: _Row) -> RenderedRow | UnusableRowError:
        if row.error:
            return row.error
        limits, sequences, earlier = self.limits, list[MaskedIds](), list[int]()
        end = None if limits.concatenate or self.format.encoder_decoder else limits.length
        for ids, supervised in row.sequences:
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


def _text(rendered: str | UnusableRowError) -> str:
    if isinstance(rendered, UnusableRowError):
        raise rendered
    return rendered


def _prompt(row: _Row, context: TokenIds) -> Prompt:
    return Prompt(context.ids, context.cut, [] if context.cut else _omitted(row))


def _omitted(row: _Row) -> list[str]:
    """Earlier answers are not looked for, since templates shorten those on purpose."""
    given = (each for each in row.messages[: row.in_context] if each["role"] != "assistant")
    missing = (each["role"] for each in given if not _has(row.context, each["content"]))
    return list(dict.fromkeys(chain(row.omitted, missing)))


def _has(text: str, content: str, begun_in: str = "") -> bool:
    """Templates trim and indent, and a generation prompt may have opened an answer's first tag."""
    if content.strip() in text:
        return True
    return content.translate(_NO_SPACE) in (begun_in[-100:] + text).translate(_NO_SPACE)
