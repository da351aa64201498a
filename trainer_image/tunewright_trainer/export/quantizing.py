"""Makes `quantized/` from a verified whole export. It too gets its manifest only once verified."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from tunewright_trainer.data.examples import TokenSequence
from tunewright_trainer.data.rendering.prompt_format import PromptFormat
from tunewright_trainer.errors import DamagedFileError, JobError
from tunewright_trainer.evaluation.scored_inputs import content_of_model
from tunewright_trainer.export.config import ExportManifest
from tunewright_trainer.export.formats import QuantizedFolder, QuantizedFormat, Unquantized, Written
from tunewright_trainer.export.probe import Probe
from tunewright_trainer.models.pretrained import Pretrained
from tunewright_trainer.models.streaming import StreamedModel
from tunewright_trainer.runtime.garbage_collection import free_models
from tunewright_trainer.storage.artifacts import copy_files
from tunewright_trainer.storage.exports import (
    CARD,
    QUANTIZED,
    TEMPLATE,
    ExportFiles,
    damage_to,
    damaged_files,
)
from tunewright_trainer.storage.location import Location
from tunewright_trainer.storage.run_directory import EXPORT_MANIFEST, PROMPT_HASHES, RunDirectory

_WEIGHTS = (".safetensors", ".gguf")
_KEPT = "The unquantized export is kept, and a retry trains nothing."


@dataclass(frozen=True)
class Quantizing:
    """It is small, so that it can be sent to a worker."""

    format: QuantizedFormat
    directory: RunDirectory
    source: Location
    rows: list[list[int]]

    @property
    def target(self) -> Location:
        return self.directory / QUANTIZED

    def is_done(self) -> bool:
        is_current = self._earlier().source == content_of_model(self.source)
        return is_current and not damage_to(self.target, hashing=True)

    def run(self, device: torch.device) -> None:
        manifest = ExportManifest.load(self.source)
        assert manifest
        folder = self._resumed(manifest.prompts)
        try:
            with _settings_of(self.source) as settings:
                model = Pretrained.of(settings, self.source.uri)
                source = Unquantized(model, self.source, manifest.prompts, self.rows, device)
                self.format.write(source, folder)
                self._copy_the_rest(source, folder)
                self._verify(source)
        except torch.OutOfMemoryError as error:
            message = f"A GPU ran out of memory while quantizing; choose larger ones. {_KEPT}"
            raise JobError("GpuOutOfMemory", f"{message} ({error})") from error
        self.directory.ensure_current()
        if (seen := self.source / PROMPT_HASHES).is_file():
            seen.copy_to(self.target / PROMPT_HASHES)
        hashes = {name: found for name, found in folder.written.sha256.items() if name != CARD}
        # By its size before any edit, `ServedTemplate` knows a system prompt that was taken out.
        files = folder.written.files | {n: s for n, s in manifest.files.items() if n == TEMPLATE}
        manifest.replace(files=files, sha256=hashes).save(self.target)

    def _earlier(self) -> Written:
        with suppress(DamagedFileError):
            if found := Written.load(self.directory.root):
                return found
        return Written(source="")

    def _resumed(self, prompts: PromptFormat) -> QuantizedFolder:
        """With what an earlier attempt has left whole, as its owner may have edited it, unless the
        source has changed since. A file that the owner has added stays in any case."""
        earlier, source = self._earlier(), content_of_model(self.source)
        there, kept = set(self.target.children()), set[str]()
        if earlier.source == source:
            files = ExportFiles(
                files=earlier.files, sha256=earlier.sha256, prompts=prompts.to_json()
            )
            damaged = dict(damaged_files(self.target, files, hashing=True))
            kept = (there & earlier.files.keys()) - damaged.keys()
        self.directory.ensure_current()
        (self.target / EXPORT_MANIFEST).remove()
        for name in there - kept:
            if name in earlier.files or name.endswith(_WEIGHTS) or name.startswith("."):
                (self.target / name).remove()
        sizes, hashes = ({n: found[n] for n in kept} for found in (earlier.files, earlier.sha256))
        written = Written(source=source, files=sizes, sha256=hashes)
        return QuantizedFolder(self.directory, self.target, written)

    def _copy_the_rest(self, source: Unquantized, folder: QuantizedFolder) -> None:
        own = (*_WEIGHTS, ".index.json", EXPORT_MANIFEST, PROMPT_HASHES)
        names = [n for n in self.source.file_sizes() if not (n.endswith(own) or folder.has(n))]
        with folder.adding() as path:
            copy_files(self.source, Location.local(path), names)
            if (card := path / CARD).exists():
                text = card.read_text(encoding="utf-8", errors="replace")
                text = text.replace(", with an eval ", ", which unquantized have an eval ")
                card.write_text(self.format.card(text, source), encoding="utf-8")

    def _verify(self, source: Unquantized) -> None:
        """A job without `evaluation` has no other check."""
        free_models()
        rows = [TokenSequence(ids, [False, *[True] * (len(ids) - 1)]) for ids in self.rows]
        (streamed := source.streamed(torch.float32)).load_on_call()
        probe = Probe.of(streamed.model, rows, "fp32", source.device)
        del streamed
        free_models()
        with _settings_of(self.target) as settings:
            how = self.target.uri, torch.float32, source.device
            (streamed := StreamedModel(settings, *how, weights=self.target)).load_on_call()
            error = probe.error_of(streamed.model, source.device)
        if not error <= self.format.tolerance:
            (self.directory / Written.file_name).remove()
            raise JobError(
                "QuantizationFailed",
                f"As {self.format.name}, the model's logits differ from those of {self.source.uri} "
                f"by {error:.0%}. {_KEPT} Serve that one, or choose another output.quantization.",
            )


@contextmanager
def _settings_of(export: Location) -> Iterator[Path]:
    """From a bucket, all but the weights."""
    if not export.store:
        yield Path(export.path)
        return
    with TemporaryDirectory() as scratch:
        wanted = [name for name in export.file_sizes() if not name.endswith(_WEIGHTS)]
        copy_files(export, Location.local(Path(scratch)), wanted)
        yield Path(scratch)
