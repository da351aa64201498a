# Fine-tunes FLAN-T5 on Alpaca, then runs batch inference on the validation rows. Alpaca has no
# validation split, so its first 1,000 rows are held out and skipped in training.
apiVersion: tunewright.dev/v1alpha1
kind: FineTuneJob
metadata:
  name: t5
spec:
  model:
    name: google/flan-t5-base
  data:
    train: {uri: "hf://datasets/tatsu-lab/alpaca", skip: 1000}
    eval: {uri: "hf://datasets/tatsu-lab/alpaca", split: train, limit: 1000}
    format: alpaca
    maxLength: 512
    maxTargetLength: 256
  training:
    method: full
    learningRate: 3.0e-4
    batchSize: 32
    epochs: 2
    evalEverySteps: 500
  compute:
    gpusPerWorker: 1
    gpuType: NVIDIA-A10G
  output:
    uri: s3://models/runs
---
apiVersion: tunewright.dev/v1alpha1
kind: BatchInference
metadata:
  name: t5-answers
spec:
  model:
    from: {name: t5}
  data:
    input: {uri: "hf://datasets/tatsu-lab/alpaca", split: train, limit: 1000}
    columns: {reference: output}
  generation:
    maxNewTokens: 128
  compute:
    gpusPerWorker: 1
    gpuType: NVIDIA-A10G
  output:
    uri: s3://models/runs
