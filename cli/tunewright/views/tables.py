"""A job's leaderboard, scores and first predictions."""

from typing import TYPE_CHECKING

from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from tunewright.views.terminal import printable
from tunewright_api.spec.evaluation import PREFERENCE_ACCURACY
from tunewright_api.status import MetricScore, Results
from tunewright_api.sweep import SweepResults, TrialSummary

if TYPE_CHECKING:
    from tunewright_trainer.inference.output.preview import PredictionPreview

_LONGEST_UNBROKEN = 16
_EXAMPLES = 3


def tables_of(results: Results) -> list[RenderableType]:
    """What is shown of the results besides their figures, live and in the summary."""
    tables: list[RenderableType] = []
    if isinstance(results, SweepResults) and (results.leaderboard or results.failures):
        tables.append(_leaderboard(results))
    if rows := score_rows(results):
        tables.append(scores := Table(*rows[0], box=None, header_style="dim", padding=(0, 0, 0, 2)))
        for cells in rows[1:]:
            scores.add_row(*map(Text, cells))
    return tables


def examples_table(examples: "PredictionPreview") -> Table:
    rows = examples.rows[:_EXAMPLES]
    scored = any(row.reference for row in rows)
    columns = (
        Column(name, overflow="fold") for name in ("input", "prediction", *["reference"] * scored)
    )
    table = Table(*columns, header_style="dim", show_lines=True, border_style="dim")
    for row in rows:
        cells = [(row.prompt, ""), (row.error, "red") if row.error else (row.prediction, "green")]
        cells += [(row.reference, "")] if scored else []
        table.add_row(*(Text(printable(text or ""), style) for text, style in cells))
    return table


def gated_pairs(results: Results) -> dict[str, MetricScore]:
    """The accuracy that a gate has read, which is not that of the eval pairs in `metrics`."""
    gates = results.verdict.gates if results.verdict else ()
    score = results.evidence.preference_accuracy if results.evidence else None
    is_gated = any(gate.metric == PREFERENCE_ACCURACY for gate in gates)
    return {PREFERENCE_ACCURACY: score} if score and is_gated else {}


def score_rows(results: Results) -> list[list[str]]:
    """The first has the headings. With no scores there is none."""
    if not (scores := results.all_scores() | gated_pairs(results)):
        return []
    if not any(each.gain or each.baseline is not None for each in scores.values()):
        return [["metric", "rows", "score"], *([n, str(s.rows), str(s)] for n, s in scores.items())]
    rows = [["metric", "rows", "baseline", "this model", "gain"]] + [
        [name, str(s.rows), _figure(s.baseline), str(s), str(s.gain or "none")]
        for name, s in scores.items()
    ]
    if all(each.unquantized is None for each in scores.values()):
        return rows
    beside = ["unquantized", *(_figure(each.unquantized) for each in scores.values())]
    return [[*row, cell] for row, cell in zip(rows, beside, strict=True)]


def _figure(score: float | None) -> str:
    return "none" if score is None else f"{score:.4g}"


def _leaderboard(results: SweepResults) -> Table:
    """With the failed trials under it. If it is too wide, headings break and figures do not."""
    trials = [*(results.leaderboard or ()), *(results.failures or ())]
    paths = list(dict.fromkeys(path for each in trials for path in each.params))
    scored = any(each.score is not None for each in trials)
    has_loss = not scored or any(each.eval_loss is not None for each in trials)
    rows = [_cells(each, paths, scored, has_loss) for each in trials]
    headings = "trial", "state", *["score"] * scored, *["eval loss"] * has_loss, "step", *paths
    table = Table(box=None, header_style="dim", padding=(0, 0, 0, 2))
    for name, *cells in zip(headings, *rows, strict=True):
        width = min(max(map(len, cells)), _LONGEST_UNBROKEN)
        table.add_column(name, justify="right", overflow="fold", min_width=width)
    for each, cells in zip(trials, rows, strict=True):
        leads = results.best and results.best.trial == each.trial
        table.add_row(*map(Text, cells), style="red" if each.reason else "bold" if leads else None)
    return table


def _cells(row: TrialSummary, paths: list[str], scored: bool, has_loss: bool) -> list[str]:
    values = [row.score] * scored + [row.eval_loss] * has_loss
    figures = (None if each is None else f"{each:.4f}" for each in values)
    cells = row.trial, row.reason or row.state, *figures, row.step, *map(row.params.get, paths)
    return ["" if cell is None else printable(str(cell)) for cell in cells]
