"""The ways to share a model and its optimizer among processes. All take the same steps."""

from tunewright_trainer.training.process_group import ProcessGroup
from tunewright_trainer.training.strategies.base import Strategy
from tunewright_trainer.training.task import TrainingTask


def start_strategy(task: TrainingTask, group: ProcessGroup) -> Strategy:
    """Loads the model. The imports are late, since each takes seconds that the others can spare."""
    if task.compute.strategy == "fsdp":
        from tunewright_trainer.training.strategies.fsdp import Fsdp

        return Fsdp(task, group)
    if task.compute.strategy == "deepspeed":
        from tunewright_trainer.training.strategies.zero import Zero

        return Zero(task, group)
    from tunewright_trainer.training.strategies.ddp import Ddp

    return Ddp(task, group)
