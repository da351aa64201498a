"""`baseline.column`: answers that were recorded, each in the row that it answers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

from tunewright_api.spec.data import Data
from tunewright_api.spec.evaluation import Evaluation
from tunewright_api.spec.questions import Questions
from tunewright_trainer.data.formats.cells import Cells, UnusableRowError, missing, steps_of
from tunewright_trainer.data.formats.labelled import labels_in, listed
from tunewright_trainer.data.formats.layout import columns_in
from tunewright_trainer.data.issues import quoted
from tunewright_trainer.data.readers.rows import fold
from tunewright_trainer.errors import JobError
from tunewright_trainer.evaluation.baselines import Asked, Baseline, BaselineAnswers
from tunewright_trainer.evaluation.comparing import (
    ScoringWork,
    ensure_text_suffices,
    why_no_answer,
    without_an_answer,
)
from tunewright_trainer.evaluation.recorded_cells import recorded_turn, reports_a_failure, structure
from tunewright_trainer.inference.output.parts import StoredAnswer
from tunewright_trainer.inference.output.turns import with_opened_reasoning
from tunewright_trainer.metrics.built_in import Turn, label
from tunewright_trainer.metrics.scoring import shown

_OF_A_PROMPT = (
    *("messages", "conversations", "conversation", "contents", "prompt", "query", "request"),
    *("instruction", "instructions", "input", "context", "system", "history", "tools"),
)
"""Each file has its layout detected, so these may be read whatever the training file has."""
_NO_VALUE = {"nan", "null", "none", "<na>", "n/a", "#n/a", "\\n"}
"""As tables and databases write an empty cell."""


@dataclass(frozen=True, kw_only=True)
class RecordedBaseline(Baseline):
    """A cell holds text, tool calls, a message or a logged response."""

    column: str

    def check(self, asked: Asked, preview: int = 0) -> list[str]:
        ensure_text_suffices(asked.answering.run.spec, "column")
        field, layout = f"evaluation.baseline.column names {quoted(self.column)}", asked.layout
        data = asked.answering.run.spec.data
        read = [*layout.required, *layout.optional, *_named_columns(data)]
        names = dict.fromkeys(name for each in asked.questions for name in each.cells)
        turns = list(zip(asked.questions, self._turns(asked), strict=True))
        rows = [each for number, each in enumerate(turns) if number not in asked.earlier_turns]
        # A test file may have its reference under another name than the training file.
        has_own_layout = isinstance(data, Data) and missing(layout.required, names)
        is_the_reference = has_own_layout and all(
            Cells(row.cells).get(self.column) == row.reference.text for row, _ in rows
        )
        is_named = any(_overlap(self.column, each) for each in read)
        if is_named or is_the_reference or fold(self.column) in _OF_A_PROMPT:
            raise JobError(
                "SettingsInvalid",
                f"{field}, which is read as the reference or as a part of the prompt. Give the "
                "recorded answers a column of their own, with a name such as old_answer.",
            )
        if missing([self.column], names):
            raise JobError(
                "DataInvalid",
                f"{field}, and the rows to score have only {', '.join(names)}. Name one of those, "
                "or score a file that has it. It must not be among data.ignoreColumns.",
            )
        absent = [(row, why) for row, why in rows if isinstance(why, str)]
        if len(absent) > len(rows) / 2:
            raise JobError(
                "DataInvalid",
                f"{field}, which has no answer in {len(absent):,} of the {len(rows):,} rows, so "
                f"the baseline would lose by default. In {absent[0][0].place}, {absent[0][1]}. "
                "Fill those rows in, or leave them out.",
            )
        return []

    def answer(self, asked: Asked, work: ScoringWork) -> BaselineAnswers:
        found = list(self._turns(asked))
        work.advance(len(found))
        answers = [
            StoredAnswer(shown(each), "stop", each)
            if isinstance(each, Turn)
            else StoredAnswer(None, "error", None)
            for each in found
        ]
        errors = [each if isinstance(each, str) else None for each in found]
        return BaselineAnswers(lambda: answers, list(without_an_answer(asked.questions, errors)))

    def _turns(self, asked: Asked) -> Iterator[Turn | str]:
        """Or why there is none. A logged failure must not pass for a wrong answer."""
        known = asked.head.labels if asked.head else asked.answering.generation.choices or ()
        wanted = set(map(label, (*known, *(row.reference.text for row in asked.questions))))
        no_value = _NO_VALUE - wanted
        scoring = cast(Evaluation, asked.answering.run.spec.scoring)
        reads_json = bool(asked.head) or any(
            each.custom or each.judges or "jsonValid" in each.metrics
            for each in (scoring, *scoring.named_suites.values())
        )
        for number, row in enumerate(asked.questions):
            try:
                if number in asked.earlier_turns:
                    raise UnusableRowError("only the last turn is recorded")
                cell = self._cell(Cells(row.cells))
                if asked.head and isinstance(cell, str) and (labels := listed(cell)):
                    cell = labels
                turn = recorded_turn(cell, row.reference, self.column, may_be_json=reads_json)
                is_label = wanted.issuperset(map(label, labels_in(turn.text)))
                if not is_label and reports_a_failure(turn, row.reference):
                    raise UnusableRowError(f"{self.column} is an error's message")
            except UnusableRowError as error:
                yield str(error)
            else:
                is_blank = not turn.calls and turn.text.strip().lower() in no_value
                yield f"{self.column} is empty" if is_blank else why_no_answer(turn) or turn

    def _cell(self, row: Cells) -> object:
        """A BatchInference has written its calls, and how its answer ended, beside a prediction."""
        cell = row.get(self.column)
        if (prefix := self.column.removesuffix("prediction")) != self.column:
            if row.get(f"{prefix}finish_reason") == "length":
                raise UnusableRowError("the recorded answer was cut short")
            if (calls := structure(row.get(f"{prefix}tool_calls"))) and not isinstance(calls, str):
                return {"role": "assistant", "content": cell, "tool_calls": calls}
        return with_opened_reasoning(cell) if isinstance(cell, str) else cell


def _named_columns(data: Data | Questions) -> Iterator[str]:
    """Those that the job's layout lacks: of a reference, or of a split that has its own."""
    if isinstance(data, Questions):
        yield from filter(None, [data.columns.reference])
        return
    for source in filter(None, (data.eval, data.test)):
        yield from filter(None, dict(source.columns or {}).values())
        yield from (*columns_in(source.prompt_template), *columns_in(source.completion_template))


def _overlap(first: str, second: str) -> bool:
    """Whether they are one column, or one is a path into the other."""
    paths = ([fold(step) for step in steps_of(name) or [name]] for name in (first, second))
    return all(own == other for own, other in zip(*paths, strict=False))
