"""The model card of an export: where it came from, and how to use it."""

import json

import yaml

from tunewright_trainer.training.checkpoints import State
from tunewright_trainer.training.task import Task

_CARD = """\
---
{header}---

# {name}

A LoRA adapter for `{base}`, trained with Tunewright on {rows} rows.{score}

```python
from peft import AutoPeftModelForCausalLM
from transformers import AutoTokenizer

folder = "."
model = AutoPeftModelForCausalLM.from_pretrained(folder)
tokenizer = AutoTokenizer.from_pretrained(folder)
messages = {messages}
prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
answer = model.generate(**prompt, max_new_tokens=200)[0, prompt["input_ids"].shape[1] :]
print(tokenizer.decode(answer, skip_special_tokens=True))
```

## Settings

```yaml
{settings}```
"""


def model_card(task: Task, state: State) -> str:
    header = {"library_name": "peft", "pipeline_tag": "text-generation", "tags": ["lora"]}
    if task.source.folder is None:
        header["base_model"] = task.source.name
    messages = [{"role": "user", "content": "..."}]
    if system := task.data.prompts.layout.system_prompt:
        messages.insert(0, {"role": "system", "content": system})
    score = ""
    if state.best:
        score = (
            f"\nIt holds the weights of step {state.best.step} of {state.step}, with an eval loss "
            f"of {state.best.eval_loss:.4f} against the base model's {state.base_eval_loss:.4f}."
        )
    settings = task.training.to_json() | {
        "learningRate": task.training.peak_learning_rate,
        "precision": task.precision,
    }
    return _CARD.format(
        header=yaml.safe_dump(header),
        name=task.directory.root.name,
        base=task.source.name,
        rows=task.data.summary.train_rows,
        score=score,
        messages=json.dumps(messages, ensure_ascii=False),
        settings=yaml.safe_dump(settings, sort_keys=False),
    )
