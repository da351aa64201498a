"""Writes the examples that hold data: generated support tickets, and jobs that learn from them.

The rows come from the phrases below and a fixed seed. No person wrote or labelled them.
"""

import csv
import itertools
import json
import random
from io import StringIO
from pathlib import Path
from textwrap import indent
from typing import NamedTuple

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
ROWS, UNSEEN_ROWS = 176, 24

FINE_TUNE = """\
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

BEFORE_AND_AFTER = """\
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
"""


class Ticket(NamedTuple):
    words: str
    team: str
    level: str

    @property
    def route(self) -> str:
        return f"team: {self.team}, priority: {self.level}"

    def as_completion(self) -> dict[str, str]:
        return {"prompt": self.words, "completion": self.route}

    def as_alpaca(self) -> dict[str, str]:
        return {"instruction": "Route the ticket.", "input": self.words, "output": self.route}

    def as_text(self) -> dict[str, str]:
        sent = f"We sent it to the {self.team} team, with {self.level} priority."
        return {"text": f"A customer wrote: {self.words} {sent}"}


def generated_files() -> dict[Path, str]:
    """Contents by path, relative to the repository's root."""
    tickets = [
        Ticket(f"{greeting} {problem}. {tone}", team, level)
        for (team, problems), (level, tones) in itertools.product(PROBLEMS.items(), TONES.items())
        for greeting, problem, tone in itertools.product(GREETINGS, problems, tones)
    ]
    shuffled = random.Random(0).sample(tickets, len(tickets))
    completions = [ticket.as_completion() for ticket in shuffled]
    unseen = completions[ROWS:][:UNSEEN_ROWS]
    alpaca = [ticket.as_alpaca() for ticket in shuffled[:92]]
    files = {
        "finetune.yaml": FINE_TUNE + indent(_jsonl(completions[:ROWS]), "    "),
        "before-and-after.yaml": BEFORE_AND_AFTER + indent(_jsonl(unseen), "    "),
        "recipes/data/alpaca.jsonl": _jsonl(alpaca),
        "recipes/data/alpaca.csv": _csv(alpaca[:40]),
        "recipes/data/notes.jsonl": _jsonl([ticket.as_text() for ticket in shuffled]),
    }
    return {Path("examples", name): content for name, content in files.items()}


def _jsonl(rows: list[dict[str, str]]) -> str:
    return "".join(f"{json.dumps(row)}\n" for row in rows)


def _csv(rows: list[dict[str, str]]) -> str:
    writer = csv.DictWriter(text := StringIO(), rows[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


if __name__ == "__main__":
    for path, content in generated_files().items():
        path.write_text(content, encoding="utf-8")
