"""The code in a model card. It applies what the export's files cannot carry, and so gives the
answers that were scored."""

import json
import re
from collections.abc import Iterator

from transformers import PreTrainedConfig

from tunewright_api.spec.data import TEMPLATE_PART
from tunewright_trainer.data.formats.conversation import ChatMessage, Conversation
from tunewright_trainer.data.formats.layout import columns_in
from tunewright_trainer.data.readers.rows import fold
from tunewright_trainer.data.rendering.limits import Limits
from tunewright_trainer.data.rendering.prompt_format import PromptFormat, system_digests
from tunewright_trainer.data.rendering.renderer import Renderer
from tunewright_trainer.export.config import ExportConfig
from tunewright_trainer.generation.decoding import Decoding, Request
from tunewright_trainer.inference.inputs import InputRow
from tunewright_trainer.inference.prompting import RequestBuilder
from tunewright_trainer.models.methods import task_type
from tunewright_trainer.models.pretrained import auto_class
from tunewright_trainer.models.quantization import FP8, MXFP4

_ADAPTER_LOADERS = {
    "CAUSAL_LM": "AutoPeftModelForCausalLM",
    "SEQ_2_SEQ_LM": "AutoPeftModelForSeq2SeqLM",
    None: "AutoPeftModel",
}
_IN_FOUR_BITS = """BitsAndBytesConfig(
    load_in_4bit=True, bnb_4bit_quant_type="{}", bnb_4bit_use_double_quant=True
)"""
_DEQUANTIZED = {MXFP4: "Mxfp4Config(dequantize=True)", FP8: "FineGrainedFP8Config(dequantize=True)"}
_ALLOWED = """\
vocabulary = from_tokenizer(tokenizer, eos_token=model.generation_config.eos_token_id)


def allowed(_, tokens):
    matcher = LLMatcher(vocabulary, grammar)
    matcher.consume_tokens(tokens[start:].tolist())
    return [token for token, bias in enumerate(matcher.compute_logit_bias()) if bias]

"""
_AS_GBNF = {
    r"^(start:.*)/\\n\{1,2\}/\?": r'\1"\\n"{0,2}',
    r"^start:": "root ::=",
    r"^thought: /\S+/ (\S+)": r"thought ::= !\1* \1",
    r'^thought\[suffix=("(.).*")\]: .*': r"thought ::= [^\2]* \1",
    r"^answer:": "answer ::=",
}
"""From the grammar of `choices` to llama.cpp's notation."""
_CHAT = Conversation([ChatMessage(role=role, content=".") for role in ("user", "assistant")])
_UNLIMITED = 1 << 30


def for_transformers(
    config: ExportConfig, model: PreTrainedConfig, decoding: Decoding, *, is_adapter: bool
) -> str:
    prompts, grammar = config.prompts, _grammar(config.prompts, decoding)
    loader = _ADAPTER_LOADERS[task_type(model)] if is_adapter else auto_class(model).__name__
    names, options, arguments = (
        [*["AutoProcessor"] * bool(prompts.has_images), "AutoTokenizer"],
        "",
        "",
    )
    if is_adapter:
        names.append("GenerationConfig")
        options = f', dtype="{str(config.trained_dtype).removeprefix("torch.")}"'
        if quantized := _base_quantization(config):
            names.append(quantized.partition("(")[0])
            options += f", quantization_config={quantized}"
    lines = ["from llguidance import LLMatcher", "from llguidance.hf import from_tokenizer"]
    lines = [
        *(lines if grammar else ()),
        f"from {'peft' if is_adapter else 'transformers'} import {loader}",
        f"from transformers import {', '.join(names)}",
        '\nfolder = "."',
        f"model = {loader}.from_pretrained(folder{options})",
        *["model.get_base_model().generation_config = GenerationConfig.from_pretrained(folder)"]
        * is_adapter,
        "tokenizer = AutoTokenizer.from_pretrained(folder)",
    ]
    if prompts.layout.format == "text":
        lines.append('prompt = tokenizer("...", return_tensors="pt")')
    elif prompts.has_images:
        lines += [
            *_messages(prompts, '{"type": "image", "path": "image.png"}'),
            "prompt = AutoProcessor.from_pretrained(folder).apply_chat_template(",
            "    messages, add_generation_prompt=True, tokenize=True, return_dict=True, "
            'return_tensors="pt"\n).to(model.dtype)',
        ]
    else:
        lines += [
            *_messages(prompts),
            "prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, "
            'return_tensors="pt")',
        ]
    lines.append("start = 1" if prompts.encoder_decoder else 'start = prompt["input_ids"].shape[1]')
    if grammar:
        lines += [_assigned(grammar), _ALLOWED]
        arguments = ", prefix_allowed_tokens_fn=allowed"
    if config.generation is None:
        arguments = ", max_new_tokens=200"
    lines += [
        f"tokens = model.generate(**prompt.to(model.device){arguments})[0, start:]",
        "answer = tokenizer.decode(tokens, skip_special_tokens=True, "
        "clean_up_tokenization_spaces=False)",
    ]
    return "\n".join([*lines, *_trimming(decoding)])


