"""Finds a source's files by the scheme of its URI."""

from tunewright_api.masking import unsigned
from tunewright_api.run import Run
from tunewright_api.spec.source import Source
from tunewright_trainer.data.sources import hub, stored, web
from tunewright_trainer.data.sources.files import FileListing
from tunewright_trainer.storage.run_directory import url_key


def list_files(source: Source, role: str, run: Run, commit: str | None = None) -> FileListing:
    """`role` is the source's field. `commit`, or a fingerprint, counts only on the Hub."""
    if source.on_hub:
        return hub.list_files(
            source, role, commit.partition("+")[0] if commit else hub.commit_of(source)
        )
    if source.uri.startswith("https://"):
        return web.list_files(source)
    return stored.list_files(source, run)


def key_of(source: Source) -> str:
    """What a source's fingerprint is filed under: its URI, and what else chooses its files."""
    if variant := source.revision or source.file_type:
        return f"{source.shown} ({variant})"
    return source.uri if source.shown == source.uri else url_key(unsigned(source.uri))
