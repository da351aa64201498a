"""How a model that Tunewright trained was prompted, as its export or its checkpoint records it."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from tunewright_api.base import Record
from tunewright_api.status import JobWarning, shorten
from tunewright_trainer.data.layout import Layout
from tunewright_trainer.data.prepared import PreparedData
from tunewright_trainer.data.prompts import PromptFormat
from tunewright_trainer.errors import JobError
from tunewright_trainer.rundir import RunRecord
from tunewright_trainer.storage import Location

_EXPORT, _CHECKPOINT = "tunewright.json", "checkpoint.json"


class TrainedFormat(Record):
    """What the markers of an export and of a checkpoint have in common."""

    prompts: PromptFormat | None = None
    """Unknown for a model that is not one of ours."""
    quantization: str | None = None
    """That of the base model under an adapter."""

    @classmethod
    def of(cls, settings: Path, name: str, folder: Location | None = None) -> Self:
        """`settings` is this node's copy of the model's `folder`."""
        marker = next((n for n in (_EXPORT, _CHECKPOINT) if (settings / n).exists()), None)
        try:
            found = cls.model_validate_json((settings / marker).read_bytes()) if marker else cls()
        except ValidationError as error:
            message = f"The {marker} of {name} is damaged. Copy it again, or remove it."
            raise JobError("ModelUnsupported", message) from error
        if marker == _CHECKPOINT and found.prompts is None and folder:
            return cls._of_run_around(folder)
        return found

    @classmethod
    def _of_run_around(cls, checkpoint: Location) -> Self:
        """A checkpoint of format 1 records nothing itself."""
        root = checkpoint.parent.parent
        root = root.parent.parent if root.parent.name == "trials" else root
        if checkpoint.parent.name == "checkpoints":
            data, record = PreparedData.load(root / "data"), RunRecord.load(root)
            if data and record:
                quantization = record.spec["model"].get("quantization")
                return cls(prompts=data.prompts, quantization=quantization)
        return cls()


def prompts_differ(trained: PromptFormat | None, layout: Layout) -> Iterator[JobWarning]:
    """A model that has learnt plain text has no prompt to keep to."""
    if trained is None or (before := trained.layout).format == "text":
        return
    if layout.format == "text":
        message = "The model was fine-tuned on prompts, and this job gives it plain text."
        yield JobWarning.of("PromptDiffers", f"{message} Name a prompt under data.columns.")
        return
    fields = {
        "systemPrompt": (before.system_prompt, layout.system_prompt),
        "promptTemplate": (before.prompt_template, layout.prompt_template),
    }
    for field, (then, now) in fields.items():
        if then != now:
            yield JobWarning.of(
                "PromptDiffers",
                f"The model was fine-tuned with {_setting(field, then)}, and this job has "
                f"{_setting(field, now)}. Use the same to build on what it has learnt.",
            )


def of_unknown_prompt(settings: Path, name: str) -> Iterator[JobWarning]:
    """For a model without a `TrainedFormat`."""
    if (settings / _CHECKPOINT).exists():
        yield JobWarning.of(
            "PromptDiffers",
            f"{name} is a checkpoint apart from its run directory, so its system prompt and prompt "
            "template are not known. Set them under data, or name the run's model/ folder.",
        )


def _setting(field: str, value: str | None) -> str:
    if value is None:
        return f"no data.{field}"
    return f"data.{field} {json.dumps(shorten(value, 300), ensure_ascii=False)}"
