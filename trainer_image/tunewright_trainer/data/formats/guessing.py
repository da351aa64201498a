"""Proposes the settings that read a file. Jobs never guess, so a person is shown these first."""

import re
from contextlib import suppress
from itertools import islice
from typing import NamedTuple, cast

from tunewright_api.base import Json
from tunewright_api.spec.data import Data
from tunewright_trainer.data.formats import advice
from tunewright_trainer.data.formats.cells import Cells, UnusableRowError, missing
from tunewright_trainer.data.formats.chunks import SampleReader
from tunewright_trainer.data.formats.conversation import Conversation
from tunewright_trainer.data.formats.detection import LayoutDetector
from tunewright_trainer.data.formats.inspection.unused_columns import (
    OF_AN_ANSWER,
    OF_METADATA,
    words,
)
from tunewright_trainer.data.formats.labelled import LabelledLayout, label, labels_in
from tunewright_trainer.data.formats.layout import Layout
from tunewright_trainer.data.formats.providers.images import in_column
from tunewright_trainer.data.formats.row_images import ImageOptions, RowImages
from tunewright_trainer.data.formats.row_kind import CONVERSATIONS, RowKind
from tunewright_trainer.data.readers.reader import FileNotes, read_rows
from tunewright_trainer.data.readers.rows import RowValues, fold
from tunewright_trainer.data.sources.files import DataFile, FileListing
from tunewright_trainer.data.sources.images import ImageFiles
from tunewright_trainer.errors import JobError

_ROWS, _MOST_COLUMNS, _MOST_ITEMS = 200, 33, 10
_OF_A_CLASS = {"category", "type", "score", "quality", "lang", "language"}
_WORDS_OF_A_SENTENCE = 5
_FEWEST_LABELLED, _LONGEST_LABEL, _MOST_TEXTS = 20, 80, 3
_CLASSES = RowKind("classification", classes=True)
_PROPOSED = (CONVERSATIONS, RowKind("dpo", pairs=True), RowKind("kto", pairs=True, labels=True))


class Proposal(NamedTuple):
    """The `data` section as it would be written, and whether that is a guess."""

    objective: str
    data: Json
    format: str
    columns: list[str]
    is_guessed: bool
    has_images: bool = False


def propose(
    source: Json,
    listing: FileListing,
    prompts: list[str],
    answers: list[str],
    classifies: bool | None = None,
) -> Proposal:
    """The last three are what the user has chosen, if anything."""
    data: Json = {"train": source}
    named = [*prompts, *answers]
    rows, is_table = _top(data, listing)
    if is_table and _lacks_a_header(rows, named) and not _fitting(data, listing, CONVERSATIONS):
        width = _width(data, listing)
        numbered = [f"column{number}" for number in range(1, width + 1)]
        source["csv"] = source.get("csv", {}) | {"columns": numbered}
        rows, _ = _top(data, listing)
    names = dict.fromkeys(name for row in rows for name in row)
    cells = {name: next(filter(None, (row.get(name) for row in rows)), None) for name in names}
    others = [] if classifies else [n for n in names if _has_files(cells[n], listing.files[0])]
    finder = RowImages(ImageOptions(), listing.files[0], None, rows, others)
    images = next((name for name in names if fold(name) in finder.holding), None)
    has_images = any(finder.references(row) for row in rows)
    if has_images and classifies:
        raise JobError("DataInvalid", "A classifier reads no images. Give --generate.")
    data |= {"columns": {"images": images}} if images else {}
    paths = [p for name, cell in cells.items() if name != images for p in _paths(cell, name)]
    if not (named or classifies):
        for row_kind in _PROPOSED:
            layout = _fitting(data, listing, row_kind)
            if layout and (layout.format != "text" or len(_worth_reading(rows, paths)) == 1):
                return Proposal(
                    row_kind.objective, data, layout.format, list(names), False, has_images
                )
        if problem := advice.for_shape(cells, None, only_row=len(rows) == 1):
            raise advice.refusal(source["uri"], cells, problem)
    kind, is_guessed = CONVERSATIONS, not (prompts and answers)
    if (chats := advice.chats(cells)) and not named:
        data["columns"] = {"messages": chats[0]}
    elif images and not prompts and len(texts := _worth_reading(rows, paths)) == 1:
        data["columns"] = {"completion": texts[0]}
        data["promptTemplate"] = f"{{{images}}}Describe this image."
    else:
        prompts, answers = _completed(rows, paths, prompts, answers)
        column = answers[0].partition("[")[0] if len(answers) == 1 else ""
        if classifies and not column:
            raise JobError("DataInvalid", "A classifier needs one column of labels: --completion.")
        if classifies is None:
            classifies = (
                not has_images and len(prompts) <= _MOST_TEXTS and _holds_labels(rows, column)
            )
        if classifies:
            kind, found = _CLASSES, _for_columns(prompts, [column])
            own = {"text": prompts[0]} if len(prompts) == 1 else {}
            data |= found | {"columns": own | {"label": column}}
        else:
            data |= _for_columns(prompts, answers)
    if images:
        data["columns"] = data.get("columns", {}) | {"images": images}
    found_format = _read(data, listing, kind).format
    return Proposal(kind.objective, data, found_format, paths, is_guessed, has_images)


def _has_files(cell: object, file: DataFile) -> bool:
    """A table of text may name pictures that are not at hand."""
    with suppress(UnusableRowError, JobError):
        named = (each.source for each in in_column(cell) if each.is_surely_one)
        return any(not isinstance(ImageFiles().load(each, file), str) for each in named)
    return False


