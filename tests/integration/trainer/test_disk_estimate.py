"""`check`'s estimate of local disk, against the files that a job writes."""

import pytest

from support.manifests import sums
from support.training import local_run, path_of, start, train
from tunewright_trainer.jobs.check import disk
from tunewright_trainer.jobs.check.training import check_training


def kibibytes(folder, *patterns):
    return sum(file.stat().st_size for each in patterns for file in folder.glob(each)) / 1024


def test_the_parts_are_those_of_a_real_run(tmp_path, tiny_model, monkeypatch):
    monkeypatch.setattr(disk, "GIB", 1024)  # since the model is tiny
    run = local_run(tmp_path, tiny_model, sums(8), training={"maxSteps": 1, "method": "full"})
    train(task := start(run))
    on_a_volume = check_training(run, 0, None).disk
    in_a_bucket = check_training(run.but(uri="s3://bucket/run"), 0, None).disk
    written = kibibytes(path_of(task, "checkpoints"), "*/*.safetensors", "*/optimizer.pt")
    assert (on_a_volume.model, on_a_volume.checkpoint) == (0, 0)
    assert in_a_bucket.checkpoint == pytest.approx(written, rel=0.1)
    exported = kibibytes(path_of(task, "model"), "*.safetensors")
    assert in_a_bucket.export == pytest.approx(exported, rel=0.05)
    assert "Set compute.ephemeralStorage to" in in_a_bucket.advice


@pytest.mark.parametrize(("size", "is_enough"), [("500Mi", False), ("2Gi", True)])
def test_too_small_a_reservation_is_named(tmp_path, tiny_model, size, is_enough):
    run = local_run(tmp_path, tiny_model, sums(8), compute={"ephemeralStorage": size})
    advice = "Set compute.ephemeralStorage to 2Gi; at 500Mi the pod would be evicted."
    assert check_training(run, 0, None).disk.advice == (None if is_enough else advice)
