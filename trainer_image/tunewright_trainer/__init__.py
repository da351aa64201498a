"""What runs on Ray. Its only input is a run document; its outputs are reports and a directory.

`driver` is the way in, from a RayJob (`__main__`) and from `tunewright run` alike.
"""

import logging
import os

# peft imports bitsandbytes, which on a recent CPU then downloads code from the Hub and runs it.
# We do not use that kernel, so it is looked for where there is none.
os.environ.setdefault("LOCAL_KERNELS", f"kernels-community/quantization-bitsandbytes={os.devnull}")
logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
