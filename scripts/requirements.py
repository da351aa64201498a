"""Prints what some extras need, so that an image can install that before it copies any source.

The name `vllm` stands for the trainer as it is installed beside vLLM, which chooses the versions of
torch, transformers and their kin.
"""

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


def beside_vllm() -> Iterator[str]:
    its_own = ("torch", "transformers", "compressed-tensors", "gguf")
    yield from (each for each in needs(["trainer"]) if not each.startswith(its_own))
    pins = Path("constraints.txt").read_text(encoding="utf-8")
    yield from re.findall(r"^(?:ray|peft|pyarrow)==.*", pins, re.MULTILINE)


wanted = beside_vllm() if sys.argv[1:] == ["vllm"] else needs(sys.argv[1:])
print(*project["dependencies"], *wanted, sep="\n")
