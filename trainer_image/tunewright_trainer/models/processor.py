"""A vision-language model's own processor, which makes an image's pixels and its tokens."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from tunewright_trainer.errors import JobError
from tunewright_trainer.models.images import Image, UnusableImageError

if TYPE_CHECKING:
    import PIL.Image

Tensors = dict[str, torch.Tensor]

_TOKEN_TYPES = ("token_type_ids", "mm_token_type_ids")
_COUNTS = ("max_patches", "max_num_patches", "max_tiles")
_SAMPLE_SIZE = (224, 224)


class Processor:
    """It is given one image at a time, so that none is padded to the size of another."""

    def __init__(
        self, folder: Path, name: str, max_pixels: int | None = None, adapter: Path | None = None
    ) -> None:
        """`max_pixels` changes the processor's own settings, so an export scales as this does.
        An `adapter` brings its image processor, which is all that some trainers save with one."""
        from transformers import AutoImageProcessor, AutoProcessor

        try:
            self._own = AutoProcessor.from_pretrained(folder, trust_remote_code=False)
            if adapter:
                self._own.image_processor = AutoImageProcessor.from_pretrained(
                    adapter, trust_remote_code=False
                )
            self.token: str = str(self._own.image_token)
            """What a chat template writes for an image."""
        except Exception as error:  # transformers raises no narrower one
            cause = str(error).strip().partition("\n")[0][:200]
            message = f"{name} has no processor for images ({cause}). Use a vision-language model."
            raise JobError("ModelUnsupported", message) from error
        if max_pixels and not self._limit(max_pixels):
            message = f"{name} cannot scale images down to {max_pixels} pixels."
            raise JobError("SettingsInvalid", f"{message} Raise or remove data.images.maxPixels.")
        self._measured = lru_cache(4096)(self._measure)

    def placeholder(self, size: tuple[int, int]) -> str:
        """The text that takes the place of `token`, for an image of this width and height."""
        return self._measured(size)[0]

    def count(self, token: int, size: tuple[int, int]) -> int:
        """How often the placeholder has this token."""
        return self.placeholder(size).count(self._own.tokenizer.convert_ids_to_tokens(token))

    def pixel_count(self, size: tuple[int, int]) -> int:
        """What the tower is given for such an image, with its tiles and their padding."""
        return self._measured(size)[1]

    def pixels(self, image: Image) -> Tensors:
        """The model's arguments for one image."""
        return self._pixels(image.decoded())

    def blank_pixels(self) -> Tensors:
        return self._pixels(_blank(_SAMPLE_SIZE))

    @property
    def settings(self) -> str:
        """All that the pixels depend on, besides the image."""
        return str(self._own.image_processor.to_json_string())

    def token_types(self, ids: torch.Tensor) -> Tensors:
        """The arguments that tell the model which tokens are an image's, if it takes any."""
        return {
            name: torch.isin(ids, own.to(ids.device)).long() for name, own in self._typed.items()
        }

    def save(self, folder: Path) -> None:
        """It saves its tokenizer and chat template too, so save the trained ones afterwards."""
        self._own.save_pretrained(folder)

    def _process(self, image: "PIL.Image.Image", **more: Any) -> Any:
        try:
            return self._own(text=[self.token], images=[[image]], return_tensors="pt", **more)
        except (ValueError, RuntimeError, ZeroDivisionError) as error:
            raise UnusableImageError(f"is refused by the model's processor ({error})") from error

    def _pixels(self, image: "PIL.Image.Image") -> Tensors:
        of_text = ("input_ids", "attention_mask", *_TOKEN_TYPES)
        return {name: value for name, value in self._process(image).items() if name not in of_text}

    def _measure(self, size: tuple[int, int]) -> tuple[str, int]:
        found = self._process(_blank(size), return_text_replacement_offsets=True)
        frames = getattr(self._own.image_processor, "temporal_patch_size", None) or 1
        text = found["text_replacement_offsets"][0][0]["replacement"]
        return text, found["pixel_values"].numel() // (3 * frames)

    @cached_property
    def _typed(self) -> Tensors:
        found = self._process(_blank(_SAMPLE_SIZE))
        ids = found["input_ids"]
        return {name: ids[found[name] == 1].unique() for name in _TOKEN_TYPES if name in found}

    def _limit(self, max_pixels: int) -> bool:
        """Lowers whichever setting the processor has, to the most that keeps large images within
        the limit. Their tiles and padding count, since those are what the tower computes."""
        side, settings = math.isqrt(max_pixels), self._own.image_processor
        sizes = (2 * side, 2 * side), (6 * side, side)

        def exceeds() -> bool:
            return any(self._measure(each)[1] > max_pixels for each in sizes)

        def exceeds_at(value: int) -> bool:
            set_to(value)
            try:
                return exceeds()
            except UnusableImageError:  # the value is too low
                return False

        set_to, values = _size_setting(settings, max_pixels)
        if values and exceeds_at(values[-1]):
            set_to(values[max(bisect_left(values, True, key=exceeds_at) - 1, 0)])
        try:
            return not exceeds()
        except UnusableImageError:
            return False


def has_processor(folder: Path) -> bool:
    return any(folder.glob("*processor_config.json"))


def of_the_adapter(adapter: Path, base: Path) -> Processor | None:
    """If it makes other pixels than the base's. A job with images finds any fault in either."""
    with suppress(JobError):
        if has_processor(adapter):
            own = Processor(base, base.name, adapter=adapter)
            return own if own.settings != Processor(base, base.name).settings else None
    return None


@lru_cache(2)
def processor_of(
    folder: Path, name: str, max_pixels: int | None, adapter: Path | None = None
) -> Processor:
    return Processor(folder, name, max_pixels, adapter)


def _size_setting(settings: Any, max_pixels: int) -> tuple[Callable[[int], None], Sequence[int]]:
    """How to set what bounds the size of an image, and its values up to the present one."""
    for name in _COUNTS:
        if present := getattr(settings, name, None):
            return partial(setattr, settings, name), range(1, present + 1)
    if present := getattr(settings, "max_soft_tokens", None):
        return partial(setattr, settings, "max_soft_tokens"), [present >> n for n in (3, 2, 1, 0)]
    size = getattr(settings, "size", None)
    most, least = (getattr(size, name, None) for name in ("longest_edge", "shortest_edge"))

    def set_to(value: int) -> None:
        settings.size.longest_edge, settings.size.shortest_edge = value, least and min(least, value)

    # Beside a `shortest_edge`, both count pixels, in spite of their names.
    return set_to, range(1, min(most or 0, max_pixels if least else math.isqrt(max_pixels)) + 1)


def _blank(size: tuple[int, int]) -> "PIL.Image.Image":
    import PIL.Image

    return PIL.Image.new("RGB", size, "white")
