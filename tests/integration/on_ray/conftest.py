import os

import pytest

from tunewright_trainer.runtime import cluster


@pytest.fixture(scope="package", autouse=True)
def ray_cluster(s3):
    """The tests call `drive(run, reporter, nullcontext)` on it. Workers inherit the environment
    that Ray starts in, so the S3 server has to be in it by then."""
    before = dict(os.environ)
    try:
        with cluster.embedded():
            yield
    finally:
        os.environ.clear()
        os.environ.update(before)
