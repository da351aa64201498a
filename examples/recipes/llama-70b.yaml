# LoRA on Llama 3.3 70B, sharded over two nodes. vLLM then runs the merged model on four GPUs.
# The model is gated: accept its licence on the Hub, then
#   kubectl create secret generic hf --from-literal=token=hf_...
apiVersion: tunewright.dev/v1alpha1
kind: FineTuneJob
metadata:
  name: llama-70b
spec:
  model:
    name: meta-llama/Llama-3.3-70B-Instruct
  data:
    train: {uri: "s3://datasets/chats.jsonl"}
    maxLength: 8192
  training:
    learningRate: 1.0e-4
    scheduler: cosine
    batchSize: 32
    evalEverySteps: 100
  compute:
    workers: 2
    gpusPerWorker: 4
    gpuType: NVIDIA-A100-SXM4-80GB
    memory: 64Gi
    ephemeralStorage: 160Gi # each node downloads the model's 132 GiB
    strategy: fsdp
    activationCheckpointing: true
  pod:
    env:
      - name: HF_TOKEN
        valueFrom: {secretKeyRef: {name: hf, key: token}}
  output:
    uri: s3://models/runs
    merge: true
---
apiVersion: tunewright.dev/v1alpha1
kind: BatchInference
metadata:
  name: llama-70b-answers
spec:
  model:
    from: {name: llama-70b}
  data:
    input: {uri: "s3://datasets/questions.jsonl"}
    maxLength: 8192
  generation:
    engine: vllm
    maxNewTokens: 256
  compute:
    gpusPerWorker: 4
    gpusPerModel: 4
    gpuType: NVIDIA-A100-SXM4-80GB
    ephemeralStorage: 160Gi
  output:
    uri: s3://models/predictions
