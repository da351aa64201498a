"""Settles the path on which all ranks of a run train."""

from dataclasses import asdict, replace

from torch.nn import Dropout

from tunewright_trainer.acceleration.choice import (
    PathChoice,
    TrainingFacts,
    facts_of,
    for_training,
    has_compiler,
)
from tunewright_trainer.models.image_probe import training_paths
from tunewright_trainer.models.pretrained import layer_configs
from tunewright_trainer.training.strategies.base import Strategy
from tunewright_trainer.training.task import TrainingTask

_ATTENTION_DROPOUT = ("attention_dropout", "attn_pdrop")


def choose_path(
    task: TrainingTask, strategy: Strategy, tokens: int, earlier: PathChoice | None
) -> PathChoice:
    """All ranks call this. `tokens` are those of the whole run, so no attempt chooses otherwise."""
    model, group, compute = strategy.model, strategy.group, task.compute
    paths = training_paths(model.config, task.data.prompts.has_images)
    own = facts_of(
        model.config,
        group.device,
        compute.acceleration,
        task.precision,
        padded=paths.against_packing,
    )
    if task.teacher:
        own = replace(own, against_graphs="its loss runs a teacher too")
    if task.data.prompts.has_images:
        own = replace(own, against_graphs="the images of a pass have no fixed shape")
    names, kernels, compilers = zip(
        *group.gather((own.hardware, own.has_kernel, has_compiler())), strict=True
    )
    hardware = f"{group.size} x {', '.join(sorted(set(names)))}"
    facts = TrainingFacts(
        **asdict(replace(own, hardware=hardware, has_kernel=all(kernels))),
        against_chunked_loss=paths.against_chunked_loss,
        strategy=compute.strategy,
        attention_dropout=task.objective.dropout
        and any(getattr(layer_configs(model.config)[0], name, 0) for name in _ATTENTION_DROPOUT),
        dropout=any(isinstance(m, Dropout) and m.p for m in model.modules()),
        quantized=getattr(model, "is_quantized", False),
        overlaps=task.training.method == "full" and group.size > 1,
        has_compiler=all(compilers),
        weights=sum(weight.numel() for weight in model.parameters()),
        tokens=tokens * task.trials_per_compilation // group.size,
    )
    return for_training(facts, earlier)
