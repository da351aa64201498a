"""Files as people save them become the same rows, or an error with the place and the fix."""

import codecs
import gzip
import json
import math
from datetime import date, datetime
from decimal import Decimal
from io import BytesIO
from zipfile import ZipFile

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from support.tables import WRITERS, as_csv, as_parquet, workbook
from tunewright_api.spec.data import Data
from tunewright_trainer.data.formats.detection import LayoutDetector
from tunewright_trainer.data.readers import json_rows, xlsx
from tunewright_trainer.data.readers.reader import read_rows
from tunewright_trainer.data.readers.rows import MAX_DEPTH, MAX_ROW_SIZE, Unreadable, fold
from tunewright_trainer.data.sources.files import DataFile
from tunewright_trainer.errors import JobError
from tunewright_trainer.storage.location import Location

SEEDED = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=HealthCheck,
)
TABLE = [{"input": "Größe?", "output": 'a, "b"; c\nd'}, {"input": "007", "output": "None"}]
CSV = 'input,output\nGröße?,"a, ""b""; c\nd"\n007,None\n'
LINES = "".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in TABLE)
SHEET = [["input", "output"], *(list(row.values()) for row in TABLE)]


@pytest.fixture
def rows_of(tmp_path):
    def read(name, content, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        data = Data.model_validate({"train": {"uri": name, **options}})
        file = DataFile(name, 0, Location.local(tmp_path / name))
        return list(read_rows(file, data.train, LayoutDetector(data).wanted))

    return read


@pytest.fixture
def read(rows_of):
    return lambda *args, **options: [row.cells for row in rows_of(*args, **options)]


AWKWARD = st.sampled_from(
    [*"\",;\t|\n\r\0\\ '{[\u2028\ufeff\x85", "\r\n", "NA", "null", "007", "1.10", "=1+1", "_x0041_"]
)
CELLS = st.lists(AWKWARD | st.text(max_size=8), max_size=5).map("".join)


@pytest.mark.parametrize("name", WRITERS)
@SEEDED
@given(st.lists(st.tuples(CELLS, CELLS, CELLS), min_size=1, max_size=6))
def test_any_table_of_strings_survives(read, name, cells):
    # The bare LF tells this from a file whose line ends were all converted.
    table = [{"input": a, "output": b, "id": f"{n}\n", "x": c} for n, (a, b, c) in enumerate(cells)]
    assert read(name, WRITERS[name](table)) == table


@SEEDED
@given(st.lists(CELLS.map(lambda cell: f"a{cell}".replace("\n", "").replace("\r", "")), min_size=1))
def test_any_lines_of_text_survive(read, lines):
    assert read("a.txt", "\n".join(lines)) == [{"text": line} for line in lines]


@pytest.mark.parametrize("indent", [None, 1])
@SEEDED
@given(st.lists(CELLS, min_size=1, max_size=4), st.integers(1, 40))
def test_json_may_be_cut_anywhere_by_the_buffer(read, monkeypatch, indent, cells, block):
    monkeypatch.setattr(json_rows, "_BLOCK", block)
    table = [{"a": cell, "b": [-1.5e-30, True, None, {"c": cell}]} for cell in cells]
    content = json.dumps(table, indent=indent)
    assert read("a.json", content) == json.loads(content, parse_float=str)


@pytest.mark.parametrize("name", [name for name in WRITERS if "tsv" not in name])
@SEEDED
@given(st.data())
def test_a_damaged_file_never_crashes_the_reader(read, name, chosen):
    content = bytearray(WRITERS[name](TABLE))
    at = chosen.draw(st.integers(0, 10**6)) % len(content)
    content[at : at + chosen.draw(st.sampled_from([1, 10**6]))] = chosen.draw(st.binary(max_size=2))
    assume(content)
    try:
        outcome = {type(cells) for cells in read(name, bytes(content))}
    except JobError as error:
        outcome = {error.failure.reason}
    assert outcome <= {dict, "DataInvalid"}


SAVED = {
    "bom and crlf.csv": codecs.BOM_UTF8 + CSV.replace("\n", "\r\n").encode(),
    "from Excel.csv": as_csv(TABLE),
    "utf-16.csv": CSV.encode("utf-16"),
    "utf-32.csv": CSV.encode("utf-32"),
    "unicode text.txt": as_csv(TABLE, "\t").decode().encode("utf-16"),
    "semicolons.CSV": as_csv(TABLE, ";"),
    "tabs.csv": as_csv(TABLE, "\t"),
    "bars.csv": as_csv(TABLE, "|"),
    "told.csv": b"sep=^\r\n" + as_csv(TABLE, "^"),
    "header.csv": CSV.replace("input,output", " INPUT ,Output "),
    "spaced.csv": 'input, "output"\nGröße?, "a, ""b""; c\nd"\n007, None',
    "title.csv": f'"Final" export, v2; May\n\n{CSV}',
    "notes.csv": f"Exported,today\nBy,export job\n{CSV}",
    "blank rows.csv": CSV.replace("007", "\n  \n,\n007") + "\n,,,\n",
    "index.csv": as_csv([{"": n, **row} for n, row in enumerate(TABLE)]),
    "joined.csv": CSV.replace("007", "\ufeffinput,output\n007"),
    "no suffix": CSV,
    "bom and crlf.jsonl": codecs.BOM_UTF8 + LINES.replace("\n", "\r\n\r\n").encode(),
    "utf-16.jsonl": codecs.BOM_UTF16_BE + LINES.encode("utf-16-be"),
    "joined.jsonl": LINES.replace("\n", "\n\ufeff"),
    "array.jsonl": json.dumps(TABLE),
    "lines.json": LINES,
    "lines.txt": LINES,
    "last comma.json": f"[{LINES.replace(chr(10), ',')}]",
    "pretty objects.json": "".join(json.dumps(row, indent=2) for row in TABLE),
    "misnamed.csv": as_parquet(TABLE),
    "packed.jsonl": gzip.compress(LINES.encode()),
    "title.xlsx": workbook(Rows=[["Export"], [], *([None, *line] for line in SHEET), [" "]]),
    "text.xlsx": workbook(Rows=[["Format", "text"], *SHEET]),
    "sheets.xlsx": workbook(Notes=[["Read", "me", "first"]], Rows=SHEET),
    "hidden.xlsx": workbook(
        lambda book: setattr(book["Old"], "sheet_state", "hidden"), Rows=SHEET, Old=SHEET
    ),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_reads_as_a_clean_one(read, name):
    assert [{fold(k): v for k, v in row.items()} for row in read(name, SAVED[name])] == TABLE


@pytest.mark.parametrize(
    ("name", "content", "words", "option"),
    [
        (
            "a.csv",
            CSV.encode("cp1252"),
            "line 2: not UTF-8; set csv.encoding",
            {"csv": {"encoding": "cp1252"}},
        ),
        (
            "a.csv",
            CSV.encode("utf-16-le"),
            "line 1: not UTF-8; set csv.encoding",
            {"csv": {"encoding": "utf-16-le"}},
        ),
        ("a.dat", f"Title\n{CSV}", "set fileType", {"fileType": "csv"}),
        (
            "a.xlsx",
            workbook(A=SHEET[:2], B=SHEET),
            r'\["A", "B"\] all fit; name one with sheet',
            {"sheet": "B"},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_ambiguous_names_the_field_that_settles_it(read, name, content, words, option):
    with pytest.raises(JobError, match=words):
        read(name, content)
    assert read(name, content, **option) == TABLE


def test_another_delimiter_and_quotes_that_are_text(read):
    assert read("a.csv", as_csv(TABLE, ":"), csv={"delimiter": ":"}) == TABLE
    content = 'input\toutput\n"Hi," he said\tyes\n'
    with pytest.raises(JobError, match=r"line 2: .*csv\.quoted"):
        read("a.tsv", content)
    assert read("a.tsv", content, csv={"quoted": False})[0]["input"] == '"Hi," he said'


@pytest.mark.parametrize(
    "lines",
    [
        [["q", "a"], ["b", "c"], [], ["d", "text"], ["e", "f"]],
        [["Text"], ["q", "a"], ["b", "c"], ["d", "text"], ["e", "f"]],
        [["", "q", "a"], ["0", "b", "c"], ["1", "d", "text"], ["2", "e", "f"]],
    ],
    ids=["a cell says text", "a title says text", "an index"],
)
@pytest.mark.parametrize("delimiter", [",", ";", None])
def test_the_header_is_found_among_columns_of_ones_own(read, lines, delimiter):
    content = "\n".join(map(delimiter.join, lines)) if delimiter else workbook(A=lines)
    expected = [{"q": q, "a": a} for q, a in (("b", "c"), ("d", "text"), ("e", "f"))]
    assert read("a.csv", content) == expected


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("a.csv", 'Title\n\n,text\n0,a\n1,"b, c"', ["a", "b, c"]),
        ("a.csv", "text\ngood\nbad; very\nfine", ["good", "bad; very", "fine"]),
        ("a.csv", "text\nWe ate; it rained.\nHe left; so?", ["We ate; it rained.", "He left; so?"]),
        (
            "a.csv",
            'text\na, b\nc, d; e\n"f, ""g"""\nh|i\tj',
            ["a, b", "c, d; e", 'f, "g"', "h|i\tj"],
        ),
        ("a.csv", "Title\n\ntext\na; b\nc; d\ne; f", ["a; b", "c; d", "e; f"]),
        ("a.csv", "text\n" + "a\n" * 99 + "b, c", [*["a"] * 99, "b, c"]),
        ("a.txt", "Input, output, and so on\nEnd", ["Input, output, and so on", "End"]),
    ],
)
def test_one_column_of_text(read, name, content, texts):
    assert read(name, content) == [{"text": text} for text in texts]


def test_crlf_in_a_cell_stays_unless_the_whole_file_was_converted(read):
    assert read("a.csv", 'input,output\na,"b\r\nc"\n')[0]["output"] == "b\r\nc"
    assert read("a.csv", 'input,output\r\na,"b\r\nc"\r\n')[0]["output"] == "b\nc"


GOOD = LINES * 3


def zipped(name):
    with ZipFile(content := BytesIO(), "w") as archive:
        archive.writestr(name, CSV)
    return content.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.csv", "input,output\nOne, two,3\n", "line 2: the row has 3 .*header on line 1 has 2"),
        ("a.csv", "q,a\nOne, two,3\nb,c\nd,e\n", "line 2: the row has 3"),
        (
            "a.csv",
            f"Title\n{CSV}alone\n",
            r"line 6 \(row 5 in a spreadsheet\): the row has 1 field",
        ),
        ("a.csv", "input,output,note\nOne, two,3,\n", "line 2: the row has 4 field"),
        (
            "a.csv",
            f'{CSV}a,"open\nb,c\n',
            r"line 5 \(row 4 in a spreadsheet\): a quoted cell does not end",
        ),
        ("a.jsonl", f'{GOOD}{{"input": "a",\n{GOOD}', "line 7: not valid JSON"),
        ("a.jsonl", f'{GOOD}{{"input": "a'.replace("\n", "\r"), "line 7: not valid JSON"),
        ("a.jsonl", f'{GOOD}"text"\n', "line 7: .* is not a JSON object"),
        ("a.jsonl", f"{GOOD}{{'input': 1}}\n", "line 7: .*double quotes"),
        ("a.jsonl", GOOD.encode() + b'{"a": "caf\xe9"}', "line 7: not UTF-8; save the file"),
        ("a.json", f"[\n{GOOD}", "line 8: the array from line 1 is never closed"),
        ("a.txt", b"one\n\ncaf\xe9\n", "line 3: not UTF-8"),
        ("a.jsonl.gz", gzip.compress(GOOD.encode())[:-9], "truncated"),
        ("a.parquet", as_parquet(TABLE)[:-9], "not a complete Parquet file"),
        ("a.xlsx", workbook(A=SHEET)[:-99], "not a complete xlsx file"),
        ("a.xlsx", CSV.replace("input", "q"), "not a complete xlsx file"),
        ("a.zip", zipped("rows.csv"), r'a zip archive of \["rows.csv"\], and no Excel workbook'),
        ("a.xlsx", zipped("word/document.xml"), "a zip archive of"),
        ("a.zip", zipped("rows.csv")[:-9], "not a complete zip or xlsx file"),
        ("a.xls", b"\xd0\xcf\x11\xe0\xa1\xb1", "save it as plain xlsx"),
        ("a.jsonl.zst", pa.compress(b"{}", "zstd", asbytes=True), "only gzip"),
        ("a.csv", "<!DOCTYPE html>\n<html>", "a web page"),
        ("a.txt", "version https://git-lfs.github.com/spec/v1\n", "LFS pointer"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_a_broken_file_is_refused_at_its_line(read, name, content, words):
    with pytest.raises(JobError, match=f"^{name}.*{words}"):
        read(name, content)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"csv": {"encoding": "base64"}}, "base64 is not an encoding"),
        ({"csv": {"encoding": "utf-16"}}, "to utf-16-le"),
        ({"sheet": "B"}, r'\["A"\]'),
    ],
)
def test_an_option_that_names_nothing_is_refused(read, options, words):
    with pytest.raises(JobError, match=words):
        read("rows", CSV if "csv" in options else workbook(A=SHEET), **options)


