"""Our fields for the settings of other trainers, as the tables of docs/porting.md have them."""

import json
import re
from functools import cache
from importlib.resources import files

FILE_NAME = "porting.json"


def table_of(page: str) -> dict[str, tuple[list[str], str]]:
    """By each setting of theirs: our fields, and the page's note."""
    table: dict[str, tuple[list[str], str]] = {}
    for row in re.findall(r"(?m)^\| (`.*)\|$", page):
        theirs, ours, note = row.split("|")
        plain = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", note).replace("`", "").strip()
        names, fields = (re.findall("`(.+?)`", each) for each in (theirs, ours))
        for number, name in enumerate(names):
            own = [fields[number]] if len(fields) == len(names) > 2 else fields
            table.setdefault(_key(name), (own, plain))
    return table


def ported(name: str) -> tuple[list[str], str] | None:
    """In snake_case or camelCase. There are no fields for a setting that we lack or never need."""
    found = _table().get(_key(name))
    return (found[0], found[1]) if found else None


@cache
def _table() -> dict[str, tuple[list[str], str]]:
    return dict(json.loads((files(__package__) / FILE_NAME).read_bytes()))


def _key(name: str) -> str:
    return re.sub("[-_]", "", name).lower()
