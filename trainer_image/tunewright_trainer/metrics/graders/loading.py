"""From a saved file to a grader. The `openai` library's types say what each kind must have."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from openai.types import graders
from pydantic import BaseModel, ValidationError

from tunewright_api.base import Json
from tunewright_trainer.errors import JobError
from tunewright_trainer.metrics.custom import UserFile, UserProcess
from tunewright_trainer.metrics.graders.comparisons import OPERATIONS, SIMILARITIES, Comparison
from tunewright_trainer.metrics.graders.models import LabelModel, ScoreModel
from tunewright_trainer.metrics.graders.multi import Multi
from tunewright_trainer.metrics.graders.python import PythonGrader
from tunewright_trainer.metrics.graders.threshold import PassThreshold
from tunewright_trainer.metrics.grades import Grader

if TYPE_CHECKING:
    from tunewright_trainer.endpoints.client import Client

_SHAPES: dict[str, type[BaseModel]] = {
    "string_check": graders.StringCheckGrader,
    "text_similarity": graders.TextSimilarityGrader,
    "python": graders.PythonGrader,
    "score_model": graders.ScoreModelGrader,
    "label_model": graders.LabelModelGrader,
}
_WRAPPERS = ("method", "reinforcement", "grader", "testing_criteria")
"""Of a fine-tuning job, of the requests that run and validate a grader, and of an eval."""
_NEEDS = {"cosine": "OpenAI's embeddings", "meteor": "WordNet, which would be a download"}


def load_grader(name: str, file: UserFile, client: "Client | None", process: UserProcess) -> Grader:
    def build(saved: Any, part: str) -> Grader:
        if (least := (saved := _checked(saved)).pop("pass_threshold", None)) is not None:
            if type(least) not in (int, float):
                raise ValueError("pass_threshold must be a number")
            return PassThreshold(build(saved, part), least)
        match saved:
            case {"type": "multi", "graders": dict(parts), "calculate_output": str(text)} if parts:
                return Multi(
                    {key: build(each, f"{part}#{key}") for key, each in parts.items()}, text
                )
            case {"type": "multi"}:
                raise ValueError("multi needs graders, by their names, and calculate_output")
            case {"type": "python", "source": source}:
                return PythonGrader(name, UserFile(file.uri + part, source.encode()), process)
            case {"type": "string_check" | "text_similarity"} as found:
                return Comparison(_comparing(found), found["input"], found["reference"])
            case found if client:
                return (ScoreModel if found["type"] == "score_model" else LabelModel)(found, client)
        raise ValueError(
            f"{saved['type']} asks a model; list it under evaluation.custom with an endpoint"
        )

    try:
        return build(_unwrapped(json.loads(file.source)), "")
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"{'.'.join(map(str, first['loc'][:3]))}: {first['msg']}"
    except json.JSONDecodeError as error:
        problem = f"it is not JSON: {error}"
    except (ValueError, RecursionError) as error:
        problem = str(error)
    raise JobError("ScorerFailed", f"The grader {name} in {file.uri} cannot be used: {problem}.")


def _unwrapped(saved: Any) -> Any:
    if isinstance(saved, list):
        if len(saved) != 1:
            raise ValueError(f"it has {len(saved)} graders; save each as a file, or as one multi")
        return _unwrapped(saved[0])
    inner = [saved[key] for key in _WRAPPERS if isinstance(saved, dict) and saved.get(key)]
    return _unwrapped(inner[0]) if inner else saved


def _checked(saved: Any) -> Json:
    kind = str(saved.get("type")) if isinstance(saved, dict) else None
    if kind not in (*_SHAPES, "multi"):
        raise ValueError(f"its type is {kind}, and none of {', '.join(_SHAPES)} and multi")
    found: Json = saved | {"name": "", "model": ""}  # the job names both
    if found.get("operation") == "neq":  # as OpenAI's guide spells it
        found["operation"] = "ne"
    if kind in _SHAPES:
        _SHAPES[kind].model_validate(found, strict=True)
    return found


def _comparing(saved: Json) -> Callable[[str, str], float]:
    if saved["type"] == "string_check":
        return OPERATIONS[saved["operation"]]
    if (metric := saved["evaluation_metric"]) not in SIMILARITIES:
        needs = _NEEDS.get(metric, "a later release")
        raise ValueError(f"{metric} needs {needs}; use one of {', '.join(SIMILARITIES)}")
    return SIMILARITIES[metric]
