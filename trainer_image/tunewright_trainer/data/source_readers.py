"""Gives each source of a training job its reader, with the settings that it inherits."""

from dataclasses import replace

from tunewright_api.finetune import FineTuneSpec
from tunewright_api.run import Run
from tunewright_api.spec.data import Data, FormattedSource, MixSource
from tunewright_trainer.data.formats import own_format
from tunewright_trainer.data.formats.chunks import SampleReader
from tunewright_trainer.data.formats.row_images import (
    ImageOptions,
    column_named,
)
from tunewright_trainer.data.formats.row_kind import RowKind
from tunewright_trainer.data.formats.teacher import Teacher
from tunewright_trainer.data.rendering.prompt_format import (
    PromptFormat,
)
from tunewright_trainer.data.sources.listing import key_of, list_files
from tunewright_trainer.data.trained_format import as_trained
from tunewright_trainer.models.quantization import GGUF
from tunewright_trainer.storage.location import Location


def readers_of(
    run: Run, data: Data, pins: dict[str, str], continued: PromptFormat | None, row_kind: RowKind
) -> tuple[dict[str, SampleReader], Data]:
    """And the settings, with what they inherit from a teacher or a continued adapter."""
    readers, teacher = {}, None
    taught, data = data, data.replace(group_by=None)
    if run.upstream and run.upstream.predictions_uri:
        teacher, taught = Teacher.of(Location.of(run.upstream.predictions_uri, run), taught)
        data = data.replace(system_prompt=taught.system_prompt)
    for role, source in data.sources.items():
        listing = list_files(source, role, run, pins.get(key_of(source)))
        if isinstance(source, MixSource):
            readers[role] = own_format.reader_of(data, source, role, listing, row_kind)
        elif isinstance(source, FormattedSource):
            # Rows that people have labelled get the teacher's prompt, and keep their answers.
            own = data.replace(prompt_template=taught.prompt_template)
            readers[role] = own_format.reader_of(own, source, role, listing, row_kind)
        else:
            readers[role] = SampleReader(taught, source, listing, teacher, row_kind)
            if continued:
                readers[role] = as_trained(readers[role], continued.layout)
                data = (taught := readers[role].data).replace(group_by=None)
    if isinstance(run.spec, FineTuneSpec) and run.spec.output.quantization == GGUF:
        readers = {role: replace(each, orders_arguments=True) for role, each in readers.items()}
    return readers, data


def image_options(
    reader: SampleReader, run: Run, sees: bool, continued: PromptFormat | None
) -> ImageOptions:
    """The column is the source's own, the job's, or that of the teacher or the adapter."""
    named = column_named(run, source := reader.source)
    earlier = (each.layout.images for each in (reader.teacher, continued) if each)
    column, is_mixed = named or next(filter(None, earlier), None), isinstance(source, MixSource)
    needed = bool(named) and (not is_mixed or named != column_named(run, run.spec.sources["train"]))
    return ImageOptions.of(run, source, "model" if sees else None, column, needs_column=needed)
