# A sweep, a fine-tune with its best settings, then batch inference. Run it locally or on a cluster:
#   tunewright run -f examples/pipeline.yaml
#   kubectl apply -f examples/pipeline.yaml
# Each job waits for the previous one. The data is a subset of finetune.yaml's synthetic tickets.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: models
spec:
  accessModes: [ReadWriteOnce] # several workers need ReadWriteMany, or a bucket
  resources:
    requests:
      storage: 2Gi
---
apiVersion: tunewright.dev/v1alpha1
kind: HyperSweep
metadata:
  name: routing-search
spec:
  model:
    name: HuggingFaceTB/SmolLM2-135M-Instruct
  data:
    train: {uri: "configmap://routing/train.jsonl"}
    evalRows: 8
    systemPrompt: Route the ticket.
  training:
    batchSize: 4
    maxSteps: 6
  search:
    algorithm: grid
    space:
      learningRate: {choice: [1.0e-4, 1.0e-3]}
  output:
    uri: pvc://models/runs
---
apiVersion: tunewright.dev/v1alpha1
kind: FineTuneJob
metadata:
  name: routing
spec:
  model:
    name: HuggingFaceTB/SmolLM2-135M-Instruct
  data:
    train: {uri: "configmap://routing/train.jsonl"}
    evalRows: 8
    systemPrompt: Route the ticket.
  training:
    fromSweep: routing-search
    epochs: 2
  output:
    uri: pvc://models/runs
---
apiVersion: tunewright.dev/v1alpha1
kind: BatchInference
metadata:
  name: routes
