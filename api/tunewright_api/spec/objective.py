"""What training minimizes, and the settings of preference tuning."""

from typing import Annotated, Literal

from pydantic import Field

from tunewright_api.base import Section

ObjectiveName = Literal["sft", "dpo", "orpo", "kto"]
PAIRED = ("dpo", "orpo")
Weight = Annotated[float, Field(gt=0, le=1000)]

LEARNING_RATES = {
    "sft": {"lora": 2e-4, "full": 2e-5},
    "dpo": {"lora": 5e-5, "full": 1e-6},
    "orpo": {"lora": 8e-5, "full": 8e-6},
    "kto": {"lora": 5e-5, "full": 1e-6},
}
"""The defaults. Those of full fine-tuning are TRL's and, for ORPO, its paper's. An adapter
moves too little at those rates to change its answers within a few hundred pairs."""

APPLIES_TO = {
    "beta": ("dpo", "orpo", "kto"),
    "sftWeight": ("dpo",),
    "desirableWeight": ("kto",),
    "undesirableWeight": ("kto",),
}
"""The objectives of each setting under `training.preference`."""


class Preference(Section):
    beta: Weight = 0.1
    """For dpo and kto: higher keeps the model closer to the reference model. For orpo: the weight
    of the odds ratio loss (lambda in the paper)."""
    sft_weight: Annotated[float, Field(ge=0, le=1000)] | None = None
    """For dpo: the weight of the supervised loss on the chosen answers. Unset: 0."""
    desirable_weight: Weight | None = None
    """For kto: the weight of the loss of good answers. Unset: 1."""
    undesirable_weight: Weight | None = None
    """For kto: the weight of the loss of bad answers. Unset: 1."""
