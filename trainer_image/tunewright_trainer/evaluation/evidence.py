"""Which held-out rows are evidence: those whose prompts no model has seen, each prompt once."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tunewright_api.status import Evidence
from tunewright_trainer.data import prompt_hashes
from tunewright_trainer.data.dataset_warnings import copied_column
from tunewright_trainer.data.formats.layout import Layout
from tunewright_trainer.data.prepared import PreparedData
from tunewright_trainer.data.prompt_hashes import PromptKeys, SeenPrompts, among, keys_of
from tunewright_trainer.data.rendering.texts import KeysOf
from tunewright_trainer.evaluation.held_out import HeldOutRow, file_name, load_rows
from tunewright_trainer.storage.location import Location

Mask = NDArray[np.bool_]


class Exposure(NamedTuple):
    """For each of some rows, what speaks against scoring it."""

    trained: Mask
    selected: Mask
    repeated: Mask
    """Copies of a prompt are not independent, and would make an interval too narrow."""

    @classmethod
    def of(cls, prompts: list[PromptKeys], seen: SeenPrompts) -> Self:
        wholes = np.array([each.whole for each in prompts], np.uint64)
        repeated = np.ones(len(prompts), bool)
        repeated[np.unique(wholes, return_index=True)[1]] = False
        return cls(among(prompts, seen.trained), among(prompts, seen.selected), repeated)

    def unseen(self) -> Mask:
        return ~(self.trained | self.selected | self.repeated)

    def evidence(self, scored: Mask) -> Evidence:
        seen = self.trained | self.selected
        return Evidence(
            rows=int(scored.sum()),
            excluded_rows=int((seen & ~scored).sum()),
            repeated_rows=int((self.repeated & ~seen & ~scored).sum()),
            seen_rows=int((scored & ~self.unseen()).sum()),
        )


class Chosen(NamedTuple):
    """The rows to score."""

    rows: list[HeldOutRow]
    evidence: Evidence


@dataclass(frozen=True)
class ScoredSplit:
    """The test rows of a job that trains, or else its eval rows. Or those of a suite."""

    name: str
    rows: list[HeldOutRow]
    data: PreparedData
    seen: SeenPrompts | None
    """By the job's model. None where an earlier release's rows could not be read again."""
    is_gated: bool
    layout: Layout
    unusable: int
    """Rows of its file that make no conversation."""
    keys_of: KeysOf

    @classmethod
    def of(
        cls, data: PreparedData, folder: Location, *, is_gated: bool, keys: KeysOf = keys_of
    ) -> Self:
        name = "test" if data.summary.test_rows else "eval"
        rows = load_rows(folder, name) if file_name(name) in data.files else []
        seen = SeenPrompts.load(folder / prompt_hashes.FILE_NAME)
        unusable = data.unusable_rows.get(name, 0)
        return cls(name, rows, data, seen, is_gated, data.prompts.layout, unusable, keys)

    def to_answer(self, baseline: SeenPrompts) -> Chosen:
        """Rows that picked the baseline's checkpoint stay, since they can only favour it."""
        return self._chosen(self.rows, SeenPrompts(baseline.trained))

    def pairs(self) -> Chosen:
        return self._chosen([row for row in self.rows if row.is_whole], SeenPrompts())

    def _chosen(self, rows: list[HeldOutRow], more: SeenPrompts) -> Chosen:
        """If none is unseen, the next best give a score that no gate accepts."""
        prompts = [self.keys_of(row.chat, self.layout) for row in rows]
        found = Exposure.of(prompts, (self.seen or SeenPrompts()) | more)
        if self.seen is None or (self.name == "eval" and self.data.eval_selects):
            found = found._replace(selected=np.ones(len(rows), bool))
        scored = found.unseen()
        if not scored.any():
            scored = ~(found.trained | found.repeated)
        if not (scored.any() or self.is_gated):
            scored = ~found.repeated
        is_copied = bool(copied_column(self.layout))
        evidence = found.evidence(scored).replace(
            answer_in_prompt=is_copied or None, unusable_rows=self.unusable
        )
        return Chosen([rows[n] for n in np.flatnonzero(scored)], evidence)
