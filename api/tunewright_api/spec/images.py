"""Where the images that rows name may come from, and how large a model sees them."""

from typing import Annotated

from pydantic import Field

from tunewright_api.base import Section
from tunewright_api.rules import matches
from tunewright_api.uris import FolderUri

Host = Annotated[
    str,
    Field(max_length=260),
    matches(
        "([*][.])?[-_a-zA-Z0-9]+([.][-_a-zA-Z0-9]+)*(:[0-9]{1,5})?",
        "write only a host, such as cdn.example.com, *.example.com or images.internal:8443",
    ),
]


class Images(Section):
    root: FolderUri | None = None
    """The folder that the paths in rows start from. No file outside it is read. Unset: the folder
    of each data file."""
    allow_hosts: Annotated[list[Host], Field(max_length=16)] = []
    """The hosts that images are fetched from, over https and with no login. *.example.com stands
    for its subdomains. A row with any other URL is dropped."""
    max_pixels: Annotated[int, Field(ge=1024, le=2**26)] | None = None
    """Larger images are scaled down, also by the exported processor. Unset: the limit that the
    model's processor has."""
