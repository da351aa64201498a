"""Writes scores and the verdict into a finished export's card. It imports no torch, since gates
can be decided again in a moment."""

import json
import re
from collections.abc import Callable

from tunewright_api.status import MetricScore, Verdict
from tunewright_trainer.storage.exports import CARD, EXPORTS, QUANTIZED
from tunewright_trainer.storage.location import Location
from tunewright_trainer.storage.run_directory import EXPORT_MANIFEST

_SCORES = re.compile(r"\n## Scores\n.*?(?=\n## |\Z)", re.DOTALL)
_VERDICT = re.compile(r"^> \*\*Verdict: .*\n(?:> .*\n)*\n?", re.MULTILINE)
_THROUGH_TITLE = re.compile(r"(?:---\n.*?\n---\n)?(?:\s*# [^\n]*\n+)?", re.DOTALL)


def add_scores(export: Location, scores: dict[str, MetricScore], split: str) -> None:
    """In place of any that the card has."""
    suites = ", or on those of the suite before the slash" * any("/" in name for name in scores)
    is_quantized = any(each.unquantized is not None for each in scores.values())
    own = "this model" if export.name == QUANTIZED or not is_quantized else "quantized"
    headings = ["metric", "rows", own, "baseline", "gain", *["unquantized"] * is_quantized]
    lines = [
        f"\n## Scores\n\nOn the {split} rows{suites}, with 95% confidence intervals.\n",
        f"| {' | '.join(headings)} |\n{'|---' * len(headings)}|",
        *(f"| {' | '.join(_cells(name, score))} |" for name, score in scores.items()),
    ]
    section = "\n".join(lines) + "\n" if scores else ""
    _edit(export, lambda card: _SCORES.sub("", card) + section)


def _cells(name: str, score: MetricScore) -> list[str]:
    baseline = "none" if score.baseline is None else f"{score.baseline:.4g}"
    beside = [] if score.unquantized is None else [f"{score.unquantized:.4g}"]
    return [name, str(score.rows), str(score), baseline, str(score.gain or "none"), *beside]


def add_verdict(run: Location, verdict: Verdict | None) -> None:
    """To each export of a run directory, under the title and in place of an earlier one."""
    block = ""
    is_quantized = (run / QUANTIZED / EXPORT_MANIFEST).is_file()
    if verdict:
        gates = (f"> - {g.name} {g.outcome.lower()}: {g.message}\n" for g in verdict.gates)
        rows = f"{verdict.rows:,} rows{', for the quantized model' * is_quantized}"
        block = f"> **Verdict: {verdict.outcome}** on {rows}.\n{''.join(gates)}\n"

    def change(card: str) -> str:
        top = _THROUGH_TITLE.match(card := _VERDICT.sub("", card))
        assert top
        return top[0] + block + card[top.end() :]

    for name in EXPORTS.values():
        _edit(run / name, change)


def _edit(export: Location, change: Callable[[str], str]) -> None:
    """The manifest gets the card's new size, also if a kill has come between the two before."""
    card, manifest = export / CARD, export / EXPORT_MANIFEST
    if not manifest.is_file():
        return
    before = card.read() if card.is_file() else b""
    after = change(before.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    if after != before:
        card.write(after)
    if after and (listed := json.loads(manifest.read()))["files"].get(CARD) != len(after):
        listed["files"][CARD] = len(after)
        manifest.write(f"{json.dumps(listed, indent=2)}\n".encode())
