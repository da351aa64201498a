"""A BatchInference of `model.endpoint`. The driver alone asks, which holds the concurrency."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, tee
from typing import Self, cast

from tunewright_api.inference import InferenceSpec
from tunewright_api.run import Run
from tunewright_api.spec.endpoint import Endpoint
from tunewright_trainer.data.fingerprints import pin_inputs
from tunewright_trainer.data.formats.conversation import Conversation
from tunewright_trainer.endpoints.journal import usage_of
from tunewright_trainer.endpoints.replies import ChatReply, ChatRequest
from tunewright_trainer.inference.answer import Answer
from tunewright_trainer.inference.chat_api import ChatApi
from tunewright_trainer.inference.inputs import PromptBuilder
from tunewright_trainer.inference.output.stats import PartStats
from tunewright_trainer.inference.pacing import PartSizer, WorkItem, work_items
from tunewright_trainer.inference.predictor import PartResult
from tunewright_trainer.inference.progress import ProgressTracker
from tunewright_trainer.inference.row_plan import RowPlan, parts_of, stage_input
from tunewright_trainer.inference.staging import StagedInput
from tunewright_trainer.runtime.reporting import Reporter
from tunewright_trainer.runtime.signals import stopping_on_signals
from tunewright_trainer.storage.run_directory import RunDirectory


@dataclass(frozen=True)
class HostedPlan(RowPlan):
    """Any model there may reason or call tools, so the output always has those columns."""

    api: ChatApi

    @classmethod
    def of(cls, run: Run, directory: RunDirectory) -> Self:
        parts = parts_of(spec := cast(InferenceSpec, run.spec), directory)
        api = ChatApi(spec.generation, spec.data.chat_template_args, spec.data.images.max_pixels)
        fingerprints = pin_inputs(run, directory, begun=(begun := bool(parts.stored())))
        if (staged := StagedInput.load_complete(directory / "data")) is None:
            builder = PromptBuilder(spec.data, None, encoder_decoder=True)  # it continues no text
            staged = stage_input(run, parts, fingerprints, builder, "endpoint", is_settled=begun)
            directory.ensure_current()
            (staged := staged.with_reply_columns(parts.prefix)).save(directory / "data")
        parts = replace(parts, reply_columns=staged.reply_columns or ())
        plan = cls(spec, parts, staged.bounds, staged.layout, staged.columns, staged.warnings, api)
        plan.ensure_few_failed(PartStats(failed=staged.unusable, first_error=staged.first_unusable))
        return plan

    def requests(self, items: list[WorkItem] | None = None) -> Iterator[ChatRequest | Answer]:
        """Of all rows, by default. A row that cannot be asked has its answer already."""
        for item in items or work_items([range(self.total)], self.bounds, 1):
            inputs = self.chunk(item.chunk).within(item.rows).inputs()
            for index, (chat, error, _) in zip(item.rows, inputs, strict=True):
                if isinstance(chat, Conversation):
                    yield ChatRequest(self.api.body(chat, index), index)
                else:
                    yield Answer.failed(error)


def ask_endpoint(run: Run, plan: HostedPlan, reporter: Reporter) -> None:
    """For the rows that are left. Requests go on while a part is written."""
    from tunewright_trainer.endpoints.client import Client  # which a check does without

    if not (tracker := ProgressTracker(plan, reporter)).refresh("Generating"):
        return
    items = work_items(tracker.left, plan.bounds, 1)
    with stopping_on_signals(), Client.of(cast(Endpoint, plan.spec.model.endpoint), run) as client:
        if tracker.left == [range(plan.total)]:
            client.try_out(each for each in plan.requests() if isinstance(each, ChatRequest))
        requests, ahead = tee(plan.requests(items))
        replies = client.ask_all(each for each in ahead if isinstance(each, ChatRequest))
        sizer = PartSizer()
        for first, left in items:
            chunk = plan.chunk(first)
            while left:
                began, rows = time.perf_counter(), chunk.within(sizer.next_of(left))
                asked = list(islice(requests, len(rows.indices)))
                given = [each if isinstance(each, Answer) else next(replies) for each in asked]
                answers = [plan.api.answer(e) if isinstance(e, ChatReply) else e for e in given]
                faults = [
                    each.error for each in given if isinstance(each, ChatReply) and each.may_pass
                ]
                if faults and not tracker.allows(sum(e.prediction is None for e in answers)):
                    # Once they were written, no retry could finish the run.
                    cause = f"for more rows than generation.maxFailedRows allows: {faults[0]}"
                    raise client.unavailable(cause)
                stats = plan.parts.write(rows, answers, plan.columns)
                client.journal.discard(each.key for each in asked if isinstance(each, ChatRequest))
                seconds, left = time.perf_counter() - began, left[len(asked) :]
                sizer.took(len(asked), seconds)
                reporter.update(usage=usage_of(run))
                tracker.update(PartResult(stats, seconds))
    if found := client.warnings():
        reporter.warn([*(reporter.results.warnings or ()), *found])
