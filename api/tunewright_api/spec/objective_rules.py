"""Which settings of a job that trains go with which objective."""

from tunewright_api.conditions import Condition, any_of, has, in_cel, is_true, not_empty, some, when
from tunewright_api.rules import Rule, forbids
from tunewright_api.spec.evaluation import BY_LOSS, OF_ACCURACY, PREFERENCE_ACCURACY
from tunewright_api.spec.objective import APPLIES_TO, ON_POLICY, PAIRED

_PREFERENCES = APPLIES_TO["beta"]
_PREFERS = when("objective", "in", [*_PREFERENCES])
_PATHS = {f"preference.{name}": objectives for name, objectives in APPLIES_TO.items()}
_SEARCHED = {path: has(f"search.space.{in_cel(path)}") for path in _PATHS}
_SAMPLES, _IS_GRPO = when("objective", "in", [*ON_POLICY]), when("objective", "==", "grpo")
_IS_TEXT = any_of(
    is_true("data.concatenate"), when("data.format", "==", "text"), has("data.columns.text")
)
_CLASSIFIES = when("objective", "==", "classification")
_NOT_FOR_A_CLASSIFIER = {
    "a classifier reads a text as it is, and learns only its label": {
        "data.format": when("data.format", "!=", "auto"),
        "data.columns.messages": has("data.columns.messages"),
        "data.completionTemplate": has("data.completionTemplate"),
        "data.systemPrompt": not_empty("data.systemPrompt"),
        "data.chatTemplate": has("data.chatTemplate"),
        "data.chatTemplateArgs": has("data.chatTemplateArgs"),
        "data.lossOn": when("data.lossOn", "==", "all"),
        "data.concatenate": is_true("data.concatenate"),
    },
    "a classifier is always exported whole, with any adapter merged": {
        "output.merge": is_true("output.merge"),
        "model.continueAdapter": is_true("model.continueAdapter"),
    },
    "classification does not support this": {
        "model.quantization": has("model.quantization"),
        "model.addTokens": not_empty("model.addTokens"),
        "output.quantization": has("output.quantization"),
    },
}
_ONE_ANSWER = "grpo compares the answers to a prompt; make numGenerations at least 2"
_NO_DROPOUT = "answers are sampled without dropout, and the loss must match; remove lora.dropout"


def _tries(*paths: str) -> Condition:
    return has(*(f"search.space.{in_cel(path)}" for path in paths))


def _needs(objectives: tuple[str, ...], what: str, field: str, is_used: Condition) -> Rule:
    message = f"{what} needs the objective {' or '.join(objectives)}; set objective, or remove it"
    return forbids(is_used & ~when("objective", "in", [*objectives]), message, field)


def _field_needs(path: str, objectives: tuple[str, ...]) -> Rule:
    return _needs(objectives, path.rpartition(".")[2], path, has(path))


OF_A_JOB = (
    _field_needs("training.preference", _PREFERENCES),
    *(_field_needs(f"training.{p}", own) for p, own in _PATHS.items() if own != _PREFERENCES),
    _field_needs("data.columns.chosen", _PREFERENCES),
    _field_needs("data.columns.rejected", _PREFERENCES),
    _field_needs("data.columns.label", ("kto", "classification")),
    _field_needs("training.classification", ("classification",)),
    forbids(
        _CLASSIFIES & has("evaluation.generation") & ~has("evaluation.baseline"),
        "a classifier writes no text; remove generation, or name a baseline that does",
        "evaluation.generation",
    ),
    *(
        forbids(_CLASSIFIES & is_used, f"{why}; remove {path.rpartition('.')[2]}", path)
        for why, fields in _NOT_FOR_A_CLASSIFIER.items()
        for path, is_used in fields.items()
    ),
    _needs(
        PAIRED,
        PREFERENCE_ACCURACY,
        "evaluation",
        when("evaluation.selectBy", "==", PREFERENCE_ACCURACY)
        | some("evaluation.require", OF_ACCURACY),
    ),
    forbids(
        has("output.quantization") & some("evaluation.require", OF_ACCURACY),
        "preferenceAccuracy is measured before quantizing; gate on a metric of the answers",
        "output.quantization",
    ),
    forbids(
        _PREFERS & when("data.lossOn", "==", "all"),
        "preference tuning compares answers, and never learns the prompt; remove lossOn",
        "data.lossOn",
    ),
    forbids(
        _PREFERS & _IS_TEXT,
        "plain text has no answers to prefer; remove objective, or the settings for text",
        "data",
    ),
    _field_needs("training.rollout", ON_POLICY),
    _field_needs("training.grpo", ("grpo",)),
    _field_needs("teacher", ("distill",)),
    forbids(
        when("objective", "==", "distill") & ~has("teacher"),
        "distill learns from another model; set teacher",
        "objective",
    ),
    forbids(
        _IS_GRPO & when("training.rollout.numGenerations", "==", 1),
        _ONE_ANSWER,
        "training.rollout.numGenerations",
    ),
    forbids(
        _SAMPLES & (_IS_TEXT | when("data.lossOn", "==", "all")),
        "grpo and distill learn from answers to prompts; remove lossOn and the settings for text",
        "data",
    ),
    forbids(
        _SAMPLES & when("training.lora.dropout", ">", 0.0), _NO_DROPOUT, "training.lora.dropout"
    ),
    forbids(
        _SAMPLES & when("compute.strategy", "==", "deepspeed"),
        "grpo and distill do not run under deepspeed; use the strategy ddp or fsdp",
        "compute.strategy",
    ),
    forbids(
        _IS_GRPO & when("evaluation.selectBy", "==", BY_LOSS),
        "grpo has no eval loss; remove selectBy to select by the reward",
        "evaluation.selectBy",
    ),
)
OF_A_SWEEP = (
    *(_needs(own, path, "search.space", _SEARCHED[path]) for path, own in _PATHS.items()),
    forbids(
        any_of(*_SEARCHED.values()) & ~when("evaluation.selectBy", "!=", BY_LOSS),
        "losses under different preference settings cannot be compared; set evaluation.selectBy "
        "to preferenceAccuracy (dpo, orpo) or to one of evaluation.metrics",
        "search.space",
    ),
    _needs(
        ON_POLICY,
        "rollout",
        "search.space",
        _tries("rollout.numGenerations", "rollout.maxNewTokens", "rollout.temperature"),
    ),
    _needs(("grpo",), "grpo", "search.space", _tries("grpo.beta", "grpo.scaleRewards")),
    forbids(_SAMPLES & _tries("lora.dropout"), _NO_DROPOUT, "search.space"),
)
