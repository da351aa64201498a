"""The manifest of `data/` in a run directory, which is all that a worker needs to read it."""

from pathlib import Path

from tunewright_api.finetune import DataSummary
from tunewright_api.status import JobWarning
from tunewright_trainer.data.rendering.prompt_format import PromptFormat
from tunewright_trainer.data.split import HoldOut, Splits, by_permutation, open_splits
from tunewright_trainer.storage.artifacts import Manifest
from tunewright_trainer.storage.location import Location

HOLD_OUT = "held_out"


class PreparedData(Manifest):
    """What was tokenized, and how it is split."""

    file_name = "prepared.json"

    summary: DataSummary
    prompts: PromptFormat
    held_out: int
    held_for_test: int = 0
    seed: int
    token: str = ""
    """Tells this preparation from any other at the same URI."""
    warnings: tuple[JobWarning, ...] = ()

    def open(self, folder: Location) -> Splits:
        def file(name: str) -> Path | None:
            stored = folder / f"{name}.arrow"
            return stored.on_disk(self.token) if stored.name in self.files else None

        def hold_out(rows: int) -> HoldOut:
            if stored := file(HOLD_OUT):
                return HoldOut.load(stored)
            return by_permutation(rows, (self.held_out, self.held_for_test), self.seed)

        return open_splits(file, hold_out)
