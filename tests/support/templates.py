"""The real chat templates that TRL ships, and what a row is taught under one."""

from itertools import groupby
from pathlib import Path

import trl
from transformers import AddedToken

from support import tiny
from tunewright_trainer.data.formats.layout import Layout
from tunewright_trainer.data.rendering.limits import Limits
from tunewright_trainer.data.rendering.prompt_format import PromptFormat, TemplateChoice
from tunewright_trainer.data.rendering.renderer import Renderer

FOLDER = Path(trl.__file__).parent / "chat_templates"
NAMES = sorted(f.stem for f in FOLDER.glob("*.jinja") if not f.stem.endswith("_training"))
LAYOUT = Layout(format="chat", columns=("messages",))
STOPS = [
    *("</s>", "<|im_end|>", "<|eot_id|>", "<|end|>", "<|return|>", "<|user|>", "<|eot|>"),
    *("<turn|>", "<end_of_turn>", "<end_of_utterance>", "<|END_OF_TURN_TOKEN|>", "</assistant>"),
    *("<|call|>", "<|observation|>", "<|tool_response>"),
    *("<|content_model_end_sampling|>", "<\uff5cend\u2581of\u2581sentence\uff5c>"),
]
"""What these families stop on."""


def tokenizer_for_all():
    found = tiny.tokenizer(eos="</s>")
    found.add_tokens([AddedToken(t, special=True) for t in (*STOPS, "<|channel|>", "<|message|>")])
    return found


def encoder_of(tokenizer, template, length=10_000, arguments=None, stops=STOPS, **limits):
    tokenizer.chat_template = template if "{" in template else source(template)
    prompts = PromptFormat.choose(
        LAYOUT,
        tokenizer,
        tokenizer.convert_tokens_to_ids(stops),
        encoder_decoder=False,
        choice=TemplateChoice(arguments=arguments or {}),
    )
    prompts.ensure_trainable(tokenizer)
    return Renderer(tokenizer, prompts, Limits(length, **limits))


def source(name):
    return (FOLDER / f"{name}.jinja").read_text(encoding="utf-8")


def turns_of(tokenizer, row):
    """Each stretch of supervised text, after all that the model has seen before it."""
    found = []
    for ids, supervised, *_ in row.sequences:
        end = 0
        for learnt, run in groupby(supervised):
            begin, end = end, end + len(list(run))
            found += [tuple(map(tokenizer.decode, (ids[:begin], ids[begin:end])))] * learnt
    return found


def through_the_stop(text):
    return text[: min(text.index(stop) + len(stop) for stop in STOPS if stop in text)]


def tool(name, **properties):
    schemas = {key: {"type": kind, "description": "As said."} for key, kind in properties.items()}
    parameters = {"type": "object", "properties": schemas, "required": []}
    function = {"name": name, "description": f"Does {name}.", "parameters": parameters}
    return {"type": "function", "function": function}


def call(name, own_id=None, **arguments):
    found = {"type": "function", "function": {"name": name, "arguments": arguments}}
    return {"id": own_id, **found} if own_id else found
