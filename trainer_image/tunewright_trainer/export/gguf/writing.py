"""Writes the GGUF file a tensor at a time."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import gguf
import numpy as np
import torch

from tunewright_api.base import Json
from tunewright_api.spec.generation import DecodingSettings
from tunewright_trainer.data.rendering.chat_template import ChatTemplate
from tunewright_trainer.data.rendering.prompt_format import PromptFormat, bos_ids
from tunewright_trainer.export.card_code import for_llama_server, server_stops
from tunewright_trainer.export.gguf.modelfile import modelfile
from tunewright_trainer.export.gguf.template import for_llama_cpp
from tunewright_trainer.export.gguf.vocabulary import ensure_no_reserved, vocabulary
from tunewright_trainer.inference.prompting import decoding_for
from tunewright_trainer.models.gguf_file import NUMBERS_AT_ONCE
from tunewright_trainer.models.gguf_layout import GgufLayout, StoredTensor, unsupported
from tunewright_trainer.models.pretrained import Pretrained
from tunewright_trainer.models.tensors import Weights
from tunewright_trainer.storage.default_system_prompt import with_default

_STOP_KEYS = [f"tokenizer.ggml.{role}_token_id" for role in ("eos", "eot", "eom")]
_SAMPLERS = "penalties;temperature;top_k;top_p;min_p"
"""In transformers' order. llama.cpp's own has the temperature last, and so cuts other tokens."""
_OLLAMA_NAMES = {"temp": "temperature", "penalty_repeat": "repeat_penalty"}


class GgufExport:
    """All that does not need the weights, and so all that can be refused, is done at once."""

    def __init__(
        self, model: Pretrained, prompts: PromptFormat, generation: DecodingSettings | None
    ) -> None:
        self.layout = GgufLayout(model.config)
        tokenizer = prompts.applied_to(model.tokenizer())
        text = with_default(prompts.chat_template, prompts.layout.system_prompt)
        template = ChatTemplate(text, tokenizer.special_tokens_map)
        # The servers put a BOS before the prompt if the file says so, and drop the template's.
        adds_bos = bool(bos_ids(tokenizer)) and template.prompt.startswith(tokenizer.bos_token)
        scored = generation or DecodingSettings()
        decoding = decoding_for(scored, tokenizer, prompts, model.stop_token_ids(), is_text=False)
        ends = decoding.stop_ids
        # The first is also what the template knows as eos_token.
        stops = [n for n in dict.fromkeys([tokenizer.eos_token_id, *sorted(ends)]) if n is not None]
        stop_texts = tokenizer.convert_ids_to_tokens(stops)
        ending = "".join([template.turn_end, *stop_texts])
        ensure_no_reserved(each for each in prompts.added_tokens if each not in ending)
        if len(stop_texts) > len(_STOP_KEYS):
            what = f"more than {len(_STOP_KEYS)} stop tokens, and there are {', '.join(stop_texts)}"
            raise unsupported(what, "Remove some from evaluation.generation.stop or eos_token_id.")
        sampling = _sampling(generation) if generation else {}
        self._metadata: Json = {
            "general.file_type": int(gguf.LlamaFileType.MOSTLY_Q8_0),
            "general.quantization_version": gguf.GGML_QUANT_VERSION,
            **{f"general.sampling.{name}": value for name, value in sampling.items()},
            **({"general.sampling.sequence": _SAMPLERS} if generation else {}),
            **self.layout.settings(),
            **vocabulary(tokenizer, self.layout.config.vocab_size, adds_bos=adds_bos),
            **dict(zip(_STOP_KEYS, stops, strict=False)),
            "tokenizer.chat_template": for_llama_cpp(template, with_tools=bool(prompts.has_tools)),
        }
        parameters = {_OLLAMA_NAMES.get(name, name): value for name, value in sampling.items()}
        parameters |= {"num_predict": generation.max_new_tokens} if generation else {}
        bos = tokenizer.bos_token if adds_bos else ""
        stop_texts = [*dict.fromkeys(stop_texts + server_stops(decoding))]
        self.modelfile = modelfile(template, bos, parameters, stop_texts)
        self.request = for_llama_server(prompts, decoding, is_scored=bool(generation))

    def write(self, parts: Iterable[Weights], file: Path) -> None:
        """`parts` come as `weights_by_part` has them."""
        with closing(gguf.GGUFWriter(file, self.layout.architecture)) as writer:
            for key, value in self._metadata.items():
                is_count = type(value) is int and "sampling" not in key
                kind = gguf.GGUFValueType.UINT32 if is_count else gguf.GGUFValueType.get_type(value)
                writer.add_key_value(key, value, kind)
            for name, constant in (constants := self.layout.constants()).items():
                writer.add_tensor_info(name, constant.shape, np.dtype("float32"), constant.nbytes)
            for each in (each for stored in self.layout.tensors.values() for each in stored):
                writer.add_tensor_info(
                    each.name, each.shape, np.dtype("float32"), each.size, each.type
                )
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
            for constant in constants.values():
                writer.write_tensor_data(constant.numpy())
            for part in parts:
                for name in part:
                    for each in self.layout.tensors.get(name.replace(".language_model.", "."), ()):
                        writer.write_tensor_data(_quantized(each, part[name]))


def _sampling(generation: DecodingSettings) -> Json:
    """The servers would otherwise bring in a min-p or a repetition penalty of their own."""
    cuts = {"top_k": generation.top_k or 0, "top_p": float(generation.top_p or 1), "min_p": 0.0}
    return {"temp": float(generation.temperature), **cuts, "penalty_repeat": 1.0}


def _quantized(tensor: StoredTensor, weight: torch.Tensor) -> np.ndarray:
    rows = tensor.stored(weight.detach()).reshape(-1, tensor.shape[-1])
    found, step = (
        np.empty(tensor.size, np.uint8).reshape(len(rows), -1),
        NUMBERS_AT_ONCE // rows.shape[1],
    )
    for start in range(0, len(rows), step):
        piece = rows[start : start + step].float().cpu().numpy()
        found[start : start + step] = gguf.quantize(piece, tensor.type).view(np.uint8)
    return found
