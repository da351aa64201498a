"""Gives a row's sample its images, each with its label in the place that the row has it."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Literal, Self, TypeVar

from tunewright_api.base import Json
from tunewright_api.run import Run, digest
from tunewright_api.spec.source import Source
from tunewright_api.status import JobWarning
from tunewright_trainer.data.formats import advice
from tunewright_trainer.data.formats.cells import Cells, UnusableRowError, missing, with_roots
from tunewright_trainer.data.formats.conversation import Conversation, RatedConversation, Sample
from tunewright_trainer.data.formats.image_placeholders import placed, placeholder
from tunewright_trainer.data.formats.layout import Layout, columns_in
from tunewright_trainer.data.formats.providers.images import (
    IMAGE_COLUMNS,
    PASSED_ON,
    Reference,
    in_column,
    labelled,
)
from tunewright_trainer.data.formats.providers.parts import NotTextError
from tunewright_trainer.data.issues import blocking_if, quoted
from tunewright_trainer.data.readers.rows import RowValues, Unreadable, fold
from tunewright_trainer.data.sources import web
from tunewright_trainer.data.sources.files import DataFile
from tunewright_trainer.data.sources.images import ImageFiles
from tunewright_trainer.errors import JobError
from tunewright_trainer.models.images import Image

T = TypeVar("T")
TakenBy = Literal["model", "endpoint"] | None

THREADS = 8
_ROWS_AHEAD = 32
_OF_A_FOLDER = ("file_name", "file_names")
_LONGEST_KEPT = 1024
_NAME_IT = "Name it as data.columns.images"


@dataclass(frozen=True)
class ImageOptions:
    """What a job does with the images of one source."""

    files: ImageFiles = field(default_factory=ImageFiles)
    taken_by: TakenBy = None
    """None for a model of text alone. An endpoint fetches URLs itself."""
    column: str | None = None
    needs_column: bool = False
    """Or else the column is only inherited, and the source may be of text alone."""
    ignored: frozenset[str] = frozenset()
    are_expected: bool = False
    """Whether the model is, or was, trained on images."""

    @classmethod
    def of(
        cls,
        run: Run,
        source: Source,
        taken_by: TakenBy,
        column: str | None,
        *,
        needs_column: bool = True,
        are_expected: bool = False,
    ) -> Self:
        ignored = frozenset(map(fold, run.spec.data.ignore_columns))
        column = None if fold(column or "") in ignored else column
        needs_column &= bool(column and taken_by)
        return cls(
            ImageFiles.of(run, source), taken_by, column, needs_column, ignored, are_expected
        )


class RowImages:
    """Of one file. A row of text alone costs next to nothing."""

    def __init__(
        self,
        options: ImageOptions,
        file: DataFile,
        layout: Layout | None,
        top: list[RowValues],
        others: Iterable[str] = (),
    ) -> None:
        """Without a layout, any cell may hold messages. `others` are columns that may hold images,
        like those of the usual names."""
        self._options, self._file, self._top = options, file, top
        self._read = layout and with_roots([*layout.required, *layout.optional])
        usual = (*IMAGE_COLUMNS, *(_OF_A_FOLDER if file.name.startswith("metadata.") else ()))
        usual = tuple(dict.fromkeys([*usual, *map(fold, others)]))
        self._names = (options.column,) if options.column else ()
        template = layout.prompt_template if layout and options.taken_by else None
        self._placed_ones = set(map(fold, columns_in(template)))
        of_text = {*(self._read or ())} - self._placed_ones | options.ignored
        self._usual = tuple(name for name in usual if name not in of_text)
        self.holding: list[str] = []
        self.holding = list(dict.fromkeys(name for row in top for name in self.columns(row)))
        self._has_any = False
        self._is_likely = options.taken_by == "endpoint" or bool(
            self.holding or (options.taken_by and any(map(self.references, top)))
        )
        self._of_text = None if _among(self._names, self._usual, tuple(top[0])) else top[0].keys()
        known = of_text | set(map(fold, self.holding))
        unread = (name for row in top for name in row if fold(name) not in known)
        if self.holding and any(
            type(each.source) is bytes for row in top[:8] for each in self.references(row)
        ):
            # Beside the files themselves, as on the Hub, a name or a URL says where one is from.
            texts = {name for row in top for name, cell in row.items() if isinstance(cell, str)}
            unread = (n for n in unread if n not in texts or fold(n) in self._placed_ones)
        self._overlooked = [
            name
            for name in dict.fromkeys(unread if options.taken_by else ())
            if any(self._holds_another(row, name) for row in top)
        ]

    @property
    def column(self) -> str | None:
        """For later jobs, whose files may have other names."""
        named = (n for n in self.holding if n in _OF_A_FOLDER or n in self._placed_ones)
        return self._options.column or next(named, None)

    @property
    def root(self) -> str | None:
        """Once a row has had an image."""
        found = self._has_any and (self._options.files.root or self._file.folder)
        return found.uri if found else None

    def columns(self, cells: RowValues) -> list[str]:
        """A column of a usual name may hold something else, such as the image of a container."""
        if not (there := _among(self._names, self._usual, tuple(cells))):
            return []
        if there[0] in self._names:
            return [there[0]]
        return [name for name in there if name in self.holding or self._holds_one(cells, name)]

    def references(self, cells: RowValues) -> list[Reference]:
        found = list[Reference]()

        def note(reference: Reference) -> str:
            found.append(reference)
            return ""

        with suppress(UnusableRowError):
            self._labelled(cells, note)
        return [each for each in found if each.source]

    def ahead(self, rows: Iterable[T], cells_of: Callable[[T], RowValues]) -> Iterator[T]:
        """The same rows, while threads fetch and decode the images of those that follow."""
        files, waiting = self._options.files, deque[tuple[T, list[Future[Image | str]]]]()
        with ThreadPoolExecutor(THREADS) as pool:
            for row in rows:
                if not self._has_any:
                    yield row
                    continue
                waiting.append((row, loads := []))
                for each in self.references(cells_of(row)):
                    key = files.key_of(each.source, self._file)
                    if key not in files.known and not self._is_passed_on(each):
                        files.known[key] = None
                        loads.append(pool.submit(files.load, each.source, self._file))
                if len(waiting) > _ROWS_AHEAD:
                    yield _once_loaded(*waiting.popleft())
            yield from (_once_loaded(*each) for each in waiting)

    def sample(
        self, cells: RowValues, make: Callable[[RowValues], Sample]
    ) -> tuple[Sample, RowValues]:
        """And the cells, with labels in the place of the images that they held themselves."""
        columns = () if cells.keys() == self._of_text else self.columns(cells)
        taken_by = self._options.taken_by
        if taken_by is None and columns and in_column(_cell(cells, columns[0])):
            raise JobError(
                "DataInvalid",
                f"The column {quoted(columns[0])} of {self._file.uri} holds images, and the model "
                "reads only text. Use a vision-language model, or to go without them, list the "
                "column in data.ignoreColumns.",
            )
        if taken_by is None or not (columns or self._is_likely):
            try:
                return make(cells), cells
            except NotTextError:
                if taken_by is None:
                    raise
        return self._with_images(cells, make)

    def unused(self, cells: RowValues, sample: Sample) -> Iterator[JobWarning]:
        """Of columns under other names. One beside a row's image may be only its source."""
        has_any = not isinstance(sample, str) and bool(
            sample.images or PASSED_ON in sample.template_args
        )
        has_others = has_any or bool(self.holding)
        for name in self._overlooked:
            is_placed = fold(name) in self._placed_ones
            if self._holds_one(cells, name) and (self.holding or is_placed or not has_any):
                instead = ": data.promptTemplate gives it their names" * is_placed
                fix = "List all of a row's images in one cell" if has_others else _NAME_IT
                without = "take it out of the template and " * is_placed
                message = (
                    f"The column {quoted(name)} holds images, which the model is not shown"
                    f"{instead}. {fix}, or to go without, {without}list it in data.ignoreColumns."
                )
                warning = JobWarning.of("UnusedColumn", message)
                yield blocking_if(is_placed if has_others else self._options.are_expected, warning)

    def ensure_column(self) -> None:
        """Once the file is read. In JSON, a row without images may leave the key out."""
        if self._options.needs_column and not (self._has_any or self.holding):
            cells = {name: cell for row in self._top for name, cell in row.items()}
            hint = advice.for_a_misspelling(name := str(self._options.column), cells)
            problem = (
                f"The images are to be in {name}, by data.columns.images or as in training; {hint} "
                "To go without, list it in data.ignoreColumns."
            )
            raise advice.refusal(self._file.uri, cells, problem)

    def _with_images(
        self, cells: RowValues, make: Callable[[RowValues], Sample]
    ) -> tuple[Sample, RowValues]:
        images, passed = dict[str, Image](), dict[str, Json]()

        def label_of(reference: Reference) -> str:
            if not (source := reference.source):
                return placeholder(reference.number)
            self._has_any = True
            if self._is_passed_on(reference):
                detail = {"detail": reference.detail} if reference.detail else {}
                part = {"type": "image_url", "image_url": {"url": source, **detail}}
                passed[label := f"[image {digest(part)[:16]}]"] = part
                return label
            if isinstance(image := self._options.files.load(source, self._file), str):
                raise UnusableRowError(f"{_shown(source)} {image}")
            images[image.label] = image
            return image.label

        own, labels = self._labelled(cells, label_of)
        sample = make(own)
        kept = {n: c for n, c in cells.items() if type(c) is str and len(c) <= _LONGEST_KEPT}
        if isinstance(sample, str) and labels:
            name = self.columns(cells)[0]
            raise JobError(
                "DataInvalid",
                f"{self._file.uri} has images in {quoted(name)}, and is read as plain text. For "
                f"captions, set data.columns.images to {name}, data.columns.completion, and a "
                f'data.promptTemplate such as "{{{name}}}Describe this image.". To go '
                "without the images, list the column in data.ignoreColumns.",
            )
        if isinstance(sample, str):
            return sample, cells
        sample = self._placed(sample, labels, images, passed)
        if isinstance(sample, RatedConversation) and sample.rejected:
            sample = replace(sample, rejected=self._placed(sample.rejected, labels, images, passed))
        return sample, own | kept

    def _labelled(
        self, cells: RowValues, label_of: Callable[[Reference], str]
    ) -> tuple[RowValues, list[str]]:
        """And the labels of the column's images."""
        own, labels = dict(cells), list[str]()
        for name, cell in cells.items():
            if self._read is None or fold(name) in self._read:
                own[name] = labelled(cell, label_of)
        for name in self.columns(cells):
            found = list(map(label_of, in_column(_cell(cells, name))))
            labels += [] if found == labels else found  # one column may repeat another
            own[next((key for key in cells if fold(key) == fold(name)), name)] = "".join(found)
        return own, labels

    def _placed(
        self, chat: Conversation, labels: list[str], images: dict[str, Image], passed: Json
    ) -> Conversation:
        has_tags = bool(labels or self.holding)
        messages = placed(chat.messages, labels, [*images, *passed], has_tags=has_tags)
        shown = [(m["role"], label) for m in messages for label in images if label in m["content"]]
        if role := next((role for role, _ in shown if role != "user"), None):
            problem = f"a message of the {role} has an image, which only the user's can have"
            raise UnusableRowError(problem)
        return replace(
            chat,
            messages=messages,
            images={label: images[label] for _, label in shown},
            template_args=chat.template_args | ({PASSED_ON: passed} if passed else {}),
        )

    def _holds_one(self, cells: RowValues, name: str) -> bool:
        with suppress(UnusableRowError):
            return any(
                each.is_surely_one or web.is_allowed(str(each.source), self._options.files.hosts)
                for each in in_column(_cell(cells, name))
            )
        return False

    def _holds_another(self, cells: RowValues, name: str) -> bool:
        shown = [cell for own, cell in cells.items() if fold(own) in map(fold, self.holding)]
        return self._holds_one(cells, name) and cells.get(name) not in shown

    def _is_passed_on(self, reference: Reference) -> bool:
        source, urls = reference.source, ("https://", "http://", "data:image/")
        is_url = isinstance(source, str) and source.startswith(urls)
        return is_url and self._options.taken_by == "endpoint"


