"""What each format of `output.quantization` saves and loses, and what calibrating gains.

    .venv/bin/python benchmarks/quantization.py dolly.jsonl

SmolLM2-135M-Instruct is calibrated on some of Dolly's rows, as in a job, and compared with itself
on others. The targets: int8 under 65% of the bytes in bf16, and for int4 a smaller KL divergence
than by rounding to the nearest.
"""

import argparse
import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import transformers

from harness import SMOLLM_CHAT, local_run
from tunewright_trainer.export.compressed import Int4
from tunewright_trainer.export.config import ExportManifest
from tunewright_trainer.export.formats import QuantizedFormat
from tunewright_trainer.export.quantizing import Quantizing
from tunewright_trainer.jobs.finetune import plan
from tunewright_trainer.models.loading import load_model
from tunewright_trainer.models.pretrained import Pretrained
from tunewright_trainer.models.tensors import HOST
from tunewright_trainer.runtime.reporting import Reporter
from tunewright_trainer.storage.run_directory import RunDirectory
from tunewright_trainer.training.quantizing import sample_of

EVAL_ROWS, LONGEST_ROW = 24, 256


class NearestInt4(Int4):
    """The same grid, with no calibration."""

    name, tolerance = "int4, rounded to the nearest", float("inf")

    def calibration_tokens(self, model: Pretrained) -> int:
        return 0


@torch.no_grad()
def logprobs(folder: str, rows: list[list[int]]) -> torch.Tensor:
    model = load_model(Path(folder), "", torch.float32, HOST)
    return torch.cat([model(torch.tensor([row])).logits[0].log_softmax(-1) for row in rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    transformers.logging.disable_progress_bar()
    data = {"train": {"uri": str(parser.parse_args().file.resolve())}, "evalRows": EVAL_ROWS}
    spec = {"model": {"name": SMOLLM_CHAT}, "data": data | {"maxLength": LONGEST_ROW}}
    with TemporaryDirectory() as scratch:
        directory = RunDirectory.claim(run := local_run(spec, Path(scratch)))
        planned, _ = plan(run, directory, Reporter(run, lambda report: None), None)
        source = directory / "model"
        shutil.copytree(planned.source.fetch_weights(), source.path)
        ExportManifest(step=0, prompts=planned.data.prompts).save(source)
        rows = [each.input_ids for each in planned.data.open(directory / "data").eval.sequences()]
        plain, whole = logprobs(source.path, rows), sum(source.file_sizes().values())
        print(f"On {len(plain):,} tokens.")
        print("| format | of the bytes in bf16 | KL divergence | same likeliest token | CPU time |")
        for kind in (*map(QuantizedFormat.named, ("fp8", "int8", "int4")), NearestInt4()):
            work, began = (
                Quantizing(kind, directory, source, sample_of(planned, kind)),
                time.process_time(),
            )
            work.run(HOST)
            took, found = time.process_time() - began, logprobs(work.target.path, rows)
            divergence = (plain.exp() * (plain - found)).sum(-1).mean()
            same = (plain.argmax(-1) == found.argmax(-1)).float().mean()
            size = sum(work.target.file_sizes().values()) / whole
            print(f"| {kind.name} | {size:.1%} | {divergence:.3f} | {same:.1%} | {took:.0f} s |")
            work.target.remove()


if __name__ == "__main__":
    main()
