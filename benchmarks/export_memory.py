"""The peak host memory of exporting and merging, as a model of over 1 GiB gets 4 times the layers.

    .venv/bin/python benchmarks/export_memory.py
    .venv/bin/python benchmarks/export_memory.py --quantizing

The weights are random. It needs 14 GiB of memory and 13 GiB of disk. Each figure is the peak
resident memory of a fresh process, with the files that it has mapped. `--quantizing` measures each
format of `output.quantization` instead, on a narrower model, since GPTQ's time grows with the cube.
"""

import argparse
import json
import pickle
import shutil
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

import torch
import transformers

from harness import (
    SMOLLM_CHAT,
    answer,
    child_arguments,
    child_command,
    in_child,
    local_run,
    peak_memory,
)
from tunewright_api.base import Json
from tunewright_api.finetune import FineTuneOutput
from tunewright_trainer.data.examples import sequences_of
from tunewright_trainer.export import saving
from tunewright_trainer.export.config import ExportManifest
from tunewright_trainer.export.formats import QuantizedFormat
from tunewright_trainer.export.quantizing import Quantizing
from tunewright_trainer.jobs.finetune import plan
from tunewright_trainer.models.tensors import HOST
from tunewright_trainer.runtime.reporting import Reporter
from tunewright_trainer.storage.location import Location
from tunewright_trainer.storage.run_directory import RunDirectory
from tunewright_trainer.training.checkpoints import TrainerState
from tunewright_trainer.training.loop_builder import build_loop
from tunewright_trainer.training.process import save_export
from tunewright_trainer.training.process_group import ProcessGroup
from tunewright_trainer.training.strategies import start_strategy

LAYERS, TARGET, RANKS = (12, 48), 1.3, 2
FORMATS = get_args(get_args(FineTuneOutput.model_fields["quantization"].annotation)[0])
ROWS = [{"prompt": f"Add {n}.", "completion": f"It is {n}."} for n in range(4)]


def prepare(folder: Path, layers: int, width: int) -> None:
    """The model, a trained adapter that is yet to be verified, and a task for full fine-tuning."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM_CHAT)
    sizes: Json = {"hidden_size": width, "intermediate_size": width * 11 // 4}
    sizes |= {
        "num_attention_heads": width // 64,
        "num_key_value_heads": 4,
        "num_hidden_layers": layers,
        "vocab_size": len(tokenizer),
        "tie_word_embeddings": True,
    }
    config = transformers.AutoConfig.for_model("llama", **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder / "base", max_shard_size="500MB")
    tokenizer.save_pretrained(folder / "base")
    del model
    (folder / "rows.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in ROWS))
    jobs: dict[str, Json] = {
        "full": {"compute": {"strategy": "fsdp", "workers": RANKS}, "output": {"dtype": "bf16"}},
        "lora": {},
    }
    for method, sections in jobs.items():
        spec = sections | {
            "model": {"uri": str(folder / "base")},
            "data": {"train": {"uri": str(folder / "rows.jsonl")}, "evalFraction": 0},
            "training": {"method": method},
        }
        run = local_run(spec, folder / method)
        planned, _ = plan(run, RunDirectory.claim(run), Reporter(run, lambda report: None), None)
        task = planned.on(folder / "base", "bf16")
        (folder / f"{method}.task").write_bytes(pickle.dumps(task))
    (loop := build_loop(task, HOST, lambda updates: None)).run()
    export = save_export(task, loop.strategy, loop.state, sequences_of(loop.batches.examples(1)))
    (folder / "lora.export").write_bytes(pickle.dumps(export))
    answer()


def merge(folder: Path) -> None:
    saving.verify(adapter := pickle.loads((folder / "lora.export").read_bytes()), HOST)
    shutil.rmtree(saving.merge(adapter, HOST).path)
    answer()


def merge_with_peft(folder: Path) -> None:
    from peft import AutoPeftModelForCausalLM

    adapter = pickle.loads((folder / "lora.export").read_bytes()).folder.path
    merged = AutoPeftModelForCausalLM.from_pretrained(adapter, dtype="auto").merge_and_unload()
    merged.save_pretrained(folder / "by-peft", max_shard_size="500MB")
    shutil.rmtree(folder / "by-peft")
    answer()


def export(folder: Path, rank: int) -> None:
    """The rank's share of the weights is left out, since it would be on a GPU."""
    where = f"file://{folder}/group"
    torch.distributed.init_process_group("gloo", where, rank=rank, world_size=RANKS)
    task = pickle.loads((folder / "full.task").read_bytes())
    strategy = start_strategy(task, ProcessGroup(HOST))
    share = sum(weight.to_local().nbytes for weight in strategy.model.parameters()) / 2**30
    rows = task.data.open(task.directory / "data").train.sequences()
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts over
    if saved := save_export(task, strategy, TrainerState(), rows):
        (folder / "full.export").write_bytes(pickle.dumps(saved))
    print(json.dumps({"peak": peak_memory() - share}))


