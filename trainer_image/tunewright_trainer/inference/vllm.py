"""The vLLM engine, through ray.data.llm.

vLLM is given token ids and gives token ids. Prompts, stop strings, finish reasons and the files
are thus made by the same code as for the other engine. Its stage knows only single rows, and
returns them in any order, so one actor gathers them into parts again.
"""

import pickle
from collections import defaultdict
from collections.abc import Iterator
from time import perf_counter
from typing import Any

import pyarrow as pa
import ray.data
from ray.data.llm import Processor, build_processor, vLLMEngineProcessorConfig

from tunewright_trainer.acceleration.choice import for_vllm
from tunewright_trainer.data.ray_data import items_of
from tunewright_trainer.inference import launch
from tunewright_trainer.inference.answering import Done
from tunewright_trainer.inference.engines.decoding import Answer, Request
from tunewright_trainer.inference.model import Weights
from tunewright_trainer.inference.pacing import Ticket, cut
from tunewright_trainer.inference.plan import Plan
from tunewright_trainer.inference.prompting import Prompter

_DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
"""What vLLM takes as the largest rank."""
_ROWS_A_PART = 512
_ROWS_A_BATCH = 64
_ERROR = "__inference_error__"
"""A row that has one passes by the engine."""
_SIDE_WORK: dict[str, Any] = {"num_cpus": 0.25}


def pipeline(
    plan: Plan, weights: Weights, precision: str, tickets: list[Ticket]
) -> ray.data.Dataset:
    parts = [Ticket(chunk, rows) for chunk, whole in tickets for rows in cut(whole, _ROWS_A_PART)]
    one: dict[str, Any] = {
        "fn_constructor_args": [pickle.dumps(plan), weights],
        "batch_format": "pyarrow",
        **_SIDE_WORK,
        **launch.NO_RETRY,
    }
    asked = launch.dataset_of(parts).map_batches(
        Ask, compute=ray.data.ActorPoolStrategy(size=1), **one
    )
    asked.context.target_max_block_size = ray.data.DataContext.get_current().target_max_block_size
    answered: ray.data.Dataset = processor(plan, weights, precision)(asked)
    return answered.map_batches(Gather, compute=ray.data.ActorPoolStrategy(size=1), **one)


def processor(plan: Plan, weights: Weights, precision: str) -> Processor:
    compute, prompter = plan.spec.compute, plan.prompter()
    longest = prompter.longest + plan.spec.generation.max_new_tokens
    engine: dict[str, Any] = {
        "dtype": _DTYPES[precision],
        "max_model_len": min(longest, prompter.context or longest),
        "generation_config": "vllm",  # and not the model's own sampling settings
    }
    if compute.acceleration == "none":
        engine["enforce_eager"] = True
    if compute.micro_batch_size:
        engine["max_num_seqs"] = compute.micro_batch_size
    if weights.adapter:
        rank = plan.subject.adapter_settings()["r"]
        most = next((each for each in _LORA_RANKS if each >= rank), rank)
        engine |= {"enable_lora": True, "max_lora_rank": most}
    configuration = vLLMEngineProcessorConfig(
        model_source=str(weights.base),
        engine_kwargs=engine,
        concurrency=(compute.processes, compute.processes),  # a lone number would start with one
        batch_size=_ROWS_A_BATCH,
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


class Ask:
    """From tickets to the rows that vLLM's stage takes."""

    def __init__(self, plan: bytes, weights: Weights) -> None:
        self._plan: Plan = pickle.loads(plan)
        self._prompter = self._plan.prompter()
        self._model = str(weights.adapter or weights.base)  # any other than the base is an adapter

    def __call__(self, block: pa.Table) -> Iterator[pa.Table]:
        for chunk, rows in items_of(block):
            asked = self._prompter.requests(self._plan.chunk(chunk).within(rows))
            common = {"part": [chunk, rows.start, rows.stop], "model": self._model}
            yield pa.Table.from_pylist(
                [common | self._row(*each) for each in zip(rows, asked, strict=True)]
            )

    def _row(self, index: int, asked: Request | Answer) -> dict[str, Any]:
        decoding = self._prompter.decoding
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
        # vLLM would find these before the answer begins. They are applied to what it returns.
        stops = [text for text in generation.stop if text not in decoding.answer_prefix]
        return {
            "row_index": index,
            "tokenized_prompt": request.prompt,
            "sampling_params": sampling | ({"stop": stops} if stops else {}),
            _ERROR: asked.error if isinstance(asked, Answer) else "",
        }


def _outcome(row: dict[str, Any]) -> dict[str, Any]:
    """Only rows without an error come here."""
    return {name: row[name] for name in ("part", "row_index", "generated_tokens")}


class Gather:
    """Stores each part once all its rows are back."""

    def __init__(self, plan: bytes, _: Weights) -> None:
        self._plan: Plan = pickle.loads(plan)
        self._prompter: Prompter = self._plan.prompter()
        self._waiting = defaultdict[tuple[int, ...], dict[int, Answer]](dict)
        self._since: float | None = None

    def __call__(self, block: pa.Table) -> Iterator[pa.Table]:
        yield from launch.as_news(self._gather(block.to_pylist()))

    def _gather(self, rows: list[dict[str, Any]]) -> Iterator[Done]:
        plan, self._since = self._plan, self._since or perf_counter()
        for row in rows:
            part, index = tuple(row["part"]), row["row_index"]
            self._waiting[part][index] = self._answer(row)
            if len(self._waiting[part]) == len(wanted := range(*part[1:])):
                answers = list(map(self._waiting.pop(part).__getitem__, wanted))
                whole = plan.chunk(part[0]).within(wanted)
                lossy = self._prompter.unspellable(self._prompter.requests(whole))
                tally = plan.parts.write(whole, answers, plan.columns, unspellable=lossy)
                yield Done(
                    tally, perf_counter() - self._since, for_vllm(plan.spec.compute.acceleration)
                )

    def _answer(self, row: dict[str, Any]) -> Answer:
        if row[_ERROR]:
            return Answer.failed(row[_ERROR])
        return self._prompter.decoding.answer(
            Request(row["row_index"], [], 0, row["generated_tokens"])
        )
