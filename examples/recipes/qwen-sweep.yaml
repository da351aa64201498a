# Eight LoRA trials of Qwen2.5-0.5B on Alpaca, four at a time, pruned by ASHA and logged to MLflow.
apiVersion: tunewright.dev/v1alpha1
kind: HyperSweep
metadata:
  name: qwen-sweep
spec:
  model:
    name: Qwen/Qwen2.5-0.5B
  data:
    train: {uri: "hf://datasets/tatsu-lab/alpaca", limit: 5000}
    format: alpaca
    evalRows: 200
    maxLength: 512
  training:
    scheduler: constant # so that trials can be compared before they finish
    batchSize: 16
    maxSteps: 300
    evalEverySteps: 25
  search:
    trials: 8
    space:
      learningRate: {logUniform: {min: 1.0e-5, max: 1.0e-3}}
      lora.rank: {choice: [8, 16, 32]}
      lora.alphaRatio: {choice: [1, 2]}
    asha: {gracePeriod: 2, reductionFactor: 2}
  compute:
    workers: 4
    gpusPerWorker: 1
    gpuType: NVIDIA-A10G
  tracking:
    mlflow: {trackingUri: "http://mlflow.mlflow:5000", experiment: qwen-alpaca}
  output:
    uri: s3://models/runs
