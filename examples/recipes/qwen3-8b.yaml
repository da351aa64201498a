# LoRA on Qwen3-8B on one 24 GB card, with a merged export.
apiVersion: tunewright.dev/v1alpha1
kind: FineTuneJob
metadata:
  name: qwen3-8b
spec:
  model:
    name: Qwen/Qwen3-8B
  data:
    train: {uri: "hf://datasets/databricks/databricks-dolly-15k"}
    maxLength: 4096
  training:
    scheduler: cosine
    batchSize: 16
    evalEverySteps: 200
  compute:
    gpusPerWorker: 1
    gpuType: NVIDIA-A10G # the weights take 15.3 GiB of its 22.5
    memory: 16Gi
    ephemeralStorage: 30Gi
    activationCheckpointing: true
  output:
    uri: s3://models/runs
    merge: true
    dtype: bf16
