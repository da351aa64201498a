# ul2-zero3.yaml for a laptop: tunewright run -f examples/recipes/ul2-zero3.cpu.yaml
# It needs the deepspeed extra.
apiVersion: tunewright.dev/v1alpha1
kind: FineTuneJob
metadata:
  name: ul2-zero3
spec:
  model:
    name: google/flan-t5-small
  data:
    train: {uri: data/alpaca.csv}
    evalRows: 8
    maxLength: 128
    maxTargetLength: 32
  training:
    lora: {rank: 8, alpha: 32, dropout: 0.05, targetModules: [q, v]}
    learningRate: 3.0e-3
    batchSize: 8
    maxSteps: 4
    logEverySteps: 1
  compute:
    workers: 2
    strategy: deepspeed
    zeroStage: 3
    offload: {optimizer: true, parameters: true}
    activationCheckpointing: true
  output:
    merge: true
