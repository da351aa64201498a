# Has the model route new tickets, as it came and as finetune.yaml leaves it. Run both files:
#   tunewright run -f examples/finetune.yaml -f examples/before-and-after.yaml
#   kubectl apply -f examples/finetune.yaml -f examples/before-and-after.yaml
# The rows are generated, and this file with them, by scripts/example_data.py.
apiVersion: tunewright.dev/v1alpha1
kind: BatchInference
metadata:
  name: before
spec:
  model:
    name: HuggingFaceTB/SmolLM2-135M-Instruct
  data:
    input:
      uri: configmap://new-tickets/rows.jsonl
    systemPrompt: Route the ticket.
    columns:
      reference: completion
  generation:
    maxNewTokens: 16
  output:
    uri: pvc://models/runs
---
apiVersion: tunewright.dev/v1alpha1
kind: BatchInference
metadata:
  name: after
spec:
  model:
    from: # with the system prompt that it was trained with
      name: tickets
  data:
    input:
      uri: configmap://new-tickets/rows.jsonl
    columns:
      reference: completion
  generation:
    maxNewTokens: 16
  output:
    uri: pvc://models/runs
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: new-tickets
data:
  rows.jsonl: |
    {"prompt": "Hi there. My invoice is wrong. No rush.", "completion": "team: billing, priority: low"}
    {"prompt": "Hello. My refund has not come. This is urgent.", "completion": "team: billing, priority: high"}
    {"prompt": "Hi there. I cannot log in. This is urgent.", "completion": "team: account, priority: high"}
    {"prompt": "Hi there. My profile is locked. No rush.", "completion": "team: account, priority: low"}
    {"prompt": "Good morning. The screen is cracked. Please fix it today.", "completion": "team: product, priority: high"}
    {"prompt": "Hi there. The screen is cracked. Please fix it today.", "completion": "team: product, priority: high"}
    {"prompt": "Hello. My profile is locked. I need help right now.", "completion": "team: account, priority: high"}
    {"prompt": "Good morning. My invoice is wrong. I need help right now.", "completion": "team: billing, priority: high"}
    {"prompt": "Hi there. My invoice is wrong. Whenever you have time.", "completion": "team: billing, priority: low"}
    {"prompt": "Hi there. The box came empty. It can wait.", "completion": "team: shipping, priority: low"}
    {"prompt": "Hello. A button is stuck. It can wait.", "completion": "team: product, priority: low"}
    {"prompt": "Hello. The screen is cracked. Whenever you have time.", "completion": "team: product, priority: low"}
    {"prompt": "Hi there. I cannot log in. I need help right now.", "completion": "team: account, priority: high"}
    {"prompt": "Hello. I was charged twice. It can wait.", "completion": "team: billing, priority: low"}
    {"prompt": "Hi there. My profile is locked. This is urgent.", "completion": "team: account, priority: high"}
    {"prompt": "Hi there. My refund has not come. It can wait.", "completion": "team: billing, priority: low"}
    {"prompt": "Hello. My invoice is wrong. It can wait.", "completion": "team: billing, priority: low"}
    {"prompt": "Hello. I cannot log in. No rush.", "completion": "team: account, priority: low"}
    {"prompt": "Hello. I cannot log in. It can wait.", "completion": "team: account, priority: low"}
    {"prompt": "Hi there. My password reset fails. I need help right now.", "completion": "team: account, priority: high"}
    {"prompt": "Good morning. My invoice is wrong. Whenever you have time.", "completion": "team: billing, priority: low"}
    {"prompt": "Good morning. A button is stuck. Whenever you have time.", "completion": "team: product, priority: low"}
    {"prompt": "Good morning. I was charged twice. Whenever you have time.", "completion": "team: billing, priority: low"}
    {"prompt": "Hi there. It went to the wrong address. Whenever you have time.", "completion": "team: shipping, priority: low"}
