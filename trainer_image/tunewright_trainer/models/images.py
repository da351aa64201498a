"""An image as a row holds it, and the one way from its file's bytes to its pixels."""

import hashlib
import math
import re
import warnings
from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass, field
from io import BytesIO
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import PIL.Image

LABEL = re.compile(r"(\[image [0-9a-f]{32}\])")
MAX_BYTES = 50 * 2**20
MAX_PIXELS = 64_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP")
"""Pillow has more, of which some start other programs."""
_PHOTOMETRIC = 262
"""The tag by which a TIFF says that 0 is white."""


class UnusableImageError(ValueError):
    """What is wrong with an image, as the end of a sentence that begins with its name."""


@dataclass(frozen=True, slots=True)
class Image:
    """It holds no pixels, so that any number of them take no memory."""

    digest: str
    """Of its pixels, so it is the same whatever the file's name, format and metadata."""
    size: tuple[int, int]
    """Its width and height when it is upright."""
    read: Callable[[], bytes] = field(compare=False, repr=False)
    """Gives its file. It can be pickled."""

    @classmethod
    def of(cls, file: bytes, read: Callable[[], bytes] | None = None) -> Self:
        """Without `read`, it keeps the file."""
        pixels = decode(file)
        digest = hashlib.sha256(repr(pixels.size).encode())
        digest.update(pixels.tobytes())
        return cls(digest.hexdigest()[:32], pixels.size, read or file.__bytes__)

    @property
    def label(self) -> str:
        """Stands for it in a message, so rows that differ in their images differ in their text."""
        return f"[image {self.digest}]"

    def decoded(self) -> "PIL.Image.Image":
        return decode(self.read())

    def data_url(self, max_pixels: int | None, *, small: bool = False) -> str:
        """Encoded anew, so that it is upright, on white, and without its file's metadata."""
        pixels, sink = decode(file := self.read()), BytesIO()
        if max_pixels and (scale := math.sqrt(max_pixels / math.prod(self.size))) < 1:
            pixels.thumbnail((max(1, pixels.width * scale), max(1, pixels.height * scale)))
        pixels.info.clear()
        kind = "jpeg" if small or file.startswith(b"\xff\xd8") else "png"
        pixels.save(sink, kind, quality=75 if small else 95)
        return f"data:image/{kind};base64,{b64encode(sink.getvalue()).decode()}"


def ensure_small(size: int) -> None:
    if size > MAX_BYTES:
        raise UnusableImageError(f"is larger than {MAX_BYTES >> 20} MiB")


def decode(file: bytes) -> "PIL.Image.Image":
    """Upright, in RGB, and on white where it is transparent."""
    import PIL.Image
    import PIL.ImageOps

    ensure_small(len(file))
    warnings.filterwarnings("ignore", module="PIL")  # `catch_warnings` is not safe on threads
    too_large = UnusableImageError(f"has more than {MAX_PIXELS:,} pixels")
    try:
        image = PIL.Image.open(BytesIO(file), formats=FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise too_large
        # A JPEG's further frames are previews and gain maps.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            raise UnusableImageError("has several pages or frames; give a file for each")
        PIL.ImageOps.exif_transpose(image, in_place=True)
        return _in_rgb(image)
    except UnusableImageError:
        raise
    except PIL.Image.DecompressionBombError:
        raise too_large from None
    except PIL.UnidentifiedImageError:
        raise UnusableImageError("is no JPEG, PNG, WebP, TIFF, GIF or BMP") from None
    except Exception as error:  # each of Pillow's decoders has errors of its own
        raise UnusableImageError(f"is damaged ({error})") from error


def _in_rgb(image: "PIL.Image.Image") -> "PIL.Image.Image":
    import PIL.Image

    if image.mode[0] in "IF":  # `convert` would clip what is above 255
        image = PIL.Image.fromarray(_in_eight_bits(image))
    if image.has_transparency_data:
        paper = PIL.Image.new("RGBA", image.size, "white")
        image = PIL.Image.alpha_composite(paper, image.convert("RGBA"))
    return image.convert("RGB")


def _in_eight_bits(image: "PIL.Image.Image") -> NDArray[np.uint8]:
    """Where it would come out nearly black, as 12 bits in a file of 16 do, only its owner knows
    which values matter."""
    values = np.nan_to_num(np.asarray(image, np.float32))
    low, top = float(values.min()), float(values.max())
    white = 65535 if "16" in image.mode else next((n for n in (1, 255, 65535) if top <= n), top)
    if low < -white / 16 or 0 < top < white / 16:
        raise UnusableImageError(
            f"has values from {low:g} to {top:g}, which do not say what is black and white; "
            "convert it to 8 bits"
        )
    if getattr(image, "tag_v2", {}).get(_PHOTOMETRIC) == 0:  # Pillow inverts only 8 bits
        values = white - values
    return np.asarray((values * (255 / white)).clip(0, 255).round(), np.uint8)
