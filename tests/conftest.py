import gc
import os
import random
import re
import sys
from collections import defaultdict
from functools import cache

import pytest

# Before any client is imported: none may look for a cloud, or for the user's own account.
for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "KUBERNETES_"))]:
    del os.environ[name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    MLFLOW_DISABLE_TELEMETRY="true",
    WANDB_ERROR_REPORTING="false",
    NO_GCE_CHECK="true",
    RAY_USAGE_STATS_ENABLED="0",
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_PROGRESS_BARS="1",
    NO_PROXY="127.0.0.1,localhost",
)
# Two tests run at a time, and threads that spin would starve each other.
os.environ.update(OMP_NUM_THREADS="1", OMP_WAIT_POLICY="PASSIVE")


_GROUPS = ("on_kubernetes", "on_ray", "on_ranks")
"""Folders whose tests share what is slow to start, the longest first."""


def pytest_addoption(parser):
    parser.addoption("--gpu-twins", action="store_true", help="only the CPU cases of the gpu tests")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """One process of xdist takes all of such a folder, or else all of a file."""
    if config.getoption("--gpu-twins"):
        on_gpu = {item.function for item in items if item.get_closest_marker("gpu")}
        items[:] = [item for item in items if item.function in on_gpu]
    _leave_a_sample(items)
    rank = {folder: n for n, folder in enumerate(_GROUPS)}
    for item in items:
        folder = item.path.parent.name
        group = folder if folder in rank else f"{folder}.{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))
    items.sort(key=lambda item: rank.get(item.path.parent.name, len(rank)))


def _leave_a_sample(items):
    """Of a test that is marked `sampled(count)`, all cases but that many become slow ones."""
    cases = defaultdict(list)
    for item in items:
        if item.get_closest_marker("sampled") and not item.get_closest_marker("gpu"):
            cases[item.function].append(item)
    for function, found in cases.items():
        [count] = found[0].get_closest_marker("sampled").args
        random.Random(function.__name__).shuffle(found)
        for item in found[count:]:
            item.add_marker(pytest.mark.slow)


@cache
def _freeze(file, modules):
    """Once for each file, and after each import. Every export collects garbage, and would walk
    through torch, transformers and what the earlier tests have left."""
    gc.collect()
    gc.freeze()


def pytest_collection_finish():
    gc.freeze()


_HARDWARE = re.compile("GPU|oneDNN|mount namespace")
"""What CI's machine may lack. It must have every oracle, server and model."""


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _failed_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _failed_if_skipped((yield))


def _failed_if_skipped(report):
    if os.environ.get("NO_SKIPS") and report.skipped and not hasattr(report, "wasxfail"):
        *_, reason = report.longrepr
        if not _HARDWARE.search(reason):
            report.outcome, report.longrepr = "failed", f"{reason}, and NO_SKIPS is set"
    return report


def pytest_runtest_setup(item):
    _freeze(item.path, len(sys.modules))
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA GPU")


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    from support import tiny

    return tiny.save_llama(tmp_path_factory.mktemp("tiny"), tiny.tokenizer(template=tiny.CHATML))


@pytest.fixture(scope="session")
def tiny_t5(tmp_path_factory):
    from support import tiny

    return tiny.save_t5(tmp_path_factory.mktemp("t5"))


@pytest.fixture(scope="session")
def models(tiny_model, tiny_t5):
    return {"causal": tiny_model, "t5": tiny_t5}


@pytest.fixture(scope="session")
def example_model():
    from huggingface_hub import try_to_load_from_cache

    from support.manifests import SMOLLM

    if not try_to_load_from_cache(SMOLLM, "model.safetensors"):
        pytest.skip(f"`make setup` could not get {SMOLLM}")
    return SMOLLM


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param