def _holds_labels(rows: list[RowValues], column: str) -> bool:
    """Short texts that recur. A lone letter is taken to answer a question of multiple choice."""
    layout, found = LabelledLayout(format="completion", columns=("\0", column)), list[str]()
    for row in rows if column else ():
        with suppress(UnusableRowError, JobError):
            chat = cast(Conversation, layout.sample(row | {"\0": "."}))
            found += labels_in(chat.messages[-1]["content"])
    is_short = all(len(each) <= _LONGEST_LABEL for each in found)
    is_choice = all(len(each) == 1 and each.isupper() for each in found)
    recurs = len(found) >= max(_FEWEST_LABELLED, 2 * len(set(map(label, found))))
    return is_short and recurs and not is_choice


def _top(data: Json, listing: FileListing) -> tuple[list[RowValues], bool]:
    settings, notes = Data.model_validate(data), FileNotes()
    found = read_rows(
        listing.files[0], settings.train, LayoutDetector(settings).wanted, notes=notes
    )
    if not (rows := [row.cells for row in islice(found, _ROWS)]):
        raise JobError("DataInvalid", f"{listing.files[0].uri} has no rows.")
    return rows, notes.file_type in ("csv", "xlsx")


def _read(data: Json, listing: FileListing, row_kind: RowKind) -> Layout:
    """Raises as a job would, and if none of the first rows can be used."""
    settings = Data.model_validate(data)
    source = settings.train.replace(limit=_ROWS)
    column = data.get("columns", {}).get("images")
    images = ImageOptions(taken_by="endpoint", column=column)  # so that no URL is fetched
    reader = SampleReader(settings, source, listing, row_kind=row_kind, images=images)
    layout = reader.first().layout
    samples = [entry.sample for chunk in reader.chunks(layout) for entry in chunk.entries]
    if all(isinstance(each, UnusableRowError) for each in samples):
        raise JobError("DataInvalid", f"No row of {source.shown} can be used: {samples[0]}.")
    return layout


def _fitting(data: Json, listing: FileListing, row_kind: RowKind) -> Layout | None:
    with suppress(JobError):
        return _read(data, listing, row_kind)
    return None


def _lacks_a_header(rows: list[RowValues], named: list[str]) -> bool:
    """A name that is a sentence, or that its column repeats, may be a first row of data."""
    names = list(rows[0])
    if named:
        return bool(missing(named, names)) and all(re.fullmatch(r"column\d+", n) for n in named)
    if any(words(name) & OF_AN_ANSWER and len(name.split()) < 3 for name in names):
        return False
    is_repeated = any(row.get(name) == name for row in rows for name in names)
    return is_repeated or any(len(name.split()) >= _WORDS_OF_A_SENTENCE for name in names)


def _width(data: Json, listing: FileListing) -> int:
    """The first row may have empty or equal cells, which as a header name no column."""
    most = 1
    for width in range(2, _MOST_COLUMNS):
        csv = data["train"].get("csv", {}) | {"columns": list(map(str, range(width)))}
        with suppress(JobError):
            rows, _ = _top({"train": data["train"] | {"csv": csv}}, listing)
            most = width if any(row.get(str(width - 1)) for row in rows) else most
    return most


def _paths(cell: object, path: str) -> list[str]:
    """Each item of a short list, such as the choices of a question. Of answers, only the first."""
    if isinstance(cell, dict):
        return [own for key, each in cell.items() for own in _paths(each, f"{path}.{key}")]
    if not (isinstance(cell, list) and cell):
        return [path]
    count = 1 if words(path) & OF_AN_ANSWER else _MOST_ITEMS
    return [own for n, each in enumerate(cell[:count]) for own in _paths(each, f"{path}[{n}]")]


def _worth_reading(rows: list[RowValues], paths: list[str]) -> list[str]:
    return [path for path in paths if any(_texts(rows, path)) and not words(path) & advice.OF_AN_ID]


def _completed(
    rows: list[RowValues], paths: list[str], prompts: list[str], answers: list[str]
) -> tuple[list[str], list[str]]:
    """The columns of the prompt, and of the answer."""
    free = [path for path in _worth_reading(rows, paths) if path not in (*prompts, *answers)]

    def as_an_answer(path: str) -> tuple[bool, ...]:
        is_a_number = all(re.fullmatch(r"[-\d.]*", text) for text in _texts(rows, path))
        own = words(path)
        return bool(own & OF_AN_ANSWER), not own & (OF_METADATA - _OF_A_CLASS), not is_a_number

    if not answers and (free[1:] or (free and prompts)):
        answers = [max(reversed(free), key=as_an_answer)]
    rest = [path for path in free if path not in answers]
    for unfit in (OF_AN_ANSWER, OF_METADATA):
        rest = [path for path in rest if not words(path) & unfit] or rest
    return prompts or rest, answers


def _texts(rows: list[RowValues], path: str) -> list[str]:
    with suppress(UnusableRowError):
        return [Cells(row).text(path).strip() for row in rows]
    return []


def _for_columns(prompts: list[str], answers: list[str]) -> Json:
    if not prompts:
        raise JobError("DataInvalid", "No column is left for the prompt. Name one with --prompt.")
    if not answers:
        return {"columns": {"text": prompts[0]}}
    found: Json = {"columns": {}}
    for field, names in (("prompt", prompts), ("completion", answers)):
        if names[1:]:
            bare = [re.sub("[{}]", "", name) for name in names]
            labels = (name.rpartition(".")[2] for name in bare)
            found[f"{field}Template"] = "\n".join(map("{}: {{{}}}".format, labels, bare))
        else:
            found["columns"][field] = names[0]
    return {name: part for name, part in found.items() if part}
