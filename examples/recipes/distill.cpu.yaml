# distill.yaml for a laptop: tunewright run -f examples/recipes/distill.cpu.yaml
apiVersion: tunewright.dev/v1alpha1
kind: BatchInference
metadata:
  name: teacher
spec:
  model:
    name: HuggingFaceTB/SmolLM2-360M-Instruct
  data:
    input: {uri: data/tickets.jsonl}
    promptTemplate: "A customer wrote: {ticket}\nSay in JSON what the problem is, and if it is urgent."
  generation:
    maxNewTokens: 48
    jsonSchema:
      type: object
      properties:
        problem: {type: string, maxLength: 60}
        urgent: {type: boolean}
      required: [problem, urgent]
      additionalProperties: false
---
apiVersion: tunewright.dev/v1alpha1
kind: FineTuneJob
metadata:
  name: student
spec:
  model:
    name: HuggingFaceTB/SmolLM2-135M-Instruct
  data:
    train:
      from: {kind: BatchInference, name: teacher} # its prompts and its answers
    evalRows: 32
    maxLength: 512
  training:
    learningRate: 1.0e-3
    batchSize: 4
  evaluation: # against the teacher's answers, with no schema to help
    metrics: [jsonFields, jsonValid]
    generation: {maxNewTokens: 48}
    require:
      - {metric: jsonValid, atLeast: 0.9}
      - {metric: jsonFields, beatsBaseline: true}
