"""Imported once by the process that ranks are forked from, to spare each of them these seconds."""

import gc
from tempfile import TemporaryDirectory

import torch
from peft import LoraConfig, get_peft_model

import support.objective  # noqa: F401
import tunewright_trainer.training.strategies.fsdp  # noqa: F401
from support import tiny

torch.set_num_threads(1)
if not torch.cuda.device_count():  # CUDA cannot be forked
    import deepspeed  # noqa: F401

    for model in (tiny.llama(), tiny.t5()):
        with TemporaryDirectory() as folder:
            model.save_pretrained(folder)
            get_peft_model(model.from_pretrained(folder), LoraConfig(target_modules="all-linear"))
gc.freeze()