def verify(folder: Path) -> None:
    saving.verify(pickle.loads((folder / "full.export").read_bytes()), HOST)
    answer()


def quantize(folder: Path, name: str) -> None:
    """With its verification. The base stands for an export."""
    task = pickle.loads((folder / "lora.task").read_bytes())
    ExportManifest(step=0, prompts=task.data.prompts).save(
        source := Location.local(folder / "base")
    )
    rows = [each.input_ids for each in task.data.open(task.directory / "data").train.sequences()]
    (work := Quantizing(QuantizedFormat.named(name), task.directory, source, rows)).run(HOST)
    work.target.remove()
    answer()


def measure(folder: Path, step: str) -> tuple[float, float]:
    """GiB and seconds."""
    began = time.monotonic()
    if step != "export":
        how = {"step": "quantize", "name": step} if step in FORMATS else {"step": step}
        return in_child(**how, folder=folder)["peak"], time.monotonic() - began
    commands = (child_command({"step": step, "folder": folder, "rank": n}) for n in range(RANKS))
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
    peaks = [json.loads(rank.communicate()[0].splitlines()[-1])["peak"] for rank in ranks]
    return max(peaks), time.monotonic() - began


STEPS = {
    "merge": "verifying an adapter, merging it and verifying that",
    "merge_with_peft": "peft's `merge_and_unload` and `save_pretrained`",
    "export": "a full export under FSDP, besides the rank's own weights",
    "verify": "verifying that export",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quantizing", action="store_true")
    steps, width = STEPS, 2048
    if parser.parse_args().quantizing:
        steps, width = {name: f"quantizing to {name}" for name in FORMATS}, 768
    found, sizes = {step: list[tuple[float, float]]() for step in steps}, []
    for layers in LAYERS:
        with TemporaryDirectory() as scratch:
            in_child(step="prepare", folder=(folder := Path(scratch)), layers=layers, width=width)
            sizes.append(sum(file.stat().st_size for file in folder.glob("base/*")) / 2**30)
            for step in steps:
                found[step].append(measure(folder, step))
    print(f"| step | model of {sizes[0]:.1f} GiB | of {sizes[1]:.1f} GiB | growth | target |")
    for step, figures in found.items():
        growth = figures[1][0] / figures[0][0]
        target = "" if "peft" in step else f"under {TARGET}x{'' if growth < TARGET else ', missed'}"
        cells = (f"{peak:.2f} GiB, {seconds:.0f} s" for peak, seconds in figures)
        print(f"| {steps[step]} | {' | '.join(cells)} | {growth:.2f}x | {target} |")


if __name__ == "__main__":
    if arguments := child_arguments():
        transformers.logging.disable_progress_bar()
        globals()[arguments.pop("step")](**arguments | {"folder": Path(arguments["folder"])})
    else:
        main()
