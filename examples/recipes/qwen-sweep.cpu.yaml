# qwen-sweep.yaml for a laptop: tunewright run -f examples/recipes/qwen-sweep.cpu.yaml
# Start `mlflow server` first to see the trials there. The sweep also runs without it.
apiVersion: tunewright.dev/v1alpha1
kind: HyperSweep
metadata:
  name: qwen-sweep
spec:
  model:
    name: distilbert/distilgpt2
  data:
    train: {uri: data/alpaca.jsonl}
    format: alpaca
    evalRows: 4
    maxLength: 128
  training:
    scheduler: constant
    batchSize: 2
    maxSteps: 8
    evalEverySteps: 2
    logEverySteps: 1
  search:
    trials: 8
    space:
      learningRate: {logUniform: {min: 5.0e-5, max: 5.0e-3}}
      lora.rank: {choice: [8, 16, 32]}
      lora.alphaRatio: {choice: [1, 2]}
    asha: {gracePeriod: 1, reductionFactor: 2}
  compute:
    workers: 2
  tracking:
    mlflow: {trackingUri: "http://127.0.0.1:5000", experiment: qwen-alpaca}
