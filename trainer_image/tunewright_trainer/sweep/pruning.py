"""Ray Tune's ASHA, told of trials by their numbers, which unlike Tune's ids outlive a driver."""

from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import ASHAScheduler

from tunewright_api.spec.search import Asha


class Pruner:
    def __init__(self, settings: Asha) -> None:
        self._scheduler: Any = ASHAScheduler(
            time_attr="evaluations",
            metric="loss",
            mode="min",
            max_t=2**31,
            grace_period=settings.grace_period,
            reduction_factor=settings.reduction_factor,
            stop_last_trials=False,
        )

    def stops(self, number: int, evaluations: int, loss: float) -> bool:
        """Also notes the loss, as a mark for the trials that come this far later."""
        trial, result = SimpleNamespace(trial_id=number), {"evaluations": evaluations, "loss": loss}
        self._scheduler.on_trial_add(None, trial)
        return bool(self._scheduler.on_trial_result(None, trial, result) == ASHAScheduler.STOP)