def for_a_classifier(prompts: PromptFormat) -> str:
    template, head = prompts.layout.prompt_template, prompts.head
    lines = ["from transformers import pipeline", '\nfolder = "."']
    lines.append('classify = pipeline("text-classification", folder)')
    if template:
        lines.append(f"row = {_literal(dict.fromkeys(columns_in(template), '...'))}")
    lines += [
        f"text = {' + '.join(_pieces(template)) if template else _literal('...')}",
        "scores = classify(text, truncation=True, top_k=None)  # the likeliest label comes first",
        'answer = sorted(each["label"] for each in scores if each["score"] > 0.5)'
        if head and head.multi_label
        else 'answer = scores[0]["label"]',
    ]
    return "\n".join([*lines, "print(answer)"])


def for_vllm(prompts: PromptFormat, decoding: Decoding) -> str:
    if decoding.grammars and (grammar := _grammar(prompts, decoding)):
        assigned = _assigned(decoding.grammars.with_stop_token(grammar))
        extra = 'extra_body={"structured_outputs": {"grammar": grammar}}'
        return _request(prompts, decoding, [assigned], [extra])
    return _request(prompts, decoding, [], [])


def for_llama_server(prompts: PromptFormat, decoding: Decoding, *, is_scored: bool) -> str:
    """It has grammars of its own, and no limit on an answer's length."""
    settings, lines = decoding.generation, list[str]()
    arguments = [f"max_tokens={settings.max_new_tokens}"] * is_scored
    if settings.choices and (grammar := _grammar(prompts, decoding)):
        for lark, gbnf in _AS_GBNF.items():
            grammar = re.sub(lark, gbnf, grammar, flags=re.MULTILINE)
        lines.append(_assigned(grammar))
        arguments.append('extra_body={"grammar": grammar}')
    elif decoding.grammars:
        from tunewright_trainer.generation.grammar import ordered

        lines.append(f"schema = {ordered(settings.json_schema)!r}".replace("`", r"\x60"))
        arguments.append('response_format={"type": "json_object", "schema": schema}')
        return _request(prompts, decoding, lines, arguments, ".strip()")
    return _request(prompts, decoding, lines, arguments)


def _request(
    prompts: PromptFormat, decoding: Decoding, before: list[str], own: list[str], then: str = ""
) -> str:
    """With the server's `own` arguments, and the lines that those need `before` them."""
    lines = [
        "from openai import OpenAI",
        '\nclient = OpenAI(base_url="http://localhost:8000/v1", api_key="none")',
    ]
    if prompts.has_images:
        lines.insert(0, "from base64 import b64encode\nfrom pathlib import Path\n")
        lines.append(
            'url = "data:image/png;base64," + b64encode(Path("image.png").read_bytes()).decode()'
        )
    lines += _messages(prompts, '{"type": "image_url", "image_url": {"url": url}}')
    arguments = ['model="model"', "messages=messages"]
    if stops := server_stops(decoding):
        arguments.append(f"stop={_literal(stops)}")
    lines += [
        *before,
        f"reply = client.chat.completions.create(\n    {', '.join(arguments + own)}\n)",
        f"answer = reply.choices[0].message.content{then}",
    ]
    return "\n".join([*lines, *_trimming(decoding)])


