"""An image's way from its file to the language model, against plain transformers."""

import pickle

import numpy as np
import PIL.Image
import pytest
import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from support.vision import FAMILIES, file_of, picture, save_vision_model
from tunewright_trainer.errors import JobError
from tunewright_trainer.models.image_encoder import encode, feature_arguments, positions_of
from tunewright_trainer.models.images import MAX_BYTES, Image, UnusableImageError, decode
from tunewright_trainer.models.processor import Processor


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_features_that_are_made_apart_give_the_logits_of_plain_transformers(tmp_path, family):
    folder = save_vision_model(tmp_path, family)
    plain, ours = AutoProcessor.from_pretrained(folder), Processor(folder, family)
    model = AutoModelForImageTextToText.from_pretrained(folder)
    pictures = [picture(0, (64, 48)), picture(1, (40, 90))]
    text = "Add {} and {}. It is so"
    given = plain(text=text.format(ours.token, ours.token), images=[pictures], return_tensors="pt")
    wanted = model(**given).logits

    def logits(shown):
        images = [Image.of(file_of(each)) for each in shown]
        expanded = text.format(*(ours.placeholder(each.size) for each in images))
        ids = plain.tokenizer(expanded, return_tensors="pt")["input_ids"]
        features = [encode(model, ours.pixels(each)) for each in images]
        types = ours.token_types(ids)
        positions = positions_of(model, ids, types, features)
        return model(ids, position_ids=positions, **types, **feature_arguments(features)).logits

    torch.testing.assert_close(logits(pictures), wanted, atol=1e-4, rtol=1e-4)
    assert (logits([picture(2), pictures[1]]) - wanted)[0, -1].abs().max() > 1e-2


@pytest.mark.parametrize(
    ("family", "max_pixels", "numbers_per_pixel"),
    [("qwen3_vl", 2048, 6), ("gemma4", 5000, 3), ("mistral3", 2500, 3), ("idefics3", 3000, 3)],
)
def test_the_saved_processor_scales_as_training_does(
    tmp_path, family, max_pixels, numbers_per_pixel
):
    ours = Processor(save_vision_model(tmp_path / "base", family), family, max_pixels)
    ours.save(tmp_path / "export")
    large = picture(size=(300, 280))
    served, unlimited = (
        AutoProcessor.from_pretrained(tmp_path / name)(
            text=ours.token, images=[[large]], return_tensors="pt"
        )["pixel_values"]
        for name in ("export", "base")
    )
    assert torch.equal(ours.pixels(Image.of(file_of(large)))["pixel_values"], served)
    assert max_pixels / 3 < served.numel() / numbers_per_pixel <= max_pixels
    assert unlimited.numel() / numbers_per_pixel > max_pixels


def test_a_processor_of_one_size_takes_no_lower_limit(tmp_path):
    folder = save_vision_model(tmp_path, "llava")
    Processor(folder, "it", 32 * 32)
    with pytest.raises(JobError, match="cannot scale images down to 1000 pixels"):
        Processor(folder, "it", 1000)


def test_a_photo_is_upright_and_has_the_digest_of_its_pixels():
    upright = picture()
    (exif := PIL.Image.Exif())[0x0112] = 6
    turned = upright.transpose(PIL.Image.Transpose.ROTATE_90)
    images = [Image.of(file_of(turned, kind, exif=exif)) for kind in ("PNG", "TIFF")]
    images.append(pickle.loads(pickle.dumps(Image.of(file_of(upright, "WEBP", lossless=True)))))
    assert all(each.decoded().tobytes() == upright.tobytes() for each in images)
    assert len({*images}) == 1
    assert Image.of(file_of(picture(1))) not in images


@pytest.mark.parametrize(
    ("image", "kind", "colour"),
    [
        (PIL.Image.new("RGBA", (2, 2), (0, 0, 0, 0)), "PNG", (255, 255, 255)),
        (PIL.Image.new("LA", (2, 2), (0, 128)), "PNG", (127, 127, 127)),
        (PIL.Image.new("CMYK", (2, 2), (255, 0, 0, 0)), "TIFF", (0, 255, 255)),
        (PIL.Image.new("1", (2, 2), 1), "TIFF", (255, 255, 255)),
        (PIL.Image.fromarray(np.full((2, 2), 257 * 100, np.uint16)), "PNG", (100, 100, 100)),
        (PIL.Image.fromarray(np.full((2, 2), 0.2, np.float32)), "TIFF", (51, 51, 51)),
    ],
)
def test_every_colour_mode_becomes_rgb_on_white(image, kind, colour):
    assert decode(file_of(image, kind)).getpixel((0, 0)) == colour


def grey(value, dtype):
    return PIL.Image.fromarray(np.array([[0, value]], dtype))


def test_a_tiff_of_16_bits_may_say_that_zero_is_white():
    file = file_of(grey(257 * 100, np.uint16), "TIFF", tiffinfo={262: 0})
    assert np.asarray(decode(file))[0, :, 0].tolist() == [255, 155]


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda: file_of(picture(), "JPEG")[:700], "is damaged"),
        (lambda: file_of(picture(), "EPS"), "is no JPEG"),
        (lambda: bytes(MAX_BYTES + 1), "larger than 50 MiB"),
        (lambda: file_of(PIL.Image.new("1", (9000, 9000)))[:200], "more than 64,000,000 pixels"),
        (lambda: file_of(picture(), "TIFF", save_all=True, append_images=[picture(1)]), "pages"),
        (lambda: file_of(grey(4095, np.uint16)), "values from 0 to 4095, .* convert it to 8 bits"),
        (lambda: file_of(grey(1.001, np.float32), "TIFF"), "values from 0 to 1.001"),
        (lambda: file_of(grey(-30, np.float32), "TIFF"), "values from -30 to 0"),
    ],
)
def test_an_unusable_file_is_named(make, problem):
    with pytest.raises(UnusableImageError, match=problem):
        decode(make())
