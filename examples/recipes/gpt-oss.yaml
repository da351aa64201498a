# LoRA on gpt-oss-20b, a mixture of experts that ships in MXFP4. It is dequantized to bf16 as it
# is sharded, so that its 13 GiB become 39, as does the merged model.
apiVersion: tunewright.dev/v1alpha1
kind: FineTuneJob
metadata:
  name: gpt-oss
spec:
  model:
    name: openai/gpt-oss-20b
  data:
    train: {uri: "s3://datasets/transcripts.jsonl"}
    maxLength: 32768
  training:
    batchSize: 8
    evalEverySteps: 100
  compute:
    gpusPerWorker: 4
    gpuType: NVIDIA-H100-80GB-HBM3
    memory: 64Gi
    ephemeralStorage: 30Gi
    strategy: fsdp
    activationCheckpointing: true
  output:
    uri: s3://models/runs
    merge: true
    dtype: bf16
