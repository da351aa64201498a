"""The vLLM engine, through ray.data.llm.

vLLM is given token ids and gives token ids. Prompts, stop strings, finish reasons and the files
are thus made by the same code as for the other engine. Its stage knows only single rows, and
returns them in any order, so one actor gathers them into parts again.
"""

import pickle
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from time import perf_counter
from typing import Any

import pyarrow as pa
import ray.data
from ray.data.llm import Processor, build_processor, vLLMEngineProcessorConfig

from tunewright_trainer.acceleration.choice import for_vllm
from tunewright_trainer.inference import launch
from tunewright_trainer.inference.engines.decoding import Answer, Request
from tunewright_trainer.inference.model import ModelFolders
from tunewright_trainer.inference.pacing import WorkItem, cut
from tunewright_trainer.inference.plan import InferencePlan
from tunewright_trainer.inference.predictor import PartResult
from tunewright_trainer.inference.prompting import RequestBuilder
from tunewright_trainer.runtime.ray_data import items_of

_DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
"""What vLLM takes as the largest rank."""
_ROWS_PER_PART = 512
_ROWS_PER_BATCH = 64
_ERROR = "__inference_error__"
"""A row that has one passes by the engine."""
_SIDE_WORK: dict[str, Any] = {"num_cpus": 0.25}


def pipeline(
    plan: InferencePlan, weights: ModelFolders, precision: str, items: list[WorkItem]
) -> ray.data.Dataset:
    parts = [WorkItem(chunk, rows) for chunk, whole in items for rows in cut(whole, _ROWS_PER_PART)]
    one: dict[str, Any] = {
        "fn_constructor_args": [pickle.dumps(plan), weights],
        "batch_format": "pyarrow",
        **_SIDE_WORK,
        **launch.NO_RETRY,
    }
    asked = launch.dataset_of(parts).map_batches(
        BuildRequests, compute=ray.data.ActorPoolStrategy(size=1), **one
    )
    asked.context.target_max_block_size = ray.data.DataContext.get_current().target_max_block_size
    answered: ray.data.Dataset = processor(plan, weights, precision)(asked)
    return answered.map_batches(GatherParts, compute=ray.data.ActorPoolStrategy(size=1), **one)


def processor(plan: InferencePlan, weights: ModelFolders, precision: str) -> Processor:
    compute, request_builder = plan.spec.compute, plan.request_builder()
    longest = request_builder.longest + plan.spec.generation.max_new_tokens
    engine: dict[str, Any] = {
        "dtype": _DTYPES[precision],
        "max_model_len": min(longest, request_builder.context or longest),
        "generation_config": "vllm",  # and not the model's own sampling settings
    }
    if compute.gpus_per_model > 1:
        # One actor then claims them all, on one node. Ray's executor may take several nodes.
        engine |= {
            "tensor_parallel_size": compute.gpus_per_model,
            "distributed_executor_backend": "mp",
        }
    if plan.spec.generation.is_constrained:
        engine["structured_outputs_config"] = {"backend": "guidance"}  # which is llguidance
    if compute.acceleration == "none":
        engine["enforce_eager"] = True
    if compute.micro_batch_size:
        engine["max_num_seqs"] = compute.micro_batch_size
    if weights.adapter:
        rank = plan.model.adapter_config()["r"]
        most = next((each for each in _LORA_RANKS if each >= rank), rank)
        engine |= {"enable_lora": True, "max_lora_rank": most}
    configuration = vLLMEngineProcessorConfig(
        model_source=str(weights.base),
        engine_kwargs=engine,
        concurrency=(compute.replicas, compute.replicas),  # a lone number would start with one
        batch_size=_ROWS_PER_BATCH,
        chat_template_stage=False,
        tokenize_stage=False,
        detokenize_stage=False,
        should_continue_on_error=True,
        log_engine_metrics=False,
    )
    built = build_processor(
        configuration,
        preprocess_map_kwargs=_SIDE_WORK,
        postprocess=_outcome,
        postprocess_map_kwargs=_SIDE_WORK,
    )
    # By default an engine that keeps dying is restarted for ever, and each claims a core, which in
    # a small pod leaves none for the work around it.
    for stage in built.stages.values():
        stage.map_batches_kwargs.update(launch.NO_RETRY, num_cpus=0)
    return built


