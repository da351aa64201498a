"""What training minimizes. The loop, the strategies and the fast paths know no objective."""

from tunewright_api.finetune import FineTuneSpec
from tunewright_trainer.training.objectives.base import Objective
from tunewright_trainer.training.objectives.sft import Sft


def objective_for(spec: FineTuneSpec) -> Objective:
    """The one place where a job, a sweep and `check` get it. Every spec today asks for SFT."""
    return Sft()
