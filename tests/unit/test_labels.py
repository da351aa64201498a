"""Which tokens the model is taught."""

from collections import namedtuple
from itertools import groupby

import pytest

from support import tiny
from support.manifests import FLAN
from tunewright_trainer.data.formats.cells import UnusableRowError
from tunewright_trainer.data.formats.conversation import Conversation
from tunewright_trainer.data.formats.layout import Layout
from tunewright_trainer.data.rendering.limits import Limits
from tunewright_trainer.data.rendering.prompt_format import PromptFormat
from tunewright_trainer.data.rendering.renderer import Renderer
from tunewright_trainer.models import pretrained
from tunewright_trainer.models.source import ModelRepo

LAYOUT = Layout(format="completion", columns=("prompt", "completion"))
TEXT = Layout(format="text", columns=("text",))


Row = namedtuple("Row", "input_ids supervised truncated unknown_characters")


def chat(*texts):
    roles = ("user", "assistant")
    return [{"role": roles[n % 2], "content": text} for n, text in enumerate(texts)]


def encode(tokenizer, messages, max_length=128, stop_ids=None, layout=LAYOUT, **limits):
    """A target_length makes it an encoder-decoder model."""
    stops, two_parts = stop_ids or [tokenizer.eos_token_id], "target_length" in limits
    prompts = PromptFormat.choose(layout, tokenizer, stops, encoder_decoder=two_parts)
    [row] = Renderer(tokenizer, prompts, Limits(max_length, **limits)).encode(
        [messages if isinstance(messages, str) else Conversation(messages)]
    )
    if isinstance(row, UnusableRowError):
        raise row
    return only_sequence(row), prompts


def only_sequence(row):
    [(ids, supervised, _)] = row.sequences
    return Row(ids, list(map(bool, supervised)), row.truncated, row.unknown_characters)


def real_tokenizer(name):
    return pretrained.load_tokenizer(ModelRepo(name, None).fetch_config(), name)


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


@pytest.mark.parametrize("answer", ["two", "two<|end|>", "two<|end|>\n"])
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


def test_a_real_template_that_marks_no_assistant_turns(example_model):
    tokenizer = real_tokenizer(example_model)
    messages = chat("What is 12  + 30?", "42", "Sure?", "Yes, 42.")
    row, prompts = encode(tokenizer, messages)
    assert spans(tokenizer, row) == ["42<|im_end|>", "Yes, 42.<|im_end|>"]
    prompt = prompt_at_inference(tokenizer, prompts, messages[:-1])
    assert row.input_ids[: len(prompt)] == prompt


@pytest.mark.parametrize("sentencepiece", [False, True])
def test_a_row_has_the_same_ids_alone_and_among_others(sentencepiece):
    picky = "{% if 'bad' in messages[-1].content %}{{ raise_exception('no') }}{% endif %}"
    tokenizer = tiny.tokenizer(picky + tiny.CHATML, sentencepiece=sentencepiece)
    system = {"role": "system", "content": "Add one"}
    rows = [[system, *chat(*texts)] for texts in (["a", "\n b"], ["bad", "c"], ["an", "d"] * 2)]
    encoder = Renderer(tokenizer, encode(tokenizer, rows[0])[1], Limits(128))
    first, refused, last = encoder.encode(list(map(Conversation, rows)))
    assert isinstance(refused, UnusableRowError)
    first, last = map(only_sequence, (first, last))
    assert [first, last] == [encode(tokenizer, row)[0] for row in rows[::2]]
    prompt = tokenizer.apply_chat_template(rows[0][:-1], add_generation_prompt=True)["input_ids"]
    assert first.input_ids[: first.supervised.index(True)] == prompt


def test_an_answer_that_is_only_context_is_not_learnt():
    tokenizer, messages = tiny.tokenizer(tiny.CHATML), chat("a", "no", "b", "yes")
    messages[1]["learn"] = False
    assert spans(tokenizer, encode(tokenizer, messages)[0]) == ["yes<|end|>"]


def test_loss_on_all_leaves_out_only_what_cannot_be_predicted():
    tokenizer = tiny.tokenizer(tiny.CHATML)
    row, _ = encode(tokenizer, chat("a", "yes"), loss_on_all=True)
    assert spans(tokenizer, row, supervised=False) == ["<|start|>"]
    assert row.input_ids == encode(tokenizer, chat("a", "yes"))[0].input_ids


@pytest.mark.parametrize("text", ["It is so", "<s>It is so</s>"])
def test_plain_text_has_one_bos_and_ends_with_the_eos_not_a_turn_end(text):
    tokenizer = tiny.tokenizer(tiny.CHATML, adds_bos=True, eos="</s>")
    stops = tokenizer.convert_tokens_to_ids(["<|end|>", "</s>"])
    row, _ = encode(tokenizer, text, stop_ids=stops, layout=TEXT)
    assert (spans(tokenizer, row, False), spans(tokenizer, row)) == (["<s>"], ["It is so</s>"])


def test_an_encoder_decoder_gets_what_its_tokenizer_would_make():
    tokenizer, question = real_tokenizer(FLAN), "Translate to German: Good day."
    row, prompts = encode(tokenizer, chat(question, "Guten Tag."), target_length=64)
    source, target = tokenizer.encode(question), tokenizer.encode("Guten Tag.")
    assert row[:2] == (source + target, [False] * len(source) + [True] * len(target))
    assert prompt_at_inference(tokenizer, prompts, chat(question)) == source


@pytest.mark.parametrize(
    ("template", "source"),
    [
        (None, "User: a\n\nAssistant: no\n\nUser: b"),
        (
            tiny.CHATML,
            "<|start|>user\na<|end|>\n<|start|>assistant\nno<|end|>\n"
            "<|start|>user\nb<|end|>\n<|start|>assistant\n",
        ),
    ],
)
def test_an_encoder_reads_the_earlier_turns(template, source):
    tokenizer = tiny.tokenizer(template)
    row, _ = encode(tokenizer, chat("a", "no", "b", "yes"), target_length=64)
    assert (spans(tokenizer, row, False), spans(tokenizer, row)) == ([source], ["yes<|end|>"])


def test_an_encoder_and_its_decoder_have_a_limit_each():
    tokenizer = tiny.tokenizer()
    row, _ = encode(tokenizer, chat(" yes" * 4, " no" * 9), max_length=4, target_length=3)
    assert (row.supervised, row.truncated) == ([False] * 4 + [True] * 3, True)
    with pytest.raises(UnusableRowError, match="takes 5 tokens; maxLength is 4"):
        encode(tokenizer, chat(" yes" * 5, " no"), max_length=4, target_length=3)


@pytest.mark.parametrize(
    ("answer", "lost"), [('{"a": 1 < 2}', "{<}"), ("plain", ""), ("written as <unk>", "")]
)
def test_characters_that_become_the_unknown_token_are_named(answer, lost):
    assert (
        encode(real_tokenizer(FLAN), chat("Q", answer), target_length=64)[0].unknown_characters
        == lost
    )
