"""Real chat templates, as TRL ships them, with each template's own output as the oracle."""

import pytest

from support import tiny
from support.inference import answer, column, inference_run, plan_of, read
from support.templates import (
    LAYOUT,
    NAMES,
    encoder_of,
    source,
    through_the_stop,
    tokenizer_for_all,
    turns_of,
)
from support.training import local_run, sets_of, start, train
from tunewright_api.spec.generation import Generation
from tunewright_trainer.check.training import check_training
from tunewright_trainer.data.formats.conversation import Conversation
from tunewright_trainer.errors import JobError
from tunewright_trainer.generation.decoding import Request
from tunewright_trainer.inference.prompting import decoding_for

ONLY_PARTS = ("idefics2", "idefics3", "llava_next", "smolvlm")
"""They read a message's content only as a list of parts."""
NOT_CONTINUED = {
    **dict.fromkeys(["deepseek_r1_distill", "deepseekv3", "glm4_7", "glm5"], "</think>"),
    **dict.fromkeys([name for name in NAMES if name.startswith("nemotron_3")], "</think>"),
    **dict.fromkeys([name for name in NAMES if name.startswith("olmo3_think")], "</think>"),
    "lfm2_2_5_v3": "</think>",
    **dict.fromkeys([f"gemma4_v{n}" for n in range(6, 11)], ""),
}
"""Their generation prompt has a reasoning block that the finished turn has not. This closes it."""
CHAT = [
    {"role": role, "content": text}
    for role, text in zip(
        ["user", "assistant"] * 3,
        ["Rain, but light?", "Drizzle", "And frozen?", "Sleet, or hail.", "Größer?", "Ja\n\n- 12"],
        strict=True,
    )
]
THOUGHT = {"role": "assistant", "content": "<think>\nSmall drops.\n</think>\n\nDrizzle"}
SYSTEM = {"role": "system", "content": "Answer as a forecaster."}


@pytest.fixture(scope="module")
def tokenizer():
    return tokenizer_for_all()


def rendered(tokenizer, name, messages, prompt=False):
    if name in ONLY_PARTS:
        messages = [m | {"content": [{"type": "text", "text": m["content"]}]} for m in messages]
    return tokenizer.apply_chat_template(
        messages, chat_template=source(name), add_generation_prompt=prompt, tokenize=False
    )


def expected_turn(tokenizer, name, messages):
    """For the last message."""
    context, text = rendered(tokenizer, name, messages[:-1], True), messages[-1]["content"]
    finished = rendered(tokenizer, name, messages)
    before, _, after = finished.rpartition(text)
    if not after:  # the next turn's first token ends this one
        after = rendered(tokenizer, name, [*messages, CHAT[0]], True).rpartition(text)[2]
    assert before.startswith(context) != (name in NOT_CONTINUED)
    prefix = NOT_CONTINUED.get(name, before[len(context) :])
    return context, prefix + text + through_the_stop(after)


def test_the_templates_are_there():
    assert len(NAMES) > 100
    assert set(NAMES) >= {*NOT_CONTINUED, *ONLY_PARTS}


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.sampled(12)
def test_each_answer_is_learnt_as_the_template_writes_it(tokenizer, name):
    encoder = encoder_of(tokenizer, name)
    expected = [expected_turn(tokenizer, name, CHAT[:n]) for n in (2, 4, 6)]
    one, several = encoder.encode([Conversation(CHAT[:2]), Conversation(CHAT)])
    assert turns_of(tokenizer, one) == expected[:1]
    assert turns_of(tokenizer, several) == expected
    continues = expected[1][0].startswith("".join(expected[0]))
    assert len(several.sequences) == (1 if continues else 3)
    assert (several.truncated, several.omitted) == (False, [])

    [prompt] = encoder.prompts([Conversation(CHAT)])
    assert prompt.ids == tokenizer.encode(expected[-1][0], add_special_tokens=False)
    exported = tokenizer.apply_chat_template(
        CHAT[:-1], chat_template=encoder.format.chat_template, add_generation_prompt=True
    )
    assert exported["input_ids"] == prompt.ids

    decoding = decoding_for(Generation(), tokenizer, encoder.format, stops=[], is_text=False)
    written = tokenizer.encode(expected[0][1], add_special_tokens=False)
    assert decoding.text_of(Request(0, [], 0, tokens=written)) == ("Drizzle", "stop")


