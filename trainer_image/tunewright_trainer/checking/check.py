"""Checks a job that trains with the very code that prepares its data, and stores nothing."""

import re
from collections import Counter
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

import numpy as np

from tunewright_api.finetune import FineTuneSpec
from tunewright_api.run import Run
from tunewright_api.spec.training import Training
from tunewright_api.status import bounded
from tunewright_api.sweep import SweepSpec, search_warning
from tunewright_trainer.checking import fitting, footprint
from tunewright_trainer.checking.findings import (
    Bin,
    Findings,
    IssueGroup,
    Lengths,
    Part,
    Preview,
    SearchFound,
    SourceFound,
)
from tunewright_trainer.data.chunks import Feed
from tunewright_trainer.data.issues import Issue, IssueLog
from tunewright_trainer.data.prepare import Preparation
from tunewright_trainer.data.prompts import PromptFormat
from tunewright_trainer.data.reading.rows import fold
from tunewright_trainer.data.tokens import Example, Indices, TokenRows
from tunewright_trainer.inheritance import starting_point
from tunewright_trainer.pretrained import Tokenizer
from tunewright_trainer.storage import Location
from tunewright_trainer.sweep import rehearsal as of_sweep
from tunewright_trainer.sweep.sampler import Sampler
from tunewright_trainer.sweep.settings import largest_trial
from tunewright_trainer.training import rehearsal
from tunewright_trainer.training.schedule import Schedule

_MOST_GROUPS = 20
_PARTICULARS = re.compile(r"\d+|(?<=cannot spell ).*|(?<=trained on: ).*")


def check(
    run: Run, preview_rows: int, gpu_memory: float | None, trained: PromptFormat | None = None
) -> Findings:
    """Raises the `JobError` that the job would fail with.

    `trained` is the prompt format of the job that is yet to make the model.
    """
    spec = cast(FineTuneSpec, run.spec)
    with starting_point(spec.model, run) as model, TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if isinstance(spec, SweepSpec):
            of_sweep.with_model(spec, model)
        else:
            rehearsal.with_model(spec, model)
        preparation = Preparation.of(run, spec.data, model, pins={})
        preparation = replace(preparation, trained=trained or preparation.trained)
        data = preparation.write(folder, spec.training.seed, start_ray=None)
        training, compute, search = spec.training, spec.compute, None
        warnings = list(data.warnings)
        if isinstance(spec, SweepSpec):
            warning = of_sweep.with_rows(spec, data.summary)
            search = SearchFound(trials=Sampler(spec.search).total, warning=warning)
            warnings[:0] = [search_warning(warning)] if warning else []
            training, compute = Training.model_validate(largest_trial(spec)), compute.but(workers=1)
        rehearsal.with_rows(training, data.summary)
        train = data.open(Location.local(folder)).train
        schedule = Schedule(training, len(train))
        rows = TokenRows.open(folder / "train.arrow")
        first = [rows.select(slice(n, n + 1)).examples() for n in range(len(rows))[:preview_rows]]
        setup = footprint.Setup(
            training, compute, preparation.limits.length, spec.model.quantization
        )
        return Findings(
            data=data.summary,
            preview=[_preview(row, preparation.encoder.tokenizer) for row in first],
            sources={role: _source(feed) for role, feed in preparation.feeds.items()},
            lengths=_lengths(train.shapes().longest()[train.indices]),
            issues=_groups(IssueLog(folder)),
            steps=schedule.steps,
            memory=fitting.assess(footprint.Estimator(model.config, train), setup, gpu_memory),
            search=search,
            warnings=bounded(warnings) or None,
        )


def prompt_format_of(run: Run) -> PromptFormat:
    """That which a job that trains would export."""
    spec = cast(FineTuneSpec, run.spec)
    with starting_point(spec.model, run) as model:
        return Preparation.of(run, spec.data, model, pins={}).prompts


def _preview(sequences: list[Example], tokenizer: Tokenizer) -> Preview:
    parts = []
    for number, sequence in enumerate(sequences, start=1):
        # Decoded alone, a part could lose its first space, so it is cut from the text so far.
        end, before = 0, ""
        for supervised, run in groupby(sequence.supervised):
            end += len(list(run))
            text = tokenizer.decode(sequence.input_ids[:end], clean_up_tokenization_spaces=False)
            part = Part(text=text[len(before) :], supervised=supervised)
            parts.append(part.but(sequence=number) if len(sequences) > 1 else part)
            before = text
    return Preview(
        context="".join(part.text for part in parts if not part.supervised),
        supervised="".join(part.text for part in parts if part.supervised),
        parts=parts if len(parts) > 2 else None,
    )


def _source(feed: Feed) -> SourceFound:
    _, layout, columns, *_ = feed.first()
    used = set(map(fold, layout.required + layout.optional))
    return SourceFound(
        uri=feed.source.shown,
        files=len(feed.listing.files),
        skipped_files=list(feed.listing.skipped),
        format=layout.format,
        columns=[name for name in columns if fold(name) in used],
        unused_columns=[name for name in columns if fold(name) not in used],
    )


def _lengths(lengths: Indices) -> Lengths:
    """Each bin ends at a power of two."""
    powers = np.ceil(np.log2(lengths)).astype(int)
    counts = np.bincount(powers)
    return Lengths(
        shortest=int(lengths.min()),
        median=int(np.median(lengths)),
        longest=int(lengths.max()),
        histogram=[Bin(up_to=2**p, rows=int(counts[p])) for p in range(powers.min(), len(counts))],
    )


def _groups(log: IssueLog) -> list[IssueGroup]:
    counts, firsts = Counter[tuple[str, str]](), dict[tuple[str, str], Issue]()
    for issue in log:
        key = issue.outcome, _PARTICULARS.sub("", issue.reason)
        counts[key] += 1
        firsts.setdefault(key, issue)
    commonest = ((firsts[key], rows) for key, rows in counts.most_common(_MOST_GROUPS))
    return [
        IssueGroup(outcome=first.outcome, rows=rows, first=str(first.place), reason=first.reason)
        for first, rows in commonest
    ]
