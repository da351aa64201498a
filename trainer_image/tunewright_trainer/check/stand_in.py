"""A tiny random model to take the place of a real one in a smoke test.

It has the real one's layers, vocabulary, tokenizer and prompt format, and none of its weights.
"""

import re
import shutil
from copy import deepcopy
from pathlib import Path
from typing import cast

import torch
import transformers
from transformers import PreTrainedConfig

from tunewright_api.finetune import FineTuneSpec
from tunewright_api.run import Run
from tunewright_api.spec.model import AnsweringModel, ModelSource, NamedModel
from tunewright_api.spec.training import Lora
from tunewright_trainer.errors import JobError
from tunewright_trainer.export.config import ExportManifest
from tunewright_trainer.inference.model import InferenceModel
from tunewright_trainer.models import pretrained
from tunewright_trainer.models.loading import copy_processor_files
from tunewright_trainer.models.methods import LoraMethod, Trainable
from tunewright_trainer.models.source import fingerprint_model
from tunewright_trainer.models.tiny_random import tiny_random_model
from tunewright_trainer.storage.location import Location
from tunewright_trainer.training.objectives import objective_for

_AS_IN_THE_REAL_ONE = re.compile("vocab|pad_token_id|window|chunk_size|local_attention")
_WIDTHS = re.compile("hidden_size|.*intermediate_size")
_GROUP = 32
"""The fewest weights of a row that a quantized format takes together."""
_OF_A_TOWER = {"num_hidden_layers": 1, "depth": 1, "deepstack_visual_indexes": [0]}


def write_stand_in(model: NamedModel, run: Run, folder: Path) -> Path:
    """Returns the model's folder within `folder`. It is an adapter only if that is continued."""
    named = AnsweringModel.model_construct(None, **dict(model))
    prints = {uri: fingerprint_model(Location.of(uri, run)) for uri in model.uris}
    real, whole = InferenceModel.of(named, run, prints), folder / "model"
    is_trained = isinstance(run.spec, FineTuneSpec) and isinstance(model, ModelSource)
    head = objective_for(cast(FineTuneSpec, run.spec)).head if is_trained else None
    base = pretrained.Pretrained.of(real.base.folder, real.base.source.name, head=head)
    tokenizer = real.tokenizer()
    in_groups = isinstance(run.spec, FineTuneSpec) and bool(run.spec.output.quantization)
    config = _tiny_config(base.config, real.base.source.name, in_groups=in_groups)
    text = config.get_text_config()
    text.vocab_size = max(text.vocab_size, len(tokenizer))  # an adapter may have added some
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        tiny = pretrained.auto_class(config).from_config(config, dtype=torch.float32)
    transformers.logging.disable_progress_bar()
    tiny.save_pretrained(whole)
    if (settings := base.folder / "generation_config.json").exists():
        shutil.copyfile(settings, whole / settings.name)
    if pretrained.is_multimodal(config):
        copy_processor_files(base.folder, whole)
    folders = [whole]
    if real.adapter and isinstance(model, ModelSource) and model.continue_adapter:
        folders.append(folder / "adapter")
        method = LoraMethod(Lora())
        method.save(method.attach(tiny, str(whole), None, Trainable()), folders[-1])
    for each in folders:
        if prompts := real.trained:
            prompts.applied_to(tokenizer)
            ExportManifest(step=0, prompts=prompts.replace(added_tokens=())).save(
                Location.local(each)
            )
        tokenizer.save_pretrained(each)
    return folders[-1]


def _tiny_config(real: PreTrainedConfig, name: str, *, in_groups: bool) -> PreTrainedConfig:
    try:
        config: PreTrainedConfig = deepcopy(tiny_random_model(real).config)
    except Exception as error:  # whatever its class makes of other sizes
        message = f"No tiny model can be made like {name} ({error}). Use `tunewright check`."
        raise JobError("ModelUnsupported", message) from error
    text, real_text = config, real
    if pretrained.is_multimodal(config):
        text, real_text = config.get_text_config(), real.get_text_config()
    vars(text).update({k: v for k, v in vars(real_text).items() if _AS_IN_THE_REAL_ONE.search(k)})
    text.hidden_size += -text.hidden_size % 8  # grouped_mm needs rows of a multiple of 16 bytes
    for width in filter(_WIDTHS.fullmatch, vars(text) if in_groups else ()):
        if type(size := vars(text)[width]) is int:
            setattr(text, width, size + -size % _GROUP)
    if (scalar := vars(real_text).get("query_pre_attn_scalar")) and scalar != real_text.head_dim:
        text.query_pre_attn_scalar = text.hidden_size // text.num_attention_heads  # as GGUF needs
    for tower in (getattr(config, part) for part in config.sub_configs if text is not config):
        if tower is not None and tower is not text:  # its features must fit the language model
            sizes = _OF_A_TOWER | {"out_hidden_size": text.hidden_size}
            vars(tower).update({name: sizes[name] for name in sizes.keys() & vars(tower)})
    config._attn_implementation = config._experts_implementation = None
    return config
