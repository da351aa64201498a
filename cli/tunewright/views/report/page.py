"""Puts a report together. A part is shown if the run has what it needs, whatever its kind."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from tunewright.errors import UsageError
from tunewright.views.report import charts
from tunewright.views.report.confusion import Confusion
from tunewright.views.report.contents import Contents, KeptRollout, Trial
from tunewright.views.report.edges import at_the_edge
from tunewright.views.results import figures
from tunewright.views.tables import gated_pairs, score_rows
from tunewright_api.base import Json
from tunewright_api.manifests import dump_documents
from tunewright_api.masking import with_urls

_MOST_ROWS = 100
_HEADLINES = (
    *("reward", "eval reward", "base eval reward", "answer length"),
    *("eval loss", "best eval loss", "base eval loss", "test loss", "perplexity"),
    *("preference accuracy", "calibration error"),
    *("best trial", "trials total", "exact match", "rouge l", "rows succeeded", "rows failed"),
)


class Table(NamedTuple):
    title: str
    columns: list[str]
    rows: Sequence[Sequence[object]]


class Thumbnails(tuple[str, ...]):
    """A cell of images. The page fetches nothing, whatever a run directory holds."""

    @property
    def sources(self) -> list[str]:
        return [each for each in self if str(each).startswith("data:image/jpeg;base64,")]


def write_page(template: str, path: Path | None, own_name: str, **values: object) -> Path:
    pages = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    html = pages.get_template(template).render(values)
    path = path / own_name if path and path.is_dir() else path or Path(own_name)
    try:
        path.write_text(html, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}. Name another file.") from error
    return path


def write_report(run: Contents, path: Path | None) -> Path:
    found, spec = dict(figures(run.kind, run.results)), run.record.spec
    ranked, scores = [trial for trial in run.trials if trial.best], score_rows(run.results)
    headline = (run.results.scores or {}).get(run.metric or "")
    headlines = {name: found[name] for name in _HEADLINES if name in found}
    if headline:
        headlines = {f"{run.metric}": f"{headline.value:.4g}"} | headlines
        found.pop("score", None)
    evidence = run.results.verdict or run.results.evidence
    if gated_pairs(run.results):  # the scores have the figure that counts
        headlines.pop("preference accuracy", None)
    thresholds = {
        f"Accuracy of the rows that a threshold keeps{_of(suite)}": each["thresholds"]
        for suite, each in run.highlights.items()
        if each.get("thresholds")
    }
    return write_page(
        "page.html",
        path,
        f"{run.name.strip('.') or 'report'}.html",
        run=run,
        edges=at_the_edge(spec["search"]["space"], ranked[0].params) if ranked else (),
        headline=headline,
        baseline=evidence and evidence.baseline,
        headlines=headlines,
        confusions={
            _of(suite): Confusion(each["confusion"])
            for suite, each in run.highlights.items()
            if each.get("confusion")
        },
        curves=[
            *(charts.of_thresholds(title, each) for title, each in thresholds.items()),
            *charts.of_training(ranked[0].curves if ranked else run.curves, ranked),
        ],
        settings=[
            charts.against_setting(name, [trial for trial in ranked if name in trial.params])
            for name in _paths(ranked)
        ],
        scores=scores and [Table("Scores, with 95% confidence intervals", scores[0], scores[1:])],
        tables=[
            _leaderboard(run),
            *map(_thresholds, thresholds, thresholds.values()),
            _doubts(run.calibration.get("doubts", [])),
            *_rollouts(run.rollouts),
            *_changed_rows(run.highlights),
            *_judgements(run.highlights),
            _samples(run),
            _issues(run),
        ],
        figures=found,
        spec=dump_documents([with_urls(spec, lambda url: url.partition("?")[0])]),
    )


def _paths(trials: list[Trial]) -> list[str]:
    return list(dict.fromkeys(path for trial in trials for path in trial.params))


def _leaderboard(contents: Contents) -> Table:
    trials, paths = contents.trials, _paths(contents.trials)
    scored = contents.curves.selected is not None
    failed = [trial for trial in trials if trial.problem]
    shown = [trial for trial in trials if not trial.problem][:_MOST_ROWS] + failed[:_MOST_ROWS]
    rows: list[list[object]] = [
        [
            *(trial.number, trial.state),
            *[trial.curves.score_at(trial.best.step) if trial.best else ""] * scored,
            *((f"{trial.best.value:.4f}", trial.best.step) if trial.best else ("", "")),
            *(charts.spelt(trial.params.get(path, "")) for path in paths),
            *([trial.problem or ""] if failed else []),
        ]
        for trial in shown
    ]
    part = f": {len(shown)} of {len(trials):,} trials" if len(shown) < len(trials) else ""
    measure = trials[0].curves.measure if trials else "loss"
    columns = ["trial", "state", *["score"] * scored, f"eval {measure}", "step", *paths]
    columns += ["failure"] * bool(failed)
    return Table(f"Leaderboard{part}", columns, rows)


def _rollouts(kept: list[KeptRollout]) -> Iterator[Table]:
    """Of the first and the last step."""
    for step in sorted({each.step for each in kept[:1] + kept[-1:]}):
        own = [each for each in kept if each.step == step]
        rows = [[e.prompt, e.answer, e.tokens, e.finish_reason] for e in own]
        title, columns = f"Answers at step {step}", ["prompt", "answer", "tokens", "ended by"]
        if own[0].rank:
            title, columns = f"Best and worst answers at step {step}", ["", "reward", *columns]
            rows = [[e.rank, _rewards(e), *row] for e, row in zip(own, rows, strict=True)]
        yield Table(title, columns, rows)


def _rewards(rollout: KeptRollout) -> str:
    parts = [
        f"{name}: {'none' if value is None else f'{value:.4g}'}"
        for name, value in rollout.rewards.items()
    ]
    return "\n".join([f"{rollout.reward:.4g}", *(parts if parts[1:] else ())])


def _of(suite: str) -> str:
    return suite and f" in the suite {suite}"


def _changed_rows(highlights: dict[str, Json]) -> Iterator[Table]:
    for suite, found in highlights.items():
        for way in ("better", "worse"):
            if changed := found.get(way):
                title = f"Rows that got {way}{_of(suite)}, by {found['metric']}"
                rows = [
                    [Thumbnails(c) if type(c) is list else c for c in row.values()]
                    for row in changed
                ]
                yield Table(title, list(changed[0]), rows)


def _judgements(highlights: dict[str, Json]) -> Iterator[Table]:
    for suite, found in highlights.items():
        if rows := found.get("judgements"):
            count = found["judgementCount"]
            part = f": {len(rows):,} of the {count:,} in judgements.jsonl" * (len(rows) < count)
            cells = [list(row.values()) for row in rows]
            yield Table(f"Judgements{_of(suite)}{part}", list(rows[0]), cells)


def _thresholds(title: str, thresholds: list[Json]) -> Table:
    every = thresholds[0]["rows"]
    rows = [
        [each["confidence"], each["rows"], f"{each['rows'] / every:.1%}", f"{each['accuracy']:.1%}"]
        for each in thresholds
    ]
    return Table(title, ["confidence of at least", "rows", "share of rows", "accuracy"], rows)


def _doubts(doubts: list[Json]) -> Table:
    title, rows = "Training rows whose label the model most doubts", [[*d.values()] for d in doubts]
    return Table(title, list(doubts[0]) if doubts else [], rows)


def _issues(contents: Contents) -> Table:
    columns = ["rows", "outcome", "reason", "first"]
    rows = [[each[name] for name in columns] for each in contents.prepared.get("issues", ())]
    return Table("Rows that are dropped, changed or doubtful", columns, rows)


def _samples(contents: Contents) -> Table:
    fields = ("prompt", "prediction", "reference", "error")
    columns = [name for name in fields if any(name in row for row in contents.examples)]
    rows = [[row.get(name, "") for name in columns] for row in contents.examples]
    if any(shown := [Thumbnails(row.get("thumbnails") or ()) for row in contents.examples]):
        columns, rows = ["image(s)", *columns], [[a, *b] for a, b in zip(shown, rows, strict=True)]
    return Table("First rows", columns, rows)
