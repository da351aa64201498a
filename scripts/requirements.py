"""Prints what some extras need, so that an image can install that before it copies any source."""

import re
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]


def needs(extras: list[str]) -> Iterator[str]:
    for each in (each for name in extras for each in project["optional-dependencies"][name]):
        ours = re.fullmatch(r"tunewright\[(.+)]", each)
        yield from needs(ours[1].split(",")) if ours else [each]


print(*project["dependencies"], *needs(sys.argv[1:]), sep="\n")
