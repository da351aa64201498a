"""Reads a BatchInference's predictions as rows to learn from: its prompts, and its answers."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Self, cast

from tunewright_api.base import Json
from tunewright_api.spec.data import Columns, Data
from tunewright_trainer.data.formats import turns
from tunewright_trainer.data.formats.cells import Cells, UnusableRowError
from tunewright_trainer.data.formats.json_values import is_list_of_objects, parsed, parsed_list
from tunewright_trainer.data.formats.layout import Layout
from tunewright_trainer.data.formats.providers import logs
from tunewright_trainer.data.formats.providers.images import Reference, content_parts, labelled
from tunewright_trainer.data.formats.providers.transcripts import respelled
from tunewright_trainer.data.readers.formulas import unescape_input
from tunewright_trainer.data.readers.rows import Row, RowValues, Unreadable, fold
from tunewright_trainer.errors import DamagedFileError, unreadable_input
from tunewright_trainer.storage.location import Location

_AFTER_REASONING = re.compile(r"\s*(</\w+>|\[/\w+\]|assistantfinal)?\s*")
"""What is left of the markers that end it, once special tokens are gone."""
_PARTS = re.compile(
    r'\[\{(?=.*"type": "(text|input_text|image|image_url|input_image)")"\w+": .*\}\]$'
)
_UNFINISHED = {"length": "was cut short", "error": "failed"}


@dataclass(frozen=True)
class Teacher:
    """How that job was prompted, and how it wrote its answers."""

    layout: Layout
    prefix: str
    reply_columns: tuple[str, ...]
    is_csv: bool
    is_hosted: bool = False
    """An endpoint gives its calls beside its text, and not within it."""
    own_columns: list[str] | None = None
    """Those that the student names, if it does not take the teacher's prompts and answers."""

    @classmethod
    def of(cls, predictions: Location, data: Data) -> tuple[Self, Data]:
        """And the student's settings, with the teacher's where it has none."""
        root = predictions.parent
        try:
            staged = json.loads((root / "data" / "staged.json").read())
            spec = json.loads((root / "run.json").read())["spec"]
            output, is_hosted = spec["output"], "endpoint" in spec["model"]
            layout = Layout.model_validate(staged["layout"])
        except OSError as error:
            raise unreadable_input(root.uri, error) from error
        except (ValueError, LookupError) as error:
            raise DamagedFileError.at(root.uri, "run that job again") from error
        prefix, replies = output.get("columnPrefix", ""), tuple(staged.get("replyColumns", ()))
        found = layout, prefix, replies, output["format"] == "csv", is_hosted
        answer = f"{prefix}prediction"
        if data.replace(concatenate=False).chooses_columns:
            named = data.columns or Columns(completion=answer)
            is_completion = named.format == "completion" and data.format in ("auto", "completion")
            if is_completion and not (named.chosen or named.rejected):
                data = data.replace(columns=named.replace(completion=named.completion or answer))
            return cls(*found, own_columns=[each for _, each in named if each]), data
        system = layout.system_prompt if data.system_prompt is None else data.system_prompt
        settings: Json = {"system_prompt": system}
        if layout.format == "alpaca":
            settings["format"] = "alpaca"
        elif layout.format == "text":
            settings["columns"] = Columns(text=answer)
        elif layout.prompt_template:
            settings |= {"prompt_template": layout.prompt_template}
            settings["columns"] = Columns(completion=answer)
        else:
            settings["columns"] = Columns(prompt=layout.columns[0], completion=answer)
        return cls(*found), data.replace(**settings)

    def taught(self, row: Row) -> Row:
        """An answer that failed or was cut short gets the row dropped, with that reason."""
        cells, column = dict(row.cells), f"{self.prefix}prediction"
        answer = cells.get(column) or ""
        answer = answer.removeprefix("'") if self.is_csv else answer  # which disarmed a formula
        if self.is_csv:
            cells = {
                unescape_input(name): unescape_input(cell) if isinstance(cell, str) else cell
                for name, cell in cells.items()
            }
        cells[column] = answer
        if self.own_columns is None:
            with suppress(UnusableRowError):  # the teacher has failed on it too
                cells |= self._exchange(cells, column)
        if problem := _UNFINISHED.get(cells.get(f"{self.prefix}finish_reason", "")):
            reason = Unreadable(f"is of no use, since the teacher's answer {problem}")
            cells |= dict.fromkeys([column, *(self.own_columns or ())], reason)
        if self.own_columns is None and self.layout.format == "alpaca":
            cells = {k: cell for k, cell in cells.items() if fold(k) not in ("output", "response")}
            cells["output"] = cells.pop(column)
        return row._replace(cells=cells)

    def _exchange(self, cells: RowValues, column: str) -> RowValues:
        """The cells that differ from the teacher's."""
        first, answer = self.layout.columns[0], cells[column]
        if self.layout.format == "text":
            return {column: Cells(cells).required(first) + answer}
        calls, reasoning = map(cells.get, self.reply_columns or ("", ""))
        if reasoning:
            rest = answer.partition(reasoning)[2]
            answer = _AFTER_REASONING.sub("", rest, count=1)
        if self.layout.format != "chat":
            if self.is_hosted and (called := parsed(calls)):
                return {column: called}
            return {column: f"<think>\n{reasoning}\n</think>\n\n{answer}" if reasoning else answer}
        found, reply = RowValues(), {"role": "assistant", "content": answer, "reasoning": reasoning}
        if calls := parsed(calls):
            reply |= {"content": "", "tool_calls": calls}
        images = Json()

        def label_of(image: Reference) -> str:
            part = {"type": "image", "image": image.source, "index": image.number}
            images[label := f"[image {len(images):032x}]"] = part
            return label

        asked = parsed_list(labelled(_with_parts(Cells(cells).get(first)), label_of))
        if request := logs.read_request(asked):
            asked, found = request
        said = turns.read_turns(asked, first)
        system = logs.system_messages(Cells(cells), ("system",)) * (said[0]["role"] != "system")
        asked = [*system, *respelled(turns.listed(asked, first))]
        while turns.read_turns(asked, first)[-1]["role"] == "assistant":
            asked.pop()
        for turn in (each for each in asked if images and type(each.get("content")) is str):
            turn["content"] = content_parts(turn["content"], images)
        return found | {next(k for k in cells if fold(k) == fold(first)): asked, column: [reply]}


def _with_parts(cell: object) -> object:
    """Where other messages are just text, Parquet has a list of parts as JSON text too."""
    if not is_list_of_objects(cell):
        return cell
    return [
        turn | {"content": parsed(text)} if _PARTS.match(text := str(turn.get("content"))) else turn
        for turn in cast(list[Json], cell)
    ]
