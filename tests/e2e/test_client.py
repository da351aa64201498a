"""The Python API on a cluster, from applying a job to its published model and its predictions."""

import pytest

import tunewright as tw
from support.cluster import MINUTES, context
from support.manifests import manifest


def test_a_taken_path_is_corrected_without_training_again(kubectl, volume, tiny_job):
    client = tw.Client(kubectl.namespace, context=context())
    document = tiny_job(training={"maxSteps": 4}, publish={"uri": "pvc://work/served/a"})
    job = client.apply(document)
    kubectl.await_status("job", 5 * MINUTES, reason="LoadingModel")
    volume.run("sh", "-c", "mkdir -p served/a && touch served/a/other")  # after the check
    with pytest.raises(tw.JobFailed, match="served/a") as raised:
        client.wait(job, 10 * MINUTES)
    assert raised.value.reason == "PublishConflict"

    document["spec"] |= {
        "publish": {"uri": "pvc://work/served/b"},
        "runPolicy": {"retryToken": "2"},
    }
    done = client.wait(client.apply(document), 10 * MINUTES)
    assert (done.status.attempt, done.status.published.uri) == (2, "pvc://work/served/b")
    assert done.status.model_uri == raised.value.resource.status.model_uri
    assert any("Published to" in line for line in client.logs(done, follow=True))
    assert sum("Steps: 4." in line for line in client.logs(done, stored=True)) == 1

    asking = {
        "model": {"uri": done.status.published.uri},
        "data": {"input": document["spec"]["data"]["train"]},
        "generation": {"maxNewTokens": 4},
    }
    shared = {name: document["spec"][name] for name in ("output", "compute")}
    client.apply(manifest("answers", **asking, **shared))
    table = tw.predictions(client.wait("batchinference/answers", 10 * MINUTES))
    assert table["row_index"].to_pylist() == list(range(40))
    assert table["prediction"].null_count == 0
    client.delete("answers")
