"""What runs on Ray. Its only input is a run document; its outputs are reports and a directory.

`jobs.driver` is the entry point, from a RayJob (`__main__`) and from `tunewright run` alike.
"""

import logging
import os

# No job fetches code unless it is asked to. On CUDA, transformers would replace layers with the
# latest kernels from the Hub. Two more are fetched whatever that switch says, and so are looked
# for where there is none: bitsandbytes' on a recent CPU, as peft imports it, and RWKV's.
os.environ.setdefault("USE_HUB_KERNELS", "NO")
os.environ.setdefault(
    "LOCAL_KERNELS",
    ":".join(
        f"kernels-community/{name}={os.devnull}" for name in ("quantization-bitsandbytes", "rwkv")
    ),
)
logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
