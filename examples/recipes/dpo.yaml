# Supervised fine-tuning, and then DPO on pairs of a reply that was sent and a draft that was not.
# The second job succeeds only if its generated replies are closer to the sent ones than before.
apiVersion: tunewright.dev/v1alpha1
kind: FineTuneJob
metadata:
  name: replies
spec:
  model:
    name: HuggingFaceTB/SmolLM2-1.7B-Instruct
  data:
    train: {uri: "s3://datasets/replies.jsonl"}
    systemPrompt: Reply to the ticket.
  compute:
    gpusPerWorker: 1
    gpuType: NVIDIA-A10G
  output:
    uri: s3://models/runs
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
    train: {uri: "s3://datasets/pairs.csv"}
    columns: {prompt: Ticket, chosen: Sent, rejected: Draft}
    systemPrompt: Reply to the ticket.
    evalRows: 200
    maxLength: 1024
  evaluation: # generated replies against the chosen ones
    metrics: [rougeL]
    generation: {maxNewTokens: 256}
    require:
      - {metric: rougeL, beatsBaseline: true}
      - {metric: preferenceAccuracy, atLeast: 0.6}
  compute:
    gpusPerWorker: 1
    gpuType: NVIDIA-A10G
  output:
    uri: s3://models/runs
