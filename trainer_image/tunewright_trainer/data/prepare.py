"""Tokenizes a run's data once, into `data/` of the run directory."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from transformers import PreTrainedConfig

from tunewright_api.base import Json
from tunewright_api.finetune import DataSummary, FineTuneSpec
from tunewright_api.run import Run
from tunewright_api.spec.data import Data, Source
from tunewright_trainer import pretrained
from tunewright_trainer.bundles import Marker
from tunewright_trainer.data.encoding import Encoded, Encoder
from tunewright_trainer.data.formats import Layout, UnusableRowError
from tunewright_trainer.data.prompts import PromptFormat
from tunewright_trainer.data.reader import read_rows
from tunewright_trainer.data.split import rows_to_hold_out, split
from tunewright_trainer.data.tokens import TokenRows, write_tokens
from tunewright_trainer.errors import JobError
from tunewright_trainer.rundir import RunDirectory
from tunewright_trainer.storage import Location

_DEFAULT_MAX_LENGTH = 2048


class PreparedData(Marker):
    file_name = "prepared.json"

    summary: DataSummary
    prompts: PromptFormat
    held_out: int
    seed: int
    token: str
    """Tells this preparation from any other at the same URI."""

    def open(self, directory: RunDirectory) -> tuple[TokenRows, TokenRows]:
        """The training rows and the eval rows."""
        folder = directory / "data"
        return _open(folder, self.token, self.held_out, self.seed, "eval.arrow" in self.files)


def prepare(
    run: Run, spec: FineTuneSpec, directory: RunDirectory, model: Path, config: PreTrainedConfig
) -> PreparedData:
    if prepared := PreparedData.of_whole(directory / "data"):
        return prepared
    data, seed = spec.data, spec.training.seed
    tokenizer = pretrained.load_tokenizer(model, spec.model.name or str(spec.model.uri))
    layout = _layout(data, Location.of(data.train.uri, run))
    prompts = PromptFormat.choose(layout, tokenizer, pretrained.stop_token_ids(model, config))
    tally = _Tally(run, data, Encoder(tokenizer, prompts, _max_length(data, config)))
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_tokens(folder / "train.arrow", tally.encode(data.train))
        if data.eval:
            write_tokens(folder / "eval.arrow", tally.encode(data.eval))
        issues = "".join(f"{json.dumps(issue)}\n" for issue in tally.issues)
        (folder / "issues.jsonl").write_text(issues)

        held_out = rows_to_hold_out(data, len(TokenRows.open(folder / "train.arrow")))
        train, evaluation = _open(Location.local(folder), "", held_out, seed, bool(data.eval))
        summary = DataSummary(
            train_rows=len(train),
            eval_rows=len(evaluation),
            dropped_rows=tally.count("dropped"),
            truncated_rows=tally.count("truncated"),
            supervised_tokens=train.supervised_tokens(),
        )
        prepared = PreparedData(
            summary=summary, prompts=prompts, held_out=held_out, seed=seed, token=directory.token
        )
        directory.ensure_current()
        return prepared.publish(folder, directory / "data")


@dataclass
class _Tally:
    """Encodes rows, and notes each that is not used as it stands."""

    run: Run
    data: Data
    encoder: Encoder
    issues: list[Json] = field(default_factory=list)

    def encode(self, source: Source) -> Iterator[Encoded]:
        file = Location.of(source.uri, self.run)
        layout, used, earlier = _layout(self.data, file), 0, len(self.issues)
        for line, cells in islice(read_rows(file), source.limit):
            where = {"uri": source.uri, "line": line}
            try:
                encoded = self.encoder.encode(layout.conversation(cells))
            except UnusableRowError as reason:
                self.issues.append({**where, "outcome": "dropped", "reason": str(reason)})
                continue
            if encoded.truncated:
                self.issues.append({**where, "outcome": "truncated", "reason": "past maxLength"})
            used += 1
            yield encoded
        if not used:
            dropped = self.issues[earlier:]
            reasons = " ".join(f"Line {each['line']}: {each['reason']}." for each in dropped[:3])
            message = f"None of the {len(dropped)} row(s) of {file.uri} can be used. {reasons}"
            raise JobError("DataInvalid", message)

    def count(self, outcome: str) -> int:
        return sum(issue["outcome"] == outcome for issue in self.issues)


def _open(
    folder: Location, token: str, held_out: int, seed: int, has_eval_file: bool
) -> tuple[TokenRows, TokenRows]:
    train, evaluation = split(
        TokenRows.open((folder / "train.arrow").on_disk(token)), held_out, seed
    )
    if has_eval_file:
        evaluation = TokenRows.open((folder / "eval.arrow").on_disk(token))
    return train, evaluation


def _layout(data: Data, file: Location) -> Layout:
    if (first := next(read_rows(file), None)) is None:
        raise JobError("DataInvalid", f"{file.uri} has no rows.")
    return Layout.detect(data, first.cells, file.uri)


def _max_length(data: Data, config: PreTrainedConfig) -> int:
    context = pretrained.context_length(config)
    if data.max_length and context and data.max_length > context:
        message = f"data.maxLength is {data.max_length}; lower it to the model's {context}."
        raise JobError("SettingsInvalid", message)
    return data.max_length or min(_DEFAULT_MAX_LENGTH, context or _DEFAULT_MAX_LENGTH)
