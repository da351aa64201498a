"""One table, written in every type of file that is read."""

import csv
import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
from openpyxl import Workbook

from support.manifests import jsonl


def as_csv(rows, delimiter=","):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def as_parquet(rows):
    content = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows) if isinstance(rows, list) else rows, content)
    return content.getvalue()


def workbook(finish=lambda book: None, **sheets):
    book, content = Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, lines in sheets.items():
        sheet = book.create_sheet(title)
        for line in lines:
            sheet.append(line)
    finish(book)
    book.save(content)
    return content.getvalue()


def as_xlsx(rows):
    def escaped(text):  # as Excel does it: XML has no place for control characters
        return "".join(f"_x{ord(c):04X}_" if c < " " or c in "_\ufffe\uffff" else c for c in text)

    def only_text(book):
        for cell in (cell for line in book.active for cell in line):
            cell.data_type = "s"

    return workbook(only_text, Rows=[list(rows[0]), *([*map(escaped, r.values())] for r in rows)])


WRITERS = {
    "rows.csv": as_csv,
    "rows.tsv": lambda rows: as_csv(rows, "\t"),
    "rows.jsonl": lambda rows: jsonl(rows).encode(),
    "rows.json": lambda rows: json.dumps(rows, indent=1, ensure_ascii=False).encode(),
    "rows.parquet": as_parquet,
    "rows.xlsx": as_xlsx,
}
WRITERS |= {
    f"{name}.gz": lambda rows, write=write: gzip.compress(write(rows), 1)
    for name, write in WRITERS.items()
}
