"""Prints a table of users' text."""

from collections.abc import Sequence

from rich.table import Column, Table
from rich.text import Text

from tunewright.display import plain_console
from tunewright.escaping import printable


def print_table(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Piped, no line is wrapped."""
    console = plain_console(stderr=False)
    console.width = console.width if console.is_terminal else 100_000
    heads = (Column(Text(printable(name)), overflow="fold") for name in columns)
    table = Table(*heads, box=None, header_style="dim", padding=(0, 2, 0, 0))
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    console.print(table, soft_wrap=False)
