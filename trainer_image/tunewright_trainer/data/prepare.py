"""Tokenizes a run's data once. A job stores the result, and `tunewright check` looks at it."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tunewright_api.finetune import DataSummary
from tunewright_api.run import Run
from tunewright_api.spec.data import Data
from tunewright_trainer.data.chunks import Feed, ensure_alike
from tunewright_trainer.data.encoding import Encoder
from tunewright_trainer.data.issues import IssueLog
from tunewright_trainer.data.limits import Limits
from tunewright_trainer.data.locating import sources
from tunewright_trainer.data.overlap import Members, overlaps
from tunewright_trainer.data.prepared import PreparedData
from tunewright_trainer.data.prompts import PromptFormat
from tunewright_trainer.data.split import open_sets, rows_to_hold_out
from tunewright_trainer.data.tokenizing import Tokenized, in_process
from tunewright_trainer.data.tokens import TokenRows
from tunewright_trainer.data.writing import write_tokens
from tunewright_trainer.pretrained import Pretrained
from tunewright_trainer.storage import Location

log = logging.getLogger(__name__)

LARGE = 128 << 20
"""Bytes of files from which Ray Data repays the start of its workers."""
_FEW_ROWS = 100_000


@dataclass(frozen=True)
class Preparation:
    feeds: dict[str, Feed]
    prompts: PromptFormat
    limits: Limits
    encoder: Encoder

    @classmethod
    def of(cls, run: Run, data: Data, model: Pretrained, pins: dict[str, str]) -> "Preparation":
        """Looks at the top of every source, so that a wrong one fails before any is read whole."""
        feeds = {}
        for role, source in data.sources.items():
            listing = sources.list_files(source, role, run, pins.get(sources.key_of(source)))
            feeds[role] = Feed(data, source, listing)
        tops = [feed.first() for feed in feeds.values()]
        layout = tops[0].layout
        for top in tops:
            ensure_alike(top, layout)
        limits = Limits.of(data, layout, model.config)
        tokenizer = model.tokenizer()
        prompts = PromptFormat.choose(
            layout,
            tokenizer,
            model.stop_token_ids(),
            encoder_decoder=model.config.is_encoder_decoder,
        )
        return cls(feeds, prompts, limits, Encoder(tokenizer, prompts, limits))

    def write(
        self, folder: Path, seed: int, start_ray: Callable[[], object] | None
    ) -> PreparedData:
        """Without `start_ray`, a source of any size is tokenized in this process."""
        issues, paths = IssueLog(folder), {role: folder / f"{role}.arrow" for role in self.feeds}
        traces = {
            role: write_tokens(
                paths[role],
                feed.source.shown,
                self._tokenized(feed, start_ray),
                self.limits,
                issues,
            )
            for role, feed in self.feeds.items()
        }
        held_out = rows_to_hold_out(self.feeds["train"].data, len(TokenRows.open(paths["train"])))
        sets = open_sets(paths.get, held_out, seed)
        train = Members(sets.train, traces["train"])
        for role, rows in (("eval", sets.eval), ("test", sets.test)):
            issues.add(overlaps(train, Members(rows, traces.get(role, train.traces)), role))
        summary = DataSummary(
            train_rows=len(sets.train),
            eval_rows=len(sets.eval),
            test_rows=len(sets.test) or None,
            dropped_rows=issues.counts["dropped"],
            truncated_rows=issues.counts["truncated"],
            unspellable_rows=issues.counts["unspellable"] or None,
            overlapping_rows=issues.counts["overlapping"] or None,
            supervised_tokens=sets.train.supervised_tokens(),
        )
        return PreparedData(
            files=Location.local(folder).file_sizes(),
            summary=summary,
            prompts=self.prompts,
            held_out=held_out[0],
            held_for_test=held_out[1],
            seed=seed,
        )

    def _tokenized(self, feed: Feed, start_ray: Callable[[], object] | None) -> Iterator[Tokenized]:
        size, limit = sum(file.size for file in feed.listing.files), feed.source.limit
        if start_ray is None or size < LARGE or (limit and limit <= _FEW_ROWS):
            return in_process(self.encoder, feed.chunks(self.prompts.layout))
        log.info("Tokenizing %s on Ray Data", feed.source.shown)
        start_ray()
        from tunewright_trainer.data.ray_data import on_ray_data  # imports Ray, so after its start

        return on_ray_data(self.encoder, feed, self.prompts.layout)