@pytest.mark.parametrize("name", sorted(set(NAMES) - {"gemma", "mistral_v3"}))  # they refuse one
@pytest.mark.sampled(12)
def test_a_system_prompt_is_in_every_context(tokenizer, name):
    chat = [SYSTEM, *CHAT[:4]]
    [row] = encoder_of(tokenizer, name).encode([Conversation(chat)])
    [without] = encoder_of(tokenizer, name).encode([Conversation(chat[1:])])
    contexts, targets = zip(*turns_of(tokenizer, row), strict=True)
    assert list(contexts) == [rendered(tokenizer, name, chat[:n], True) for n in (2, 4)]
    assert list(targets) == [target for _, target in turns_of(tokenizer, without)]
    assert row.omitted == []


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("gptoss", "<|channel|>final<|message|>Drizzle<|return|>"),
        ("qwen3_5_think", "\n</think>\n\nDrizzle<|im_end|>"),
        ("qwen3", "<think>\n\n</think>\n\nDrizzle<|im_end|>"),
        ("cohere2", "Drizzle<|END_RESPONSE|><|END_OF_TURN_TOKEN|>"),
        ("glm4moe", "\n<think></think>\nDrizzle<|user|>"),
    ],
)
def test_worked_cases(tokenizer, name, target):
    [row] = encoder_of(tokenizer, name).encode([Conversation(CHAT[:2])])
    assert turns_of(tokenizer, row)[0][1] == target


@pytest.mark.parametrize(
    ("name", "kept"),
    [
        *((name, True) for name in ("qwen3", "qwen3_5_think", "glm4_7", "nemotron_3_nano")),
        *((name, True) for name in ("deepseek_r1_distill", "olmo3_think")),
        ("qwen3_5_nothink", False),
    ],
)
def test_reasoning_in_an_answer_is_opened_and_closed_once(tokenizer, name, kept):
    [row] = encoder_of(tokenizer, name).encode([Conversation([CHAT[0], THOUGHT])])
    [(context, target)] = turns_of(tokenizer, row)
    turn = (context + target).partition(CHAT[0]["content"])[2]
    assert (turn.count("<think>"), turn.count("</think>"), turn.count("Drizzle")) == (1, 1, 1)
    assert ("Small drops." in target, row.omitted) == (kept, [] if kept else ["reasoning"])
    assert not row.reasoning_as_text


def test_reasoning_that_the_template_takes_for_the_answer_is_noticed(tokenizer):
    template = tiny.CHATML.replace(
        "+ m.content", "+ 'Final: ' * (m.role == 'assistant') + m.content"
    )
    [row] = encoder_of(tokenizer, template).encode([Conversation([CHAT[0], THOUGHT])])
    assert row.reasoning_as_text


def test_a_template_that_moves_the_system_prompt_to_the_last_question(tokenizer):
    template = (
        "{% for m in messages %}{% if m.role == 'user' %}[INST] "
        "{{ messages[0].content + ': ' if loop.last and messages[0].role == 'system' }}"
        "{{ m.content }}[/INST]{% elif m.role == 'assistant' %} {{ m.content }}</s>"
        "{% endif %}{% endfor %}"
    )
    quoting = {"role": "assistant", "content": "Type [/INST] twice"}
    [row] = encoder_of(tokenizer, template).encode([Conversation([SYSTEM, CHAT[0], quoting])])
    context = f"[INST] {SYSTEM['content']}: {CHAT[0]['content']}[/INST]"
    assert turns_of(tokenizer, row) == [(context, " Type [/INST] twice</s>")]


def test_a_turn_that_cannot_be_well_formed_is_refused_with_both_texts(tokenizer):
    template = tiny.CHATML + "{% if add_generation_prompt %}Thinking: {% endif %}"
    both = r'assistant\\nThinking: ", and the finished turn with ".*assistant\\nAnswer42'
    with pytest.raises(JobError, match=both):
        encoder_of(tokenizer, template)


