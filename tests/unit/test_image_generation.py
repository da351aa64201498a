"""Both engines on rows with images, against transformers' own `generate` with pixel values."""

from functools import cache

import pytest
import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from support.engines import counting
from support.vision import FAMILIES, file_of, picture, save_vision_model
from tunewright_api.spec.generation import Generation
from tunewright_trainer.generation.causal import CachedCausalLM
from tunewright_trainer.generation.choice import engine_for, path_for
from tunewright_trainer.generation.continuous import Capacity, ContinuousBatchingEngine
from tunewright_trainer.generation.decoding import Decoding, Request
from tunewright_trainer.generation.fallback import FallbackEngine
from tunewright_trainer.generation.parity_check import against_flat_cache
from tunewright_trainer.generation.probabilities import ChoiceRequest, complete
from tunewright_trainer.models.images import Image
from tunewright_trainer.models.processor import Processor
from tunewright_trainer.models.vision import Vision

WIDE, LIKE_WIDE, TALL = (
    Image.of(file_of(picture(n, size))) for n, size in enumerate([(64, 48), (64, 48), (40, 90)])
)
SYSTEM = "Look at all of it and say so. "
ROWS = [
    (SYSTEM + "{} has how many of them", (WIDE,)),
    (SYSTEM + "{} has how many of them", (LIKE_WIDE,)),
    ("What is 2 and 3?", ()),
    (SYSTEM + "{} and {} add to", (WIDE, TALL)),
    (SYSTEM + "{} and {} add to", (WIDE, LIKE_WIDE)),
    (SYSTEM + "What is 1 and 1?", ()),
    ("{} {} are", (TALL, TALL)),
    (SYSTEM + "{} lacks what, do you think", (WIDE,)),
]
"""Some have the same images without being adjacent, and some like placeholders for others."""
TWO_WAY, LIMIT = ("gemma3", "gemma4"), 4
EACH = [pytest.param(each, marks=[pytest.mark.slow] * (each != "qwen3_vl")) for each in FAMILIES]


class Subject:
    def __init__(self, folder):
        self.plain, self.processor = AutoProcessor.from_pretrained(folder), Processor(folder, "it")
        self.model = AutoModelForImageTextToText.from_pretrained(folder)
        self.model.vision = Vision(self.model, self.processor, "fp32")
        self.decoding = Decoding(
            Generation(), self.plain.tokenizer, frozenset([383]), with_logprobs=True
        )
        self.generated = cache(self._generated)

    def given(self, text, images):
        text = text.format(*[self.processor.token] * len(images))
        shown = [[each.decoded() for each in images]] if images else None
        return self.plain(text=[text], images=shown, return_tensors="pt")

    def requests(self, rows=ROWS):
        return [
            Request(n, self.given(*row)["input_ids"][0].tolist(), LIMIT, images=row[1])
            for n, row in enumerate(rows)
        ]

    def _generated(self, row):
        how = {"output_logits": True, "return_dict_in_generate": True, "eos_token_id": 383}
        found = self.model.generate(**self.given(*row), max_new_tokens=LIMIT, **how)
        logprobs = torch.cat(found.logits).log_softmax(-1).max(-1)
        return logprobs.indices.tolist(), pytest.approx(logprobs.values.tolist(), abs=1e-3)

    def assert_as_plain(self, engine, rows=ROWS):
        engine.generate(asked := self.requests(rows))
        assert [(each.tokens, each.logprobs) for each in asked] == list(map(self.generated, rows))


@pytest.fixture(scope="module")
def subject(tmp_path_factory):
    return cache(lambda family: Subject(save_vision_model(tmp_path_factory.mktemp("m"), family)))


@pytest.mark.parametrize("family", EACH)
def test_each_engine_that_a_probe_allows_answers_as_plain_transformers(subject, family):
    it = subject(family)
    choice = path_for(it.model)
    assert choice.path == ("plain" if family in TWO_WAY else "continuous")
    assert ("see each other" in choice.reason) == (family in TWO_WAY)
    assert against_flat_cache(it.model.config) is None
    for path in {"plain", choice.path}:
        it.assert_as_plain(engine_for(it.model, it.decoding, path=path))
    assert it.generated(ROWS[0])[1].expected != it.generated(ROWS[1])[1]


@pytest.mark.slow
def test_two_way_attention_would_be_lost_without_the_probe(subject):
    it = subject("gemma3")
    with pytest.raises(AssertionError):
        it.assert_as_plain(engine_for(it.model, it.decoding, path="continuous"))


@pytest.mark.parametrize("kernel", [False, True])
def test_positions_follow_an_image_through_kept_split_and_evicted_prefixes(subject, kernel):
    it = subject("qwen3_vl")
    passes = CachedCausalLM(it.model, kernel=kernel)
    engine = ContinuousBatchingEngine(it.model, passes, it.decoding, Capacity(3, 130), frozen=True)
    for rows in (ROWS[3:4], ROWS[4:], ROWS):
        it.assert_as_plain(engine, rows)


def test_questions_about_one_image_compute_its_tower_and_its_prefix_once(subject):
    it, towers = subject("qwen3_vl"), []
    rows = [(f"{{}} number {n}", (image,)) for n in range(3) for image in (WIDE, LIKE_WIDE)]
    engine = engine_for(it.model, it.decoding, 2, frozen=True)
    hook = it.model.model.visual.register_forward_hook(lambda *_: towers.append(1))
    passes = counting(it.model)
    engine.generate(first := it.requests(rows[:4]))
    engine.generate(it.requests(rows[4:]))
    hook.remove()
    assert len(towers) == 2
    assert sum(passes) <= 2 * len(first[0].prompt) + 6 * LIMIT


@pytest.mark.slow
def test_a_prompt_that_ends_within_an_image_shares_none_of_it(subject):
    it = subject("llava")
    engine = engine_for(it.model, it.decoding)
    it.assert_as_plain(engine, [(SYSTEM + "{}", (WIDE,))] * 2 + ROWS[:1])


def test_the_check_that_a_gpu_makes_passes_with_images(subject):
    it = subject("qwen3_vl")
    choice = path_for(it.model)
    engine = FallbackEngine(it.model, it.decoding, choice, None)
    engine._trusted = False
    it.assert_as_plain(engine)
    assert engine.choice == choice


@pytest.mark.parametrize("path", ["plain", "continuous"])
@torch.no_grad()
def test_the_probabilities_of_choices_depend_on_the_image(subject, path):
    it, choices = subject("qwen3_vl"), {"a": [7], "b": [9]}
    asked = [
        ChoiceRequest(0, each.prompt, 1, images=each.images, choices=choices)
        for each in it.requests(ROWS[:2])
    ]
    complete(engine_for(it.model, it.decoding, path=path), asked)
    for request, row in zip(asked, ROWS, strict=False):
        wanted = it.model(**it.given(*row)).logits[0, -1, [7, 9]].softmax(0).tolist()
        assert [*request.probabilities.values()] == pytest.approx(wanted, abs=1e-4)
