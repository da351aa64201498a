"""The manifest of `data/` in a run directory, which is all that a worker needs to read it."""

from pathlib import Path

from tunewright_api.findings import IssueGroup
from tunewright_api.finetune import DataSummary
from tunewright_api.status import JobWarning
from tunewright_trainer.data import image_file
from tunewright_trainer.data.examples import TokenRows
from tunewright_trainer.data.rendering.prompt_format import PromptFormat
from tunewright_trainer.data.split import HoldOut, Splits, by_permutation, mixed_roles, sets_of
from tunewright_trainer.storage.artifacts import Manifest
from tunewright_trainer.storage.location import Location

HOLD_OUT = "held_out"


def file_name(role: str) -> str:
    """That of a source's token ids. `mix[0]` has `mix-0.arrow`."""
    return f"{role.replace('[', '-').removesuffix(']')}.arrow"


def of_images(role: str) -> str:
    """For `file_name`: the table of a source's images."""
    return f"images_of_{role}"


class PreparedData(Manifest):
    """What was tokenized, and how it is split."""

    file_name = "prepared.json"

    summary: DataSummary
    prompts: PromptFormat
    held_out: int
    held_for_test: int = 0
    seed: int
    repeats: tuple[float, ...] = ()
    """Of each source in `data.mix`."""
    max_length: int | None = None
    """Of a sequence. Unset for an encoder-decoder model, and in earlier releases."""
    sources: tuple[str, ...] = ()
    """The URIs of the training rows. This and the next two are unset in earlier releases."""
    eval_digest: str | None = None
    """Of the text of the eval rows, whatever their order and the tokenizer."""
    issues: tuple[IssueGroup, ...] = ()
    eval_selects: bool = False
    """Whether the eval rows pick a checkpoint or a trial. Known with the hashes of the prompts."""
    unusable_rows: dict[str, int] = {}  # noqa: RUF012 (pydantic copies it)
    """By the split that is to be scored: the rows of its own file that make no conversation."""
    labels: tuple[str, ...] = ()
    """Those of the data's rows, for a job that scores `minRecall` without `choices`."""
    common_images: tuple[int, ...] | None = None
    """The keys of those that nearly all rows of the training source have, such as a blank form."""
    token: str = ""
    """Tells this preparation from any other at the same URI."""
    warnings: tuple[JobWarning, ...] = ()

    def open(self, folder: Location) -> Splits:
        def path(name: str) -> Path:
            return (folder / file_name(name)).on_disk(self.token)

        trained = ["train", *mixed_roles(self.repeats)]
        own = (role for role in HoldOut._fields if file_name(role) in self.files)
        sources = {role: TokenRows.open(path(role)) for role in (*trained, *own)}
        for role, rows in sources.items():
            if file_name(name := of_images(role)) in self.files:
                sources[role] = rows.with_images(path(name), folder / image_file.FILE_NAME)
        if file_name(HOLD_OUT) in self.files:
            held = HoldOut.load(path(HOLD_OUT))
        else:
            wanted = self.held_out, self.held_for_test
            held = by_permutation(len(sources["train"]), wanted, self.seed)
        sets = sets_of(sources, held, self.repeats, self.seed)
        return Splits(TokenRows.joined([sets[r] for r in trained]), sets["eval"], sets["test"])