class BuildRequests:
    """From tickets to the rows that vLLM's stage takes."""

    def __init__(self, plan: bytes, weights: ModelFolders) -> None:
        self._plan: InferencePlan = pickle.loads(plan)
        self._request_builder = self._plan.request_builder()
        self._model = str(weights.adapter or weights.base)  # any other than the base is an adapter

    def __call__(self, block: pa.Table) -> Iterator[pa.Table]:
        for chunk, rows in items_of(block):
            asked = self._request_builder.requests(self._plan.chunk(chunk).within(rows))
            common = {"part": [chunk, rows.start, rows.stop], "model": self._model}
            yield pa.Table.from_pylist(
                [common | self._row(*each) for each in zip(rows, asked, strict=True)]
            )

    def _row(self, index: int, asked: Request | Answer) -> dict[str, Any]:
        decoding = self._request_builder.decoding
        generation = decoding.generation
        request = asked if isinstance(asked, Request) else Request(index, [0], 1)
        sampling = {
            "max_tokens": request.limit,
            "temperature": generation.temperature,
            "top_p": generation.top_p or 1.0,
            "top_k": generation.top_k or -1,
            "seed": decoding.seed_of(index),
            "stop_token_ids": sorted(decoding.stop_ids),
        }
        if decoding.grammars:
            sampling["structured_outputs"] = {
                "grammar": request.grammar or decoding.grammars.text("")
            }
        # vLLM would find these before the answer begins. They are applied to what it returns.
        stops = [text for text in generation.stop if text not in decoding.prefix_of(request)]
        return {
            "row_index": index,
            "tokenized_prompt": request.prompt,
            "sampling_params": sampling | ({"stop": stops} if stops else {}),
            _ERROR: asked.error if isinstance(asked, Answer) else "",
        }


def _outcome(row: dict[str, Any]) -> dict[str, Any]:
    """Only rows without an error come here."""
    return {name: row[name] for name in ("part", "row_index", "generated_tokens")}


class GatherParts:
    """Stores each part once all its rows are back."""

    def __init__(self, plan: bytes, _: ModelFolders) -> None:
        self._plan: InferencePlan = pickle.loads(plan)
        self._request_builder: RequestBuilder = self._plan.request_builder()
        self._waiting = defaultdict[tuple[int, ...], dict[int, dict[str, Any]]](dict)
        self._since: float | None = None

    def __call__(self, block: pa.Table) -> Iterator[pa.Table]:
        yield from launch.as_blocks(self._gather(block.to_pylist()))

    def _gather(self, rows: list[dict[str, Any]]) -> Iterator[PartResult]:
        plan, self._since = self._plan, self._since or perf_counter()
        for row in rows:
            part, index = tuple(row["part"]), row["row_index"]
            self._waiting[part][index] = row
            if len(self._waiting[part]) == len(wanted := range(*part[1:])):
                whole = plan.chunk(part[0]).within(wanted)
                asked, outcomes = self._request_builder.requests(whole), self._waiting.pop(part)
                done = [_filled(each, outcomes[n]) for n, each in zip(wanted, asked, strict=True)]
                answers = self._request_builder.answers(whole, done)
                lossy = self._request_builder.unspellable(asked)
                stats = plan.parts.write(whole, answers, plan.columns, unspellable=lossy)
                yield PartResult(
                    stats, perf_counter() - self._since, for_vllm(plan.spec.compute.acceleration)
                )


def _filled(asked: Request | Answer, outcome: dict[str, Any]) -> Request | Answer:
    if outcome[_ERROR] or isinstance(asked, Answer):
        return Answer.failed(outcome[_ERROR])
    return replace(asked, tokens=outcome["generated_tokens"])
