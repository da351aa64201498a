# qwen3-8b.yaml for a laptop: tunewright run -f examples/recipes/qwen3-8b.cpu.yaml
apiVersion: tunewright.dev/v1alpha1
kind: FineTuneJob
metadata:
  name: qwen3-8b
spec:
  model:
    name: HuggingFaceTB/SmolLM2-135M-Instruct
  data:
    train: {uri: data/alpaca.jsonl, limit: 32}
    evalRows: 8
  training:
    learningRate: 1.0e-3
    scheduler: cosine
    batchSize: 8
  compute:
    activationCheckpointing: true
  output:
    merge: true
    dtype: bf16
