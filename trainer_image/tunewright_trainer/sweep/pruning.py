"""Ray Tune's ASHA. Trials go by their numbers, which unlike Tune's ids outlive a driver."""

from types import SimpleNamespace
from typing import Any

from tunewright_api.spec.search import Asha
from tunewright_trainer.metrics.selection import SelectionMetric


class Pruner:
    """Stops the trials that fall behind the others."""

    def __init__(self, settings: Asha, selection: SelectionMetric) -> None:
        from ray.tune.schedulers import ASHAScheduler  # takes seconds, which other sweeps save

        self._scheduler: Any = ASHAScheduler(
            time_attr="evaluations",
            metric="score",
            mode="max" if selection.greater_is_better else "min",
            max_t=2**31,
            grace_period=settings.grace_period,
            reduction_factor=settings.reduction_factor,
            stop_last_trials=False,
        )

    def should_prune(self, number: int, evaluations: int, score: float) -> bool:
        """Also records the score, which later trials are compared with."""
        trial = SimpleNamespace(trial_id=number)
        result = {"evaluations": evaluations, "score": score}
        self._scheduler.on_trial_add(None, trial)
        return bool(self._scheduler.on_trial_result(None, trial, result) == self._scheduler.STOP)
