"""Which settings of a job that trains go with which objective."""

from collections.abc import Callable
from typing import Any

from tunewright_api.rules import Rule
from tunewright_api.spec.evaluation import BY_LOSS, PREFERENCE_ACCURACY
from tunewright_api.spec.objective import APPLIES_TO, PAIRED
from tunewright_api.spec.space import in_cel

_PREFERENCES = APPLIES_TO["beta"]
_PATHS = {f"preference.{name}": objectives for name, objectives in APPLIES_TO.items()}


def _objective_in(names: tuple[str, ...]) -> str:
    """`names` do not include the default."""
    return f"(has(self.objective) && self.objective in {[*names]})"


def _has(path: str) -> str:
    names = path.split(".")
    steps = (".".join(names[:end]) for end in range(1, len(names) + 1))
    return " && ".join(f"has(self.{step})" for step in steps)


def _is_set(spec: Any, path: str) -> bool:
    section, *names = path.split(".")
    found = getattr(spec, section).to_json()
    for name in names:
        found = None if found is None else found.get(name)
    return found is not None


def _needs(
    objectives: tuple[str, ...], what: str, field: str, cel: str, is_used: Callable[[Any], object]
) -> Rule:
    return Rule(
        f"!({cel}) || {_objective_in(objectives)}",
        lambda spec: spec.objective in objectives or not is_used(spec),
        f"{what} needs the objective {' or '.join(objectives)}; set objective, or remove it",
        field=field,
    )


def _field_needs(path: str, objectives: tuple[str, ...]) -> Rule:
    name = path.rpartition(".")[2]
    return _needs(objectives, name, path, _has(path), lambda spec: _is_set(spec, path))


def _dimension_needs(path: str, objectives: tuple[str, ...]) -> Rule:
    cel = f"has(self.search.space.{in_cel(path)})"
    return _needs(objectives, path, "search.space", cel, lambda s: path in s.search.dimensions)


OF_A_JOB = (
    _field_needs("training.preference", _PREFERENCES),
    *(_field_needs(f"training.{p}", own) for p, own in _PATHS.items() if own != _PREFERENCES),
    _field_needs("data.columns.chosen", _PREFERENCES),
    _field_needs("data.columns.rejected", _PREFERENCES),
    _field_needs("data.columns.label", ("kto",)),
    _needs(
        PAIRED,
        PREFERENCE_ACCURACY,
        "evaluation",
        f"{_has('evaluation.selectBy')} && self.evaluation.selectBy == '{PREFERENCE_ACCURACY}'"
        f" || {_has('evaluation.require')}"
        f" && self.evaluation.require.exists(r, r.metric == '{PREFERENCE_ACCURACY}')",
        lambda spec: spec.evaluation and spec.evaluation.needs_pairs,
    ),
    Rule(
        f"!{_objective_in(_PREFERENCES)} || !(has(self.data.lossOn) && self.data.lossOn == 'all')",
        lambda spec: spec.objective == "sft" or spec.data.loss_on != "all",
        "preference tuning compares answers, and never learns the prompt; remove lossOn",
        field="data.lossOn",
    ),
    Rule(
        f"!{_objective_in(_PREFERENCES)} || !(has(self.data.concatenate) && self.data.concatenate"
        f" || has(self.data.format) && self.data.format == 'text' || {_has('data.columns.text')})",
        lambda spec: (
            spec.objective == "sft"
            or not (spec.data.concatenate or spec.data.named_format == "text")
        ),
        "plain text has no answers to prefer; remove objective, or the settings for text",
        field="data",
    ),
)

OF_A_SWEEP = (
    *(_dimension_needs(path, objectives) for path, objectives in _PATHS.items()),
    Rule(
        f"!({' || '.join(f'has(self.search.space.{in_cel(path)})' for path in _PATHS)})"
        f" || {_has('evaluation.selectBy')} && self.evaluation.selectBy != '{BY_LOSS}'",
        lambda spec: (
            spec.search.dimensions.keys().isdisjoint(_PATHS)
            or (spec.evaluation and spec.evaluation.select_by != BY_LOSS)
        ),
        "losses under different preference settings cannot be compared; set evaluation.selectBy "
        "to preferenceAccuracy (dpo, orpo) or to one of evaluation.metrics",
        field="search.space",
    ),
)
