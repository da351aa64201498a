# Full fine-tuning of GPT-J on WikiText-2, in blocks of 1,024 tokens, with a test loss at the end.
# For GPT-2, use openai-community/gpt2; one GPU is then enough.
apiVersion: tunewright.dev/v1alpha1
kind: FineTuneJob
metadata:
  name: gptj-wikitext
spec:
  model:
    name: EleutherAI/gpt-j-6b
  data:
    train: {uri: "hf://datasets/Salesforce/wikitext", config: wikitext-2-raw-v1}
    eval: {uri: "hf://datasets/Salesforce/wikitext", config: wikitext-2-raw-v1}
    test: {uri: "hf://datasets/Salesforce/wikitext", config: wikitext-2-raw-v1}
    concatenate: true
    maxLength: 1024
  training:
    method: full
    learningRate: 2.0e-5
    warmupSteps: 10
    batchSize: 32 # blocks
    epochs: 2
    evalEverySteps: 40
    checkpointEverySeconds: 3600 # a checkpoint is about 70 GB
    keepCheckpoints: 1
    logEverySteps: 1
  compute:
    gpusPerWorker: 4
    gpuType: NVIDIA-A100-SXM4-40GB
    memory: 200Gi
    ephemeralStorage: 200Gi
    strategy: fsdp
    activationCheckpointing: true
  output:
    uri: s3://models/runs
