"""How much of its own memory a rank needs to load a model, and to save one."""

import ctypes
import re
import threading
from pathlib import Path

from support.training import train
from tunewright_trainer.models import shards
from tunewright_trainer.training.process_group import ProcessGroup
from tunewright_trainer.training.strategies import start_strategy

_M_MMAP_THRESHOLD = -3


def _own_bytes():
    """Without mapped files, which ranks share and the kernel can drop."""
    return int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10


def peak_of_loading(warm_up, task, device):
    ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 1 << 17)  # what is freed goes back at once
    start_strategy(warm_up, ProcessGroup(device))
    samples, done = [_own_bytes()], threading.Event()

    def watch():
        while not done.wait(0.002):
            samples.append(_own_bytes())

    (watcher := threading.Thread(target=watch)).start()
    try:
        _held = start_strategy(task, ProcessGroup(device))
        samples.append(_own_bytes())
    finally:
        done.set()
        watcher.join()
    return max(samples) - samples[0]


def train_into_small_shards(task, device):
    shards.SHARD_BYTES = 1
    return train(task, device=device)[0].model_uri
