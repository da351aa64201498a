"""`data.mix`: how its sources are read, and which of their rows an epoch sees."""

import re
from contextlib import suppress

import numpy as np

from tunewright_api.spec.data import Data, MixSource
from tunewright_trainer.data.examples import TokenRows
from tunewright_trainer.data.formats.chunks import SampleReader
from tunewright_trainer.data.sources.files import FileListing
from tunewright_trainer.errors import JobError


def reader_of(
    data: Data, source: MixSource, role: str, listing: FileListing, objective: str
) -> SampleReader:
    """By the source's own format; else by the job's if that fits; else by the one detected."""
    system = data.system_prompt if source.system_prompt is None else source.system_prompt or None
    inherited = data.but(system_prompt=system)
    own = inherited.but(
        format=source.format,
        columns=source.columns,
        prompt_template=source.prompt_template,
        completion_template=source.completion_template,
        concatenate=False,
    )
    says_nothing = own.named_format == "auto" and not (
        own.prompt_template or own.completion_template
    )
    # Plain text has no place for the job's system prompt.
    last = own.but(system_prompt=source.system_prompt or None)
    for settings in [inherited, own] if says_nothing else [own]:
        with suppress(JobError):
            (reader := SampleReader(settings, source, listing, objective=objective)).first()
            return reader
    try:
        (reader := SampleReader(last, source, listing, objective=objective)).first()
    except JobError as error:  # its advice is to go into the source's own entry
        message = re.sub(
            r"(?<=spec\.)data\b|\bdata(?=\.(columns|promptTemplate|completionTemplate|format))",
            f"data.{role}",
            str(error),
        )
        raise JobError(error.failure.reason, message, error.failure.retry) from error
    return reader


def repeated(rows: TokenRows, repeat: float, seed: int) -> TokenRows:
    """All rows for each whole of `repeat`, and a seeded share for its fraction. At least one."""
    wholes, rest = divmod(max(1, round(len(rows) * repeat)), len(rows))
    # NumPy promises never to change what RandomState draws, which a stored run relies on.
    some = np.sort(np.random.RandomState(seed).permutation(len(rows))[:rest])
    return rows.select(np.concatenate([np.tile(np.arange(len(rows)), wholes), some]))
