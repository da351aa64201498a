"""A job that starts from an adapter merges it into `base/` of its own run directory.

That folder is then the job's base model, so what the job exports is plain PEFT or transformers.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import transformers
from transformers import PreTrainedConfig

from tunewright_api.run import Run
from tunewright_api.spec.model import ModelSource
from tunewright_trainer.data.fingerprints import model_fingerprints
from tunewright_trainer.data.trained_format import TrainedFormat
from tunewright_trainer.errors import JobError
from tunewright_trainer.export.config import ExportManifest, scored_decoding
from tunewright_trainer.models.adapters import (
    base_of_adapter,
    base_variant,
    may_be_resized,
    tied_target,
)
from tunewright_trainer.models.head import Head
from tunewright_trainer.models.loading import copy_processor_files
from tunewright_trainer.models.merging import Merge
from tunewright_trainer.models.pretrained import (
    AS_STORED,
    Pretrained,
    ensure_loadable,
    is_multimodal,
    load_adapter_config,
    load_tokenizer,
    text_only_class,
    varied,
)
from tunewright_trainer.models.processor import of_the_adapter
from tunewright_trainer.models.shards import save_model
from tunewright_trainer.models.source import ModelRepo
from tunewright_trainer.models.tensors import DTYPES
from tunewright_trainer.storage.artifacts import Manifest, upload
from tunewright_trainer.storage.location import Location
from tunewright_trainer.storage.run_directory import RunDirectory
from tunewright_trainer.training.continued_adapter import ContinuedAdapter


class MergedBase(Manifest):
    """The manifest of `base/`."""

    file_name = "base.json"


@dataclass(frozen=True)
class BaseAdapter:
    """The adapter that a job starts from, with its base model."""

    adapter: ModelRepo
    base: ModelRepo
    trained: TrainedFormat

    @classmethod
    def of(cls, source: ModelRepo, settings: Path, run: Run) -> "BaseAdapter | None":
        """None if the source is a full model."""
        if (base := base_of_adapter(source, settings, run)) is None:
            return None
        return cls(source, base, TrainedFormat.of(settings, source.name, source.folder))

    def write_config(self, folder: Path) -> None:
        """The merged model without its weights. It keeps the adapter's prompt format."""
        of_adapter, of_base = self.adapter.fetch_config(), self.base.fetch_config()
        has_tokenizer = (of_adapter / "tokenizer_config.json").exists()
        owner, settings = (self.adapter, of_adapter) if has_tokenizer else (self.base, of_base)
        tokenizer = load_tokenizer(settings, owner.name)
        if prompts := self.trained.prompts:
            prompts.applied_to(tokenizer)
            manifest = ExportManifest(step=0, prompts=prompts, generation=scored_decoding(of_base))
            manifest.save(Location.local(folder))
        tokenizer.save_pretrained(folder)
        for name in ("config.json", "generation_config.json"):
            if (of_base / name).exists():
                shutil.copyfile(of_base / name, folder / name)
        ensure_loadable(base := Pretrained.of(folder, self.base.name))
        if base.quantized:
            base.config.save_pretrained(folder)
        config = base.config
        # Only the weights' names tell which class of a multimodal model the adapter is for,
        # and only their shapes how many tokens it has embeddings for.
        if text_only_class(config) or may_be_resized(self.adapter, of_base):
            of_adapter = self.adapter.fetch_adapter()
        if (variant := base_variant(of_adapter, folder)) != AS_STORED:
            (config := varied(config, variant)).save_pretrained(folder)
        if is_multimodal(config):
            own = None if prompts else of_the_adapter(of_adapter, of_base)
            with TemporaryDirectory() as scratch:
                if own:
                    own.save(Path(scratch))
                copy_processor_files(Path(scratch) if own else of_base, folder)
        self._ensure_mergeable(of_adapter, config)

    def _ensure_mergeable(self, settings: Path, base: PreTrainedConfig) -> None:
        config = load_adapter_config(settings, self.adapter.name)
        for field in ("target_modules", "modules_to_save"):
            if config.get(field) and (tied := tied_target(base, config[field])):
                raise JobError(
                    "ModelUnsupported",
                    f"The adapter {self.adapter.name} changes {tied}, which shares its weight with "
                    "another layer, so it cannot be merged. Start from one that leaves it alone.",
                )

    def prepare(self, directory: RunDirectory) -> ModelRepo:
        """The merged model, which can give its settings at once, and weights after `complete`."""
        stored = directory / "base"
        if MergedBase.load_complete(stored) is None:
            with TemporaryDirectory() as scratch:
                self.write_config(Path(scratch))
                stored.remove()
                upload(Path(scratch), stored)
        return ModelRepo(stored.uri, directory.token, stored)

    def complete(self, directory: RunDirectory, precision: str) -> None:
        """Run on a worker, since it needs disk for the base model and memory for a shard."""
        if MergedBase.load_complete(directory / "base"):
            return
        adapter, base = self.adapter.fetch_adapter(), self.base.fetch_weights()
        dtype, folder = DTYPES[precision], directory / "base"
        transformers.logging.disable_progress_bar()  # there would be one for each block
        quantization, prompts = self.trained.quantization, self.trained.prompts
        has_images = prompts.has_images if prompts else None
        merge = Merge(adapter, base, self.base.name, dtype, quantization, has_images=has_images)
        parts = merge.parts(dtype)
        files = save_model(merge.model, parts, folder, dtype, lambda _: directory.ensure_current())
        MergedBase(files=files).save(folder)


class StartingPoint(NamedTuple):
    """The model that a job trains, and where its weights come from."""

    model: Pretrained
    is_adapter: bool
    is_downloaded: bool
    continued: ContinuedAdapter | None = None


@contextmanager
def starting_point(
    model: ModelSource, run: Run, head: Head | None = None
) -> Iterator[StartingPoint]:
    """What a job would train, for a check, which has no run directory to merge an adapter in."""
    source = ModelRepo.of(model, run, model_fingerprints(run))
    with TemporaryDirectory() as merged:
        settings = source.fetch_config()
        if model.continue_adapter:
            own = ContinuedAdapter.of(source, settings, run)
            base = own.base_model(own.base.fetch_config())
            yield StartingPoint(base, False, own.base.is_downloaded, own)
            return
        if base_adapter := BaseAdapter.of(source, settings, run):
            base_adapter.write_config(settings := Path(merged))
        found = Pretrained.of(settings, source.name, model.add_tokens, head)
        whole = base_adapter.base if base_adapter else source
        yield StartingPoint(found, base_adapter is not None, whole.is_downloaded)
