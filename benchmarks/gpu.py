"""The fast paths on one GPU, against each peer at its best. It prints the table for the docs.

    make bench-gpu [ARGS='train-0.5b --rows dolly.jsonl --labelled banking77.csv']

Weights are random, in the shapes of real models. Rows are Dolly's or Banking77's, so their lengths
are real. Each contender has a process and the GPU to itself. The 7B rows need about 60 GiB, and
`--tiny` tries the script itself, also on a CPU.
"""

import argparse
import json
import math
import pickle
import sys
from functools import partial
from pathlib import Path
from subprocess import CalledProcessError
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from urllib.parse import quote_plus

import torch
from transformers import AutoConfig, AutoModelForCausalLM

import gpu_generation
import gpu_grpo
import gpu_images
import gpu_preference
import gpu_training
from contenders import lora_task, steps_of
from harness import SMOLLM_CHAT, answer, child_arguments, in_child
from tunewright_api.base import Json
from tunewright_trainer.models.tensors import Model
from tunewright_trainer.training.task import TrainingTask

OURS = "Tunewright"
DOLLY = "hf://datasets/databricks/databricks-dolly-15k"
ROWS_IN_A_STEP = 32
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")

_SIZES = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers")
_HEADS = ("num_attention_heads", "num_key_value_heads", "tie_word_embeddings")
SHAPES = {
    "Qwen2.5-0.5B": ("qwen2", 151936, 896, 4864, 24, 14, 2, True),
    "Llama-2-7B": ("llama", 32000, 4096, 11008, 32, 32, 32, False),
    "tiny": ("llama", 512, 64, 128, 2, 4, 2, False),
}


class Case(NamedTuple):
    module: Any
    shape: str
    steps: int
    unit: str
    target: float
    labelled: bool = False
    """Whether it takes the labelled rows, with all labels in the system prompt."""


CASES = {
    "train-0.5b": Case(gpu_training, "Qwen2.5-0.5B", 16, "tokens", 4),
    "train-7b": Case(gpu_training, "Llama-2-7B", 16, "tokens", 1.35),
    "prefix-0.5b": Case(gpu_training, "Qwen2.5-0.5B", 16, "tokens", 10, labelled=True),
    "dpo-0.5b": Case(gpu_preference, "Qwen2.5-0.5B", 16, "pairs", 1.6),
    "grpo-0.5b": Case(gpu_grpo, "Qwen2.5-0.5B", 3, "answers", 3),
    "images-2b": Case(gpu_images, "Qwen3-VL-2B", 8, "rows", 1.5),
    "generate-7b": Case(gpu_generation, "Llama-2-7B", 32, "rows", 3),
}


def random_model(shape: str, attention: str | None = None) -> Model:
    kind, *sizes = SHAPES[shape]
    settings = dict(zip((*_SIZES, *_HEADS), sizes, strict=True))
    config = AutoConfig.for_model(kind, max_position_embeddings=4096, **settings)
    torch.manual_seed(0)
    with DEVICE:
        return AutoModelForCausalLM.from_config(
            config, dtype=torch.bfloat16, attn_implementation=attention
        )


def contend(case: str, shape: str, task: str, way: str, settings: Json) -> None:
    torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each shape, which slows peers
    loaded: TrainingTask = pickle.loads(Path(task).read_bytes())
    vocabulary = SHAPES[shape][1] if shape in SHAPES else sys.maxsize
    steps = [
        [row._replace(input_ids=[token % vocabulary for token in row.input_ids]) for row in step]
        for step in steps_of(loaded)
    ]
    run = getattr(CASES[case].module, way)
    figures = run(loaded, steps, partial(random_model, shape), DEVICE, **settings)
    answer(**figures, gpu=torch.cuda.max_memory_allocated() / 2**30 if DEVICE.type == "cuda" else 0)


