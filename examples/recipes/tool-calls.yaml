# Teaches a model to call tools, with a borrowed chat template, and answers held-out requests
# before and after. The calls are in the tool_calls column of the predictions.
apiVersion: tunewright.dev/v1alpha1
kind: BatchInference
metadata:
  name: calls-before
spec:
  model:
    name: HuggingFaceTB/SmolLM2-1.7B-Instruct
  data:
    input: {uri: "s3://datasets/new-calls.jsonl"}
    chatTemplate: {model: ibm-granite/granite-4.0-350m}
  generation:
    maxNewTokens: 64
  compute:
    gpusPerWorker: 1
    gpuType: NVIDIA-A10G
  output:
    uri: s3://models/predictions
---
apiVersion: tunewright.dev/v1alpha1
kind: FineTuneJob
metadata:
  name: calls
spec:
  model:
    name: HuggingFaceTB/SmolLM2-1.7B-Instruct
    # The markers of the borrowed template, which this model's tokenizer lacks.
    addTokens: ["<|start_of_role|>", "<|end_of_role|>", "<|end_of_text|>"]
  data:
    train: {uri: "s3://datasets/calls.jsonl"} # messages with tool_calls, and tools
    evalRows: 8
    chatTemplate: {model: ibm-granite/granite-4.0-350m} # the model's own has no tools
    maxLength: 2048
  training:
    learningRate: 1.0e-3
    batchSize: 4
  compute:
    gpusPerWorker: 1
    gpuType: NVIDIA-A10G
  output:
    uri: s3://models/runs
---
apiVersion: tunewright.dev/v1alpha1
kind: BatchInference
metadata:
  name: calls-after
spec:
  model:
    from: {name: calls} # brings its template and its tokens
  data:
    input: {uri: "s3://datasets/new-calls.jsonl"} # the last assistant turn is left out of the prompt
  generation:
    maxNewTokens: 64
  compute:
    gpusPerWorker: 1
    gpuType: NVIDIA-A10G
  output:
    uri: s3://models/predictions
