"""The peer of `startup.py`: one LoRA step on Ray Train, as one would write it for a RayJob."""

import sys
import time

import ray.train
import ray.train.torch


def train(config: dict[str, str]) -> None:
    import json
    from pathlib import Path

    import peft
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    rows = map(json.loads, Path(config["rows"]).read_text().splitlines())
    tokenizer = AutoTokenizer.from_pretrained(config["model"])
    tokenizer.pad_token = tokenizer.eos_token
    texts = [f"{row['prompt']} {row['completion']}" for row in rows]
    batch = tokenizer(texts[:8], padding=True, return_tensors="pt")
    base = AutoModelForCausalLM.from_pretrained(config["model"])
    model = peft.get_peft_model(base, peft.LoraConfig(target_modules="all-linear"))
    optimizer = torch.optim.AdamW(each for each in model.parameters() if each.requires_grad)
    model(**batch, labels=batch["input_ids"]).loss.backward()
    optimizer.step()
    print(f"First step at {time.time()}", flush=True)
    time.sleep(10)  # for the line to reach the driver's log


if __name__ == "__main__":
    ray.train.torch.TorchTrainer(
        train,
        train_loop_config={"model": sys.argv[1], "rows": sys.argv[2]},
        scaling_config=ray.train.ScalingConfig(num_workers=1, resources_per_worker={"CPU": 2}),
    ).fit()
