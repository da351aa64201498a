# t5-answers.yaml for a laptop: tunewright run -f examples/recipes/t5-answers.cpu.yaml
apiVersion: tunewright.dev/v1alpha1
kind: FineTuneJob
metadata:
  name: t5
spec:
  model:
    name: google/flan-t5-small
  data:
    train: {uri: data/alpaca.jsonl, skip: 12}
    eval: {uri: data/alpaca.jsonl, limit: 12}
    format: alpaca
    maxLength: 128
    maxTargetLength: 32
  training:
    method: full
    learningRate: 1.0e-3
    batchSize: 4
    logEverySteps: 1
---
apiVersion: tunewright.dev/v1alpha1
kind: BatchInference
metadata:
  name: t5-answers
spec:
  model:
    from: {name: t5}
  data:
    input: {uri: data/alpaca.jsonl, limit: 12}
    columns: {reference: output}
  generation:
    maxNewTokens: 128
