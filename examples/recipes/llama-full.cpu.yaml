# llama-full.yaml for a laptop: tunewright run -f examples/recipes/llama-full.cpu.yaml
apiVersion: tunewright.dev/v1alpha1
kind: FineTuneJob
metadata:
  name: llama-full
spec:
  model:
    name: HuggingFaceTB/SmolLM2-135M-Instruct # it has Llama's architecture
  data:
    train: {uri: data/notes.jsonl, limit: 24}
    columns: {text: text}
    evalRows: 8
    maxLength: 64
  training:
    method: full
    learningRate: 1.0e-4
    scheduler: cosine
    batchSize: 8
    logEverySteps: 1
  compute:
    workers: 2
    strategy: fsdp
    activationCheckpointing: true
