"""From the values that were drawn for a trial to the settings that it trains with."""

from functools import reduce
from typing import Any

from tunewright_api.base import Json
from tunewright_api.spec.training import DURATION_AND_CADENCE, overlaid
from tunewright_api.sweep import SweepSpec

Params = dict[str, Any]
"""Values by their paths under `training`."""


def settings_of(spec: SweepSpec, params: Params) -> Json:
    """As they would be written under `training`."""
    drawn = reduce(overlaid, (_nested(*item) for item in params.items()), Json())
    if params.get("method") == "full":
        drawn.pop("lora", None)
    return overlaid(spec.training.essentials(), drawn)


def inheritable(settings: Json) -> Json:
    return {name: value for name, value in settings.items() if name not in DURATION_AND_CADENCE}


def numeric_bounds(spec: SweepSpec) -> tuple[Params, Params]:
    """The lowest and the highest value of every number in the space."""
    low, high = {}, {}
    for path, dimension in spec.search.dimensions.items():
        [(form, values)] = dimension.items()
        if form != "choice":
            unreached = (values["max"] - values["min"]) % values["step"] if "step" in values else 0
            values = [values["min"], values["max"] - unreached]
        if isinstance(values[0], int | float):
            low[path], high[path] = min(values), max(values)
    return low, high


def largest_trial(spec: SweepSpec) -> Json:
    """The settings that need the most memory, and of those the ones with the most steps."""
    low, params = numeric_bounds(spec)
    params |= {path: low[path] for path in ("warmupSteps", "evalEverySteps") if path in low}
    for path, largest_first in (("method", ["full", "lora"]), ("precision", ["fp32", "auto"])):
        if choices := spec.search.choices(path):
            params[path] = next((each for each in largest_first if each in choices), choices[0])
    if layers := spec.search.choices("lora.targetModules"):
        params["lora.targetModules"] = max(layers, key=len)
    return settings_of(spec, params)


def smallest_trial(spec: SweepSpec) -> Json:
    """The settings that need the least memory."""
    params, _ = numeric_bounds(spec)
    if methods := spec.search.choices("method"):
        params["method"] = "lora" if "lora" in methods else "full"
    if layers := spec.search.choices("lora.targetModules"):
        params["lora.targetModules"] = min(layers, key=len)
    return settings_of(spec, params)


def _nested(path: str, value: object) -> Json:
    name, _, rest = path.partition(".")
    return {name: _nested(rest, value) if rest else value}


def trials_per_compilation(spec: SweepSpec, trials: int) -> int:
    """How many trials a worker can expect to run on what it compiles for one."""
    reshaped = any(p.startswith(("lora.", "method", "precision")) for p in spec.search.dimensions)
    return 1 if reshaped else -(-trials // spec.compute.workers)
