# llama-70b.yaml for a laptop: tunewright run -f examples/recipes/llama-70b.cpu.yaml
apiVersion: tunewright.dev/v1alpha1
kind: FineTuneJob
metadata:
  name: llama-70b
spec:
  model:
    name: HuggingFaceTB/SmolLM2-135M-Instruct # it has Llama's architecture
  data:
    train: {uri: data/alpaca.jsonl, limit: 32}
    evalRows: 8
  training:
    learningRate: 1.0e-3
    scheduler: cosine
    batchSize: 8
  compute:
    workers: 2
    strategy: fsdp
    activationCheckpointing: true
  output:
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
    input: {uri: data/alpaca.jsonl, skip: 32, limit: 4}
  generation:
    maxNewTokens: 256
