"""Finds that a job's data and spec have had their verdict, so that it need not train."""

import json
from itertools import pairwise
from typing import NamedTuple, cast

from tunewright_api.finetune import FineTuneSpec, ScoredResults
from tunewright_api.kinds import KINDS
from tunewright_api.masking import unsigned, with_urls
from tunewright_api.run import digest
from tunewright_api.status import Results, shorten
from tunewright_api.verdict import rejection
from tunewright_trainer.data.fingerprints import (
    WITHOUT_CARDS,
    input_fingerprints,
    model_fingerprints,
)
from tunewright_trainer.errors import JobError
from tunewright_trainer.evaluation.scored_inputs import (
    BASELINE,
    EXPORT,
    TRAINED_REWARDS,
    reward_fingerprints,
    scored_inputs,
)
from tunewright_trainer.storage.run_directory import RunRecord
from tunewright_trainer.storage.version_pins import PinnedRun
from tunewright_trainer.storage.versions import Versions


class Unchanged(NamedTuple):
    """The earlier job's results, and the message that says so."""

    results: Results
    message: str


def repeated_verdict(pinned: PinnedRun, versions: Versions, alias: str) -> Unchanged | None:
    """The alias's last, or that of a version which the alias was taken from by hand."""
    if not (decisions := list(versions.decisions(alias).all().values())):
        return None
    try:
        inputs = hash_of_inputs(pinned, None)
    except JobError:  # the job meets the same error, and has a directory to log it in
        return None
    moves = list(versions.moves(alias).all().values())
    undone = {before.run for before, after in pairwise(moves) if not after.run}
    standing = (each for each in decisions[::-1] if each is decisions[-1] or each.run in undone)
    if (found := next((each for each in standing if each.inputs == inputs), None)) is None:
        return None
    results = cast(ScoredResults, KINDS[pinned.run.kind].results.model_validate(found.results))
    current, published = moves[-1].version if moves else None, results.published
    if missed := rejection(results.verdict):
        outcome = f"was not published ({missed.reason})"
        if own := [each.version for each in moves if each.run == found.run]:
            outcome = f"is version {own[-1]}, and has missed the gates since ({missed.reason})"
    else:
        assert published
        outcome = f"is version {published.version}"
        if current != published.version:
            results = results.replace(published=published.replace(alias=None))
    message = (
        f"Nothing was trained: the data and the spec are those of {found.run} "
        f"({found.time:%Y-%m-%d}), whose model {outcome}. The alias {alias} "
        f"{f'stays at version {current}' if current else 'names no version yet'}."
    )
    return Unchanged(results, shorten(message))


def hash_of_inputs(pinned: PinnedRun, stored: tuple[RunRecord, Results] | None) -> str:
    """Of the spec with its gates, and the content of all that it names. For a run that is
    `stored`, that is the content which it was trained and scored on.

    What is new each time does not count: the job's name, where it and the jobs that it follows
    are stored, and the version that its own alias names.
    """
    run, asked = pinned.run, cast(FineTuneSpec, pinned.asked.spec)
    anywhere = asked.replace(output=asked.output.replace(uri=None, run_id=None))
    spec = json.dumps(with_urls(anywhere.computation(), unsigned), sort_keys=True)
    for uri in run.upstream.to_json().values() if run.upstream else ():
        spec = spec.replace(json.dumps(uri), '""') if isinstance(uri, str) else spec
    if stored:
        pins, evidence = stored[0].pins, stored[1].evidence
        read = (pins.get("inputs") or {}) | (pins.get(WITHOUT_CARDS) or {})
        scored, rewards = evidence.inputs if evidence else {}, pins.get(TRAINED_REWARDS) or {}
    else:
        read = input_fingerprints(run) | model_fingerprints(run, cards=False)
        scored = scored_inputs(run, Results()) if asked.scoring else {}
        rewards = reward_fingerprints(run)
    if asked.model.uri in pinned.own:
        del read[run.spec.model.uris[0]]
    aside = (EXPORT, BASELINE) if pinned.competes else (EXPORT,)
    scored = {name: each for name, each in scored.items() if not name.startswith(aside)}
    gates = [gate.essentials() for gate in asked.gates]
    return digest(run.kind, spec, gates, [*read.values(), *rewards.values()], scored)[:32]
