"""vLLM as an engine. It is given token ids and gives token ids, and `Decoding` ends each answer.

Importing this module imports vLLM, which only the cuda-vllm image has.
"""

import math
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from peft import load_peft_weights
from pydantic import ValidationError
from vllm.exceptions import VLLMValidationError
from vllm.lora.request import LoRARequest
from vllm.platforms import current_platform
from vllm.sampling_params import RequestOutputKind, StructuredOutputsParams

from tunewright_api.spec.compute import Compute
from tunewright_api.status import shorten
from tunewright_trainer.acceleration.choice import for_vllm
from tunewright_trainer.errors import JobError
from tunewright_trainer.generation.choice import HOST_CACHE, LORA_RANKS, VLLM_SHARE_OF_A_GPU
from tunewright_trainer.generation.decoding import OVERFLOW, Decoding, Request
from tunewright_trainer.models.folders import ModelFolders
from tunewright_trainer.models.images import Image
from tunewright_trainer.models.pretrained import layer_configs, load_adapter_config, read_config
from tunewright_trainer.models.processor import Processor
from tunewright_trainer.models.tensors import DTYPES
from vllm import EngineArgs, LLMEngine, SamplingParams

_INSTEAD = "Or use the engine transformers."
_OTHER_TOKENS = "vLLM gives its images other tokens than the processor; use the engine transformers"
_RECENT_IMAGES = 8
_AS_LONG_AS_FITS = -1
"""vLLM does not start unless its KV cache holds one request of `max_model_len`."""


class VllmEngine:
    """One replica of a model, in this process and on all the GPUs that it sees."""

    def __init__(
        self,
        weights: ModelFolders,
        decoding: Decoding,
        compute: Compute,
        precision: str,
        max_tokens: int | None,
        processor: Processor | None = None,
    ) -> None:
        """`max_tokens` bounds a prompt with its answer, if the job has set a bound. `processor`
        takes the place of the model's own."""
        self._scratch = TemporaryDirectory()
        folder = (
            _with(processor, weights.base, Path(self._scratch.name)) if processor else weights.base
        )
        _ensure_built_for(compute)
        self._has_long_rope, max_tokens = _within_short_rope(weights.base, max_tokens)
        self.choice, self._decoding = for_vllm(compute.acceleration), decoding
        self._adapter = LoRARequest("adapter", 1, str(weights.adapter)) if weights.adapter else None
        self._rows_with_images = compute.micro_batch_size or (
            128 if compute.gpus_per_worker else 16
        )
        """Each holds its pixels until it ends."""
        arguments = EngineArgs(
            model=str(folder),
            dtype=DTYPES[precision],
            max_model_len=max_tokens or _AS_LONG_AS_FITS,
            generation_config="vllm",  # and not the model's own sampling settings
            enforce_eager=compute.acceleration == "none",
            max_num_seqs=compute.micro_batch_size,
            disable_log_stats=True,
            logprobs_mode="processed_logprobs" if decoding.with_logprobs else "raw_logprobs",
            **_for_devices(compute),
            **_for_adapter(weights.adapter),
        )
        arguments.structured_outputs_config.backend = "guidance"  # which is llguidance
        try:
            self._engine = LLMEngine.from_engine_args(arguments)
            if weights.adapter and _is_trained(weights.adapter):
                self._ensure_applied()
        except ValueError as error:
            cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else str(error)
            cause = shorten(" ".join(cause.partition("Supported architectures")[0].split()), 600)
            message = f"vLLM cannot run {weights.name} as this job asks: {cause}"
            raise JobError("ModelUnsupported", f"{message} {_INSTEAD}") from None

    def generate(self, requests: list[Request]) -> None:
        most = self._engine.model_config.max_model_len
        fitting = (each for each in enumerate(requests) if len(each[1].prompt) < most)
        decoded = lru_cache(_RECENT_IMAGES)(Image.decoded)
        for number, request in sorted(fitting, key=lambda each: [i.digest for i in each[1].images]):
            prompt: dict[str, Any] = {"prompt_token_ids": request.unexpanded or request.prompt}
            if request.images:
                while self._engine.get_num_unfinished_requests() >= self._rows_with_images:
                    self._step(requests)
                prompt["multi_modal_data"] = {"image": list(map(decoded, request.images))}
                prompt["multi_modal_uuids"] = {"image": [each.digest for each in request.images]}
            try:
                settings = self._sampling(request)
                self._engine.add_request(str(number), prompt, settings, None, self._adapter)
            except VLLMValidationError as error:
                request.ended, request.problem = True, f"vLLM refuses it: {error}"
        while self._engine.has_unfinished_requests():
            self._step(requests)
        for request in requests:
            if not request.ended:
                request.problem = self._why_unfinished(request, most)

    def _step(self, requests: list[Request]) -> None:
        for output in self._engine.step():
            request, [found] = requests[int(output.request_id)], output.outputs
            if request.images and output.prompt_token_ids != request.prompt:
                request.ended, request.problem = True, _OTHER_TOKENS
            for at, token in enumerate(found.token_ids):
                if not request.ended:
                    request.tokens.append(token)
                    if self._decoding.with_logprobs:
                        request.logprobs.append(found.logprobs[at][token].logprob)
                    request.ended = self._decoding.is_over(request)
            if not math.isfinite(found.cumulative_logprob or 0):
                request.problem = OVERFLOW
            if request.ended and not output.finished:
                self._engine.abort_request([output.request_id])

    def _sampling(self, request: Request) -> SamplingParams:
        decoding, generation = self._decoding, self._decoding.generation
        grammar = decoding.grammars and decoding.grammars.with_stop_token(str(request.grammar))
        return SamplingParams(
            max_tokens=request.limit,
            temperature=generation.temperature,
            top_p=generation.top_p or 1.0,
            top_k=generation.top_k or 0,
            seed=decoding.seed_of(request),
            ignore_eos=True,
            stop_token_ids=sorted(decoding.stop_ids),
            structured_outputs=StructuredOutputsParams(grammar=grammar) if grammar else None,
            logprobs=0,  # which show an overflow
            detokenize=False,
            output_kind=RequestOutputKind.DELTA
            if generation.stop
            else RequestOutputKind.FINAL_ONLY,
        )

    def _why_unfinished(self, request: Request, most: int) -> str:
        if len(request.prompt) + len(request.tokens) < most:
            return "vLLM gave up on the answer; its log has the cause"
        too_long = f"the prompt and its answer take more than {most} tokens"
        if self._has_long_rope:
            return f"{too_long}, past which vLLM would change all rows; use the engine transformers"
        return f"{too_long}, which is all that vLLM has room for; use more or larger GPUs"

    def _ensure_applied(self) -> None:
        """vLLM passes over weights whose names it does not know, and lets the base answer."""
        if self._first_logprobs(self._adapter) == self._first_logprobs(None):
            raise ValueError("it finds none of the adapter's layers. Use a merged model.")

    def _first_logprobs(self, adapter: LoRARequest | None) -> dict[int, float]:
        prompt = {"prompt_token_ids": self._decoding.tokenizer.encode("One, two")}
        settings = SamplingParams(max_tokens=1, temperature=0, logprobs=16, detokenize=False)
        self._engine.add_request("probe", prompt, settings, lora_request=adapter)
        outputs = []
        while self._engine.has_unfinished_requests():
            outputs += self._engine.step()
        return {token: each.logprob for token, each in outputs[-1].outputs[0].logprobs[0].items()}


