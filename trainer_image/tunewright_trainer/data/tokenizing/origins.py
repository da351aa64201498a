"""Where each usable row of a source is from, and hashes to compare it by, as an Arrow table."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tunewright_api.run import digest
from tunewright_trainer.data.examples import Indices, TokenRows
from tunewright_trainer.data.formats.conversation import ChatMessage, RatedConversation, Sample
from tunewright_trainer.data.formats.layout import Layout
from tunewright_trainer.data.issues import RowLocation
from tunewright_trainer.data.prompt_hashes import Hashes, hash_of, turn_hashes

_Row = tuple[RowLocation, Sample, str, tuple[int, ...]]
_ORIGIN = pa.struct(
    dict.fromkeys(("row", "line", "sheet_row"), pa.int32())
    | dict.fromkeys(("prompt", "answer", "opening"), pa.uint64())
    | dict.fromkeys(("images", "turns"), pa.list_(pa.uint64()))
)
"""A `prompt` is the text before the last answer, which no model, template or date changes. An
`opening` is that before the first answer that is learnt, or the cell of `data.groupBy`. `images`
are those in that opening."""


@dataclass(frozen=True)
class TracedRows:
    """Some of a source's tokenized rows, with the origins of all."""

    rows: TokenRows
    origins: pa.Table
    """With the hash of each row's `tokens`, and its `position` in their file."""

    @cached_property
    def _own(self) -> Indices:
        belongs = np.zeros(self.rows.table.num_rows + 1, bool)  # one more, for a remainder
        belongs[self.rows.indices] = True
        return np.flatnonzero(belongs[self.origins["position"].to_numpy()])

    def hashes(self, column: str) -> Hashes:
        return np.asarray(self.origins[column].to_numpy()[self._own], np.uint64)

    def images(self) -> list[list[int]]:
        """The `image_keys` of each row, or an empty list if no row has any."""
        images = self.origins["images"].take(self._own)
        return images.to_pylist() if len(pc.list_flatten(images)) else []

    def places(self, among: Indices | slice = slice(None)) -> list[RowLocation]:
        return places_of(self.origins, self._own[among])

    def turns(self) -> Hashes:
        """Their `turn_hashes`."""
        flat = pc.list_flatten(self.origins["turns"].take(self._own))
        return np.asarray(flat.to_numpy(), np.uint64).reshape(-1, 3)

    def digest(self) -> str:
        pairs = zip(self.hashes("prompt").tolist(), self.hashes("answer").tolist(), strict=True)
        return digest(sorted(pairs))[:16]


def origins_of(uri: str, rows: list[_Row], layout: Layout) -> pa.Table:
    """Of rows of one file, each with its cell of `data.groupBy` and its prompt's further keys."""
    lines = []
    for place, sample, group, keys in rows:
        prompt, answer, opening = _prompt_answer_and_opening(sample, layout)
        hashes = map(hash_of, (prompt, answer, group.encode() or opening))
        images = [] if group else image_keys(sample, opening)
        turns = [each for turn in turn_hashes(sample, layout) for each in turn]
        for key in keys:
            turns += key, key, 0
        lines.append((*place[1:], *hashes, images, turns))
    uris = pa.DictionaryArray.from_arrays(np.zeros(len(lines), np.int32), [uri])
    return pa.Table.from_struct_array(pa.array(lines, _ORIGIN)).append_column("uri", uris)


def image_keys(sample: Sample, opening: bytes | None = None) -> list[int]:
    if isinstance(sample, str) or not sample.images:
        return []
    labels = (label.encode() for label in sample.images)
    return [hash_of(label) for label in labels if opening is None or label in opening]


def places_of(origins: pa.Table, indices: Indices | list[int]) -> list[RowLocation]:
    columns = origins.select(RowLocation._fields).take(indices).to_pydict()
    return list(map(RowLocation, *columns.values()))


def token_hashes(rows: pa.ListArray) -> Hashes:
    ids, bounds = rows.values.to_numpy(), pairwise(rows.offsets.to_pylist())
    return np.array([hash_of(ids[a:b].data) for a, b in bounds], np.uint64)


def _prompt_answer_and_opening(sample: Sample, layout: Layout) -> tuple[bytes, bytes, bytes]:
    """Without data.systemPrompt, so that a job that changes it is scored on the same rows."""
    if isinstance(sample, str):
        return (text := sample.strip().encode()), b"", text
    own = sample.messages
    own = own[1:] if own[0] == {"role": "system", "content": layout.system_prompt} else own
    *before, answer = map(_what_it_says, own)
    learnt = (n for n, m in enumerate(own) if m["role"] == "assistant" and m.get("learn", True))
    offered = [*(tool["function"]["name"] for tool in sample.tools), *sample.template_args.items()]
    if isinstance(sample, RatedConversation):
        worse = sample.rejected.messages if sample.rejected else []
        answer = b"\0".join([answer, bytes([sample.is_chosen]), *map(_what_it_says, worse[-1:])])
    setting = repr(offered) if offered else ""
    return setting.encode() + b"\0".join(before), answer, b"\0".join(before[: next(learnt)])


def _what_it_says(message: ChatMessage) -> bytes:
    calls = "".join(repr(call["function"]) for call in message.get("tool_calls", ()))
    return (message["content"].strip() + calls).encode()
