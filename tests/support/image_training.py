"""Rows with images as a model's own processor writes them, and plain transformers' loss on them."""

from dataclasses import replace
from functools import cache, partial

import torch
from transformers import AutoProcessor

from support.objective import applied, assert_as_stock, task_for
from support.vision import file_of, picture
from tunewright_trainer.data.examples import Example, TokenSequence, sequences_of
from tunewright_trainer.models.images import Image
from tunewright_trainer.training.images import attach_vision

WIDE, LIKE_WIDE, TALL, SMALL = (
    Image.of(file_of(picture(n, size)))
    for n, size in enumerate([(64, 48), (64, 48), (40, 90), (32, 32)])
)
_SYSTEM = "Look at all of it and say so. "
ROWS = [
    (_SYSTEM + "{} and {} add to", " 7 or 8", (WIDE, TALL)),
    (_SYSTEM + "{} has", " 1 2 3", (WIDE,)),
    (_SYSTEM + "{} has", " 4", (LIKE_WIDE,)),
    ("What is 2 and 3?", " It is 5", ()),
    (_SYSTEM + "{} lacks", " 9 9", (WIDE,)),
    (_SYSTEM + "{} and no {}", " 6", (WIDE, TALL)),
    ("{} is", " 0", (SMALL,)),
    (_SYSTEM + "What is 1 and 1?", " 2", ()),
]
"""Some begin with the same images, and some with like placeholders for other images."""


@cache
def plain_processor(folder):
    return AutoProcessor.from_pretrained(folder)


def sequence(folder, prompt, answer, images):
    processor = plain_processor(folder)
    text, shown = prompt.format(*[processor.image_token] * len(images)), _shown(images)
    ids = processor(text=[text], images=shown, return_tensors="pt")["input_ids"][0].tolist()
    targets = processor.tokenizer.encode(answer, add_special_tokens=False)
    return TokenSequence(ids + targets, [False] * len(ids) + [True] * len(targets), images=images)


def examples(folder, rows=ROWS):
    return [Example([sequence(folder, *row)]) for row in rows]


def plain_logprobs(folder, model, row):
    """Of its supervised tokens, from pixels, and with the positions that the model works out."""
    processor, ids = plain_processor(folder), torch.tensor([row.input_ids], device=model.device)
    given = {}
    if row.images:
        text = [" ".join([processor.image_token] * len(row.images))]
        given = dict(processor(text=text, images=_shown(row.images), return_tensors="pt"))
        del given["input_ids"], given["attention_mask"]
        for name in [each for each in given if each.endswith("token_type_ids")]:
            given[name] = torch.tensor(processor.create_mm_token_type_ids(ids.tolist()))
    given = {name: value.to(model.device) for name, value in given.items()}
    logits = model(input_ids=ids, **given).logits[0, :-1].float()
    return logits.log_softmax(-1).gather(1, ids[0, 1:, None])[row.supervised[1:], 0]


def plain_sft(folder, model, rows):
    each = [plain_logprobs(folder, model, row) for row in sequences_of(rows)]
    return {"loss": -torch.cat(each).mean()}


def with_images(rows, folder, count=5):
    """All but every fourth row get one of `count` files."""
    folder.mkdir(exist_ok=True)
    for n in range(count):
        picture(n, (40 + 8 * (n % 3), 48)).save(folder / f"{n}.png")
    return [row | ({"images": [f"{n % count}.png"]} if n % 4 else {}) for n, row in enumerate(rows)]


def image_task(folder, model, method="lora", train_vision=False, **compute):
    task = task_for(folder, model, method, **compute)
    data = task.data.replace(prompts=task.data.prompts.replace(has_images=True))
    return replace(task, data=data, training=task.training.replace(train_vision=train_vision))


def applied_with_images(task, rows, device="cpu"):
    torch.backends.cudnn.allow_tf32 = False  # or a GPU would round the patches' convolution
    return applied(task, partial(attach_vision, task), device, rows)[0]


def assert_as_plain(task, steps, loss=plain_sft):
    """These models' gradients reach 50, which a weight's move gives away only to 1e-4."""
    assert_as_stock(task, steps, partial(loss, task.model_folder), rel=1e-5, atol=2e-4)


def _shown(images):
    return [[each.decoded() for each in images]] if images else None