def _ensure_built_for(compute: Compute) -> None:
    if (
        current_platform.is_cpu() == bool(compute.gpus_per_worker)
        or not current_platform.device_type
    ):
        fix = "Install a build for CUDA" if compute.gpus_per_worker else "Set compute.gpusPerWorker"
        device = "GPUs" if compute.gpus_per_worker else "CPUs"
        message = f"This vLLM is not built for {device}. {fix}, or use the engine transformers."
        raise JobError("GpuMissing", message)


def _with(processor: Processor, base: Path, folder: Path) -> Path:
    """vLLM reads a processor's settings from the model's folder."""
    processor.save(folder)
    for file in base.iterdir():
        if not file.name.endswith("processor_config.json"):
            (folder / file.name).unlink(missing_ok=True)
            (folder / file.name).symlink_to(file.resolve())
    return folder


def _for_devices(compute: Compute) -> dict[str, Any]:
    if not compute.gpus_per_worker:
        return {"kv_cache_memory_bytes": HOST_CACHE}  # or it takes most of the machine's memory
    return {
        "gpu_memory_utilization": VLLM_SHARE_OF_A_GPU,
        "tensor_parallel_size": compute.gpus_per_model,
        # This actor has claimed them all, on one node. Ray's executor would claim more.
        "distributed_executor_backend": "mp" if compute.gpus_per_model > 1 else "uni",
    }


def _for_adapter(folder: Path | None) -> dict[str, Any]:
    if folder is None:
        return {}
    rank = load_adapter_config(folder, str(folder))["r"]
    return {"enable_lora": True, "max_lora_rank": min(each for each in LORA_RANKS if each >= rank)}


def _within_short_rope(base: Path, max_tokens: int | None) -> tuple[bool, int | None]:
    """LongRoPE has other factors for long rows. Once vLLM may meet one, it uses them for all."""
    rope = getattr(layer_configs(read_config(base))[0], "rope_parameters", None) or {}
    if rope.get("rope_type") != "longrope":
        return False, max_tokens
    short = rope["original_max_position_embeddings"]
    return True, min(short, max_tokens or short)


def _is_trained(adapter: Path) -> bool:
    weights = load_peft_weights(str(adapter), "cpu")
    return any(weight.any() for name, weight in weights.items() if "lora_B" in name)