def measure(name: str, rows: str, tokenizer: str, tiny: bool, keep: Path | None) -> str:
    """Prints each contender's figures, and returns the case's line of the table."""
    case, found = CASES[name], {}
    with TemporaryDirectory() as scratch:
        steps, file = 1 if tiny else case.steps, Path(scratch, "task.pickle")
        size = 4 if tiny and case.labelled else ROWS_IN_A_STEP  # a CPU masks all pairs of tokens
        shape, folder = "tiny" if tiny else case.shape, Path(scratch)
        if case.module is gpu_images:
            task = gpu_images.task_in(folder, shape, tokenizer, size, steps)
        else:
            task = lora_task(tokenizer, rows, folder, size, steps, "bf16", with_weights=False)
        file.write_bytes(pickle.dumps(task))
        common = {"case": name, "shape": shape, "task": file}
        for title, (way, settings) in {OURS: ("ours", {}), **case.module.peers()}.items():
            kept = Path(keep or scratch, f"{name} {shape} {quote_plus(title)}.json")
            try:
                if not kept.exists():
                    kept.write_text(json.dumps(in_child(**common, way=way, settings=settings)))
            except CalledProcessError:
                if title == OURS:
                    sys.exit(f"{name}: our own path has failed")
                print(f"{name}, {title}: FAILED, and left out")
                continue
            found[title] = each = json.loads(kept.read_text())
            rate = f"{each['rate']:,.1f} {case.unit}/s after {each['warm_up']:.0f} s of warm-up"
            print(f"{name}, {title}: {rate}, {each['gpu']:.1f} GiB")
    ours = found.pop(OURS)
    if not found:
        sys.exit(f"{name}: every peer has failed")
    for title, each in found.items():
        if not math.isclose(each["proof"], ours["proof"], rel_tol=case.module.TOLERANCE):
            both = f"{each['proof']} for {title}, and {ours['proof']} for us"
            sys.exit(f"{name}: {case.module.PROOF} is {both}")
    title, best = max(found.items(), key=lambda item: item[1]["rate"])
    ratio = ours["rate"] / best["rate"]
    cells = (
        f"{name}, {case.unit}/s",
        *(f"{each['rate']:,.1f} ({each['warm_up']:.0f} s)" for each in (ours, best)),
        title,
        f"{ratio:.2f}x",
        f"{case.target}x{'' if ratio >= case.target else ', missed'}",
    )
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; by default all")
    parser.add_argument("--rows", default=DOLLY, help="a URI or a path")
    parser.add_argument("--labelled", type=Path, help="Banking77's train.csv, for prefix-0.5b")
    parser.add_argument(
        "--tokenizer", default=SMOLLM_CHAT, help="a model on the Hub, or its folder's absolute path"
    )
    parser.add_argument("--tiny", action="store_true", help="one step of a tiny model")
    parser.add_argument("--keep", type=Path, help="a folder for figures, to go on after a stop")
    options = parser.parse_args()
    if options.keep:
        options.keep.mkdir(exist_ok=True)
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {min(unknown)}")
    if DEVICE.type != "cuda" and not options.tiny:
        parser.error("torch finds no GPU; --tiny tries the script without one")
    rows = options.rows if "://" in options.rows else str(Path(options.rows).resolve())
    names = options.cases or [n for n in CASES if options.labelled or not CASES[n].labelled]
    if not options.labelled and any(CASES[name].labelled for name in names):
        parser.error("prefix-0.5b needs --labelled")
    files = {n: str(options.labelled.resolve()) if CASES[n].labelled else rows for n in names}
    lines = [measure(n, files[n], options.tokenizer, options.tiny, options.keep) for n in names]
    if options.tiny:
        print("The script works. With --tiny its figures mean nothing.")
        return
    card = torch.cuda.get_device_name()
    print(f"\nOn {card}, with torch {torch.__version__}. Warm-up is in brackets.\n")
    print("| case | Tunewright | the fastest peer | which is | ratio | target |")
    print("|---" * 6 + "|", *lines, sep="\n")


if __name__ == "__main__":
    if arguments := child_arguments():
        contend(**arguments)
    else:
        main()
