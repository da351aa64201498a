"""Runs the real forward and backward pass on tensors that have no memory, and adds up their sizes.

That needs no formula for each architecture, and follows any change to the loss. Only the weights
are fake: token ids and masks are real, so that transformers takes the same branches as in training.
"""

import weakref
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch._subclasses.fake_tensor import DynamicOutputShapeException, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tunewright_api.spec.training import Training
from tunewright_trainer.check.workload import Workload
from tunewright_trainer.data.examples import (
    Example,
    TokenRows,
    TokenSequence,
    sequences_of,
)
from tunewright_trainer.models.blocks import blocks_of
from tunewright_trainer.models.forward import Forward
from tunewright_trainer.models.head import is_classifier
from tunewright_trainer.models.image_encoder import encode
from tunewright_trainer.models.image_probe import training_paths
from tunewright_trainer.models.inputs import image_token, longest_shareable, texts_of
from tunewright_trainer.models.pretrained import context_length
from tunewright_trainer.models.probing import enable_fast_paths
from tunewright_trainer.models.processor import Tensors
from tunewright_trainer.models.tensors import Model, autocast
from tunewright_trainer.training.batching import TOKEN_BUDGET, Batching
from tunewright_trainer.training.objectives import objective_for
from tunewright_trainer.training.objectives.base import Objective
from tunewright_trainer.training.schedule import Schedule

_SAMPLED_TOKENS = 500_000
_TRACED_DEPTH = 2
_MMAP_THRESHOLD = 32 << 20
_FAKE = FakeTensorMode(allow_non_fake_inputs=True)


class Trace(NamedTuple):
    """In bytes."""

    peak: float
    """On top of weights and gradients."""
    from_the_heap: float
    """All that the forward pass allocates in pieces for which malloc maps no pages of their own."""


def sample_steps(training: Training, rows: TokenRows) -> list[list[Example]]:
    """The job's first steps, which fill micro-batches as later ones do, and its largest rows."""
    schedule, lengths = Schedule(training, len(rows)), rows.lengths()
    count = max(1, int(_SAMPLED_TOKENS / (training.batch_size * lengths.mean())))
    count = 1 if rows.supervised_tokens() == 0 else count  # prompts, which each get many answers
    steps = [positions for _, positions in islice(schedule.batches(after=0), count)]
    if count < schedule.steps:
        sizes = lengths, rows.longest_sequences(), rows.supervised_counts()
        steps += [np.argmax(each, keepdims=True) for each in sizes]
    return [rows.select(positions).examples() for positions in steps]


def largest_microbatches(job: Workload, steps: list[list[Example]]) -> list[list[Example]]:
    """Of those that the job makes of these steps: the one with most tokens, and most logits."""
    compute, objective = job.spec.compute, objective_for(job.spec)
    fast = training_paths(job.model.config, bool(job.processor))
    batching = Batching(
        TOKEN_BUDGET[job.device],
        compute.micro_batch_size,
        packed=not fast.against_packing,
        shares_prefixes=fast.shares_prefixes and compute.acceleration != "none",
        on_cpu=job.device == "cpu",
        longest_shareable=longest_shareable(job.model.config),
        image_token=image_token(job.model.config),
    )
    batches = []
    for step in steps:
        rows = [row._replace(sequences=[_cut(each, job) for each in row.sequences]) for row in step]
        rows = [objective.stand_in(row, answer_tokens(job, row.length)) for row in rows]
        for own in batching.split_across_ranks(batching.parts(rows, objective), compute.processes):
            batches += batching.cut(own)

    def size(batch: list[Example]) -> tuple[int, int]:
        return batching.tokens(batch), sum(part.supervised_tokens for part in batch)

    return [max(batches, key=size), max(batches, key=lambda batch: size(batch)[::-1])]


def answer_tokens(job: Workload, prompt: int) -> int | None:
    """The most that a rollout adds to a prompt of this length."""
    if (rollout := job.rollout) is None:
        return None
    context = context_length(job.model.config)
    return (
        min(rollout.max_new_tokens, max(1, context - prompt)) if context else rollout.max_new_tokens
    )


def _cut(sequence: TokenSequence, job: Workload) -> TokenSequence:
    """For a lower maxLength than the rows were prepared with. It is an upper bound."""
    limit, supervised = job.spec.data.max_length or sequence.length, sum(sequence.supervised)
    if is_classifier(job.model.config):
        [text], labels = texts_of([sequence]), sequence.targets
        return TokenSequence(text[:limit] + labels, sequence.supervised[-limit - len(labels) :])
    if sequence.length <= (limit := limit + supervised * job.model.config.is_encoder_decoder):
        return sequence
    context = max(1, limit - supervised)
    mask = [at >= context for at in range(limit)]
    return sequence._replace(input_ids=sequence.input_ids[:limit], supervised=mask)