def test_rows_know_the_line_on_which_they_begin(rows_of):
    def lines(name, content):
        return [row.line for row in rows_of(name, content)]

    assert lines("a.csv", f"Title\n\n{CSV}") == [4, 6]
    assert lines("a.json", json.dumps(TABLE, indent=1)) == [2, 6]
    assert lines("a.json", json.dumps(TABLE)) == [1, None]
    assert lines("a.xlsx", workbook(A=[[], *SHEET])) == [3, 4]
    assert lines("a.txt", " \n = A = \n\nb\u2028c\n") == [2, 4]


def test_words_and_numbers_stay_as_written(read):
    cells = [
        "NA",
        "N/A",
        "null",
        "None",
        "007",
        "42",
        "3.10",
        "12345678901234567",
        "2024-01-05",
        "",
    ]
    assert [
        r["output"] for r in read("a.csv", "input,output\n" + "".join(f"x,{c}\n" for c in cells))
    ] == cells
    numbers = ["1.10", "1e3", "-0", "12345678901234567890123"]
    assert [r["a"] for r in read("a.jsonl", "".join(f'{{"a": {n}}}\n' for n in numbers))] == numbers


def test_typed_parquet_cells_become_plain_text(read):
    columns = {
        "whole": pa.array([42, None]),
        "single": pa.array([0.1, math.nan], pa.float32()),
        "decimal": pa.array([Decimal("3.10"), None]),
        "day": pa.array([date(2024, 1, 5), None]),
        "moment": pa.array([datetime.fromisoformat("2024-01-05 06:07"), None], pa.timestamp("ns")),
        "label": pa.array(["a", None]).dictionary_encode(),
        "bytes": pa.array([b"ok", b"\xff"]),
    }
    first, second = read("a.parquet", as_parquet(pa.table(columns)))
    assert list(first.values()) == [
        "42",
        "0.1",
        "3.10",
        "2024-01-05",
        "2024-01-05 06:07:00",
        "a",
        "ok",
    ]
    assert list(second.values()) == [None] * 6 + [Unreadable("holds binary, which is not text")]


