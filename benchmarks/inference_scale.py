"""Whether a BatchInference takes linear time, and leaves the driver's memory flat.

    .venv/bin/python benchmarks/inference_scale.py

A whole job on an embedded Ray, with a tiny random model and generated rows, at each size.
"""

import argparse
import json
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from harness import SMOLLM_CHAT, answer, child_arguments, in_child
from tunewright_api import API_VERSION
from tunewright_api.report import Report
from tunewright_api.resource import Resource
from tunewright_api.run import resolve
from tunewright_api.status import Results
from tunewright_trainer.jobs.driver import drive
from tunewright_trainer.runtime import cluster
from tunewright_trainer.runtime.reporting import Reporter


def save_model(folder: Path) -> None:
    from transformers import AutoConfig, AutoModelForCausalLM

    from tunewright_trainer.models.pretrained import load_tokenizer
    from tunewright_trainer.models.source import ModelRepo

    words = load_tokenizer(ModelRepo(SMOLLM_CHAT, None).fetch_config(), SMOLLM_CHAT)
    tokenizer = words.train_new_from_iterator(map(_prompt, range(100)), 400, show_progress=False)
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = AutoConfig.for_model("llama", vocab_size=len(tokenizer), num_hidden_layers=1, **sizes)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)


def _prompt(number: int) -> str:
    return f"Ticket {number}: the parcel is {'very ' * (number % 9)}late."


def measure(model: str, rows: int, folder: Path) -> None:
    with (folder / "rows.jsonl").open("w") as file:
        for n in range(rows):
            print(json.dumps({"id": n, "prompt": _prompt(n), "note": "so " * 100}), file=file)
    spec = {
        "model": {"uri": model},
        "data": {"input": {"uri": file.name}},
        "generation": {"maxNewTokens": 4},
        "compute": {"workers": 2},
    }
    document = {"apiVersion": API_VERSION, "kind": "BatchInference", "metadata": {"name": "scale"}}
    owner = Resource.parse(document | {"spec": spec}, on_cluster=False)
    run = resolve(owner, default_output=str(folder), origin="", attempt=1)
    began, spent = time.perf_counter(), {}

    def note_cpu_time(_: Report[Results]) -> None:
        """Of Ray's processes too, which are gone by the end."""
        for process in (own := psutil.Process(), *own.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                spent[process.pid] = sum(process.cpu_times()[:2])

    drive(run, reporter := Reporter(run, note_cpu_time), cluster.embedded)
    if failure := reporter.report.failure:
        raise SystemExit(failure.message)
    answer(wall=time.perf_counter() - began, cpu=sum(spent.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[20_000, 100_000, 200_000])
    sizes = parser.parse_args().rows
    print("| rows | seconds | CPU-seconds | CPU-ms for each further row | driver's peak GiB |")
    with TemporaryDirectory() as model:
        save_model(Path(model))
        before = None
        for rows in sizes:
            found = in_child(model=model, rows=rows)
            each = before and f"{1000 * (found['cpu'] - before[1]) / (rows - before[0]):.2f}"
            times = f"{found['wall']:.0f} | {found['cpu']:.0f} | {each or ''}"
            print(f"| {rows:,} | {times} | {found['peak']:.2f} |", flush=True)
            before = rows, found["cpu"]


if __name__ == "__main__":
    if arguments := child_arguments():
        with TemporaryDirectory() as scratch:
            measure(**arguments, folder=Path(scratch))
    else:
        main()