def trace(job: Workload, whole: Model, batch: list[Example]) -> Trace:
    """Of the images only the largest is traced. The others count by their pixels."""
    images = {image for each in sequences_of(batch) for image in each.images}
    if not (job.processor and images):
        return _trace_text(job, whole, batch)
    pixels = {each: job.processor.pixel_count(each.size) for each in images}
    largest = max(pixels, key=pixels.__getitem__)
    peak, kept = _trace_tower(job, job.processor.pixels(largest))
    token = job.model.config.image_token_id
    batch = [row._replace(sequences=[_as_text(s, token) for s in row.sequences]) for row in batch]
    text, all_kept = _trace_text(job, whole, batch), kept * sum(pixels.values()) / pixels[largest]
    return text._replace(peak=all_kept + max(text.peak, peak - kept))


def _as_text(sequence: TokenSequence, token: int) -> TokenSequence:
    """With an id for its images, so that it shares no more of a prefix than it would."""
    own = sum(int(each.digest, 16) for each in sequence.images) % token
    ids = [own if each == token else each for each in sequence.input_ids]
    return sequence._replace(input_ids=ids, images=())


def _trace_tower(job: Workload, pixels: Tensors) -> tuple[float, float]:
    """Its peak, and what it keeps while the language model runs."""
    trained = job.spec.training.train_vision
    _make_fake(model := job.trainable(job.skeleton()).train(trained))
    with _MemoryTracker() as tracker, torch.set_grad_enabled(trained):
        try:
            with autocast(job.precision, model.device):
                features = encode(model, pixels)
        except DynamicOutputShapeException:  # some end by dropping their padding, by its values
            return tracker.peak, tracker.live * trained
        kept = tracker.live
        if trained:
            torch.autograd.backward([each.sum() for each in tree_leaves(features.outputs)])
    return tracker.peak, kept


def _trace_text(job: Workload, whole: Model, batch: list[Example]) -> Trace:
    """A trace takes a fifth of a second a block, so like blocks of the `whole` model are counted,
    not all traced."""
    fast = training_paths(job.model.config, bool(job.processor))
    if job.spec.compute.acceleration == "none":
        fast = replace(fast, shares_prefixes=False)

    def traced(depth: int | None) -> Trace:
        enable_fast_paths(base := job.skeleton(depth), fast)
        return trace_model(job.trainable(base), objective_for(job.spec), batch, job.precision)

    depth = job.model.config.get_text_config().num_hidden_layers
    shapes = {tuple(w.shape for w in block.parameters()) for block in blocks_of(whole)}
    if depth <= _TRACED_DEPTH or len(shapes) != 1 or fast.against_packing:
        return traced(None)
    pairs = zip(traced(_TRACED_DEPTH), traced(_TRACED_DEPTH + 1), strict=True)
    return Trace(*(less + (more - less) * (depth - _TRACED_DEPTH) for less, more in pairs))


def trace_model(model: Model, objective: Objective, batch: list[Example], precision: str) -> Trace:
    """`model` is on the meta device, and of no other use afterwards."""
    _make_fake(model.train())
    with _MemoryTracker() as tracker:
        with autocast(precision, model.device):
            forward = Forward.of(model, sequences_of(batch), model.device)
            loss = objective.forward_pass(replace(forward, teacher=forward)).sum()  # for its logits
        from_the_heap = tracker.from_the_heap
        loss.backward()
    return Trace(tracker.peak, from_the_heap)


def _make_fake(skeleton: Model) -> None:
    """The meta device has neither autocast nor fused attention."""

    @cache  # tied weights stay tied
    def fake(tensor: torch.Tensor) -> torch.Tensor:
        copy = torch.empty_like(tensor, device="cpu").requires_grad_(tensor.requires_grad)
        copy.grad = torch.empty_like(copy) if copy.requires_grad else None
        return copy

    with _FAKE:
        for module in skeleton.modules():
            for tensors in (module._parameters, module._buffers):
                tensors |= {name: fake(each) for name, each in tensors.items() if each is not None}


class _MemoryTracker(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.live = self.peak = self.from_the_heap = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_grouped = func is torch.ops.aten._grouped_mm.default
        result = (_grouped_product if is_grouped else func)(*args, **(kwargs or {}))
        known = {id(storage) for storage in _storages((args, kwargs))}
        for storage in _storages(result):
            if id(storage) not in known:  # else a view, or written in place
                known.add(id(storage))
                self._count(storage.nbytes())
                weakref.finalize(storage, self._count, -storage.nbytes())
        return result

    def _count(self, size: int) -> None:
        self.live += size
        self.from_the_heap += size * (0 < size < _MMAP_THRESHOLD)
        self.peak = max(self.peak, self.live)


def _grouped_product(a: torch.Tensor, b: torch.Tensor, offs: Any = None, *_: Any) -> torch.Tensor:
    """That of routed experts, whose shape torch works out only in 16 bits."""
    groups = () if a.ndim != b.ndim else (len(a) if offs is None else len(offs),)
    return a.new_empty(*groups, a.shape[-2], b.shape[-1])


def _storages(tree: object) -> list[torch.UntypedStorage]:
    return [leaf.untyped_storage() for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]
