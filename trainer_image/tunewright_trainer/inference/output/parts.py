"""The output, which is also the job's checkpoint: a file's name says which rows it holds.

A file is written atomically, so what is left to do is the gaps between complete parts. Ray
Data's own checkpoints would not serve. To resume, they start a filtering actor that holds a whole
CPU, for which a worker of one core waits for ever, and they are made for Ray's own readers and
writers, which retype JSON and CSV cells.
"""

from dataclasses import dataclass

import pyarrow as pa

from tunewright_api.inference import OutputFormat
from tunewright_trainer.inference.engines.decoding import Answer
from tunewright_trainer.inference.output import formats
from tunewright_trainer.inference.output.part_files import PartFiles
from tunewright_trainer.inference.output.preview import PredictionPreview
from tunewright_trainer.inference.output.stats import PartStats
from tunewright_trainer.inference.staging import StagedRows
from tunewright_trainer.storage.location import TEMPORARY_FILE, Location
from tunewright_trainer.storage.run_directory import RunDirectory


@dataclass(frozen=True)
class Parts:
    """Writes the output's files, and finds those of earlier attempts."""

    directory: RunDirectory
    format: OutputFormat

    @property
    def folder(self) -> Location:
        return self._files.folder

    def write(
        self, rows: StagedRows, answers: list[Answer], columns: pa.Schema, unspellable: int = 0
    ) -> PartStats:
        """The part goes last, and vouches for the rest."""
        inputs = rows.inputs()
        content = formats.content(rows, answers, columns, self.format)
        stats = PartStats.of(rows.indices, inputs, answers)
        stats = stats.but(unspellable=unspellable, size=len(content))
        self.directory.ensure_current()
        if rows.first == 0:
            PredictionPreview.of(inputs, answers).save(self.directory.root)
        self._files.stats_file(rows.indices).write(stats.model_dump_json().encode())
        self._files.file(rows.indices).write(content)
        return stats

    def stored(self) -> list[range]:
        """In order. It tidies up, so call it only while none of this driver's workers writes."""
        complete = self._files.complete()
        names = {self._files.file(rows).name for rows in complete}
        for name in self.folder.file_sizes().keys() - names:
            if self._files.rows_in(name):  # someone may have edited it
                (self.folder / name).copy_to(self.directory / "replaced" / name)
            if self._files.rows_in(name) or TEMPORARY_FILE.fullmatch(name):
                (self.folder / name).remove()
        return complete

    def stats(self, stored: list[range]) -> PartStats:
        files = map(self._files.stats_file, stored)
        return sum((PartStats.model_validate_json(file.read()) for file in files), PartStats())

    @property
    def _files(self) -> PartFiles:
        return PartFiles(self.directory.root, self.format)


def gaps(stored: list[range], total: int) -> list[range]:
    starts, stops = [0, *(each.stop for each in stored)], [*(each.start for each in stored), total]
    return list(filter(None, map(range, starts, stops)))
