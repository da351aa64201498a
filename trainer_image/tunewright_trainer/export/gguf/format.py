"""gguf as a format of `output.quantization`.

The folder keeps transformers' settings and tokenizer beside the file, and is scored with those.
"""

import re
from collections.abc import Iterator
from copy import deepcopy

import torch

from tunewright_api.spec.generation import DecodingSettings
from tunewright_trainer.data.rendering.prompt_format import PromptFormat
from tunewright_trainer.export.config import scored_decoding
from tunewright_trainer.export.formats import QuantizedFolder, QuantizedFormat, Unquantized
from tunewright_trainer.export.gguf.writing import GgufExport
from tunewright_trainer.generation.generation_config import as_published
from tunewright_trainer.inference.served_template import ServedTemplate
from tunewright_trainer.models import pretrained
from tunewright_trainer.models.blocks import REST, weights_by_part
from tunewright_trainer.models.gguf_layout import GgufLayout
from tunewright_trainer.models.pretrained import Pretrained
from tunewright_trainer.models.quantization import GGUF, GGUF_FILE
from tunewright_trainer.models.streaming import StreamedModel
from tunewright_trainer.models.tensors import Weights
from tunewright_trainer.storage.exports import MODELFILE

_USAGE = f"""It is quantized to GGUF in Q8_0, for either of these servers.

```sh
llama-server --model {GGUF_FILE} --port 8000
ollama create model --file Modelfile
```
"""
_REQUEST = """
This request to llama-server has what the file cannot carry.{}

```python
{}
```
"""
_CONSTRAINED = (
    " The scored answers were held to {}, and Ollama's are not. llama-server's own grammars can"
    " give other answers."
)


class Gguf(QuantizedFormat):
    """Q8_0, which needs no calibration."""

    name, tolerance = GGUF, 0.2

    def obstacle(self, model: Pretrained, prompts: PromptFormat) -> str | None:
        return "the job has images, and no projector is written" if prompts.has_images else None

    def ensure_supported(
        self, model: Pretrained, prompts: PromptFormat, generation: DecodingSettings | None
    ) -> None:
        super().ensure_supported(model, prompts, generation)
        GgufExport(model, prompts, generation)

    def size(self, model: Pretrained) -> int:
        return sum(t.size for stored in GgufLayout(model.config).tensors.values() for t in stored)

    def largest_file(self, model: Pretrained) -> int:
        return self.size(model)

    def card(self, unquantized: str, source: Unquantized) -> str:
        """Without the code for transformers and vLLM, which would not load it."""
        card = re.sub(r"^library_name: .*", "library_name: gguf", unquantized, count=1, flags=re.M)
        usage, scored = _USAGE, scored_decoding(source.model.folder) or DecodingSettings()
        if source.prompts.layout.format != "text":
            held = "its choices" if scored.choices else scored.json_schema and "a JSON Schema"
            note = _CONSTRAINED.format(held) if held else ""
            note += " It was scored by the likeliest of them." * scored.probabilities
            usage += _REQUEST.format(note, _as_served(source).request)
        code = re.compile(r"^```python.*(?=\n## Settings)", re.M | re.S)
        return code.sub(lambda _: usage, card, count=1)

    def write(self, source: Unquantized, folder: QuantizedFolder) -> None:
        export = _as_served(source)
        if not folder.has(GGUF_FILE):
            with folder.adding() as path:
                export.write(_parts(source.streamed(torch.float32)), path / GGUF_FILE)
        config = deepcopy(export.layout.config)
        config.architectures = [type(pretrained.skeleton(config)).__name__]
        config.quantization_config = {"quant_method": GGUF}
        with folder.adding() as path:
            config.save_pretrained(path)
            (path / MODELFILE).write_text(export.modelfile, encoding="utf-8")


def _as_served(source: Unquantized) -> GgufExport:
    """With the source's template and decoding as its owner may have edited them."""
    prompts, edited, _ = ServedTemplate.of(source.weights, source.prompts)
    prompts = prompts.replace(chat_template=edited or prompts.chat_template)
    scored = scored_decoding(source.model.folder)
    return GgufExport(source.model, prompts, scored and as_published(source.weights, scored))


def _parts(streamed: StreamedModel) -> Iterator[Weights]:
    parts = weights_by_part(streamed.model)
    for block in streamed.blocks:
        with streamed.loaded(block):
            yield parts[block]
    yield parts[REST]
