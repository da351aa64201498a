"""Checks a job that trains with the very code that prepares its data, and stores nothing."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

import numpy as np

from tunewright_api.findings import (
    Bin,
    Lengths,
    Preview,
    PreviewPart,
    Resources,
    SearchSummary,
    SourceSummary,
    SuitePreview,
    TrainingFindings,
)
from tunewright_api.finetune import FineTuneSpec
from tunewright_api.run import Run
from tunewright_api.spec.training import Training
from tunewright_api.status import bounded
from tunewright_api.sweep import SweepSpec, search_warning
from tunewright_trainer.check.hardware import GIB, as_assessed
from tunewright_trainer.check.memory import MemoryEstimator, feature_bytes
from tunewright_trainer.check.resources import assess
from tunewright_trainer.check.stages import Need, inference_needs, quantized_size, training_needs
from tunewright_trainer.check.weights import ModelSize, weights_per_device
from tunewright_trainer.check.workload import Workload
from tunewright_trainer.data.examples import Example, Indices, TokenRows, TokenSequence
from tunewright_trainer.data.fingerprints import model_fingerprints
from tunewright_trainer.data.formats.cells import with_roots
from tunewright_trainer.data.formats.chunks import SampleReader
from tunewright_trainer.data.formats.labelled import as_list
from tunewright_trainer.data.lineage import lineage_of
from tunewright_trainer.data.prepare import DataPreparation
from tunewright_trainer.data.prepared import PreparedData, file_name
from tunewright_trainer.data.readers.rows import fold
from tunewright_trainer.data.rendering.prompt_format import PromptFormat
from tunewright_trainer.data.rendering.renderer import Prompt, Renderer
from tunewright_trainer.data.split import Seeds
from tunewright_trainer.data.tokenizing.origins import TracedRows
from tunewright_trainer.evaluation import suite_rows
from tunewright_trainer.evaluation.evidence import ScoredSplit
from tunewright_trainer.evaluation.preflight import check_evaluation
from tunewright_trainer.generation.choice import row_bytes
from tunewright_trainer.metrics.scoring import shown
from tunewright_trainer.models.head import Head
from tunewright_trainer.models.inputs import texts_of
from tunewright_trainer.models.pretrained import Pretrained, Tokenizer
from tunewright_trainer.models.source import ModelRepo
from tunewright_trainer.models.tensors import DTYPES
from tunewright_trainer.storage.location import Location
from tunewright_trainer.sweep.preflight import check_space_against_data, check_space_against_model
from tunewright_trainer.sweep.sampler import Sampler
from tunewright_trainer.sweep.settings import largest_trial
from tunewright_trainer.training.base_adapter import StartingPoint, starting_point
from tunewright_trainer.training.images import check_images
from tunewright_trainer.training.labels import count_labels
from tunewright_trainer.training.objectives import objective_for
from tunewright_trainer.training.objectives.preference import CHOSEN_SEQUENCES, by_answer
from tunewright_trainer.training.preflight import (
    check_data,
    check_format,
    check_model,
    quantization_warnings,
)
from tunewright_trainer.training.preparing import write_data
from tunewright_trainer.training.schedule import Schedule
from tunewright_trainer.training.teacher import check_prompts, teacher_of


def check_training(
    run: Run,
    preview_rows: int,
    gpu_memory: float | None,
    trained: PromptFormat | None = None,
    *,
    continues: bool = False,
    of_teacher: PromptFormat | None = None,
) -> TrainingFindings:
    """Raises the `JobError` that the job would fail with.

    `trained` is the prompt format of the job that is yet to make the model, and `continues` says
    that this job is to go on with its adapter. `of_teacher` is that of the job in `teacher.from`.
    """
    spec = cast(FineTuneSpec, run.spec)
    if trained and not spec.data.images.max_pixels:
        images = spec.data.images.replace(max_pixels=trained.max_pixels)
        run = run.replace(spec=(spec := spec.replace(data=spec.data.replace(images=images))))
    head = objective_for(spec).head
    with starting_point(spec.model, run, head) as start, TemporaryDirectory() as scratch:
        folder, model = Path(scratch), start.model
        continued = trained if continues else None
        if start.continued:
            spec, continued = (
                start.continued.applied_to(spec, model),
                start.continued.trained.prompts,
            )
        if isinstance(spec, SweepSpec):
            check_space_against_model(spec, model)
        else:
            check_model(spec, model)
        added = (*(trained.added_tokens if trained else ()), *model.added_tokens)
        student = replace(model, added_tokens=added)
        teacher = teacher_of(run, student, model_fingerprints(run), trained=of_teacher)
        preparation = _preparation(run, model, continued)
        preparation = replace(preparation, trained=trained or preparation.trained)
        if head := preparation.prompts.head:
            model = replace(model, config=head.applied_to(model.config))
        lineage = lineage_of(ModelRepo.of(spec.model, run, model_fingerprints(run)), run)
        seeds = Seeds(spec.data.split_seed, spec.training.seed)
        sets: dict[str, TracedRows] = {}
        data = write_data(
            run.replace(spec=spec), preparation, folder, lineage, seeds, look_at=sets.update
        )
        check_format(spec, model, data.prompts)
        check_images(spec, model, data.prompts)
        of_scores = check_evaluation(run, model, preparation.trained, data, Location.local(folder))
        training, compute, search = spec.training, spec.compute, None
        warnings = [*data.warnings, *of_scores]
        if isinstance(spec, SweepSpec):
            warning = check_space_against_data(spec, data.summary)
            search = SearchSummary(trials=Sampler(spec.search).total, warning=warning)
            warnings[:0] = [search_warning(warning)] if warning else []
            training, compute = (
                Training.model_validate(largest_trial(spec)),
                compute.replace(workers=1),
            )
        check_data(training := training.under(spec.objective), data.summary)
        warnings += check_prompts(teacher, model, data, training)
        train = data.open(Location.local(folder)).train
        schedule = Schedule(training, len(train))
        preview = [
            _preview(row, preparation.renderer.tokenizer, head).replace(source=mixed)
            for mixed in (None, *(role for role in preparation.readers if role.startswith("mix")))
            for rows in [TokenRows.open(folder / file_name(mixed or "train"))]
            for row in rows.select(slice(preview_rows)).examples()
        ]
        spec = spec.replace(training=training, compute=as_assessed(compute, gpu_memory))
        job = Workload(spec, model, teacher).changed({"data.maxLength": preparation.limits.length})
        if data.prompts.has_images:
            job = replace(job, processor=data.prompts.processor(model.folder, model.name))
        resources, output_size = _resources(run, job, start, train, gpu_memory)
        warnings += quantization_warnings(spec, model)
        return TrainingFindings(
            **dict(resources),
            output_size=round(output_size / GIB, 2),
            quantized_size=round(quantized_size(job) / GIB, 3) or None,
            data=data.summary,
            preview=preview,
            sources={role: _source(reader) for role, reader in preparation.readers.items()},
            lengths=_lengths(train.longest_sequences()),
            labels=count_labels(sets, preparation.readers),
            issues=list(data.issues),
            steps=schedule.steps,
            search=search,
            suites=dict(_suites(run, data, folder, preparation.renderer, preview_rows)) or None,
            warnings=bounded(warnings) or None,
        )


def _suites(
    run: Run, data: PreparedData, folder: Path, renderer: Renderer, most: int
) -> Iterator[tuple[str, SuitePreview]]:
    for name, suite in (run.spec.scoring.named_suites if run.spec.scoring else {}).items():
        own = ScoredSplit.of(data, Location.local(folder), is_gated=False)
        rows = suite_rows.read_suite(run, suite, own)[0].rows
        prompts = renderer.prompts([row.chat for row in rows[:most]])
        decode = partial(renderer.tokenizer.decode, clean_up_tokenization_spaces=False)
        preview = [
            Preview(context=decode(prompt.ids), supervised=shown(row.question.reference))
            for row, prompt in zip(rows, prompts, strict=False)
            if isinstance(prompt, Prompt)
        ]
        source = _source(suite_rows.reader_of(run, suite))
        yield name, SuitePreview(source=source, rows=len(rows), preview=preview)


def prompt_format_of(run: Run, continued: PromptFormat | None = None) -> PromptFormat:
    """That which a job that trains would export."""
    spec = cast(FineTuneSpec, run.spec)
    with starting_point(spec.model, run, objective_for(spec).head) as start:
        continued = start.continued.trained.prompts if start.continued else continued
        return _preparation(run, start.model, continued).prompts


def _preparation(run: Run, model: Pretrained, continued: PromptFormat | None) -> DataPreparation:
    spec = cast(FineTuneSpec, run.spec)
    row_kind = objective_for(spec).row_kind
    return DataPreparation.of(run, spec.data, model, {}, continued=continued, row_kind=row_kind)


def _resources(
    run: Run, job: Workload, start: StartingPoint, rows: TokenRows, gpu_memory: float | None
) -> tuple[Resources, float]:
    """And the bytes of the run directory at its largest."""
    spec, estimator, size = job.spec, MemoryEstimator(job, rows), ModelSize.of(job.model)
    bucket = bool(Location.of(run.uri, run).store)
    needs = training_needs(job, estimator.model(job), size, bucket=bucket)
    if spec.scoring:
        needs.stages["scoring"] = _to_score(job, size)
    # An adapter is first merged into `base/`, which each worker then fetches from a bucket.
    base = size.total * DTYPES[job.precision].itemsize * start.is_adapter
    download = size.stored * start.is_downloaded + base * bucket
    if job.teacher and job.teacher.base.source.is_downloaded:
        download += ModelSize.of(job.teacher.settings()).stored
    # The best is kept too, and an old one goes only once the new one is there.
    checkpoints = (spec.training.keep_checkpoints + 2) * needs.checkpoint
    checkpoints *= run.spec.compute.workers if isinstance(run.spec, SweepSpec) else 1
    images = (rows.image_file and rows.image_file.size()) or 0
    on_disk = 2 * images + feature_bytes(job, rows)  # as they are fetched, and as they are stored
    resources = assess(needs.stages, estimator.assess(gpu_memory), spec.compute, download, on_disk)
    return resources, images + base + checkpoints + needs.exports


def _to_score(job: Workload, size: ModelSize) -> Need:
    """On all of a worker's GPUs, with the KV cache of the longest row."""
    compute, model, precision = job.spec.compute, job.model, job.precision
    gpus = max(1, compute.gpus_per_worker)
    weights = weights_per_device(model, gpus, precision, "transformers", qlora=job.in_four_bits)
    cache = row_bytes(model.config, DTYPES[precision], job.spec.data.max_length or 0) / gpus
    loading = inference_needs(size, weights, compute, precision)["loading"]
    return loading._replace(device=weights + cache)


