"""The model card of an export: where it came from, and how to use it."""

import shlex
from collections.abc import Iterator

import yaml
from transformers import PreTrainedConfig

from tunewright_api.base import Json
from tunewright_api.uris import Uri
from tunewright_trainer.export import card_code
from tunewright_trainer.export.config import ExportConfig
from tunewright_trainer.generation.choice import LORA_RANKS
from tunewright_trainer.generation.decoding import Decoding

_CARD = """\
---
{header}---

# {name}

{what} `{base}`, trained with Tunewright on {rows} rows{sources}.{score}

```python
{code}
```
{defaults}{serving}
## Settings

```yaml
{settings}```
"""
_SERVING = """
## Serving

```sh
{before}vllm serve {arguments}
```

```python
{code}
```
"""
_WITH_THE_PROCESSOR = """\
# vLLM scales images by the base model's processor, so that gets the trained settings.
{} ../base
rm ../base/*processor_config.json && cp *processor_config.json ../base
"""


def model_card(
    config: ExportConfig, model: PreTrainedConfig, decoding: Decoding | None, *, is_adapter: bool
) -> str:
    """A classifier has no `decoding`."""
    prompts, was_adapter = config.prompts, config.training.method == "lora"
    library = "peft" if is_adapter else "transformers"
    task = "image-text-to-text" if prompts.has_images else "text-generation"
    header = {
        "library_name": library,
        "pipeline_tag": task if decoding else "text-classification",
        "tags": [config.training.method, *{config.objective} - {"sft"}],
    }
    if config.source.folder is None:
        header["base_model"] = config.source.name
    on_hub = (Uri.parse(each) for each in config.sources if each.startswith("hf://"))
    if datasets := ["/".join(uri.path.split("/")[:2]) for uri in on_hub]:
        header["datasets"] = datasets
    sources = " and ".join(map(_code, config.sources))
    settings: Json = config.training.in_effect() | {"precision": config.precision}
    if "lora" in settings:
        settings["lora"].pop("alphaRatio", None)
        settings["lora"]["alpha"] = config.training.lora.effective_alpha
    if config.objective != "sft":
        settings = {"objective": config.objective} | settings
    if config.quantization:
        settings["quantization"] = config.quantization
    what = "A LoRA adapter for" if is_adapter else "A LoRA adapter merged into"
    defaults = [
        *["The chat template adds the trained system prompt to a request that has none."]
        * bool(prompts.layout.system_prompt),
        *["`generation_config.json` has the decoding that was scored."] * bool(config.generation),
    ]
    if config.generation and config.generation.probabilities:
        defaults[-1] = "It was scored by the likeliest of its choices. This code generates freely."
    if decoding:
        code = card_code.for_transformers(config, model, decoding, is_adapter=is_adapter)
    else:
        code, defaults = card_code.for_a_classifier(prompts), [_calibration(config)]
    return _CARD.format(
        what=what if was_adapter else "A full fine-tune of",
        code=code,
        defaults=f"\n{' '.join(defaults)}\n" if defaults else "",
        serving=_serving(config, decoding, is_adapter=is_adapter) if decoding else "",
        header=yaml.safe_dump(header),
        name=config.directory.root.name,
        base=config.source.name,
        rows=config.train_rows,
        sources=sources and f" of {sources}",
        score="".join(f"\n{line}" for line in _outcome(config)),
        settings=yaml.safe_dump(settings, sort_keys=False),
    )


def _calibration(config: ExportConfig) -> str:
    if config.eval_loss is None:
        return "It had no eval rows, so its probabilities are not calibrated."
    return f"A temperature of {config.temperature:.3g}, fitted on the eval rows, is in its weights."


def _outcome(config: ExportConfig) -> Iterator[str]:
    if config.teacher:
        yield f"It is distilled from {_code(config.teacher)}, and its loss is the KL to that."
    if config.rewards:
        yield f"It has learnt from the rewards {', '.join(map(_code, config.rewards))}."
    for name, own, base in (
        ("loss", config.eval_loss, config.base_eval_loss),
        ("reward", config.eval_reward, config.base_eval_reward),
    ):
        if own is not None:
            yield (
                f"It holds the weights of step {config.step} of {config.last_step}, with an eval "
                f"{name} of {own:.4f} against the base model's {base:.4f}."
            )


def _code(text: str) -> str:
    return f"`{text.replace('`', '%60')}`"


def _serving(config: ExportConfig, decoding: Decoding, *, is_adapter: bool) -> str:
    """Only for what vLLM's chat endpoint takes."""
    if config.prompts.encoder_decoder or config.prompts.layout.format == "text":
        return ""
    if is_adapter and config.training.train_vision:
        return (
            "\nServe the run's `merged/` folder: vLLM passes over an adapter on the vision tower.\n"
        )
    arguments, before = [".", "--served-model-name=model"], ""
    if is_adapter:
        base, rank = config.source, config.training.lora.rank
        named = [base.name, f"--revision={base.version}"] if base.folder is None else [base.name]
        if config.prompts.max_pixels:
            copy = (
                ["cp", "-RL", *named] if base.folder else ["hf", "download", *named, "--local-dir"]
            )
            before, named = _WITH_THE_PROCESSOR.format(shlex.join(copy)), ["../base"]
        arguments = [
            *named,
            *("--enable-lora", "--lora-modules=model=.", "--tokenizer=.", "--generation-config=."),
            f"--max-lora-rank={next((each for each in LORA_RANKS if each >= rank), rank)}",
        ]
    if decoding.grammars:
        arguments.append("--structured-outputs-config.backend=guidance")
    return _SERVING.format(
        before=before,
        arguments=shlex.join(arguments),
        code=card_code.for_vllm(config.prompts, decoding),
    )