@pytest.mark.parametrize(("name", "omitted"), [("qwen3_5_think", []), ("gemma3", ["assistant"])])
@pytest.mark.parametrize("system", [[], [SYSTEM]], ids=["first", "after the system prompt"])
def test_a_greeting_is_context_if_the_template_takes_one(tokenizer, name, omitted, system):
    greeting = {"role": "assistant", "content": "Welcome."}
    sample = LAYOUT.sample({"messages": [*system, greeting, *CHAT[:2]]})
    [row] = encoder_of(tokenizer, name).encode([sample])
    shown = [*system, *([] if omitted else [greeting]), *CHAT[:2]]
    assert (turns_of(tokenizer, row), row.omitted) == (
        [expected_turn(tokenizer, name, shown)],
        omitted,
    )


@pytest.mark.parametrize("name", ["qwen3", "smollm2"])
def test_turns_past_max_length_are_left_out_and_cost_nothing(tokenizer, name):
    context, target = expected_turn(tokenizer, name, CHAT[:2])
    length = len(tokenizer.encode(context + target)) + 1
    [row] = encoder_of(tokenizer, name, length).encode([Conversation(CHAT * 20_000)])
    assert (turns_of(tokenizer, row), row.truncated, row.omitted) == ([(context, target)], True, [])


def test_the_sequences_of_a_row_have_a_limit_together(tokenizer):
    [row] = encoder_of(tokenizer, "gptoss", 9000).encode([Conversation(CHAT * 60)])
    lengths = [len(ids) for ids, *_ in row.sequences]
    assert row.truncated
    assert max(lengths) < 9000
    assert sum(lengths[:-1]) < 64 * 9000 <= sum(lengths)


def test_loss_on_all_learns_a_shared_start_once(tokenizer):
    [row] = encoder_of(tokenizer, "qwen3", loss_on_all=True).encode([Conversation(CHAT)])
    learnt = "".join(target for _, target in turns_of(tokenizer, row))
    assert [learnt.count(message["content"]) for message in CHAT[::2]] == [1, 1, 1]


@pytest.fixture
def reasoning_model(tmp_path):
    its_tokenizer = tiny.tokenizer(source("qwen3_5_think"))
    its_tokenizer.add_special_tokens({"eos_token": "<|im_end|>"})
    its_tokenizer.add_tokens(["<|im_start|>", "<think>", "</think>"])
    model = tiny.causal(
        "llama", vocab_size=len(its_tokenizer), eos_token_id=its_tokenizer.eos_token_id
    )
    model.save_pretrained(tmp_path / "model")
    its_tokenizer.save_pretrained(tmp_path / "model")
    return tmp_path / "model"


def test_a_row_of_several_sequences_is_one_row_and_its_model_answers(tmp_path, reasoning_model):
    texts = ["one", "yes", "two", "no"]
    chat = [each | {"content": text} for each, text in zip(CHAT, texts, strict=False)]
    settings = {"method": "full", "maxSteps": 40, "batchSize": 1, "learningRate": 0.01}
    run = local_run(
        tmp_path, reasoning_model, [{"messages": chat}], {"evalFraction": 0}, training=settings
    )
    task = start(run)
    assert (task.data.summary.train_rows, len(sets_of(task).train.sequences())) == (1, 2)
    findings = check_training(run, 1, None)
    assert [part.sequence for part in findings.preview[0].parts] == [1, 1, 2, 2]
    assert findings.lengths.longest == sets_of(task).train.sequences()[1].length

    results, _ = train(task)
    rows, stop = [{"messages": chat[:1]}, {"messages": chat[:3]}], {"stop": ["\n"]}
    run = inference_run(tmp_path, results.model_uri, rows, None, {"maxNewTokens": 12} | stop)
    assert plan_of(run).request_builder().decoding.answer_prefix == "\n</think>\n\n"
    assert column(read(answer(run))) == ["yes", "no"]
