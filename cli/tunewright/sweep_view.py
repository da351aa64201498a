"""A sweep's leaderboard, as a table."""

from rich.table import Table
from rich.text import Text

from tunewright_api.sweep import SweepResults


def leaderboard(results: SweepResults) -> Table | None:
    """With the failed trials under it."""
    rows = [*(results.leaderboard or ()), *(results.failures or ())]
    if not rows:
        return None
    table = Table(box=None, header_style="dim", padding=(0, 0, 0, 2))
    paths = list(dict.fromkeys(path for row in rows for path in row.params))
    for name in ("trial", "state", "eval loss", "step", *paths):
        table.add_column(name, justify="left" if name == "state" else "right", overflow="fold")
    for row in rows:
        loss = None if row.eval_loss is None else f"{row.eval_loss:.4f}"
        cells = row.trial, row.reason or row.state, loss, row.step, *map(row.params.get, paths)
        leads = results.best and results.best.trial == row.trial
        table.add_row(
            *(Text("" if cell is None else str(cell)) for cell in cells),
            style="red" if row.reason else "bold" if leads else None,
        )
    return table
