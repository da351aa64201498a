# Full fine-tuning of Llama-2-7B on a plain text column, sharded over two workers with one GPU each.
# The model is gated: accept its licence on the Hub, then
#   kubectl create secret generic hf --from-literal=token=hf_...
apiVersion: tunewright.dev/v1alpha1
kind: FineTuneJob
metadata:
  name: llama-full
spec:
  model:
    name: meta-llama/Llama-2-7b-hf
  data:
    train: {uri: "hf://datasets/timdettmers/openassistant-guanaco"}
    columns: {text: text}
    maxLength: 2048
  training:
    method: full
    learningRate: 2.0e-5
    scheduler: cosine
    warmupSteps: 20
    batchSize: 32
    evalEverySteps: 100
    checkpointEverySeconds: 3600 # a checkpoint is about 80 GB
    keepCheckpoints: 1
  compute:
    workers: 2
    gpusPerWorker: 1
    gpuType: NVIDIA-A100-SXM4-80GB # weights, gradients and AdamW state take 50 GiB per GPU
    memory: 128Gi
    ephemeralStorage: 150Gi
    strategy: fsdp
    activationCheckpointing: true
  pod:
    env:
      - name: HF_TOKEN
        valueFrom: {secretKeyRef: {name: hf, key: token}}
  output:
    uri: s3://models/runs
