"""Finds the images in a cell: the image parts of messages, or what a column of images holds."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from tunewright_api.base import Json
from tunewright_trainer.data.formats.cells import UnusableRowError
from tunewright_trainer.data.formats.json_values import nested
from tunewright_trainer.data.formats.providers.parts import without_nulls
from tunewright_trainer.data.readers.rows import Unreadable
from tunewright_trainer.data.sources.files import IMAGE_SUFFIX

IMAGE_COLUMNS = ("image", "images")
PASSED_ON = "\0images"
"""The template argument with the parts that an endpoint gets as they are, by their labels."""
_TYPES = ("image", "image_url", "input_image")
_OF_GEMINI = ("inlineData", "inline_data", "fileData", "file_data")
_ENCODED = ("bytes", "data", "base64")
_WITHIN = (
    *(*_ENCODED, *_OF_GEMINI, "image_url", "source", "image", "s3Location"),
    *("url", "uri", "fileUri", "file_uri", "path", "value"),
)
"""The keys that lead to an image, with every provider. The first that is set counts."""
_DEPTH = 12
_LABEL = re.compile(r"(\[image [0-9a-f]+\])")
_BASE64 = re.compile("(/9j/|iVBORw0KGgo|UklGR|R0lGOD)[^.]{40}")
"""How a JPEG, a PNG, a WebP and a GIF begin."""
_MAGIC = re.compile(rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|GIF8|II\*\0|MM\0\*|BM", re.DOTALL)
_QUOTED = re.compile(r"""(["'])(.+?)\1""")
_AFTER_A_NAME = re.compile(rf"({IMAGE_SUFFIX})\s*[,;|\n]\s*", re.IGNORECASE)
_NAMES_AN_IMAGE = re.compile(
    rf"data:(image/|;)|.{{0,2048}}{IMAGE_SUFFIX}([?#]\S{{0,4096}})?$", re.IGNORECASE
)


class Reference(NamedTuple):
    """An image as a row gives it."""

    source: str | bytes
    """A path, a URL or its file. It is empty for a part that stands for an image of the column."""
    detail: str | None = None
    number: str = ""
    """Which of the column's images, if the part says."""

    @property
    def is_surely_one(self) -> bool:
        source = self.source
        return bool(
            _MAGIC.match(source) if isinstance(source, bytes) else _NAMES_AN_IMAGE.match(source)
        )


def in_column(cell: Any) -> list[Reference]:
    """A table has a list as JSON, as Python prints it, or as names with separators between."""
    has_paths = type(cell) is str and re.search(
        r"\\[bfnrt]", cell.replace("\\\\", "")
    )  # no escapes
    if isinstance(found := nested(cell), list) and not has_paths:
        names = cell if isinstance(cell, list) else found
    elif not isinstance(cell, str) or isinstance(found, dict):
        names = [found]
    elif (text := cell.strip()).startswith("[") and text.endswith("]"):
        names = [name for _, name in _QUOTED.findall(text)] or _separated(text[1:-1].strip())
    else:
        names = _separated(text)
    return [Reference(source) for each in names if (source := _source(each))]


def labelled(cell: Any, label_of: Callable[[Reference], str]) -> Any:
    """A cell of messages or a request, with a text part in the place of each image part."""
    found = _labelled(parsed := nested(cell), label_of, _DEPTH, are_parts=False)
    return cell if found == parsed else found


def content_parts(text: str, parts: dict[str, Json]) -> str | list[Json]:
    """The reverse, for one message. `parts` are by their labels."""
    pieces = list(filter(None, _LABEL.split(text))) if parts else []
    if parts.keys().isdisjoint(pieces):
        return text
    return [parts.get(each) or {"type": "text", "text": each} for each in pieces]


def _separated(text: str) -> list[str]:
    names = _AFTER_A_NAME.sub("\\1\0", text).strip("\0").split("\0")
    return names if all(map(_NAMES_AN_IMAGE.match, names)) else [text]


def _labelled(value: Any, label: Callable[[Reference], str], depth: int, are_parts: bool) -> Any:
    if isinstance(value, list) and depth:
        return [_labelled(each, label, depth - 1, are_parts) for each in value]
    if not (isinstance(value, dict) and depth):
        return value
    if are_parts and _is_an_image(part := without_nulls(value)):
        inner = part["image_url"] if isinstance(part.get("image_url"), dict) else part
        found = Reference(_source(part), inner.get("detail"), str(part.get("index", "")))
        return {"type": "text", "text": label(found)}
    if "role" in value and type(value.get("content")) is str and value.get("images"):  # Ollama's
        said = "".join(map(label, in_column(value["images"]))) + value["content"]
        return value | {"content": said, "images": None}
    has_parts = are_parts or not value.keys().isdisjoint(("role", "from", "parts"))
    return {
        key: _labelled(each, label, depth - 1, has_parts and key in ("content", "parts", "value"))
        for key, each in value.items()
    }


def _is_an_image(part: Json) -> bool:
    if "type" in part:
        return part["type"] in _TYPES
    blob = next((part[key] for key in _OF_GEMINI if isinstance(part.get(key), dict)), None)
    if blob is None:
        return "image" in part and "text" not in part
    return str(blob.get("mimeType") or blob.get("mime_type") or "image").startswith("image")


def _source(value: Any, depth: int = _DEPTH) -> str | bytes:
    match value:
        case bytes(content) | Unreadable(content=bytes(content)):
            return content
        case str():
            return f"data:;base64,{value}" if _BASE64.match(value) else value.strip()
        case dict() if depth and (key := next(filter(value.get, _WITHIN), None)):
            if key in _ENCODED and isinstance(value[key], str):
                return f"data:{value.get('media_type') or ''};base64,{value[key]}"
            return _source(value[key], depth - 1)
        case dict() if value.get("file_id"):
            raise UnusableRowError("an image is a provider's file_id; give its path or its URL")
        case dict() if not without_nulls(value) or "type" in value:
            return ""
        case Unreadable(reason):
            raise UnusableRowError(f"the cell of its images {reason}")
    if value is None or value != value:  # what pandas writes for none
        return ""
    raise UnusableRowError("an image is neither a path, a URL nor bytes")