spec:
  model:
    from: {kind: FineTuneJob, name: routing} # also inherits its system prompt and columns
  data:
    input: {uri: "configmap://routing/new.jsonl"}
    columns: {reference: completion} # optional: scores the predictions
  generation:
    maxNewTokens: 16
  output:
    uri: pvc://models/runs
    format: jsonl
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: routing
data:
  new.jsonl: |
    {"prompt": "Hi there. A button is stuck. It can wait.", "completion": "team: product, priority: low"}
    {"prompt": "Hi there. The battery will not charge. This is urgent.", "completion": "team: product, priority: high"}
    {"prompt": "Good morning. My parcel is late. Please fix it today.", "completion": "team: shipping, priority: high"}
    {"prompt": "Hello. My invoice is wrong. Whenever you have time.", "completion": "team: billing, priority: low"}
    {"prompt": "Hello. The screen is cracked. Please fix it today.", "completion": "team: product, priority: high"}
    {"prompt": "Hello. My password reset fails. No rush.", "completion": "team: account, priority: low"}
    {"prompt": "Good morning. The battery will not charge. Please fix it today.", "completion": "team: product, priority: high"}
    {"prompt": "Good morning. My parcel is late. I need help right now.", "completion": "team: shipping, priority: high"}
    {"prompt": "Hi there. The screen is cracked. I need help right now.", "completion": "team: product, priority: high"}
    {"prompt": "Hi there. The battery will not charge. It can wait.", "completion": "team: product, priority: low"}
    {"prompt": "Good morning. A button is stuck. It can wait.", "completion": "team: product, priority: low"}
    {"prompt": "Hi there. My password reset fails. No rush.", "completion": "team: account, priority: low"}
  train.jsonl: |
    {"prompt": "Hi there. It went to the wrong address. It can wait.", "completion": "team: shipping, priority: low"}
    {"prompt": "Hello. The battery will not charge. It can wait.", "completion": "team: product, priority: low"}
    {"prompt": "Good morning. It went to the wrong address. It can wait.", "completion": "team: shipping, priority: low"}
    {"prompt": "Hi there. I was charged twice. I need help right now.", "completion": "team: billing, priority: high"}
    {"prompt": "Hi there. The box came empty. This is urgent.", "completion": "team: shipping, priority: high"}
    {"prompt": "Good morning. My password reset fails. I need help right now.", "completion": "team: account, priority: high"}
    {"prompt": "Hi there. My profile is locked. I need help right now.", "completion": "team: account, priority: high"}
    {"prompt": "Good morning. The box came empty. Whenever you have time.", "completion": "team: shipping, priority: low"}
    {"prompt": "Hi there. The screen is cracked. It can wait.", "completion": "team: product, priority: low"}
    {"prompt": "Good morning. The box came empty. Please fix it today.", "completion": "team: shipping, priority: high"}
    {"prompt": "Hi there. My password reset fails. Please fix it today.", "completion": "team: account, priority: high"}
    {"prompt": "Hi there. My parcel is late. Whenever you have time.", "completion": "team: shipping, priority: low"}
    {"prompt": "Hi there. My password reset fails. It can wait.", "completion": "team: account, priority: low"}
    {"prompt": "Hello. My parcel is late. I need help right now.", "completion": "team: shipping, priority: high"}
    {"prompt": "Good morning. My password reset fails. This is urgent.", "completion": "team: account, priority: high"}
    {"prompt": "Hello. My refund has not come. It can wait.", "completion": "team: billing, priority: low"}
    {"prompt": "Good morning. My parcel is late. This is urgent.", "completion": "team: shipping, priority: high"}
    {"prompt": "Good morning. The screen is cracked. No rush.", "completion": "team: product, priority: low"}
    {"prompt": "Hello. The battery will not charge. Whenever you have time.", "completion": "team: product, priority: low"}
    {"prompt": "Good morning. My refund has not come. This is urgent.", "completion": "team: billing, priority: high"}
    {"prompt": "Good morning. My password reset fails. It can wait.", "completion": "team: account, priority: low"}
    {"prompt": "Hi there. My parcel is late. I need help right now.", "completion": "team: shipping, priority: high"}
    {"prompt": "Hello. I cannot log in. Whenever you have time.", "completion": "team: account, priority: low"}
    {"prompt": "Good morning. The screen is cracked. This is urgent.", "completion": "team: product, priority: high"}
    {"prompt": "Good morning. I cannot log in. Whenever you have time.", "completion": "team: account, priority: low"}
    {"prompt": "Hi there. I was charged twice. Whenever you have time.", "completion": "team: billing, priority: low"}
    {"prompt": "Good morning. It went to the wrong address. I need help right now.", "completion": "team: shipping, priority: high"}
    {"prompt": "Good morning. My refund has not come. I need help right now.", "completion": "team: billing, priority: high"}
    {"prompt": "Good morning. A button is stuck. This is urgent.", "completion": "team: product, priority: high"}
    {"prompt": "Good morning. I was charged twice. This is urgent.", "completion": "team: billing, priority: high"}
    {"prompt": "Hi there. The battery will not charge. I need help right now.", "completion": "team: product, priority: high"}
    {"prompt": "Hello. The box came empty. No rush.", "completion": "team: shipping, priority: low"}
    {"prompt": "Hi there. My password reset fails. This is urgent.", "completion": "team: account, priority: high"}
    {"prompt": "Hello. My profile is locked. It can wait.", "completion": "team: account, priority: low"}
    {"prompt": "Good morning. A button is stuck. Please fix it today.", "completion": "team: product, priority: high"}
    {"prompt": "Hi there. My parcel is late. No rush.", "completion": "team: shipping, priority: low"}
    {"prompt": "Hello. My password reset fails. This is urgent.", "completion": "team: account, priority: high"}
    {"prompt": "Good morning. It went to the wrong address. Please fix it today.", "completion": "team: shipping, priority: high"}
    {"prompt": "Good morning. My password reset fails. No rush.", "completion": "team: account, priority: low"}
    {"prompt": "Hello. The screen is cracked. I need help right now.", "completion": "team: product, priority: high"}
    {"prompt": "Good morning. My refund has not come. Whenever you have time.", "completion": "team: billing, priority: low"}
    {"prompt": "Hello. My profile is locked. No rush.", "completion": "team: account, priority: low"}
    {"prompt": "Hi there. A button is stuck. Whenever you have time.", "completion": "team: product, priority: low"}
    {"prompt": "Hello. My password reset fails. Please fix it today.", "completion": "team: account, priority: high"}
    {"prompt": "Good morning. My profile is locked. I need help right now.", "completion": "team: account, priority: high"}
    {"prompt": "Good morning. The battery will not charge. Whenever you have time.", "completion": "team: product, priority: low"}
    {"prompt": "Hi there. My refund has not come. This is urgent.", "completion": "team: billing, priority: high"}
    {"prompt": "Hello. My password reset fails. It can wait.", "completion": "team: account, priority: low"}
    {"prompt": "Hello. My invoice is wrong. This is urgent.", "completion": "team: billing, priority: high"}
    {"prompt": "Good morning. My invoice is wrong. Please fix it today.", "completion": "team: billing, priority: high"}
    {"prompt": "Good morning. The box came empty. No rush.", "completion": "team: shipping, priority: low"}
    {"prompt": "Good morning. My profile is locked. Whenever you have time.", "completion": "team: account, priority: low"}
    {"prompt": "Hello. I was charged twice. This is urgent.", "completion": "team: billing, priority: high"}
    {"prompt": "Hi there. A button is stuck. This is urgent.", "completion": "team: product, priority: high"}
    {"prompt": "Good morning. I cannot log in. This is urgent.", "completion": "team: account, priority: high"}
    {"prompt": "Hello. The box came empty. Whenever you have time.", "completion": "team: shipping, priority: low"}
    {"prompt": "Hello. It went to the wrong address. Please fix it today.", "completion": "team: shipping, priority: high"}
    {"prompt": "Hello. My parcel is late. It can wait.", "completion": "team: shipping, priority: low"}
    {"prompt": "Hi there. My refund has not come. I need help right now.", "completion": "team: billing, priority: high"}
    {"prompt": "Good morning. My invoice is wrong. No rush.", "completion": "team: billing, priority: low"}
    {"prompt": "Hi there. I cannot log in. Whenever you have time.", "completion": "team: account, priority: low"}
    {"prompt": "Hello. My parcel is late. Please fix it today.", "completion": "team: shipping, priority: high"}
    {"prompt": "Hello. It went to the wrong address. I need help right now.", "completion": "team: shipping, priority: high"}
    {"prompt": "Hi there. I was charged twice. No rush.", "completion": "team: billing, priority: low"}
    {"prompt": "Hello. My password reset fails. Whenever you have time.", "completion": "team: account, priority: low"}
    {"prompt": "Hello. My profile is locked. This is urgent.", "completion": "team: account, priority: high"}
    {"prompt": "Hello. The battery will not charge. I need help right now.", "completion": "team: product, priority: high"}
    {"prompt": "Good morning. I was charged twice. Please fix it today.", "completion": "team: billing, priority: high"}
    {"prompt": "Hello. My parcel is late. No rush.", "completion": "team: shipping, priority: low"}
    {"prompt": "Good morning. The battery will not charge. No rush.", "completion": "team: product, priority: low"}
    {"prompt": "Hi there. My profile is locked. Please fix it today.", "completion": "team: account, priority: high"}
    {"prompt": "Hello. I was charged twice. No rush.", "completion": "team: billing, priority: low"}
