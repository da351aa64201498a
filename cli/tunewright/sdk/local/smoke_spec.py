"""A spec cut down for a smoke test: a few rows, steps and tokens, on one CPU process."""

from typing import TypeVar

from tunewright.sdk.local import smoke_reward
from tunewright_api.finetune import FineTuneSpec
from tunewright_api.inference import InferenceSpec
from tunewright_api.spec.compute import Compute
from tunewright_api.spec.data import Data
from tunewright_api.spec.evaluation import PREFERENCE_ACCURACY, TrainingEvaluation
from tunewright_api.spec.generation import DecodingSettings
from tunewright_api.spec.job import JobSpec, RunPolicy
from tunewright_api.spec.objective import Rollout
from tunewright_api.spec.pod import Pod
from tunewright_api.spec.publish import Publish
from tunewright_api.spec.rewards import Reward
from tunewright_api.spec.search import Search
from tunewright_api.spec.source import Source
from tunewright_api.spec.space import Space
from tunewright_api.spec.tracking import Tracking
from tunewright_api.spec.training import DURATION_AND_CADENCE
from tunewright_api.sweep import SweepSpec

S = TypeVar("S", bound=Source)
D = TypeVar("D", DecodingSettings, Rollout)

_TRAINING_ROWS, _ANSWERED_ROWS, _HELD_OUT_ROWS = 64, 16, 4
_LABELLED_ROWS = 20_000
"""A classifier needs several labels, and a file may be sorted by them."""
_STEPS, _BATCH_SIZE, _TRIALS, _NEW_TOKENS, _BLOCK_LENGTH = 2, 2, 2, 4, 32
_OWN_REWARDS = 15
"""Of the 16 that a job may have."""
_NOT_SEARCHED = (*DURATION_AND_CADENCE, "warmupSteps", "batchSize", "rollout")


def cut_down(spec: JobSpec) -> JobSpec:
    """It has no gates, no targets and no output of its own."""
    spec = spec.replace(
        compute=Compute(activation_checkpointing=spec.compute.activation_checkpointing),
        pod=Pod(),
        run_policy=RunPolicy(),
        output=spec.output.replace(uri=None, run_id=None),
    )
    if isinstance(spec, InferenceSpec):
        return spec.replace(
            data=spec.data.replace(input=_first(spec.data.input, _ANSWERED_ROWS)),
            generation=_short(spec.generation).replace(
                engine="transformers",
                max_failed_rows="50%",  # a share of so few rows says little
            ),
            evaluation=spec.evaluation and spec.evaluation.replace(require=[]),
        )
    assert isinstance(spec, FineTuneSpec)
    if isinstance(spec, SweepSpec):
        spec = spec.replace(search=_search(spec.search))
    # Under kto only the good answers are references, and some of those must be held out.
    held_out = _HELD_OUT_ROWS * (4 if spec.objective == "kto" else 1)
    if spec.objective == "grpo":
        noise = Reward(name="smokeNoise", uri=smoke_reward.__file__)
        spec = spec.replace(rewards=[*spec.rewards[:_OWN_REWARDS], noise])
    writes = spec.objective != "classification"
    rollout = spec.training.under(spec.objective).rollout
    return spec.replace(
        model=spec.model.replace(quantization=None),
        data=_data(spec.data, held_out, _TRAINING_ROWS if writes else _LABELLED_ROWS),
        training=spec.training.replace(
            epochs=None,
            max_steps=_STEPS,
            warmup_steps=0,
            batch_size=_BATCH_SIZE,
            rollout=rollout and _short(rollout),
        ),
        evaluation=_evaluation(spec, writes=writes),
        tracking=Tracking(),
        publish=Publish(),
    )


def _first(source: S, rows: int) -> S:
    return source.replace(limit=min(source.limit or rows, rows))


def _short(settings: D) -> D:
    return settings.replace(max_new_tokens=min(settings.max_new_tokens, _NEW_TOKENS))


def _data(data: Data, held_out: int, rows: int) -> Data:
    share = held_out / _TRAINING_ROWS
    return data.replace(
        train=_first(data.train, rows or _TRAINING_ROWS),
        mix=[_first(source, _HELD_OUT_ROWS) for source in data.mix],
        eval=data.eval and _first(data.eval, held_out),
        test=data.test and _first(data.test, held_out),
        eval_rows=None,
        eval_fraction=data.eval_fraction if data.eval or data.eval_fraction == 0 else share,
        test_rows=None,
        test_fraction=share if data.test_rows or data.test_fraction else None,
        max_length=_BLOCK_LENGTH if data.concatenate else data.max_length,
    )


def _evaluation(spec: FineTuneSpec, *, writes: bool) -> TrainingEvaluation | None:
    if (settings := spec.evaluation) is None:
        return None
    if not spec.scoring and settings.select_by != PREFERENCE_ACCURACY:  # it has only gates
        return None
    suites = [suite.replace(data=_first(suite.data, _HELD_OUT_ROWS)) for suite in settings.suites]
    if writes:
        suites = [suite.replace(generation=_short(suite.generation)) for suite in suites]
        settings = settings.replace(generation=_short(settings.generation))
    return settings.replace(require=[], suites=suites)


def _search(search: Search) -> Search:
    space = {
        path: values
        for path, values in search.dimensions.items()
        if path.partition(".")[0] not in _NOT_SEARCHED
    }
    return search.replace(
        space=Space.model_validate(space or {"seed": {"choice": list(range(_TRIALS))}}),
        trials=min(search.trials or _TRIALS, _TRIALS),
        time_budget_seconds=None,
    )
