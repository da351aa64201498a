"""One of a job's Ray workers quantizes its export, from a bucket and into it."""

import pytest

from support.manifests import sums
from support.training import drive_on_ray, local_run
from tunewright_trainer.storage.exports import damage_to
from tunewright_trainer.storage.location import Location


@pytest.mark.slow
@pytest.mark.slowest
def test_two_workers_with_a_bucket(tmp_path, tiny_model, s3):
    run = local_run(
        tmp_path,
        tiny_model,
        sums(28),
        {"evalRows": 4},
        training={"maxSteps": 2, "learningRate": 0.01},
        evaluation={"metrics": ["chrF"], "generation": {"maxNewTokens": 2}},
        compute={"workers": 2},
        output={"uri": f"{s3}/quantized", "quantization": "int4"},
        publish={"uri": f"{s3}/served-int4"},
    )
    report = drive_on_ray(run)
    assert report.succeeded, report.failure
    assert report.results.scores["chrF"].unquantized is not None
    published = Location.of(report.results.published.uri, run)
    assert damage_to(published, hashing=True) is None
    assert b"pack-quantized" in (published / "config.json").read()
