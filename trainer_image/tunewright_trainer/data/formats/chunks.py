"""Reads a source as samples, in chunks that can be tokenized apart from each other."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import NamedTuple

from tunewright_api.spec.data import Data
from tunewright_api.spec.source import Source
from tunewright_trainer.data.formats import advice
from tunewright_trainer.data.formats.argument_order import in_schema_order
from tunewright_trainer.data.formats.cells import Cells, UnusableRowError, missing
from tunewright_trainer.data.formats.conversation import Conversation, RatedConversation, Sample
from tunewright_trainer.data.formats.detection import LayoutDetector
from tunewright_trainer.data.formats.inspection.inspector import Inspector
from tunewright_trainer.data.formats.layout import Layout
from tunewright_trainer.data.formats.preference_detection import detector_for
from tunewright_trainer.data.formats.row_images import ImageOptions, RowImages
from tunewright_trainer.data.formats.row_kind import CONVERSATIONS, RowKind
from tunewright_trainer.data.formats.teacher import Teacher
from tunewright_trainer.data.issues import RowLocation, RowWarnings
from tunewright_trainer.data.readers.reader import FileNotes, first_rows, no_rows, read_rows
from tunewright_trainer.data.readers.rows import Row, RowValues, fold
from tunewright_trainer.data.sources.files import DataFile, FileListing
from tunewright_trainer.errors import JobError

_CHUNK_SIZE = 1 << 20
"""In characters. A row counts as at least `_ROW_SIZE`, a tool as `_TOOL_SIZE`, and so on."""
_ROW_SIZE = 256
_TOOL_SIZE = 512
_IMAGE_SIZE = 4096
_MAX_KEYS = 200


class SampleRow(NamedTuple):
    """A row's place, with its sample or the reason why it has none."""

    place: RowLocation
    sample: Sample | UnusableRowError
    group: str = ""
    """Its cell of `data.groupBy`."""


class Chunk(NamedTuple):
    """Consecutive rows of one file."""

    uri: str
    entries: list[SampleRow]
    warnings: RowWarnings


class OpenedFile(NamedTuple):
    """A file whose layout has been detected from its first rows."""

    uri: str
    layout: Layout
    columns: list[str]
    rows: Iterator[Row]
    top: list[Row]
    """The first of those rows."""
    images: RowImages
    orders_arguments: bool

    def sample(self, cells: RowValues) -> tuple[Sample, RowValues]:
        sample, cells = self.images.sample(cells, self.layout.sample)
        if self.orders_arguments and isinstance(sample, Conversation):
            sample = in_schema_order(sample)
        return sample, cells

    def ahead(self, rows: Iterable[tuple[int, Row]]) -> Iterator[tuple[int, Row]]:
        return self.images.ahead(rows, lambda numbered: numbered[1].cells)

    def samples(self) -> Iterator[Sample]:
        """Of the first rows."""
        for row in self.top:
            with suppress(UnusableRowError):
                yield self.sample(row.cells)[0]


