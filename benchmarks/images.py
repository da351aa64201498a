"""Images: training against TRL, questions against `generate`, and memory at ten times the images.

    PYTHONPATH=tests .venv/bin/python benchmarks/images.py training questions memory

The images are the receipts of the recipe. Speed is CPU time on one thread in fp32, with that of
background threads. Both sides get the same pixels, and it fails if their losses or answers differ.
"""

import argparse
import json
import math
import os
import pickle
import resource
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, cast

import numpy as np
import PIL.Image
import pyarrow.parquet as pq
import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

import image_contenders
from harness import answer, child_arguments, document_of, in_child, local_run
from tunewright_api.base import Json
from tunewright_api.inference import InferenceSpec
from tunewright_trainer.inference.pacing import work_items
from tunewright_trainer.inference.plan import InferencePlan
from tunewright_trainer.inference.predictor import Predictor
from tunewright_trainer.models.cpu_linear import prefers_onednn
from tunewright_trainer.models.tensors import HOST
from tunewright_trainer.storage.run_directory import RunDirectory
from turns import Turn, take_turns

TARGETS = {"one epoch": 1.15, "three epochs": 2.5, "questions": 3.0, "memory": 1.2}
OURS, WITH_MKL, BATCH_SIZE, NEW_TOKENS = "Tunewright", "Tunewright with MKL", 4, 16
QUESTIONS = ("What is the total?", "What is the date?", "Name the shop.", "How much was paid?")


class TotalTurn(Turn):
    """Also tells all CPU time so far, since a background thread may work between turns."""

    def end(self, **figures: float) -> None:
        super().end(total=time.process_time(), **figures)


def training(options: argparse.Namespace, scratch: Path) -> None:
    task = image_contenders.receipts_task(
        options.model, scratch, options.images, BATCH_SIZE, "fp32", options.max_pixels
    )
    (file := scratch / "task.pickle").write_bytes(pickle.dumps(task))
    ways: dict[str, Json] = {OURS: {"way": "tunewright"}}
    ways |= {WITH_MKL: {"way": "tunewright", "mkl": True}} if prefers_onednn() else {}
    ways |= {f"TRL, micro-batch {n}": {"way": "trl", "micro_batch": n} for n in (1, BATCH_SIZE)}
    steps = options.images // BATCH_SIZE
    children = {name: {"task": file, **each} for name, each in ways.items()}
    figures = take_turns(children, rounds=1 + 3 * steps)
    for name, turns in figures.items():
        for theirs, ours in zip(turns[1:], figures[OURS][1:], strict=True):
            if not math.isclose(theirs["loss"], ours["loss"], rel_tol=0.02):
                sys.exit(f"A loss of {name} is {theirs['loss']}, but ours is {ours['loss']}")
    for work, end in (("one epoch", steps), ("three epochs", 3 * steps)):
        report(
            work, {name: each[end]["total"] - each[0]["total"] for name, each in figures.items()}
        )


def train(task: str, way: str, **settings: Any) -> None:
    """The first turn is empty, and only tells the time at the start."""
    turn, began = TotalTurn(HOST), False

    class AfterAnEmptyTurn:
        def end(self, **figures: float) -> None:
            nonlocal began
            if not began:
                began = True
                turn.end()
            turn.end(**figures)

    loaded = pickle.loads(Path(task).read_bytes())
    tempfile.tempdir = tempfile.mkdtemp(dir=Path(task).parent)  # a feature cache of its own
    getattr(image_contenders, way)(loaded, HOST, cast(Turn, AfterAnEmptyTurn()), **settings)


