"""`publish.alias`: the steps by which a job's model becomes a version, and gets the alias.

Each can be repeated, and until the last the alias names what it did.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Self, cast

from tunewright_api.finetune import FineTuneSpec
from tunewright_api.run import Run
from tunewright_api.spec.publish import Published
from tunewright_api.status import Results
from tunewright_trainer.errors import JobError, storage_error
from tunewright_trainer.evaluation.scored_inputs import content_of_model
from tunewright_trainer.publishing.alias import follow_alias
from tunewright_trainer.publishing.target import Origin, registry_login
from tunewright_trainer.publishing.unchanged import Unchanged, hash_of_inputs, repeated_verdict
from tunewright_trainer.storage.exports import FolderOwner
from tunewright_trainer.storage.location import Location
from tunewright_trainer.storage.run_directory import RunRecord, run_around
from tunewright_trainer.storage.version_pins import PinnedRun
from tunewright_trainer.storage.versions import (
    AliasMovedError,
    Decision,
    Move,
    OtherTargets,
    Owner,
    Version,
    Versions,
)

log = logging.getLogger(__name__)

_OF_A_MODEL = {FolderOwner.file_name, RunRecord.file_name, "config.json", "adapter_config.json"}


@dataclass(frozen=True)
class Versioning:
    """A run, and the alias that it competes for."""

    pinned: PinnedRun
    versions: Versions
    alias: str

    @classmethod
    def of(cls, pinned: PinnedRun) -> Self | None:
        if (publish := pinned.run.spec.publishing) and publish.uri and publish.alias:
            return cls(pinned, Versions(Location.of(publish.uri, pinned.run)), publish.alias)
        return None

    def unchanged(self) -> Unchanged | None:
        """The verdict to repeat, for a run that has no directory yet."""
        with self._storage():
            if (self._root / RunRecord.file_name).is_file():
                return None
            return repeated_verdict(self.pinned, self.versions, self.alias)

    def check(self) -> int:
        """Returns the number that a version would get now."""
        with self._storage():
            if (root := self.versions.root).size() is not None or _OF_A_MODEL & {*root.children()}:
                raise JobError(
                    "PublishConflict",
                    f"publish.uri: {root.uri} is a model, a run or a file, and with publish.alias "
                    "it would hold numbered versions. Choose another, or move that away.",
                )
            self.versions.ensure_conditional()
            return self.versions.next_number()

    def take_number(self, results: Results) -> tuple[Origin, int]:
        """An export that was edited or made anew is another version.

        Raises `AliasMovedError`, so that a model which is yet to win takes no number.
        """
        assert results.model
        origin, export = Origin.of(self._run), Location.of(str(results.model.model_uri), self._run)
        owner = Owner(run=origin.name, key=origin.holding(content_of_model(export)).key)
        self.check()
        with self._storage():
            if self.pinned.competes and not self.versions.number_of(owner):
                self._beaten(results)
            return Origin(owner.run, owner.key), self.versions.take_number(owner)

    def record(self, number: int, results: Results, published: Published) -> None:
        """Makes a version of the folder, which is whole."""
        spec, pins, model = cast(FineTuneSpec, self._run.spec), self._record.pins, results.model
        assert model
        version = Version(
            run_uri=self._root.uri,
            starting_model=pins.get("startingModel"),
            starting_commit=pins.get("modelCommit"),
            base_model_uri=model.base_model_uri,
            inputs=pins.get("inputs") or {},
            baseline=results.evidence and results.evidence.baseline,
            scores=results.all_scores(),
            verdict=results.verdict,
        )
        base = run_around(Location.of(uri, self._run)) if (uri := model.base_model_uri) else None
        for root in filter(None, (self._root, base)):
            with suppress(OSError):  # a claim that the job only reads is mounted so
                self.versions.mark_as_needing(root)
        with self._storage():
            known = self.versions.other_targets(number).published.to_json()
            others = published.replace(uri=None, version=None).to_json()
            targets = OtherTargets(
                published=Published.model_validate(known | others),
                insecure=bool(spec.publish.oci and spec.publish.oci.insecure),
                tracking_uri=spec.tracking.mlflow and spec.tracking.mlflow.tracking_uri,
            )
            if others:
                self.versions.note_other_targets(number, targets)
            self.versions.records.create(number, version)

    def move_alias(self, number: int, results: Results, published: Published) -> Published:
        """Once, so that publishing again undoes no rollback. Raises `AliasMovedError`."""
        competes = self.pinned.competes
        with self._storage():
            moves = self.versions.moves(self.alias).all().values()
            if not any(each.version == number for each in moves):
                move = Move(
                    version=number,
                    previous=self._beaten(results) if competes else None,
                    run=self._root.uri,
                    verdict=results.verdict,
                )
                self.versions.move(self.alias, move, only_from_previous=competes)
                log.info("Moved %s to version %d", self.alias, number)
            is_live = self.versions.named_by(self.alias) == number
        self.note_verdict(results.replace(published=published.replace(alias=self.alias)))
        return published.replace(alias=self.alias if is_live else None)

    def follow(self) -> list[JobError]:
        """In the targets that this job has, and so has the logins for."""
        fields = cast(FineTuneSpec, self._run.spec).publish.essentials()
        with self._storage():
            return follow_alias(self.versions, self.alias, registry_login(self._run), fields)

    def note_verdict(self, results: Results) -> None:
        """A rejection, or a pass that has moved the alias. Repeating it makes it no later."""
        inputs = hash_of_inputs(self.pinned, (self._record, results))
        decisions = self.versions.decisions(self.alias)
        new = Decision(run=self._root.uri, inputs=inputs, results=results.to_json())
        with self._storage():
            self.versions.ensure_conditional()
            if not any(map(new.repeats, decisions.all().values())):
                decisions.append(new)

    def _beaten(self, results: Results) -> int | None:
        """What the alias names, if the scores are against that."""
        current, scored = self.versions.named_by(self.alias), results.evidence
        baseline = Location.of(scored.baseline, self._run) if scored and scored.baseline else None
        if current and not (baseline and baseline.is_at(self.versions.folder(current))):
            raise AliasMovedError(current)
        return current

    @property
    def _run(self) -> Run:
        return self.pinned.run

    @property
    def _root(self) -> Location:
        return Location.of(self._run.uri, self._run)

    @property
    def _record(self) -> RunRecord:
        return cast(RunRecord, RunRecord.load(self._root))

    @contextmanager
    def _storage(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            subject = f"publish.uri: cannot publish to {self.versions.root.uri}."
            fix = "Check that the bucket or volume exists, and the job's permissions."
            raise storage_error("PublishFailed", f"{subject} {fix}", error) from error
