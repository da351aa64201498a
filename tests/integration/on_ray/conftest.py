import os

import pytest

from tunewright_trainer.runtime import cluster


@pytest.fixture(scope="package", autouse=True)
def ray_cluster():
    """The tests call `drive(run, reporter, nullcontext)` on it."""
    before = dict(os.environ)
    try:
        with cluster.embedded():
            yield
    finally:
        os.environ.clear()
        os.environ.update(before)
