"""Three epochs of LoRA on the recipe's receipts, by our loop and by TRL: the same rows, pixels,
start, optimizer and loss."""

import csv
import runpy
from pathlib import Path
from typing import Any

import datasets
import torch
import transformers

from contenders import task_of, trainer_settings, tunewright
from tunewright_trainer.models.loading import load_model
from tunewright_trainer.models.processor import Processor
from tunewright_trainer.models.tensors import DTYPES
from tunewright_trainer.training.model import make_trainable
from tunewright_trainer.training.schedule import Schedule
from tunewright_trainer.training.task import TrainingTask
from turns import Turn

__all__ = ["tunewright"]

RECEIPTS = str(Path(__file__).parents[1] / "examples/recipes/make_receipts.py")


def receipts_task(
    model: str, scratch: Path, images: int, batch_size: int, precision: str, max_pixels: int
) -> TrainingTask:
    table = runpy.run_path(RECEIPTS)["make_receipts"](scratch, images)
    spec = {
        "model": {"uri" if model.startswith("/") else "name": model},
        "data": {
            "train": {"uri": str(table)},
            "columns": {"prompt": "Question", "completion": "Answer", "images": "Scan"},
            "images": {"maxPixels": max_pixels},
            "evalFraction": 0,
        },
        "training": {"batchSize": batch_size, "epochs": 3, "scheduler": "constant"},
    }
    return task_of(spec, scratch, precision)


def limited_processor(model: Path, max_pixels: int | None, scratch: Path) -> Any:
    Processor(model, "it", max_pixels).save(scratch / "processor")
    return transformers.AutoProcessor.from_pretrained(scratch / "processor")


def trl(task: TrainingTask, device: torch.device, turn: Turn, micro_batch: int) -> None:
    """The tower is frozen, and takes no gradient."""
    from trl import SFTConfig, SFTTrainer  # type: ignore[attr-defined]

    class Turns(transformers.TrainerCallback):
        def on_train_begin(self, *_: Any, **__: Any) -> None:
            turn.end()

        def on_log(self, *_: Any, **details: Any) -> None:
            if "loss" in details["logs"]:  # the closing line has none
                turn.end(loss=details["logs"]["loss"])

    scratch = Path(task.directory.root.path).parent
    with (scratch / "rows.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    steps = [positions for _, positions in Schedule(task.training, len(rows)).batches(after=0)]
    data = datasets.Dataset.from_list(
        [
            {
                "image": str(scratch / rows[n]["Scan"]),
                "prompt": [{"role": "user", "content": rows[n]["Question"]}],
                "completion": [{"role": "assistant", "content": rows[n]["Answer"]}],
            }
            for positions in steps
            for n in positions
        ]
    ).cast_column("image", datasets.Image())
    settings = trainer_settings(task, device, micro_batch, len(steps))
    base = load_model(task.model_folder, task.source.name, DTYPES[task.precision], device)
    own = Path(settings["output_dir"])
    trainer = SFTTrainer(
        make_trainable(task, base),
        SFTConfig(max_length=None, dataloader_num_workers=4 * (device.type == "cuda"), **settings),
        train_dataset=data,
        processing_class=limited_processor(task.model_folder, task.data.prompts.max_pixels, own),
        callbacks=[Turns()],
    )
    collate = trainer.data_collator

    def to_the_stop_token(examples: list[Any]) -> Any:
        """TRL would also learn the line break after it."""
        batch = collate(examples)
        for labels in batch["labels"]:
            labels[(labels != -100).nonzero()[-1]] = -100
        return batch

    trainer.data_collator = to_the_stop_token
    trainer.train()
