"""The output, which is also the job's checkpoint: a file's name says which rows it holds.

A file appears whole or not at all, so what is left to do is the gaps between whole parts. Ray
Data's own checkpoints would not serve. To resume, they start a filtering actor that holds a whole
CPU, for which a worker of one core waits for ever, and they are made for Ray's own readers and
writers, which retype JSON and CSV cells.
"""

from dataclasses import dataclass

import pyarrow as pa

from tunewright_api.inference import OutputFormat
from tunewright_trainer.inference import formats
from tunewright_trainer.inference.engines.decoding import Answer
from tunewright_trainer.inference.examples import Examples
from tunewright_trainer.inference.part_files import PartFiles
from tunewright_trainer.inference.scoring import Tally
from tunewright_trainer.inference.staging import Rows
from tunewright_trainer.rundir import RunDirectory
from tunewright_trainer.storage import DRAFT, Location


@dataclass(frozen=True)
class Parts:
    directory: RunDirectory
    format: OutputFormat

    @property
    def folder(self) -> Location:
        return self._files.folder

    def write(
        self, rows: Rows, answers: list[Answer], columns: pa.Schema, unspellable: int = 0
    ) -> Tally:
        """The part goes last, and vouches for the rest."""
        questions = rows.questions()
        content = formats.content(rows, answers, columns, self.format)
        tally = Tally.of(rows.indices, questions, answers)
        tally = tally.but(unspellable=unspellable, size=len(content))
        self.directory.ensure_current()
        if rows.first == 0:
            Examples.of(questions, answers).save(self.directory.root)
        self._files.tally_file(rows.indices).write(tally.model_dump_json().encode())
        self._files.file(rows.indices).write(content)
        return tally

    def stored(self) -> list[range]:
        """In order. It tidies up, so call it only while none of this driver's workers writes."""
        whole = self._files.whole()
        names = {self._files.file(rows).name for rows in whole}
        for name in self.folder.file_sizes().keys() - names:
            if self._files.rows_in(name):  # someone may have edited it
                (self.folder / name).copy_to(self.directory / "replaced" / name)
            if self._files.rows_in(name) or DRAFT.fullmatch(name):
                (self.folder / name).remove()
        return whole

    def tally(self, stored: list[range]) -> Tally:
        files = map(self._files.tally_file, stored)
        return sum((Tally.model_validate_json(file.read()) for file in files), Tally())

    @property
    def _files(self) -> PartFiles:
        return PartFiles(self.directory.root, self.format)


def gaps(stored: list[range], total: int) -> list[range]:
    starts, stops = [0, *(each.stop for each in stored)], [*(each.start for each in stored), total]
    return list(filter(None, map(range, starts, stops)))
