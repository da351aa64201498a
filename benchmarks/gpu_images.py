"""The contenders of `gpu.py` for images. Three epochs count, but for the first step."""

import json
from functools import partial
from pathlib import Path
from typing import Any, cast

import torch
import transformers as tf

import image_contenders
from tunewright_api.base import Json
from tunewright_trainer.training.task import TrainingTask
from turns import Turn, now

PROOF, TOLERANCE = "the mean loss", 0.03

_TOKENS = {"image": "<|image_pad|>", "video": "<|video_pad|>"}
_TOKENS |= {name: f"<|{name}|>" for name in ("vision_start", "vision_end")}
_TEMPLATE = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' }}{% if m.content is string %}"
    "{{ m.content }}{% else %}{% for part in m.content %}{{ part.text if part.type == 'text' else "
    "'<|vision_start|><|image_pad|><|vision_end|>' }}{% endfor %}{% endif %}{{ '<|im_end|>\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
_TEXT = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers")
_TOWER = ("hidden_size", "intermediate_size", "depth", "deepstack_visual_indexes")
SHAPES = {
    "Qwen3-VL-2B": ((151936, 2048, 6144, 28), (1024, 4096, 24, [5, 11, 17])),
    "tiny": ((49160, 64, 128, 2), (64, 128, 2, [0])),
}


def peers() -> dict[str, tuple[str, Json]]:
    return {f"TRL, micro-batch {n}": ("trl", {"micro_batch": n}) for n in (8, 32)}


def task_in(scratch: Path, shape: str, tokenizer: str, size: int, steps: int) -> TrainingTask:
    words = tf.AutoTokenizer.from_pretrained(tokenizer, chat_template=_TEMPLATE)
    words.add_tokens(list(_TOKENS.values()), special_tokens=True)
    pixels = tf.Qwen2VLImageProcessor(patch_size=16)
    processor = tf.Qwen3VLProcessor(pixels, words, tf.Qwen3VLVideoProcessor(), _TEMPLATE)
    processor.save_pretrained(folder := scratch / "model")
    text, tower = json.loads(json.dumps(SHAPES[shape]))
    config = tf.AutoConfig.for_model(
        "qwen3_vl",
        text_config=dict(zip(_TEXT, text, strict=True), num_attention_heads=16)
        | {"num_key_value_heads": 8, "eos_token_id": words.eos_token_id},
        vision_config=dict(zip(_TOWER, tower, strict=True), out_hidden_size=text[1]),
        **{f"{name}_token_id": words.convert_tokens_to_ids(each) for name, each in _TOKENS.items()},
    )
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = tf.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder)
    del model
    torch.cuda.empty_cache()
    return image_contenders.receipts_task(str(folder), scratch, size * steps, size, "bf16", 2**18)


class Laps:
    """Takes the place of a `Turn`. Our loop also reports after its last step."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._times, self._losses = device, list[float](), list[float]()

    def end(self, loss: float = 0) -> None:
        self._times.append(now(self._device))
        self._losses.append(loss)

    def figures(self, task: TrainingTask) -> dict[str, float]:
        steps = 3 * task.data.summary.train_rows // (size := task.training.batch_size)
        return {
            "rate": (steps - 1) * size / (self._times[steps] - self._times[1]),
            "warm_up": self._times[1] - self._times[0],
            "proof": sum(self._losses[1 : steps + 1]) / steps,
        }


def _timed(way: Any, task: TrainingTask, *given: Any, **settings: Any) -> dict[str, float]:
    laps = Laps(device := given[-1])
    way(task, device, cast(Turn, laps), **settings)
    return laps.figures(task)


ours, trl = partial(_timed, image_contenders.tunewright), partial(_timed, image_contenders.trl)
