"""peft's two ways to put an adapter on a model, without the import of bitsandbytes.

Where that is installed, peft imports it to ask whether a layer is one of its own, which brings in
torch's compiler and takes a second. No layer can be one unless something else has imported it.
"""

import sys

from peft import PeftModel, get_peft_model
from peft.tuners.lora import model as lora_model

__all__ = ["PeftModel", "get_peft_model"]


def _uses_bitsandbytes() -> bool:
    return "bitsandbytes" in sys.modules


vars(lora_model).update(
    is_bnb_available=_uses_bitsandbytes, is_bnb_4bit_available=_uses_bitsandbytes
)
