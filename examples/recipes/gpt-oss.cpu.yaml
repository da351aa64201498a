# gpt-oss.yaml for a laptop: tunewright run -f examples/recipes/gpt-oss.cpu.yaml
# It downloads 2.5 GiB, and needs 12 GiB of memory.
apiVersion: tunewright.dev/v1alpha1
kind: FineTuneJob
metadata:
  name: gpt-oss
spec:
  model:
    name: ibm-granite/granite-3.1-1b-a400m-instruct # a mixture of 32 experts, in bf16
  data:
    train: {uri: data/alpaca.jsonl, limit: 16}
    evalRows: 4
    systemPrompt: Answer briefly.
  training:
    learningRate: 1.0e-3
    batchSize: 4
  compute:
    memory: 12Gi
    strategy: fsdp
    activationCheckpointing: true
  output:
    merge: true
    dtype: bf16