@dataclass(frozen=True)
class SampleReader:
    """A source's files, and how to read them. It is small, so that it can be sent elsewhere."""

    data: Data
    source: Source
    listing: FileListing
    teacher: Teacher | None = None
    """If the rows are the predictions of a BatchInference."""
    row_kind: RowKind = CONVERSATIONS
    images: ImageOptions = field(default_factory=ImageOptions)
    orders_arguments: bool = False
    """For llama-server, whose grammar lets a model write a call's arguments in only one order."""

    def first(self) -> OpenedFile:
        if opened := next(self._opened(RowWarnings()), None):
            return opened
        files = self.listing.files
        raise JobError(
            "DataInvalid", f"{files[0].uri if len(files) == 1 else self.source.shown} has no rows."
        )

    def chunks(self, like: Layout) -> Iterator[Chunk]:
        """The last has no rows, but the warnings that come of reading them all."""
        to_skip, left, any_read = self.source.skip, self.source.limit, False
        inspector = Inspector(self.data, self.row_kind)
        for file in self._opened(inspector.warnings):
            _ensure_alike(file, like)
            rows = enumerate(file.rows, start=1)
            to_skip -= sum(1 for _ in islice(rows, to_skip))
            wanted = file.ahead(islice(rows, left))
            for chunk in _chunked(file, wanted, inspector, self.data.group_by):
                left, any_read = left and left - len(chunk.entries), True
                yield chunk
            file.images.ensure_column()
            if left == 0:
                break
        if not any_read:
            raise no_rows(self.source)
        yield Chunk(self.source.shown, [], inspector.conclude())

    def rows_at(self, places: set[RowLocation]) -> Iterator[tuple[RowLocation, Sample, RowValues]]:
        """With their cells. One that makes no sample is passed over."""
        left = defaultdict[str, dict[int, RowLocation]](dict)
        for place in places:
            left[place.uri][place.row] = place
        for file in self._opened(RowWarnings()) if left else ():
            own = left.pop(file.uri, {})
            wanted = (each for each in enumerate(file.rows, start=1) if each[0] in own)
            for number, row in file.ahead(islice(wanted, len(own))):
                with suppress(UnusableRowError):
                    yield own[number], *file.sample(row.cells)
            if not left:
                return

    def _opened(self, warnings: RowWarnings) -> Iterator[OpenedFile]:
        detector = detector_for(self.data, self.row_kind)
        return filter(None, (self._open(file, detector, warnings) for file in self.listing.files))

    def _open(
        self, file: DataFile, detector: LayoutDetector, warnings: RowWarnings
    ) -> OpenedFile | None:
        rows = read_rows(file, self.source, detector.wanted, notes=(notes := FileNotes(warnings)))
        rows = map(self.teacher.taught, rows) if self.teacher else rows
        if ignored := set(map(fold, self.data.ignore_columns)):
            rows = (_without(row, ignored) for row in rows)
        top = first_rows(rows, self.source)
        if not top:
            return None
        layout = detector.detect([row.cells for row in top], file.uri, notes.file_type)
        seen = {name: value for row in top for name, value in row.cells.items()}
        group_by = [self.data.group_by] if self.data.group_by else []
        if missing(group_by, seen):
            hint = advice.for_a_misspelling(group_by[0], seen)
            raise advice.refusal(file.uri, seen, f"data.groupBy names {group_by[0]}; {hint}")
        advice.ensure_paths(file.uri, [row.cells for row in top], [*layout.required, *group_by])
        rest = _of_one_layout(rows, file.uri, detector, layout, seen)
        images = RowImages(self.images, file, layout, [row.cells for row in top])
        layout = layout.replace(images=images.column)
        rows = chain(top, rest)
        return OpenedFile(file.uri, layout, list(seen), rows, top, images, self.orders_arguments)


def _without(row: Row, ignored: set[str]) -> Row:
    return row._replace(cells={n: cell for n, cell in row.cells.items() if fold(n) not in ignored})


def _of_one_layout(
    rows: Iterator[Row], uri: str, detector: LayoutDetector, layout: Layout, seen: RowValues
) -> Iterator[Row]:
    """A key that first turns up further down must not be one that the format depends on."""
    for row in rows:
        if not row.cells.keys() <= seen.keys():
            later = detector.detect([seen, row.cells], uri)
            if later.replace(messages_in_text=layout.messages_in_text) != layout:
                raise JobError(
                    "DataInvalid",
                    f"{uri} begins with {' and '.join(layout.required)}, and "
                    f"{f'line {row.line}' if row.line else 'a later row'} has "
                    f"{' and '.join(later.required)}. Choose with data.format or data.columns.",
                )
            seen |= row.cells if len(seen) < _MAX_KEYS else {}
        yield row


def _ensure_alike(file: OpenedFile, layout: Layout) -> None:
    """Conversations may be spelt in any way, but a run learns either them or plain text."""
    if (file.layout.format == "text") != (layout.format == "text"):
        raise JobError(
            "DataInvalid",
            f"{file.uri} has the format {file.layout.format}, and the first training file "
            f"{layout.format}. Use files of one kind, or choose with data.format.",
        )


def _size(sample: Sample) -> int:
    if isinstance(sample, str):
        return len(sample)
    size = _TOOL_SIZE * len(sample.tools) + _IMAGE_SIZE * len(sample.images)
    for each in sample.messages:
        size += len(each["content"]) + len(each.get("reasoning", ""))
        size += len(str(each["tool_calls"])) if "tool_calls" in each else 0
    is_pair = isinstance(sample, RatedConversation) and sample.rejected
    return 2 * size if is_pair else size


def _chunked(
    file: OpenedFile, rows: Iterator[tuple[int, Row]], inspector: Inspector, group_by: str | None
) -> Iterator[Chunk]:
    entries, size = list[SampleRow](), 0
    for number, (line, cells, sheet_row) in rows:
        sample: Sample | UnusableRowError
        place, group = RowLocation(file.uri, number, line, sheet_row), ""
        try:
            sample, cells = file.sample(cells)
            group = Cells(cells).text(group_by).strip() if group_by else ""
        except UnusableRowError as error:
            sample = UnusableRowError(*error.args)  # without the traceback, which holds the row
        else:
            inspector.add(file.layout, cells, sample, place)
            for warning in file.images.unused(cells, sample):
                inspector.warnings.add(warning, place)
            size += _size(sample)
        entries.append(SampleRow(place, sample, group))
        if size + len(entries) * _ROW_SIZE >= _CHUNK_SIZE:
            yield Chunk(file.uri, entries, RowWarnings())
            entries, size = [], 0
    if entries:
        yield Chunk(file.uri, entries, RowWarnings())
