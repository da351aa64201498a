"""Whether an export, or a copy of one, is still what was verified.

People edit the card and the settings, so the card is not looked at, and a file of settings need
only be whole. Lines may be added to a Modelfile. Every other file must be as the manifest lists
it.
"""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

from tunewright_api.base import Json
from tunewright_trainer.errors import DamagedFileError, JobError
from tunewright_trainer.storage.artifacts import FILES_AT_ONCE, JsonArtifact, Manifest
from tunewright_trainer.storage.default_system_prompt import with_default
from tunewright_trainer.storage.location import Location
from tunewright_trainer.storage.run_directory import EXPORT_MANIFEST, RESULT_FILE

CARD = "README.md"
QUANTIZED = "quantized"
EXPORTS = {"modelUri": "model", "mergedModelUri": "merged", "quantizedModelUri": QUANTIZED}
"""The folders of a run directory, by the fields that name them. Each is made from the last."""
TEMPLATE = "chat_template.jinja"
_SETTINGS = ("config.json", "special_tokens_map.json", TEMPLATE)
MODELFILE = "Modelfile"
_ALSO_IN_GGUF = (TEMPLATE, "generation_config.json", "tokenizer.json", "tokenizer_config.json")
_NEEDED_KEYS = {"config.json": "model_type", "adapter_config.json": "peft_type"}
"""Without which no library knows what the weights are."""


class ExportFiles(Manifest):
    """What an export's manifest says of its files. The whole one would import torch."""

    file_name = EXPORT_MANIFEST

    sha256: dict[str, str] = {}  # noqa: RUF012 (pydantic copies it)
    """Earlier releases recorded none."""
    prompts: Json = {}  # noqa: RUF012
    generation: Json | None = None


class FolderOwner(JsonArtifact):
    """The run that a published folder belongs to. It is written first."""

    file_name = "tunewright-run.json"

    run: str
    key: str


def exports_in(results: Json) -> list[str]:
    """The last is the one that is scored and published."""
    named = results | (results.get("best") or {})
    return [folder for field, folder in EXPORTS.items() if field in named or folder == "model"]


def ensure_whole(root: Location, results: Json, *, hashing: bool) -> None:
    """The exports of a run that has finished."""
    if damage := damage_to_exports(root, results, hashing=hashing):
        raise JobError(
            "RunDamaged",
            f"The run has finished, but {damage}. Restore it, or delete "
            f"{(root / RESULT_FILE).uri} and run the job again to export from its checkpoints.",
        )


def damage_to_exports(root: Location, results: Json, *, hashing: bool) -> str | None:
    """Of a run directory."""
    folders = exports_in(results)
    return next(filter(None, (damage_to(root / name, hashing=hashing) for name in folders)), None)


def damage_to(folder: Location, *, hashing: bool) -> str | None:
    """The first that is found, as a clause. `hashing` reads every byte of the weights."""
    try:
        manifest = ExportFiles.load(folder)
    except DamagedFileError:
        return f"{(folder / EXPORT_MANIFEST).uri} is damaged"
    if manifest is None or not manifest.files:
        return f"{(folder / EXPORT_MANIFEST if folder.children() else folder).uri} is missing"
    found = damaged_files(folder, manifest, hashing=hashing)
    return next((f"{(folder / name).uri} {problem}" for name, problem in found), None)


def damaged_files(
    folder: Location, manifest: ExportFiles, *, hashing: bool
) -> Iterator[tuple[str, str]]:
    """Each with what is wrong with it."""
    sizes = folder.file_sizes()

    def problem_of(name: str) -> str | None:
        file = folder / name
        if name not in sizes:
            return "is missing"
        if name.endswith(_SETTINGS):
            return None if _is_whole(file, manifest) else "is truncated or damaged"
        if name == MODELFILE:
            exported = sha256(file.read()[: manifest.files[name]]).hexdigest()
            return None if exported == manifest.sha256[name] else "has changed before its end"
        if sizes[name] != manifest.files[name]:
            return f"has {sizes[name]:,} bytes, and not the {manifest.files[name]:,} of the export"
        if hashing and name in manifest.sha256:
            return None if file.sha256() == manifest.sha256[name] else "has changed"
        return "is damaged" if hashing and name.endswith(".json") and not _is_json(file) else None

    names = sorted(manifest.files.keys() - {CARD})
    with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
        problems = list(pool.map(problem_of, names))
    return ((name, problem) for name, problem in zip(names, problems, strict=True) if problem)


def ensure_as_in_gguf(folder: Location, name: str) -> None:
    """For a GGUF export, which would otherwise answer here unlike from a server."""
    hashes = (ExportFiles.load(folder) or ExportFiles()).sha256
    for file in filter(hashes.get, _ALSO_IN_GGUF if MODELFILE in hashes else ()):
        if not (folder / file).is_file() or (folder / file).sha256() != hashes[file]:
            raise JobError(
                "ModelUnsupported",
                f"{file} of {name} has changed, but a server reads only model.gguf. Restore it. "
                "To change the export, edit the unquantized one in its run directory, delete "
                "result.json there, and run the job again.",
            )


def _is_whole(settings: Location, manifest: ExportFiles) -> bool:
    if settings.name != TEMPLATE:
        return _is_json(settings, _NEEDED_KEYS.get(settings.name))
    found = settings.read().rstrip()
    trained = str(manifest.prompts.get("chatTemplate", ""))
    served = with_default(trained, manifest.prompts.get("layout", {}).get("systemPrompt"))
    whole = [text.encode().rstrip() for text in (trained, served)]
    return b"\0" not in found and (found in whole or not any(w.startswith(found) for w in whole))


def _is_json(file: Location, key: str | None = None) -> bool:
    try:
        found = json.loads(file.read())
    except ValueError:
        return False
    return isinstance(found, dict) and (key is None or key in found)
