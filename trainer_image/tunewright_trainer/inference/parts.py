"""The output, which is also the job's checkpoint: a file's name says which rows it holds.

A file appears whole or not at all, so what is left to do is the gaps between the names. Ray
Data's own checkpoints would not serve. To resume, they start a filtering actor that holds a whole
CPU, for which a worker of one core waits for ever, and they are made for Ray's own readers and
writers, which retype JSON and CSV cells.
"""

import re
from dataclasses import dataclass

import pyarrow as pa

from tunewright_api.inference import OutputFormat
from tunewright_trainer.inference import formats
from tunewright_trainer.inference.engines.decoding import Answer
from tunewright_trainer.inference.examples import Examples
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
        return self.directory / "predictions"

    def write(
        self, rows: Rows, answers: list[Answer], columns: pa.Schema, unspellable: int = 0
    ) -> Tally:
        """The part goes last, and vouches for the rest."""
        questions = rows.questions()
        tally = Tally.of(rows.indices, questions, answers).but(unspellable=unspellable)
        content = formats.content(rows, answers, columns, self.format)
        self.directory.ensure_current()
        if rows.first == 0:
            Examples.of(questions, answers).save(self.directory.root)
        self._tally_file(rows.indices).write(tally.model_dump_json().encode())
        self._file(rows.indices).write(content)
        return tally

    def stored(self) -> list[range]:
        """In order. It tidies up, so call it only while none of this driver's workers writes.

        A worker of an earlier driver may have stored a part just as it was superseded.
        """
        found: list[range] = []
        for name in sorted(self.folder.file_sizes()):
            named = re.fullmatch(rf"part-(\d{{12}})-(\d{{12}})\.{self.format}", name)
            rows = range(int(named[1]), int(named[2]) + 1) if named else None
            if rows and not (found and rows.start < found[-1].stop):
                found.append(rows)
            elif rows or DRAFT.fullmatch(name):
                (self.folder / name).remove()
        return found

    def tally(self, stored: list[range]) -> Tally:
        return sum((Tally.model_validate_json(self._tally_file(r).read()) for r in stored), Tally())

    def _file(self, rows: range) -> Location:
        return self.folder / f"part-{rows[0]:012}-{rows[-1]:012}.{self.format}"

    def _tally_file(self, rows: range) -> Location:
        return self.directory / "tallies" / f"{rows[0]}-{rows[-1]}.json"


def gaps(stored: list[range], total: int) -> list[range]:
    starts, stops = [0, *(each.stop for each in stored)], [*(each.start for each in stored), total]
    return list(filter(None, map(range, starts, stops)))
