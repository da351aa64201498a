"""Kubernetes labels. A bad one would otherwise show only when a pod is refused."""

from typing import Annotated

from pydantic import Field

from tunewright_api.rules import matches

LabelValue = Annotated[
    str,
    Field(max_length=63),
    matches(
        "([a-zA-Z0-9]([-._a-zA-Z0-9]*[a-zA-Z0-9])?)?",
        "a label's value takes letters and digits, with '-', '_' or '.' between them",
    ),
]
Labels = Annotated[dict[str, LabelValue], Field(max_length=64)]
