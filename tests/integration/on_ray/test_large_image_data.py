"""A large source whose first image is far down is tokenized on Ray Data, and stored alike."""

from types import SimpleNamespace

import pytest

from support.manifests import sums
from support.training import local_run
from support.vision import file_of, picture, save_vision_model
from tunewright_trainer.data import prepare
from tunewright_trainer.data.formats import chunks
from tunewright_trainer.models.images import Image
from tunewright_trainer.storage.run_directory import RunDirectory
from tunewright_trainer.training.planning import TrainingSetup


@pytest.mark.slow
@pytest.mark.slowest
def test_ray_data_leaves_the_rows_with_images_to_the_driver(tmp_path, monkeypatch):
    model, started = save_vision_model(tmp_path / "model", "qwen3_vl"), []
    (tmp_path / "a.png").write_bytes(file := file_of(picture()))
    rows = [each | {"image": None} for each in sums(3 * chunks._CHUNK_SIZE // chunks._ROW_SIZE)]
    rows[len(rows) // 2]["image"] = "a.png"
    monkeypatch.setattr(prepare, "LARGE", 0)
    found = []
    for uid, workers in (("a", SimpleNamespace(use_ray=lambda: started.append(1))), ("b", None)):
        run = local_run(tmp_path, model, rows, {"evalFraction": 0}, uid)
        plan = TrainingSetup.create(run, RunDirectory.claim(run), begun=False).plan(workers)
        found.append(plan.data.open(plan.directory / "data").train.sequences())
    assert started
    assert found[0] == found[1]
    assert [each.images for each in found[0] if each.images] == [(Image.of(file),)]
    assert found[0][len(rows) // 2].images[0].read() == file
