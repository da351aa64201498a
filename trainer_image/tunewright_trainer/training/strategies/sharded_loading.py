"""Loads a model so that it is sharded block by block, and no rank ever holds all of it."""

from collections.abc import Callable

import torch
from peft.tuners.lora import LoraLayer

from tunewright_trainer.models.blocks import REST, blocks_of, weights_by_part
from tunewright_trainer.models.image_probe import training_paths
from tunewright_trainer.models.methods import method_of
from tunewright_trainer.models.probing import enable_fast_paths
from tunewright_trainer.models.streaming import StreamedModel
from tunewright_trainer.models.tensors import Model
from tunewright_trainer.training.initial_adapter import InitialAdapter
from tunewright_trainer.training.model import make_trainable
from tunewright_trainer.training.task import TrainingTask


def build_sharded(
    task: TrainingTask, device: torch.device, shard: Callable[[torch.nn.Module], object]
) -> Model:
    """Calls `shard` on each block as soon as that is whole, and last on the model."""
    dtype = method_of(task.training).base_dtype(task.precision)
    streamed = StreamedModel(task.model_folder, task.source.name, dtype, variant=task.variant)
    base = streamed.model
    enable_fast_paths(base, training_paths(base.config, task.data.prompts.has_images))

    def settle(weights: list[torch.Tensor]) -> None:
        """FSDP wants one number format, also where transformers keeps a weight in fp32."""
        for weight in weights:
            if isinstance(weight, torch.nn.Parameter):
                weight.data = weight.data.to(dtype)

    settle(list(dict.fromkeys(weights_by_part(base)[REST].values())))
    model = make_trainable(task, base)
    task.added_tokens.initialize(model)
    initial = InitialAdapter(task, model)
    names = {block: name for name, block in streamed.blocks.items()}
    for block in blocks_of(model):
        if block in names:
            settle(arrived := streamed.load_for_good(names[block]))
            _init_dora(block, set(arrived))
            del arrived
        initial.copy_into(block)
        shard(block)
    for buffer in model.buffers():
        buffer.data = buffer.data.to(device)
    initial.copy_into(model)
    shard(model)
    return model


def _init_dora(block: torch.nn.Module, arrived: set[torch.Tensor]) -> None:
    """DoRA starts from the magnitude of a weight, so it must look again once that has come."""
    for layer in block.modules():
        if isinstance(layer, LoraLayer):
            for name, variant in layer.lora_variant.items():
                if layer.get_base_layer().weight in arrived:
                    variant.init(layer, name)
