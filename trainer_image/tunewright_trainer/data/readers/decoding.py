"""From bytes to text. A byte order mark is believed, and no encoding is guessed."""

import codecs
import re
from collections.abc import Iterator
from io import BufferedReader, TextIOWrapper

from tunewright_trainer.data.readers.rows import MAX_ROW_SIZE, BadFileError, too_large

_BY_MARK = {
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16, whose mark it begins with
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_HEAD = 1 << 20

# Decoding runs ahead in blocks, so an error is marked where it is and raised once it is reached.
UNDECODABLE = "\udcff"
codecs.register_error("tunewright", lambda error: (UNDECODABLE, getattr(error, "end", 0)))


class TextFile:
    """A file as text, with its line ends as they are."""

    def __init__(self, stream: BufferedReader, encoding: str | None, fix: str) -> None:
        start = stream.peek(_HEAD)
        marked = next((name for mark, name in _BY_MARK.items() if start.startswith(mark)), None)
        self._encoding, self._fix = marked or encoding or "UTF-8", fix
        try:
            self._file = TextIOWrapper(stream, self._encoding, "tunewright", newline="")
            self.head = codecs.getincrementaldecoder(self._encoding)("tunewright").decode(start)
        except LookupError:
            problem = f"{encoding} is not an encoding; set csv.encoding to one such as cp1252"
            raise BadFileError(problem) from None
        except UnicodeError:  # UTF-16 or UTF-32 without a mark
            problem = f"{encoding} does not say the byte order; set csv.encoding to {encoding}-le"
            raise BadFileError(problem) from None
        if re.match(".?\0", self.head, re.DOTALL):  # UTF-16 without a mark is valid UTF-8
            raise self.undecodable(1)

    def read(self, size: int) -> str:
        return self._file.read(size)

    def lines(self) -> Iterator[str]:
        number = 0
        while line := self._file.readline(MAX_ROW_SIZE + 1):
            number += 1
            if len(line) > MAX_ROW_SIZE:
                raise too_large(number)
            if UNDECODABLE in line:
                raise self.undecodable(number)
            yield line

    def undecodable(self, line: int) -> BadFileError:
        return BadFileError(f"not {self._encoding.replace('-sig', '')}; {self._fix}", line)
