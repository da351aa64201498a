"""Kubernetes labels. A bad one would otherwise show only when a pod is refused."""

import re
from typing import Annotated

from pydantic import Field

from tunewright_api.rules import Rule, matches
from tunewright_api.uris import DNS_NAME

_KEY = f"({DNS_NAME}/)?[a-zA-Z0-9]([-._a-zA-Z0-9]{{0,61}}[a-zA-Z0-9])?"

LabelValue = Annotated[
    str,
    Field(max_length=63),
    matches(
        "([a-zA-Z0-9]([-._a-zA-Z0-9]*[a-zA-Z0-9])?)?",
        "a label value must be letters and digits, with '-', '_' or '.' between them",
    ),
]
Labels = Annotated[
    dict[str, LabelValue],
    Field(max_length=64),
    Rule(
        f"self.all(key, key.matches(r'^{_KEY}$'))",
        lambda labels: all(re.fullmatch(_KEY, key) for key in labels),
        "a label's key is a name with an optional prefix, such as pool or example.com/team",
    ),
]