def _preview(row: Example, tokenizer: Tokenizer, head: Head | None) -> Preview:
    if head:
        text = tokenizer.decode(*texts_of(row.sequences), clean_up_tokenization_spaces=False)
        labels = [head.labels[n] for n in row.sequences[0].targets]
        return Preview(context=text, supervised=as_list(labels) if head.multi_label else labels[0])
    if CHOSEN_SEQUENCES not in row.extras:
        return _shown(row.sequences, tokenizer)
    chosen, rejected = by_answer(row, row.sequences)
    if chosen and rejected:
        return _shown(chosen, tokenizer).replace(rejected=_shown(rejected, tokenizer))
    return _shown(row.sequences, tokenizer).replace(label=bool(chosen))


def _shown(sequences: list[TokenSequence], tokenizer: Tokenizer) -> Preview:
    parts = []
    for number, sequence in enumerate(sequences, start=1):
        # Decoded alone, a part could lose its first space, so it is cut from the text so far.
        end, before = 0, ""
        for supervised, run in groupby(sequence.supervised):
            end += len(list(run))
            text = tokenizer.decode(sequence.input_ids[:end], clean_up_tokenization_spaces=False)
            part = PreviewPart(text=text[len(before) :], supervised=supervised)
            parts.append(part.replace(sequence=number) if len(sequences) > 1 else part)
            before = text
    return Preview(
        context="".join(part.text for part in parts if not part.supervised),
        supervised="".join(part.text for part in parts if part.supervised),
        parts=parts if len(parts) > 2 else None,
    )


def _source(reader: SampleReader) -> SourceSummary:
    _, layout, columns, *_ = file = reader.first()
    used = with_roots(layout.required + layout.optional + file.images.holding)
    return SourceSummary(
        uri=reader.source.shown,
        files=len(reader.listing.files),
        skipped_files=list(reader.listing.skipped),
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
