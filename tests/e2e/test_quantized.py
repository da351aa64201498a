"""A quantized export on two pods and a bucket, and the jobs that name it."""

from support.cluster import MINUTES, Store


def test_the_quantized_model_is_published_and_answers_for_another_job(kubectl, volume, tiny_job):
    store, pod = Store.create(volume), {"envFrom": [{"secretRef": {"name": "s3"}}]}
    short = {"maxNewTokens": 4}
    kubectl.apply(
        tiny_job(
            training={"maxSteps": 4, "learningRate": 0.01},
            evaluation={"metrics": ["chrF"], "generation": short},
            compute={"workers": 2, "cpu": 1, "memory": "4Gi"},
            pod=pod,
            output={"uri": "s3://bucket/runs", "quantization": "int8"},
            publish={"uri": "s3://bucket/served"},
        )
    )
    kubectl.apply(
        tiny_job(
            name="answers",
            model={"from": {"name": "job"}},
            data={"input": {"uri": "configmap://rows/rows.jsonl"}},
            generation=short,
            pod=pod,
        )
    )
    status = kubectl.await_status("job", 15 * MINUTES, phase="Succeeded")
    assert status["quantizedModelUri"] == f"{status['runUri']}/quantized"
    assert "unquantized" in status["scores"]["chrF"]
    assert "bucket/served/model-00003-of-00003.safetensors" in store.files()

    answered = kubectl.await_status(
        "answers", 10 * MINUTES, kind="batchinference", phase="Succeeded"
    )
    assert (answered["rows"]["total"], answered["rows"].get("failed", 0)) == (40, 0)
