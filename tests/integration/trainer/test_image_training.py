"""Training on rows with images, against plain transformers with pixels."""

from functools import cache

import pytest

from support.image_training import applied_with_images, assert_as_plain, examples, image_task
from support.vision import FAMILIES, save_vision_model


@pytest.fixture(scope="module")
def model_of(tmp_path_factory):
    return cache(lambda family: save_vision_model(tmp_path_factory.mktemp(family), family))


@pytest.mark.slow
@pytest.mark.parametrize("train_vision", [False, True])
@pytest.mark.parametrize("method", ["lora", "full"])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_gradient_is_that_of_plain_transformers(
    tmp_path, model_of, family, method, train_vision
):
    task = image_task(tmp_path, model := model_of(family), method, train_vision)
    steps = applied_with_images(task, examples(model))
    assert_as_plain(task, steps)
