"""Tokenizes a run's data once. A job stores the result, and `tunewright check` looks at it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from tunewright_api.findings import UNKNOWN_TOKENS
from tunewright_api.finetune import DataSummary, SourceRows
from tunewright_api.run import Run
from tunewright_api.spec.data import Data, MixSource
from tunewright_api.status import JobWarning, bounded
from tunewright_trainer.data import dataset_warnings, image_file, prompt_hashes, split
from tunewright_trainer.data.examples import TokenRows
from tunewright_trainer.data.formats import own_format
from tunewright_trainer.data.formats.chunks import OpenedFile, SampleReader
from tunewright_trainer.data.formats.layout import Layout
from tunewright_trainer.data.formats.row_images import (
    empty_column,
    no_images,
)
from tunewright_trainer.data.formats.row_kind import RowKind
from tunewright_trainer.data.image_groups import common_images
from tunewright_trainer.data.issues import (
    IssueLog,
    RowWarnings,
    blocking_if,
    commonest,
    enforced,
    quoted,
)
from tunewright_trainer.data.label_set import LabelSet, rarest_labels
from tunewright_trainer.data.prepared import HOLD_OUT, PreparedData, file_name, of_images
from tunewright_trainer.data.prompt_hashes import SeenPrompts, hashes_of
from tunewright_trainer.data.rendering import borrowed_template
from tunewright_trainer.data.rendering.images import renderer_of
from tunewright_trainer.data.rendering.limits import Limits
from tunewright_trainer.data.rendering.prompt_format import (
    PromptFormat,
    TemplateChoice,
    system_digests,
)
from tunewright_trainer.data.rendering.renderer import Renderer
from tunewright_trainer.data.rendering.texts import TextRenderer
from tunewright_trainer.data.row_groups import group_keys
from tunewright_trainer.data.source_readers import image_options, readers_of
from tunewright_trainer.data.split import HeldOutPlaces, HoldOut, Seeds
from tunewright_trainer.data.tokenizing.chunk import Encode, TokenizedChunk, in_process
from tunewright_trainer.data.tokenizing.images import storing_images
from tunewright_trainer.data.tokenizing.origins import TracedRows
from tunewright_trainer.data.tokenizing.writing import (
    without_duplicates,
    write_tokens,
)
from tunewright_trainer.data.trained_format import TrainedFormat, prompts_differ
from tunewright_trainer.errors import JobError
from tunewright_trainer.models.head import Head, is_classifier
from tunewright_trainer.models.pretrained import Pretrained, is_multimodal, read_config
from tunewright_trainer.models.source import ModelRepo
from tunewright_trainer.storage.location import Location

log = logging.getLogger(__name__)

LARGE = 128 << 20
"""Bytes of files from which Ray Data repays the start of its workers."""
_FEW_ROWS = 100_000


@dataclass(frozen=True)
class DataPreparation:
    """A job's sources, with the prompt format and limits that they are tokenized by."""

    readers: dict[str, SampleReader]
    renderers: dict[str, Renderer]
    """Both by the source's field."""
    prompts: PromptFormat
    layouts: list[Layout]
    """That of each source's first file."""
    trained: PromptFormat | None
    """That of the job that made the model, if it is one of ours."""
    template_warnings: list[JobWarning]

    @classmethod
    def of(
        cls,
        run: Run,
        data: Data,
        model: Pretrained,
        pins: dict[str, str],
        fetch: borrowed_template.FetchConfig = ModelRepo.fetch_config,
        continued: PromptFormat | None = None,
        *,
        row_kind: RowKind,
        reads_images: bool = True,
    ) -> "DataPreparation":
        """Looks at the top of every source, so that a wrong one fails before any is read whole.

        `continued` is the format of an adapter that the job goes on training. A run that an
        earlier release began `reads_images` no more than that did.
        """
        readers, data = readers_of(run, data, pins, continued, row_kind)
        sees = is_multimodal(model.config) and not row_kind.classes
        tops, are_expected = dict[str, OpenedFile](), bool(continued and continued.has_images)
        for role, reader in readers.items():
            images = image_options(reader, run, sees, continued) if reads_images else no_images()
            readers[role] = replace(reader, images=replace(images, are_expected=are_expected))
            tops[role] = readers[role].first()
            if sees and role == "train":
                are_expected |= image_file.has_images(tops[role].samples())
        layout, tokenizer = tops["train"].layout.supervised, model.tokenizer()
        if row_kind.classes:
            return cls._of_classifier(readers, [top.layout for top in tops.values()], model)
        if is_classifier(model.config):
            message = f"{model.name} is a classifier, which writes no text."
            raise JobError("ModelUnsupported", f"{message} Set objective: classification.")
        choice = borrowed_template.template_choice(data, run, pins, fetch)
        if continued and not choice.text:
            own_text = continued.chat_template
            choice = choice._replace(text=own_text, response_template=continued.response_template)
        choose = partial(
            PromptFormat.choose,
            tokenizer=tokenizer,
            stop_ids=model.stop_token_ids(),
            encoder_decoder=model.config.is_encoder_decoder,
        )
        trained = None
        with suppress(JobError):  # it is only compared with
            trained = continued or TrainedFormat.of(model.folder, model.name).prompts
        has_turns = any(top.layout.format in ("chat", "alpaca") for top in tops.values())
        prompts = choose(layout, choice=choice, has_turns=bool(data.mix) and has_turns).replace(
            added_tokens=model.added_tokens,
            special_tokens=model.special_tokens,
            system_digests=system_digests(first := list(tops["train"].samples())),
            has_tools=any(not isinstance(each, str) and each.tools for each in first) or None,
            max_pixels=data.images.max_pixels or (trained.max_pixels if trained else None),
        )

        def renderer_for(own: Layout) -> Renderer:
            is_alike = (own.format == "text") == (layout.format == "text")
            # Text and chats are mixed under one template, but end with different tokens.
            style = (
                prompts if is_alike else choose(own, choice=TemplateChoice(prompts.chat_template))
            )
            style.ensure_trainable(tokenizer)
            limits = Limits.of(
                data if is_alike else data.replace(concatenate=False), own, model.config
            )
            return renderer_of(
                model, tokenizer, style.replace(layout=own, max_pixels=prompts.max_pixels), limits
            )

        renderers = dict.fromkeys(readers, renderer_for(layout))
        for role, top in tops.items():
            if isinstance(readers[role].source, MixSource):
                renderers[role] = renderer_for(top.layout)
                continue
            if role != "train" and (top.layout.format == "text") != (layout.format == "text"):
                raise JobError(
                    "DataInvalid",
                    f"{top.uri} has the format {top.layout.format}, and the first training file "
                    f"{layout.format}. Name its columns under data.{role}.columns.",
                )
        warnings = [*borrowed_template.unread_arguments(choice, tokenizer)]
        warnings += borrowed_template.split_markers(choice, tokenizer)
        for role in (each for each in ("eval", "test") if each in tops):
            warnings += dataset_warnings.without_wording(layout, tops[role].layout, role)
        layouts = [top.layout for top in tops.values()]
        return cls(readers, renderers, prompts, layouts, trained, warnings)

    @classmethod
    def _of_classifier(
        cls, readers: dict[str, SampleReader], layouts: list[Layout], model: Pretrained
    ) -> "DataPreparation":
        """Its labels must be known before any row is tokenized, so this reads every source."""
        layout, tokenizer = layouts[0].supervised, model.tokenizer()
        trained = LabelSet.of([own for role, own in readers.items() if role not in HoldOut._fields])
        trained.ensure_learnable(quoted(str(layout.answer_column)))
        warnings = list(trained.warnings())
        for role, own in zip(readers, layouts, strict=True):
            if role in HoldOut._fields:
                warnings += LabelSet.of([readers[role]]).not_among(trained, role)
                warnings += dataset_warnings.without_wording(layout, own, role)
        limits = Limits.of(readers["train"].data, layout, model.config)
        pad = tokenizer.pad_token_id
        head = Head(
            labels=trained.labels(Head.of(read_config(model.folder)).labels),
            multi_label=trained.has_lists,
            pad_token_id=pad if pad in range(limits.vocabulary or 0) else model.config.pad_token_id,
            max_length=limits.length,
        )
        prompts = PromptFormat.of_classifier(layout, head)
        renderer = TextRenderer(tokenizer, prompts, limits)
        return cls(readers, dict.fromkeys(readers, renderer), prompts, layouts, None, warnings)

    @property
    def renderer(self) -> Renderer:
        return self.renderers["train"]

    @property
    def limits(self) -> Limits:
        return self.renderer.limits

    @property
    def _labels(self) -> int:
        return len(self.prompts.head.labels) if self.prompts.head else 0

    def write(
        self,
        folder: Path,
        encode: Encode,
        seeds: Seeds,
        start_ray: Callable[[], object] | None,
        *,
        begun: bool = False,
        inherited: SeenPrompts = SeenPrompts(),  # noqa: B008 (it is frozen)
        selects: Callable[[int], bool] = lambda train_rows: True,
        keep_rows: Callable[[Path, HeldOutPlaces], int] | None = None,
        look_at: Callable[[dict[str, TracedRows]], object] | None = None,
    ) -> PreparedData:
        """Without `start_ray`, a source of any size is tokenized in this process.

        `inherited` is what the starting model has seen, and `selects` says whether the eval rows
        will pick a checkpoint or a trial. Only a run that has `begun` gets past blocking warnings.
        """
        of_settings = enforced(self._of_the_settings(), begun=begun)
        data, issues, of_rows = self.readers["train"].data, IssueLog(folder), list[JobWarning]()
        sources, logged = dict[str, TracedRows](), dict[str, tuple[int, int]]()
        images = image_file.ImageWriter(folder / image_file.FILE_NAME)
        for role, reader in self.readers.items():
            earlier, found = issues.counts.total(), RowWarnings()
            chunks = self._tokenized(encode, role, start_ray)
            chunks = without_duplicates(chunks) if data.dedupe else chunks
            path, limits = folder / file_name(role), self.renderers[role].limits
            table = folder / file_name(of_images(role))
            chunks = storing_images(chunks, self.renderers[role], images, table)
            sources[role] = write_tokens(path, reader.source.shown, chunks, limits, issues, found)
            if table.exists():
                rows = sources[role].rows.with_images(table, Location.local(images.path))
                sources[role] = replace(sources[role], rows=rows)
            of_rows += enforced(_of_source(found, role), begun=begun)
            logged[role] = earlier, issues.counts.total()

        own_images, is_whole = self.readers["train"].images, not data.train.limit
        if own_images.needs_column and not images.path.exists():
            empty = blocking_if(is_whole, empty_column(str(own_images.column)))
            of_rows += enforced([empty], begun=begun)
        whole, repeats = sources["train"], tuple(source.repeat for source in data.mix)
        wanted = split.rows_to_hold_out(data, len(whole.rows), self._labels)
        held, overlap = self._hold_out(whole, wanted, seeds)
        held.save(folder / file_name(HOLD_OUT))
        parts = split.sets_of(
            {r: s.rows for r, s in sources.items()}, held, repeats, seeds.training
        )
        sets = {role: replace(sources.get(role, whole), rows=own) for role, own in parts.items()}
        if look_at:
            look_at(sets)
        mix = {role: sets[role] for role in split.mixed_roles(repeats)}
        train, unusable = {"train": sets["train"], **mix}, dict[str, int]()
        for role in HoldOut._fields:
            issues.add(dataset_warnings.overlaps(train.values(), sets[role], role))
            if keep_rows and len(parts[role]):
                origin = role if role in sources else "train"
                own = islice(issues, *logged[origin])
                dropped = {each.place for each in own if each.outcome == "dropped"}
                kept, share = set(sets[role].places()), len(parts[role]) / len(sources[origin].rows)
                places = HeldOutPlaces(role, self.readers[origin], kept, dropped, share)
                unusable[role] = keep_rows(folder, places)

        summary = self._summary(parts, list(train), issues)
        # Those of a classifier fit its temperature.
        eval_selects = summary.eval_rows > 0 and (self._labels > 0 or selects(summary.train_rows))
        known = SeenPrompts(
            hashes_of(each.turns() for each in train.values()),
            hashes_of([sets["eval"].turns()] if eval_selects else []),
        )
        (known | inherited).save(Location.local(folder / prompt_hashes.FILE_NAME))

        warnings = [*of_settings, *of_rows]
        warnings += enforced(self._of_counts(summary, sources), begun=begun)
        warnings += dataset_warnings.hold_out_size(data, wanted, held)
        if overlap and not summary.overlapping_rows:
            warnings.append(overlap)
        if not self.limits.concatenate:
            held_rows = replace(whole, rows=whole.rows.select(np.concatenate(held)))
            warnings += dataset_warnings.prompts_in_mix(mix, held_rows)
        return PreparedData(
            files=Location.local(folder).file_sizes(),
            summary=summary,
            prompts=self.prompts.replace(has_images=images.path.exists() or None),
            held_out=len(held.eval),
            held_for_test=len(held.test),
            seed=seeds.training,
            sources=tuple(data.sources[role].shown for role in train),
            eval_digest=sets["eval"].digest(),
            eval_selects=eval_selects,
            unusable_rows=unusable,
            issues=tuple(commonest(issues)),
            max_length=None if self.prompts.encoder_decoder else self.limits.length,
            repeats=repeats,
            common_images=tuple(sorted(common_images(whole.images()))) or None,
            warnings=tuple(bounded(warnings)),
        )

    def _hold_out(
        self, source: TracedRows, wanted: tuple[int, int], seeds: Seeds
    ) -> tuple[HoldOut, JobWarning | None]:
        """With a warning if it shares an image or a prompt with the training rows."""
        if not seeds.by_prompt:
            return split.by_permutation(len(source.rows), wanted, seeds.split), None
        strata = rarest_labels(source.rows, self._labels) if self._labels else None
        for keys, overlap in group_keys(source, concatenated=self.limits.concatenate):
            if held := split.by_group(keys, wanted, seeds.split, strata):
                return held, overlap
            if column := self.readers["train"].data.group_by:
                raise JobError(
                    "DataInvalid",
                    f"The groups of {column} are too few or too large to hold {sum(wanted)} row(s) "
                    "out. Hold out more, choose another data.groupBy, or set data.eval.",
                )
        held = split.by_permutation(len(source.rows), wanted, seeds.split)
        return held, dataset_warnings.prompts_on_both_sides()

    def _summary(self, sets: dict[str, TokenRows], train: list[str], log: IssueLog) -> DataSummary:
        by_source = [
            SourceRows(uri=self.readers[role].source.shown, train_rows=len(sets[role]))
            for role in train
        ]
        return DataSummary(
            train_rows=sum(each.train_rows for each in by_source),
            eval_rows=len(sets["eval"]),
            test_rows=len(sets["test"]) or None,
            dropped_rows=log.counts["dropped"],
            duplicate_rows=log.counts["duplicate"] or None,
            truncated_rows=log.counts["truncated"],
            unspellable_rows=log.counts[UNKNOWN_TOKENS] or None,
            incomplete_rows=log.counts["incomplete"] or None,
            overlapping_rows=log.counts["overlapping"] or None,
            supervised_tokens=sum(sets[role].supervised_tokens() for role in train),
            sources=by_source if by_source[1:] else None,
        )

    def _of_the_settings(self) -> Iterator[JobWarning]:
        """What is known before the rows are read."""
        yield from self.template_warnings
        for layout in self.layouts:
            yield from dataset_warnings.answer_in_prompt(layout)
        for role, reader in self.readers.items():
            yield from dataset_warnings.pooled_splits(reader.source, reader.listing, role)
        data = self.readers["train"].data
        yield from prompts_differ(
            self.trained,
            self.prompts.layout,
            self.prompts.system_digests,
            chooses_system=data.system_prompt is not None,
            chooses_prompt=data.chooses_columns,
        )

    def _of_counts(
        self, summary: DataSummary, sources: dict[str, TracedRows]
    ) -> Iterator[JobWarning]:
        reader = self.readers["train"]
        if not reader.row_kind.rated:
            yield from dataset_warnings.conflicting_answers(sources["train"].origins)
        if self.limits.concatenate:  # each source may leave a remainder, as it should
            summary = summary.replace(dropped_rows=max(0, summary.dropped_rows - len(sources)))
        yield from dataset_warnings.of_counts(
            summary,
            sum(len(each.origins) for each in sources.values()) + summary.dropped_rows,
            self.renderer.truncation_reason,
            limit_is_set=bool(reader.data.max_length or reader.data.max_target_length),
        )

    def _tokenized(
        self, encode: Encode, role: str, start_ray: Callable[[], object] | None
    ) -> Iterator[TokenizedChunk]:
        reader, renderer = self.readers[role], self.renderers[role]
        size, limit = sum(file.size for file in reader.listing.files), reader.source.limit
        is_small = size < LARGE or (limit and limit <= _FEW_ROWS)
        if start_ray is None or is_small or image_file.has_images(reader.first().samples()):
            return in_process(encode, renderer, reader.chunks(renderer.format.layout))
        log.info("Tokenizing %s on Ray Data", reader.source.shown)
        start_ray()
        from tunewright_trainer.data.tokenizing.ray_data import (
            on_ray_data,  # imports Ray, so after its start
        )

        return on_ray_data(encode, renderer, reader, renderer.format.layout)


def _of_source(warnings: RowWarnings, role: str) -> list[JobWarning]:
    found = warnings.summary()
    if role == "train":
        return found
    return [each.of(each.reason, own_format.for_source(each.message, role)) for each in found]
