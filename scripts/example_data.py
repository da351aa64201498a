"""Writes `examples/finetune.yaml`: generated support tickets, and a job that learns to route them.

The rows come from the phrases below and a fixed seed. No person wrote or labelled them.
"""

import itertools
import json
import random
from pathlib import Path
from textwrap import indent

PROBLEMS = {
    "billing": ["I was charged twice", "My invoice is wrong", "My refund has not come"],
    "shipping": ["My parcel is late", "The box came empty", "It went to the wrong address"],
    "account": ["I cannot log in", "My password reset fails", "My profile is locked"],
    "product": ["The screen is cracked", "The battery will not charge", "A button is stuck"],
}
TONES = {
    "high": ["This is urgent.", "I need help right now.", "Please fix it today."],
    "low": ["No rush.", "Whenever you have time.", "It can wait."],
}
GREETINGS = ["Hello.", "Hi there.", "Good morning."]
ROWS = 176

MANIFEST = """\
# Teaches a small model to route support tickets. Run it either way:
#   tunewright run -f examples/finetune.yaml
#   kubectl apply -f examples/finetune.yaml
# The rows are generated, and this file with them, by scripts/example_data.py.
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
kind: FineTuneJob
metadata:
  name: tickets
spec:
  model:
    name: HuggingFaceTB/SmolLM2-135M-Instruct
  data:
    train:
      uri: configmap://tickets/train.jsonl
    evalRows: 16
    systemPrompt: Route the ticket.
  training:
    learningRate: 1.0e-3
    batchSize: 4
  output:
    uri: pvc://models/runs
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: tickets
data:
  train.jsonl: |
"""


def manifest() -> str:
    rows = [
        {
            "prompt": f"{greeting} {problem}. {tone}",
            "completion": f"team: {team}, priority: {level}",
        }
        for (team, problems), (level, tones) in itertools.product(PROBLEMS.items(), TONES.items())
        for greeting, problem, tone in itertools.product(GREETINGS, problems, tones)
    ]
    chosen = random.Random(0).sample(rows, ROWS)
    return MANIFEST + indent("".join(f"{json.dumps(row)}\n" for row in chosen), "    ")


if __name__ == "__main__":
    Path("examples/finetune.yaml").write_text(manifest(), encoding="utf-8")
