"""Which tokens the model is taught."""

from itertools import groupby

import pytest

from support import tiny
from support.manifests import SMOLLM
from tunewright_trainer import pretrained
from tunewright_trainer.data.encoding import Encoder
from tunewright_trainer.data.formats import Layout, UnusableRowError
from tunewright_trainer.data.prompts import PromptFormat
from tunewright_trainer.sources import Source

LAYOUT = Layout(format="completion", columns=("prompt", "completion"))


def chat(*texts):
    roles = ("user", "assistant")
    return [{"role": roles[n % 2], "content": text} for n, text in enumerate(texts)]


def encode(tokenizer, messages, max_length=128, stop_ids=None, layout=LAYOUT):
    prompts = PromptFormat.choose(layout, tokenizer, stop_ids or [tokenizer.eos_token_id])
    return Encoder(tokenizer, prompts, max_length).encode(messages), prompts


def spans(tokenizer, row, supervised=True):
    runs = groupby(zip(row.input_ids, row.supervised, strict=True), key=lambda pair: pair[1])
    return [tokenizer.decode([t for t, _ in run]) for learn, run in runs if learn is supervised]


def prompt_at_inference(tokenizer, prompts, messages):
    return tokenizer.apply_chat_template(
        messages, chat_template=prompts.chat_template, add_generation_prompt=True
    )["input_ids"]


def test_an_answer_that_would_merge_with_its_prompt_is_supervised():
    tokenizer = tiny.tokenizer()
    assert len(tokenizer.encode("Answer: ")) == len(tokenizer.encode("Answer: yes"))  # the trap
    row, _ = encode(tokenizer, chat("Answer: ", "yes"))
    assert spans(tokenizer, row) == ["yes<|end|>"]
    assert spans(tokenizer, row, supervised=False) == ["Answer: "]


@pytest.mark.parametrize("template", [tiny.CHATML, None])
@pytest.mark.parametrize("sentencepiece", [False, True])
def test_in_a_chat_only_assistant_turns_are_supervised(template, sentencepiece):
    tokenizer = tiny.tokenizer(template, sentencepiece=sentencepiece)
    messages = [{"role": "system", "content": "no"}, *chat("yes", "yes", "assistant", "no")]
    row, prompts = encode(tokenizer, messages, layout=Layout(format="chat", columns=("messages",)))
    assert spans(tokenizer, row) == ["yes<|end|>", "no<|end|>"]
    history = prompt_at_inference(tokenizer, prompts, messages[:-1])
    assert tokenizer.decode(row.input_ids) == tokenizer.decode(history) + "no<|end|>"


def test_a_space_before_the_answer_belongs_to_the_answer():
    template = (
        "{% for m in messages %}{% if m.role == 'user' %}{{ '[INST] ' + m.content + ' [/INST]' }}"
        "{% else %}{{ ' ' + m.content + eos_token }}{% endif %}{% endfor %}"
    )
    tokenizer, messages = tiny.tokenizer(template, sentencepiece=True), chat("a", "yes", "b", "no")
    row, _ = encode(tokenizer, messages)
    assert row.input_ids == tokenizer.apply_chat_template(messages)["input_ids"]
    assert spans(tokenizer, row) == [" yes<|end|>", " no<|end|>"]


@pytest.mark.parametrize("template", ["{{ bos_token }}" + tiny.CHATML, tiny.CHATML, None])
def test_there_is_one_bos_in_training_and_in_inference(template):
    tokenizer = tiny.tokenizer(template, adds_bos=True)
    row, prompts = encode(tokenizer, chat("Add one", "two"))
    prompt = prompt_at_inference(tokenizer, prompts, chat("Add one"))
    assert row.input_ids[: row.supervised.index(True)] == prompt
    assert prompt[0] == tokenizer.bos_token_id
    assert row.input_ids.count(tokenizer.bos_token_id) == 1


@pytest.mark.parametrize("answer", ["two", "two<|end|>"])
def test_one_stop_token_is_supervised_although_it_is_the_pad_token(answer):
    tokenizer = tiny.tokenizer(tiny.CHATML)
    assert tokenizer.pad_token == tokenizer.eos_token
    assert spans(tokenizer, encode(tokenizer, chat("Add one", answer))[0]) == ["two<|end|>"]


@pytest.mark.parametrize(
    ("stops", "taught"), [(["</s>"], "</s>"), (["</s>", "<|end|>"], "<|end|>")]
)
def test_the_stop_token_is_one_that_the_model_stops_on(stops, taught):
    tokenizer = tiny.tokenizer(tiny.CHATML, eos="</s>")
    row, _ = encode(tokenizer, chat("a", "two"), stop_ids=tokenizer.convert_tokens_to_ids(stops))
    assert spans(tokenizer, row) == [f"two{taught}"]


def test_a_cut_answer_does_not_teach_stopping():
    tokenizer = tiny.tokenizer()
    row, _ = encode(tokenizer, chat("Answer:", " yes" * 20), max_length=5)
    assert row.truncated
    assert spans(tokenizer, row) == [" yes yes yes"]


def test_a_row_that_the_template_refuses_is_unusable():
    picky = "{% if messages[0].role == 'system' %}{{ raise_exception('no system') }}{% endif %}"
    messages = [{"role": "system", "content": "x"}, *chat("a", "b")]
    with pytest.raises(UnusableRowError, match="no system"):
        encode(tiny.tokenizer(picky + tiny.CHATML), messages)


def test_a_real_template_that_marks_no_assistant_turns():
    folder = Source(SMOLLM, None).fetch_settings()
    tokenizer = pretrained.load_tokenizer(folder, SMOLLM)
    messages = chat("What is 12  + 30?", "42", "Sure?", "Yes, 42.")
    row, prompts = encode(tokenizer, messages)
    assert spans(tokenizer, row) == ["42<|im_end|>", "Yes, 42.<|im_end|>"]
    prompt = prompt_at_inference(tokenizer, prompts, messages[:-1])
    assert row.input_ids[: len(prompt)] == prompt
