"""The TRL script that does what the job of `short_job.py` does: MODEL ROWS OUTPUT MICRO_BATCH.

It evaluates before and after training, and saves a checkpoint and the adapter. It verifies nothing.
"""

import sys

from datasets import load_dataset
from peft import LoraConfig
from trl import SFTConfig, SFTTrainer  # type: ignore[attr-defined]

model, rows, output, micro_batch = sys.argv[1:]
settings = SFTConfig(
    output_dir=output,
    use_cpu=True,
    bf16=False,
    activation_checkpointing=False,
    max_steps=8,
    max_length=256,
    per_device_train_batch_size=int(micro_batch),
    per_device_eval_batch_size=int(micro_batch),
    gradient_accumulation_steps=8 // int(micro_batch),
    learning_rate=2e-4,
    eval_strategy="steps",
    eval_steps=8,
    eval_on_start=True,
)
files = {split: f"{rows}/{split}.jsonl" for split in ("train", "eval")}
data = load_dataset("json", data_files=files, cache_dir=f"{output}/cache")
trainer = SFTTrainer(
    model,
    settings,
    train_dataset=data["train"],
    eval_dataset=data["eval"],
    peft_config=LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM"),
)
trainer.train()
trainer.save_model(f"{output}/model")