def questions(options: argparse.Namespace, scratch: Path) -> None:
    """The rows are in the order of the questions, so those of one image are far apart."""
    torch.set_num_threads(1)
    runpy.run_path(image_contenders.RECEIPTS)["make_receipts"](scratch, options.images)
    files = sorted(scratch.glob("scans/*"))
    rows = [(file, question) for question in QUESTIONS for file in files]
    lines = (json.dumps({"image": f"scans/{file.name}", "prompt": text}) for file, text in rows)
    (table := scratch / "questions.jsonl").write_text("\n".join(lines))
    spec = {
        "model": {"name": options.model},
        "data": {"input": {"uri": str(table)}, "images": {"maxPixels": options.max_pixels}},
        "generation": {"maxNewTokens": NEW_TOKENS},
    }
    run = local_run({"model": {"name": "a"}, "data": {"train": {"uri": "a"}}}, scratch).replace(
        kind="BatchInference", uri=str(scratch / "answers"), spec=InferenceSpec.model_validate(spec)
    )
    plan = InferencePlan.of(run, RunDirectory.claim(run))
    worker = Predictor(plan, weights := plan.model.fetch(), "fp32", HOST)
    began = time.process_time()
    for item in work_items([range(plan.total)], plan.bounds, 1):
        list(worker.answer(item))
    seconds = {OURS: time.process_time() - began}
    ours = pq.read_table(plan.parts.folder.path)["prediction"].to_pylist()

    model = AutoModelForImageTextToText.from_pretrained(weights.base, dtype=torch.float32)
    processor = image_contenders.limited_processor(weights.base, options.max_pixels, scratch)
    for size in options.batch_sizes:
        began, theirs = time.process_time(), []
        for start in range(0, len(rows), size):
            theirs += _generate(model, processor, rows[start : start + size])
        seconds[f"generate, batch size {size}"] = time.process_time() - began
        if sum(a.strip() != b.strip() for a, b in zip(ours, theirs, strict=True)) > len(rows) // 16:
            sys.exit(f"The answers of generate are {theirs}, but ours are {ours}")
    report("questions", seconds)


def _generate(model: Any, processor: AutoProcessor, rows: list[tuple[Path, str]]) -> list[str]:
    chats = [
        [{"role": "user", "content": [{"type": "image", "path": str(file)}, _text(question)]}]
        for file, question in rows
    ]
    inputs = cast(Any, processor).apply_chat_template(
        chats,
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
        processor_kwargs={"padding": True, "padding_side": "left"},
    )
    tokens = model.generate(**inputs, max_new_tokens=NEW_TOKENS, do_sample=False)
    new = tokens[:, inputs["input_ids"].shape[1] :]
    return list(cast(Any, processor).batch_decode(new, skip_special_tokens=True))


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def memory(_: argparse.Namespace, scratch: Path) -> None:
    """Whole runs of a tiny model, whose own memory hides nothing, on photos of noise."""
    from support.vision import save_vision_model

    save_vision_model(scratch / "model", "qwen3_vl")
    peaks, chance = [], np.random.default_rng(0)
    for number in range(1000):
        noise = chance.integers(256, size=(600, 800, 3), dtype=np.uint8)
        PIL.Image.fromarray(noise).save(scratch / f"{number}.jpg", quality=90)
    for count in (100, 1000):
        rows = ({"image": f"{n}.jpg", "prompt": "What?", "completion": "So."} for n in range(count))
        (scratch / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        spec = {
            "model": {"uri": "model"},
            "data": {"train": {"uri": "rows.jsonl"}},
            "training": {"epochs": 2},
        }
        (file := scratch / "job.yaml").write_text(json.dumps(document_of(spec)))
        peaks.append(in_child(manifest=file)["job"])
    both = f"{peaks[0]:.2f} GiB for 100 images, and {peaks[1]:.2f} for 1,000"
    print(f"memory: {peaks[1] / peaks[0]:.2f}x (target under {TARGETS['memory']}x). {both}")


def run_job(manifest: str) -> None:
    command = [str(Path(sys.executable).with_name("tunewright")), "run", "-f", manifest]
    subprocess.run(command, check=True, stdout=sys.stderr, cwd=Path(manifest).parent)
    answer(job=resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20)


def report(work: str, seconds: dict[str, float]) -> None:
    best = min(each for name, each in seconds.items() if OURS not in name)
    speedups = ", ".join(f"{best / each:.2f}x" for name, each in seconds.items() if OURS in name)
    all_of_them = "; ".join(f"{name}: {each:.1f} s" for name, each in seconds.items())
    print(f"{work}: {speedups} (target {TARGETS[work]}x). {all_of_them}")


def main() -> None:
    parts = {each.__name__: each for each in (training, questions, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--images", type=int, default=8, help=f"a multiple of {BATCH_SIZE}")
    parser.add_argument("--max-pixels", type=int, default=512 * 512)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[4, 16])
    options = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")
    for name in options.parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](options, Path(scratch))


if __name__ == "__main__":
    if (arguments := child_arguments()) is None:
        main()
    elif "manifest" in arguments:
        run_job(**arguments)
    else:
        train(**arguments)