def server_stops(decoding: Decoding) -> list[str]:
    """A server would also stop within what the template writes before an answer."""
    return [text for text in decoding.generation.stop if text not in decoding.answer_prefix]


def _base_quantization(config: ExportConfig) -> str | None:
    """The code that has an adapter's base model loaded as in training."""
    if shipped := config.base_quantized:
        return _DEQUANTIZED.get(shipped.method)
    return config.quantization and _IN_FOUR_BITS.format(config.quantization)


def _messages(prompts: PromptFormat, image: str = "") -> Iterator[str]:
    texts, messages = ['"..."'], []
    if template := prompts.layout.prompt_template:
        around = (
            _around_images(template, prompts.layout.images) if prompts.has_images else [template]
        )
        if columns := [name for each in around for name in columns_in(each)]:
            yield f"row = {_literal(dict.fromkeys(columns, '...'))}"
        texts = [" + ".join(_pieces(each)) for each in around]
    content = texts[0]
    if prompts.has_images:
        parts = [text and f'{{"type": "text", "text": {text}}}' for text in texts]
        parts = [each for part in parts for each in (image, part)][len(parts) > 1 :]
        content = f"[{', '.join(filter(None, parts))}]"
    [without] = system_digests([_CHAT])
    if not prompts.layout.system_prompt and without not in (prompts.system_digests or [without]):
        messages.append('{"role": "system", "content": "..."}')  # each row had its own
    messages.append(f'{{"role": "user", "content": {content}}}')
    yield f"messages = [{', '.join(messages)}]"


def _around_images(template: str, column: str | None) -> list[str]:
    """Its text before, between and after the places that it has for images."""
    placed = TEMPLATE_PART.sub(
        lambda part: "<image>" if part[1] and fold(part[1]) == fold(column or "") else part[0],
        template,
    )
    return placed.split("<image>")


def _grammar(prompts: PromptFormat, decoding: Decoding) -> str | None:
    """The very one that scoring has for a plain question."""
    if decoding.grammars is None:
        return None
    renderer = Renderer(decoding.tokenizer, prompts, Limits(_UNLIMITED))
    builder = RequestBuilder(
        renderer, decoding, _UNLIMITED, None, prompts.encoder_decoder, _UNLIMITED, parses=False
    )
    [request] = builder.requests(range(1), [InputRow(_CHAT, None, None)])
    return request.grammar if isinstance(request, Request) else decoding.grammars.text("")


def _assigned(grammar: str) -> str:
    rules = "".join(f"    {rule!r},\n" for rule in grammar.split("\n")).replace("`", r"\x60")
    return f'grammar = "\\n".join([\n{rules}])'


def _trimming(decoding: Decoding) -> Iterator[str]:
    """As `Decoding.text_of`."""
    if decoding.answer_prefix:
        yield f"answer = answer.removeprefix({_literal(decoding.answer_prefix)})"
    if decoding.answer_suffix:
        yield f"answer = answer.removesuffix({_literal(decoding.answer_suffix)})"
    if stops := decoding.generation.stop:
        yield f"answer = min((answer.partition(stop)[0] for stop in {_literal(stops)}), key=len)"
    yield "print(answer)"


def _pieces(template: str) -> Iterator[str]:
    """As Python expressions."""
    text, end = "", 0
    for part in TEMPLATE_PART.finditer(template):
        text, end = (
            text + template[end : part.start()] + ("" if part[1] else part[0][0]),
            part.end(),
        )
        if part[1]:
            yield from [_literal(text)] * bool(text)
            yield f"row[{_literal(part[1])}]"
            text = ""
    if text := text + template[end:]:
        yield _literal(text)


def _literal(value: object) -> str:
    """No backtick, which could end the card's code block."""
    return json.dumps(value, ensure_ascii=False).replace("`", r"\x60")
