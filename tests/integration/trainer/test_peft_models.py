"""bitsandbytes is imported only for a model that needs it, in a process that has yet to."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

SCRIPT = """
import sys
import torch
from peft import LoraConfig
from tunewright_trainer.models.peft_models import get_peft_model

def adapter_on(layer):
    model = torch.nn.Sequential(layer)
    model.is_loaded_in_4bit = type(layer) is not torch.nn.Linear
    get_peft_model(model, LoraConfig(target_modules=["0"]))
    return type(model[0]).__name__

print(adapter_on(torch.nn.Linear(64, 64)), "bitsandbytes" in sys.modules)
from bitsandbytes.nn import Linear4bit
print(adapter_on(Linear4bit(64, 64)))
"""


@pytest.mark.skipif(not find_spec("bitsandbytes"), reason="needs bitsandbytes")
def test_plain_lora_does_not_import_bitsandbytes_and_qlora_after_it_gets_its_layers():
    shown = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True)
    assert shown.splitlines() == ["Linear False", "Linear4bit"]
