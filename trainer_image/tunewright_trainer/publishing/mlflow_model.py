"""The files that make an export a model of MLflow's `transformers` flavor.

`mlflow.transformers.save_model` wants an adapter in memory with its base, and a whole model twice
on the local disk.
"""

import json
import platform
from importlib.metadata import version
from pathlib import Path

import yaml
from mlflow import pyfunc
from mlflow.models import Model
from mlflow.transformers.llm_inference_utils import infer_signature_from_llm_inference_task

from tunewright_api.base import Json
from tunewright_trainer.generation.generation_config import GENERATION_CONFIG
from tunewright_trainer.models.source import ModelRepo
from tunewright_trainer.publishing.target import WEIGHTS, files_of
from tunewright_trainer.storage.artifacts import copy_files
from tunewright_trainer.storage.exports import ExportFiles
from tunewright_trainer.storage.location import Location

MODEL_FOLDER, BASE_FOLDER = "model", "base"
_LIBRARIES = ("torch", "transformers", "accelerate", "peft")
_COMPRESSED = "compressed-tensors"
"""The name of the library, and that of its method in a config."""
_BASE_CLASSES = {"CAUSAL_LM": "AutoModelForCausalLM", "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM"}
_NEUTRAL = {"repetition_penalty": 1.0, "no_repeat_ngram_size": 0, "num_beams": 1, "min_length": 0}


def base_on_hub(export: Location) -> ModelRepo | None:
    """That of an adapter, at the commit that it was trained on. Its files go into `BASE_FOLDER`.

    Left to itself, transformers loads the base's main branch. MLflow can pin a commit, but then
    takes the tokenizer and its chat template from the Hub too.
    """
    if not (file := export / "adapter_config.json").is_file():
        return None
    config = json.loads(file.read())
    commit = config.get("revision")  # a base in a folder has none
    return ModelRepo(config["base_model_name_or_path"], commit) if commit else None


def describe(export: Location, run_id: str, folder: Path) -> None:
    """Writes all but `MODEL_FOLDER`, which is the export as it is, and `BASE_FOLDER`."""
    model = Model(run_id=run_id)
    if (export / "model.gguf").is_file():  # for which MLflow has no loader
        model.add_flavor("gguf", file=f"{MODEL_FOLDER}/model.gguf").save(folder / "MLmodel")
        return
    small = [name for name in files_of(export) if not name.endswith(WEIGHTS)]
    copy_files(export, Location.local(tokenizer := folder / "components/tokenizer"), small)
    model_class, is_seq2seq = _architecture(tokenizer)
    flavor = {
        "transformers_version": version("transformers"),
        "task": "text2text-generation" if is_seq2seq else "text-generation",
        "instance_type": "TextGenerationPipeline",
        "pipeline_model_type": model_class,
        "source_model_name": export.uri,
        "model_binary": MODEL_FOLDER,
        "components": ["tokenizer"],
        "tokenizer_type": "AutoTokenizer",
    }
    if base_on_hub(export):
        flavor |= {"model_binary": BASE_FOLDER, "peft_adaptor": MODEL_FOLDER}
    if model_class.endswith("ForSequenceClassification"):
        flavor |= {"task": "text-classification", "instance_type": "TextClassificationPipeline"}
        pyfunc.add_to_model(
            model,
            "mlflow.transformers",
            python_env="python_env.yaml",
            model_config={"truncation": True},
        )
    elif not is_seq2seq:  # for which transformers has no pipeline
        flavor["inference_task"] = task = "llm/v1/chat"
        model.signature, model.metadata = (
            infer_signature_from_llm_inference_task(task),
            {"task": task},
        )
        pyfunc.add_to_model(
            model,
            "mlflow.transformers",
            python_env="python_env.yaml",
            # The chat template has the BOS, and the pipeline would add another.
            model_config={"add_special_tokens": False} | _decoding(export),
        )
    model.add_flavor("transformers", **flavor).save(folder / "MLmodel")

    pins = {name: version(name).partition("+")[0] for name in _LIBRARIES}
    if (file := tokenizer / "config.json").exists() and f'"{_COMPRESSED}"' in file.read_text():
        pins[_COMPRESSED] = version(_COMPRESSED)
    pins["mlflow"] = version("mlflow-skinny")
    (folder / "requirements.txt").write_text("".join(f"{n}=={v}\n" for n, v in pins.items()))
    environment = {
        "python": platform.python_version(),
        "build_dependencies": ["pip"],
        "dependencies": ["-r requirements.txt"],
    }
    (folder / "python_env.yaml").write_text(yaml.safe_dump(environment))


def _decoding(export: Location) -> Json:
    """As scored, or else greedy. For an adapter, the pipeline reads the base model's file."""
    if not ((manifest := ExportFiles.load(export)) and manifest.generation):
        return {"do_sample": False}
    scored: Json = json.loads((export / GENERATION_CONFIG).read())
    scored.pop("transformers_version", None)
    return _NEUTRAL | scored


def _architecture(settings: Path) -> tuple[str, bool]:
    """The class that loads the folder, and whether that is an encoder-decoder."""
    if (file := settings / "adapter_config.json").exists():
        adapter = json.loads(file.read_bytes())
        task = adapter.get("task_type")
        name = _BASE_CLASSES.get(task) or adapter["auto_mapping"]["base_model_class"]
        return name, task == "SEQ_2_SEQ_LM"
    config = json.loads((settings / "config.json").read_bytes())
    return config["architectures"][0], bool(config.get("is_encoder_decoder"))