def empty_column(name: str) -> JobWarning:
    return JobWarning.of(
        "UnusedColumn",
        f"data.columns.images names {quoted(name)}, in which no row has an image. Pictures within "
        "a workbook are not read: save them as files, and write their names in that column.",
    )


def no_images() -> ImageOptions:
    return ImageOptions(ignored=frozenset([*IMAGE_COLUMNS, *_OF_A_FOLDER]))


def column_named(run: Run, source: Source) -> str | None:
    """By the source itself, or by the suite that it is of, or else by the job."""
    suites = run.spec.scoring.named_suites.values() if run.spec.scoring else ()
    owners: list[object] = [suite for suite in suites if suite.data == source]
    sections = (getattr(each, "columns", None) for each in owners or (source, run.spec.data))
    return next((each.images for each in sections if each is not None and each.images), None)


@lru_cache(256)
def _among(named: tuple[str, ...], usual: tuple[str, ...], names: tuple[str, ...]) -> list[str]:
    return [column for column in (*named, *usual) if not missing([column], names)]


def _cell(cells: RowValues, column: str) -> object:
    """Also one of bytes, which `Cells` refuses."""
    own = next((cell for name, cell in cells.items() if fold(name) == fold(column)), None)
    return own if isinstance(own, Unreadable) else Cells(cells).get(column)


def _once_loaded(row: T, loads: list[Future[Image | str]]) -> T:
    for each in loads:
        each.result()
    return row


def _shown(source: str | bytes) -> str:
    """A URL's login and query may be secrets."""
    if isinstance(source, bytes) or source.startswith("data:"):
        return "an image within the row"
    name = re.sub(r"(?<=://)[^/]*@|\?.*", "", source) if "://" in source else source
    return f"the image {quoted(name.encode(errors='replace').decode())}"
