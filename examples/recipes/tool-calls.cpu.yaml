# tool-calls.yaml for a laptop: tunewright run -f examples/recipes/tool-calls.cpu.yaml
apiVersion: tunewright.dev/v1alpha1
kind: BatchInference
metadata:
  name: calls-before
spec:
  model:
    name: HuggingFaceTB/SmolLM2-135M-Instruct
  data:
    input: {uri: data/new-calls.jsonl}
    chatTemplate: {model: ibm-granite/granite-4.0-350m}
  generation:
    maxNewTokens: 64
---
apiVersion: tunewright.dev/v1alpha1
kind: FineTuneJob
metadata:
  name: calls
spec:
  model:
    name: HuggingFaceTB/SmolLM2-135M-Instruct
    # The markers of the borrowed template, which this model's tokenizer lacks.
    addTokens: ["<|start_of_role|>", "<|end_of_role|>", "<|end_of_text|>"]
  data:
    train: {uri: data/calls.jsonl} # messages with tool_calls, and tools
    evalRows: 8
    chatTemplate: {model: ibm-granite/granite-4.0-350m} # the model's own has no tools
    maxLength: 512
  training:
    learningRate: 1.0e-3
    batchSize: 4
---
apiVersion: tunewright.dev/v1alpha1
kind: BatchInference
metadata:
  name: calls-after
spec:
  model:
    from: {name: calls} # brings its template and its tokens
  data:
    input: {uri: data/new-calls.jsonl} # the last assistant turn is left out of the prompt
  generation:
    maxNewTokens: 64