@pytest.mark.parametrize(
    ("value", "style", "shown"),
    [
        (42.0, "General", "42"),
        (0.1 + 0.2, "General", "0.3"),
        (7, "000", "007"),
        (3.1, "0.00", "3.10"),
        (0.125, "0%", "13%"),
        (-1234.5, "#,##0.00", "-1,234.50"),
        (date(2024, 1, 5), "dd/mm/yyyy", "2024-01-05"),
        (True, "General", "true"),
        (
            "=1+1",
            "General",
            Unreadable("is a formula with no stored result; open the file and save it"),
        ),
        ("#N/A", "General", Unreadable("holds the error #N/A")),
    ],
)
def test_a_spreadsheet_cell_is_read_as_it_is_shown(read, value, style, shown):
    def styled(book):
        book["A"]["B2"].number_format = style

    assert read("a.xlsx", workbook(styled, A=[SHEET[0], ["x", value]]))[0]["output"] == shown


@pytest.mark.parametrize("name", ["rows.csv", "rows.json", "rows.jsonl", "rows.parquet"])
def test_many_cells_of_several_lines_and_a_huge_one_arrive_whole(read, name):
    table = [{"input": f"Line one\nline {n}\n" * 9, "output": f'"{n}"\n'} for n in range(20_000)]
    table[12_345]["output"] = "long\n" * 600_000
    assert read(name, WRITERS[name](table)) == table


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl", "rows.parquet"])
def test_the_limit_on_the_size_of_a_row(read, name):
    def table(size):
        return [TABLE[1], {"input": "a" * (size // 2) + "\n", "output": "b" * (size // 2)}]

    assert len(read(name, WRITERS[name](table(MAX_ROW_SIZE - 99)))) == 2
    with pytest.raises(JobError, match=r"(line|row) [23]: the row is larger than 16 MiB"):
        read(name, WRITERS[name](table(MAX_ROW_SIZE + 2)))


@pytest.mark.parametrize(
    ("name", "start", "filler"),
    [
        ("a.txt", "", "a"),
        ("a.jsonl", '{"a": "', "a"),
        ("a.csv", 'input,output\na,"', "a" * 63 + "\n"),
        ("a.csv", "input,output\n", f'"{"a" * 60}\n",'),
        ("a.csv", "input,output\n", '"' * 9999 + '\n",'),
    ],
    ids=["text", "json", "csv", "csv of many cells", "csv of many quotes"],
)
def test_an_endless_row_is_refused_before_the_rest_is_read(read, name, start, filler):
    part = gzip.compress((filler * (MAX_ROW_SIZE // len(filler))).encode(), 1)
    with pytest.raises(JobError, match="larger than 16 MiB"):
        read(name, gzip.compress(start.encode()) + part * 4 + b"damage that is never reached")


def test_the_limit_on_nesting(read):
    def nested(depth):
        return f'{{"a": {"[" * (depth - 1)}1{"]" * (depth - 1)}, "b": "{"[{" * 99}"}}'

    assert len(read("a.jsonl", nested(MAX_DEPTH))) == 1
    for depth in (MAX_DEPTH + 1, 10**6):
        with pytest.raises(JobError, match="line 7: the row is nested more than 64 levels"):
            read("a.jsonl", GOOD + nested(depth))
    deep = {"a": "x"}
    for _ in range(MAX_DEPTH):
        deep = {"a": deep}
    with pytest.raises(JobError, match="nested more than 64 levels"):
        read("a.parquet", as_parquet([deep]))


def test_a_workbook_that_unpacks_to_too_much_is_refused(read, monkeypatch):
    monkeypatch.setattr(xlsx, "MAX_UNPACKED", 50_000)
    assert read("a.xlsx", workbook(A=SHEET)) == TABLE
    with pytest.raises(JobError, match="export it as CSV"):
        read("a.xlsx", workbook(A=[*SHEET, *[[str(n) * 30_000] for n in range(2)]]))
