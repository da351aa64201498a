"""Which training rows are held out for evaluation."""

import numpy as np

from tunewright_api.spec.data import Data
from tunewright_trainer.data.tokens import TokenRows
from tunewright_trainer.errors import JobError


def rows_to_hold_out(data: Data, usable: int) -> int:
    if data.eval or data.eval_fraction == 0:
        return 0
    if data.eval_fraction:
        count = max(1, round(usable * data.eval_fraction))
    else:
        count = data.eval_rows or min(max(1, round(usable * 0.05)), 500)
    if count >= usable:
        raise JobError(
            "DataInvalid",
            f"Holding out {count} of {usable} usable row(s) leaves none to train on. Add rows, "
            "lower data.evalRows, or set data.evalFraction to 0.",
        )
    return count


def split(rows: TokenRows, held_out: int, seed: int) -> tuple[TokenRows, TokenRows]:
    """The training rows and the eval rows, each in the order of the file."""
    # NumPy promises never to change what RandomState draws, which a stored run relies on.
    order = np.random.RandomState(seed).permutation(len(rows))
    return rows.select(np.sort(order[held_out:])), rows.select(np.sort(order[:held_out]))
