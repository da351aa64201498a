# dpo.yaml for a laptop: tunewright run -f examples/recipes/dpo.cpu.yaml
apiVersion: tunewright.dev/v1alpha1
kind: FineTuneJob
metadata:
  name: replies
spec:
  model:
    name: HuggingFaceTB/SmolLM2-135M-Instruct
  data:
    train: {uri: data/replies.jsonl} # three of four replies are curt
    systemPrompt: Reply to the ticket.
  training:
    learningRate: 1.0e-3
    batchSize: 4
---
apiVersion: tunewright.dev/v1alpha1
kind: FineTuneJob
metadata:
  name: polite
spec:
  objective: dpo
  model:
    from: {name: replies} # which is also the reference model, and the baseline
  data:
    train: {uri: data/pairs.csv} # other tickets, each with a polite reply and a curt one
    columns: {prompt: Ticket, chosen: Sent, rejected: Draft}
    systemPrompt: Reply to the ticket.
    evalRows: 32
  training:
    batchSize: 4
  evaluation: # generated replies against the chosen ones
    metrics: [rougeL]
    generation: {maxNewTokens: 256}
    require:
      - {metric: rougeL, beatsBaseline: true}
      - {metric: preferenceAccuracy, atLeast: 0.6}
