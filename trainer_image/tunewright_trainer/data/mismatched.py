"""Gives each row one more sequence: its prompt with another row's answer, for KTO's KL term."""

from dataclasses import dataclass, replace

import numpy as np

from tunewright_trainer.data.examples import Example, Indices, TokenRows, TokenSequence

_TRIES = 16


@dataclass(frozen=True)
class MismatchedRows(TokenRows):
    """A row's partner depends on the seed alone, and never on the step or the micro-batch."""

    partners: TokenRows
    """The training rows, each once, in a seeded order."""
    firsts: Indices
    """For each row of the table: where among those its search for a partner begins."""
    max_length: int | None

    @classmethod
    def of(
        cls, rows: TokenRows, train: TokenRows, seed: int, max_length: int | None
    ) -> "MismatchedRows":
        # NumPy promises never to change what RandomState draws, which a stored run relies on.
        order = np.random.RandomState(seed).permutation(np.unique(train.indices))
        firsts = np.arange(rows.table.num_rows)
        if rows is train:  # each follows itself, so that every row is some row's partner
            firsts[order] = np.arange(len(order)) + 1
        partners = replace(train, indices=order)
        return cls(
            rows.table, rows.indices, partners, firsts, max_length, image_file=rows.image_file
        )

    def examples(self) -> list[Example]:
        return [
            each._replace(sequences=[*each.sequences, self._mismatched(each, first)])
            for each, first in zip(super().examples(), self.firsts[self.indices], strict=True)
        ]

    def _mismatched(self, example: Example, first: int) -> TokenSequence:
        prompt, images = example.sequences[0].prompt, example.sequences[0].images
        answers = [each.targets for each in example.sequences]

        def likeness(other: TokenSequence) -> tuple[bool, bool]:
            return other.targets in answers, (other.prompt, other.images) == (prompt, images)

        tried = []
        for position in np.arange(first, first + _TRIES) % len(self.partners):
            theirs = self.partners.select(slice(position, position + 1)).sequences()
            tried.append(theirs[first % len(theirs)])  # of pairs, both kinds of answer
            if not any(likeness(tried[-1])):
                break
        partner = min(tried, key=likeness)
        start, end = len(partner.prompt), self.max_length
        supervised = [False] * len(prompt) + partner.supervised[start:]
        return TokenSequence(
            (prompt + partner.input_ids[start:])[:end], supervised[:end], images=images
        )
