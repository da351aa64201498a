"""A job that starts from an adapter merges it into `base/` of its own run directory.

That folder is then the job's base model, so what the job exports is plain PEFT or transformers.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from tunewright_api.run import Run
from tunewright_api.spec.model import NamedModel
from tunewright_trainer import inputs
from tunewright_trainer.bundles import Marker, upload
from tunewright_trainer.data.trained_format import TrainedFormat
from tunewright_trainer.errors import JobError
from tunewright_trainer.pretrained import Pretrained, load_adapter_config, load_tokenizer
from tunewright_trainer.rundir import RunDirectory
from tunewright_trainer.sources import Source
from tunewright_trainer.storage import Location
from tunewright_trainer.training.export import Export
from tunewright_trainer.training.merging import merged_model, tied_target
from tunewright_trainer.training.tensors import DTYPES


class MergedBase(Marker):
    file_name = "base.json"


@dataclass(frozen=True)
class Inheritance:
    adapter: Source
    base: Source
    trained: TrainedFormat

    @classmethod
    def of(cls, source: Source, settings: Path, run: Run) -> "Inheritance | None":
        """None for a whole model."""
        if not (settings / "adapter_config.json").exists() or (settings / "config.json").exists():
            return None
        config = load_adapter_config(settings, source.name)
        if not (name := config.get("base_model_name_or_path")):
            message = f"The adapter {source.name} names no base model. Name a full model."
            raise JobError("ModelUnsupported", message)
        if "://" in name or name.startswith("/"):
            folder = Location.of(name, run)
            base = Source(folder.uri, inputs.of_model(folder), folder)
        else:
            base = Source(name, config.get("revision"))
        return cls(source, base, TrainedFormat.of(settings, source.name, source.folder))

    def write_settings(self, folder: Path) -> None:
        """The merged model without its weights. It keeps the adapter's prompt format."""
        of_adapter, of_base = self.adapter.fetch_settings(), self.base.fetch_settings()
        has_tokenizer = (of_adapter / "tokenizer_config.json").exists()
        owner, settings = (self.adapter, of_adapter) if has_tokenizer else (self.base, of_base)
        tokenizer = load_tokenizer(settings, owner.name)
        if prompts := self.trained.prompts:
            tokenizer.chat_template = prompts.chat_template
            Export(step=0, prompts=prompts).save(Location.local(folder))
        tokenizer.save_pretrained(folder)
        for name in ("config.json", "generation_config.json"):
            if (of_base / name).exists():
                shutil.copyfile(of_base / name, folder / name)
        self._ensure_mergeable(of_adapter, Pretrained.of(folder, self.base.name))

    def _ensure_mergeable(self, settings: Path, base: Pretrained) -> None:
        config = load_adapter_config(settings, self.adapter.name)
        for field in ("target_modules", "modules_to_save"):
            if config.get(field) and (tied := tied_target(base.config, config[field])):
                raise JobError(
                    "ModelUnsupported",
                    f"The adapter {self.adapter.name} changes {tied}, which shares its weight with "
                    "another layer, so it cannot be merged. Start from one that leaves it alone.",
                )

    def prepare(self, directory: RunDirectory) -> Source:
        """The merged model, which can give its settings at once, and weights after `complete`."""
        stored = directory / "base"
        if MergedBase.of_whole(stored) is None:
            with TemporaryDirectory() as scratch:
                self.write_settings(Path(scratch))
                stored.remove()
                upload(Path(scratch), stored)
        return Source(stored.uri, directory.token, stored)

    def complete(self, directory: RunDirectory, precision: str) -> None:
        """Run on a worker, since it needs host memory for the whole model."""
        if MergedBase.of_whole(directory / "base"):
            return
        adapter, base = self.adapter.fetch_adapter(), self.base.fetch_weights()
        quantization = self.trained.quantization
        model = merged_model(adapter, base, self.base.name, DTYPES[precision], quantization)
        with TemporaryDirectory() as scratch:
            model.save_pretrained(scratch)
            directory.ensure_current()
            MergedBase().publish(Path(scratch), directory / "base")


@contextmanager
def starting_point(model: NamedModel, run: Run) -> Iterator[Pretrained]:
    """What a job would train, for a check, which has no run directory to merge an adapter in."""
    source = Source.of(model, run, inputs.of_models(run))
    with TemporaryDirectory() as merged:
        settings = source.fetch_settings()
        if inheritance := Inheritance.of(source, settings, run):
            inheritance.write_settings(settings := Path(merged))
        yield Pretrained.of(settings, source.name)
