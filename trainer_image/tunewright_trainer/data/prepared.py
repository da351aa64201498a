"""The marker of `data/` in a run directory, which is all that a worker needs to read it."""

from pathlib import Path

from tunewright_api.finetune import DataSummary
from tunewright_trainer.bundles import Marker
from tunewright_trainer.data.prompts import PromptFormat
from tunewright_trainer.data.split import Sets, open_sets
from tunewright_trainer.storage import Location


class PreparedData(Marker):
    file_name = "prepared.json"

    summary: DataSummary
    prompts: PromptFormat
    held_out: int
    held_for_test: int = 0
    seed: int
    token: str = ""
    """Tells this preparation from any other at the same URI."""

    def open(self, folder: Location) -> Sets:
        def file(name: str) -> Path | None:
            stored = folder / f"{name}.arrow"
            return stored.on_disk(self.token) if stored.name in self.files else None

        return open_sets(file, (self.held_out, self.held_for_test), self.seed)
