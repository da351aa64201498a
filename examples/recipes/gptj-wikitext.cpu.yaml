# gptj-wikitext.yaml for a laptop: tunewright run -f examples/recipes/gptj-wikitext.cpu.yaml
apiVersion: tunewright.dev/v1alpha1
kind: FineTuneJob
metadata:
  name: gptj-wikitext
spec:
  model:
    name: distilbert/distilgpt2
  data:
    train: {uri: data/notes.jsonl, skip: 80}
    eval: {uri: data/notes.jsonl, limit: 40}
    test: {uri: data/notes.jsonl, skip: 40, limit: 40}
    concatenate: true
    maxLength: 1024
  training:
    method: full
    learningRate: 1.0e-4
    batchSize: 1 # blocks
    maxSteps: 2
    logEverySteps: 1
  compute:
    strategy: fsdp
    activationCheckpointing: true
