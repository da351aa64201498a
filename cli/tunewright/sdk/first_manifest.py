"""A commented manifest for a file of rows."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

import yaml
from pydantic import ValidationError

from tunewright.errors import UsageError
from tunewright.sdk.workdir import at_the_terminal
from tunewright.views.terminal import note
from tunewright_api import API_VERSION
from tunewright_api.base import Json
from tunewright_api.manifests import load_documents
from tunewright_api.resource import InvalidResourceError, Resource
from tunewright_api.spec.job import JobSpec
from tunewright_api.spec.source import Source
from tunewright_trainer.data.formats.guessing import Proposal, propose
from tunewright_trainer.data.sources.listing import list_files
from tunewright_trainer.errors import JobError

_MANIFEST = """\
# Preview the rows with `tunewright check -f` this file, and train with `tunewright run -f`.
apiVersion: {api_version}
kind: FineTuneJob
metadata:
  name: {name}
spec:
{objective}  model:
    {model} # {kind} model, on the Hub as name or in a folder as uri
  data:
    {about}
{data}
{settings}  # compute:
  #   gpusPerWorker: 1
  # output: # on a cluster, this and the data must be in a bucket or on a PVC
  #   uri: s3://bucket/runs
"""
_TO_GENERATE = """\
    # systemPrompt: You are a helpful assistant. # for rows that have none
    # evalRows: 100 # rows to hold out; by default 5%, and at most 500
  training:
    epochs: 1
    batchSize: 16 # rows in a step; with a few hundred rows, try 4
    # learningRate: 2.0e-4
  # evaluation: # scores generated answers, before and after training
  #   metrics: [exactMatch, rougeL]
"""
_TO_CLASSIFY = """\
    testFraction: 0.2 # to score on; the eval rows pick the checkpoint and fit the temperature
  training:
    method: full
    # classification: {classWeights: balanced} # if the rare labels matter as much as the others
  evaluation: # against TF-IDF with logistic regression
    metrics: [exactMatch, macroF1]
"""
_WRITER, _ENCODER = "HuggingFaceTB/SmolLM2-135M-Instruct", "sentence-transformers/all-MiniLM-L6-v2"
_READER = "HuggingFaceTB/SmolVLM-256M-Instruct"


def write_manifest(
    source: Json,
    file: Path | None,
    name: str | None,
    model: str | None,
    columns: tuple[list[str], list[str]],
    workdir: Path,
    classifies: bool | None = None,
) -> Path:
    uri = source["uri"]
    stem = Path(uri.partition("?")[0]).name.partition(".")[0]
    name = name or re.sub("[^a-z0-9]+", "-", stem.lower())[:40].strip("-") or "model"
    file = file or Path(f"{name}.yaml")
    if file.exists():
        raise UsageError(f"{file} exists. Remove it, or name another file with --output.")
    here = at_the_terminal(workdir, JobSpec())

    def from_the_manifest(path: str) -> str:
        is_fixed = "://" in path or path.startswith(("/", "~"))
        return path if is_fixed else os.path.relpath(path, file.parent)

    try:
        proposal = propose(source, list_files(Source(uri=uri), "train", here), *columns, classifies)
        classifies = proposal.objective == "classification"
        model = model or (_ENCODER if classifies else _READER if proposal.has_images else _WRITER)
        proposal.data["train"]["uri"] = from_the_manifest(uri)
        is_folder = "://" in model or Path(model).is_dir()
        named = {"uri": from_the_manifest(model)} if is_folder else {"name": model}
        kind = "a vision-language" if proposal.has_images else "a causal or encoder-decoder"
        text = _MANIFEST.format(
            api_version=API_VERSION,
            name=_scalar(name),
            objective="" if proposal.objective == "sft" else f"  objective: {proposal.objective}\n",
            model=next(_lines(named, "")),
            kind="an encoder or a causal" if classifies else kind,
            settings=_TO_CLASSIFY if classifies else _TO_GENERATE,
            about=_about(proposal),
            data="\n".join(_lines(proposal.data, "    ")),
        )
        Resource.parse(load_documents(text)[0], on_cluster=False)
    except JobError as error:
        raise JobError(
            error.failure.reason, str(error).replace("set csv.encoding", "give --encoding")
        ) from error
    except InvalidResourceError as error:
        raise UsageError(*map(str, error.problems)) from error
    except ValidationError as error:
        raise UsageError(f"{uri}: {error.errors()[0]['msg']}") from error
    file.write_text(text, encoding="utf-8")
    if classifies:
        note("This trains a classifier. To have a model write the answers, give --generate.")
    if proposal.is_guessed:
        note("The columns are a guess. Check them, or give --prompt and --completion.")
    return file


def _about(proposal: Proposal) -> str:
    columns = json.dumps([each[:60] for each in proposal.columns[:30]])
    if proposal.is_guessed:
        return f"# Check these: the prompt and the answer are guessed from the columns {columns}."
    return f"# The format is {proposal.format}, and the columns are {columns}."


def _lines(section: Json, indent: str) -> Iterator[str]:
    for key, value in section.items():
        if isinstance(value, dict):
            yield f"{indent}{key}:"
            yield from _lines(value, f"{indent}  ")
        else:
            text = (
                f"[{', '.join(map(_scalar, value))}]" if isinstance(value, list) else _scalar(value)
            )
            yield f"{indent}{key}: {text}"


def _scalar(text: str) -> str:
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=1 << 20).strip()
