# LoRA on Flan-UL2 (20B parameters) with ZeRO-3 and CPU offload. It reads a CSV file with
# Alpaca's columns, and also exports the adapter merged into the model.
apiVersion: tunewright.dev/v1alpha1
kind: FineTuneJob
metadata:
  name: ul2-zero3
spec:
  model:
    name: google/flan-ul2
  data:
    train: {uri: "s3://datasets/alpaca.csv"}
    maxLength: 256
    maxTargetLength: 256
  training:
    lora: {rank: 8, alpha: 32, dropout: 0.05, targetModules: [q, v]}
    learningRate: 1.0e-4
    batchSize: 64
    evalEverySteps: 200
    precision: bf16 # T5 models overflow in fp16
  compute:
    gpusPerWorker: 4
    gpuType: NVIDIA-A100-SXM4-40GB
    cpu: 32
    memory: 300Gi
    ephemeralStorage: 200Gi
    strategy: deepspeed
    zeroStage: 3
    offload: {optimizer: true, parameters: true}
    activationCheckpointing: true
  output:
    uri: s3://models/runs
    merge: true
