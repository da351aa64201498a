"""Rows with images become the tokens that the model's own processor makes of them."""

import json
import shutil
from itertools import compress

import pytest
from transformers import AutoProcessor

from support import templates
from support.vision import FAMILIES, file_of, picture, save_vision_model
from tunewright_trainer.data.formats.conversation import Conversation
from tunewright_trainer.data.rendering.images import renderer_of
from tunewright_trainer.data.rendering.limits import Limits
from tunewright_trainer.data.rendering.prompt_format import PromptFormat, TemplateChoice
from tunewright_trainer.data.rendering.renderer import Renderer
from tunewright_trainer.models.images import Image
from tunewright_trainer.models.pretrained import Pretrained
from tunewright_trainer.models.source import ModelRepo

SIZES = (64, 48), (40, 90), (64, 48)
A, B, C = IMAGES = [Image.of(file_of(picture(n, size))) for n, size in enumerate(SIZES)]
CHAT = [
    ("system", "Be so."),
    ("user", A, "Add one"),
    ("assistant", "It is so"),
    ("user", "And ", B, " or ", A, "?"),
    ("assistant", "Answer: no"),
    ("user", C),
    ("assistant", "Answer: yes"),
]
CALLING = {
    "role": "assistant",
    "content": "",
    "tool_calls": [templates.call("look", "call00001"), templates.call("look", "call00002")],
}
PIXTRAL = "mistral_medium_3_5"
REAL = [
    ("qwen3_vl", "qwen3_vl"),
    ("qwen3_5", "qwen3_5_think"),
    ("gemma3", "gemma3"),
    ("gemma4", "gemma4"),
    ("mistral3", PIXTRAL),
    ("llava", "llava_next"),
    ("idefics3", "idefics3"),
]


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    root = tmp_path_factory.mktemp("vision")
    return lambda name: (
        root / name if (root / name).exists() else save_vision_model(root / name, name)
    )


def renderer_for(folder, template=None, length=4000, max_pixels=None, **limits):
    model = Pretrained.of(folder, "it")
    tokenizer, choice = model.tokenizer(), TemplateChoice(template)
    prompts = PromptFormat.choose(
        templates.LAYOUT, tokenizer, model.stop_token_ids(), encoder_decoder=False, choice=choice
    )
    prompts = prompts.replace(max_pixels=max_pixels)
    return renderer_of(model, tokenizer, prompts, Limits(length, **limits))


def real_template(name):
    """With the tiny models' image tokens."""
    text = templates.source(name)
    return text.replace("<start_of_image>", "<boi>").replace("<|image|>", "<image>")


def messages_of(turns, content):
    return [t if isinstance(t, dict) else {"role": t[0], "content": content(t[1:])} for t in turns]


def ours(turns):
    messages = messages_of(turns, lambda parts: "".join(getattr(p, "label", p) for p in parts))
    text = str(messages)
    return Conversation(messages, images={e.label: e for e in IMAGES if e.label in text})


def served(processor, turns, template=None):
    """Every content is a list of parts, as a server gives it."""

    def part(each):
        is_text = isinstance(each, str)
        return (
            {"type": "text", "text": each}
            if is_text
            else {"type": "image", "image": each.decoded()}
        )

    messages = messages_of(turns, lambda parts: list(map(part, parts)))
    found = processor.apply_chat_template(
        messages, template, add_generation_prompt=True, tokenize=True, return_dict=True
    )
    return list(map(int, found["input_ids"][0]))


def contexts(row):
    """What precedes each answer."""
    return [
        ids[:at]
        for ids, supervised, _ in row.sequences
        for at in range(1, len(ids))
        if supervised[at] > supervised[at - 1]
    ]


def assert_as_served(folder, template=None, chat=CHAT):
    renderer, processor = renderer_for(folder, template), AutoProcessor.from_pretrained(folder)
    exported = renderer.format.chat_template
    starts = [n for n, turn in enumerate(chat) if turn[0] == "assistant"]
    expected = [served(processor, chat[:n], exported) for n in starts]
    prompts = renderer.prompts([ours(chat[: n + 1]) for n in starts])
    assert [each.ids for each in prompts] == expected
    shown = [tuple(p for turn in chat[:n] for p in turn if p in IMAGES) for n in starts]
    assert [each.images for each in prompts] == shown
    [row] = renderer.encode([ours(chat)])
    # A context that goes on after an answer is tokenized apart from that.
    decode = processor.tokenizer.decode
    assert list(map(decode, contexts(row))) == list(map(decode, expected))
    assert contexts(row)[0] == expected[0]
    assert [each.images for each in row.sequences] == (shown if row.sequences[1:] else shown[-1:])
    assert not row.omitted
    return row


@pytest.mark.slow
@pytest.mark.parametrize(("family", "real"), REAL)
def test_a_chat_has_the_tokens_that_the_processor_makes(folder_of, family, real):
    assert [name for name, _ in REAL] == list(FAMILIES)
    assert len(assert_as_served(folder_of(family)).sequences) == 1
    row = assert_as_served(folder_of(family), real_template(real))
    assert len(row.sequences) == 3 or family != "qwen3_5"
    assert_as_served(folder_of(family), real_template(real), [CHAT[0], ("user", "Add"), CHAT[2]])


@pytest.mark.slow
@pytest.mark.slowest
def test_so_has_one_for_smolvlm():
    folder = ModelRepo("HuggingFaceTB/SmolVLM-256M-Instruct", None).fetch_config()
    assert_as_served(folder, chat=[*CHAT[:3], ("user", "And ", B), CHAT[4]])


@pytest.mark.slow
def test_a_tools_result_may_have_an_image(folder_of):
    def chat(*results):
        turns = [("tool", image) for image, _ in results]
        found = ours([("user", "Look"), CALLING, *turns, CHAT[2]])
        for message, (_, call) in zip(found.messages[2:], results, strict=False):
            message |= {"tool_call_id": call, "name": "look"}
        return found

    folder, template = folder_of("qwen3_vl"), real_template("qwen3_vl")
    in_order = chat((A, "call00001"), (B, "call00002"))
    [prompt] = renderer_for(folder, template).prompts([in_order])
    turns = [("user", "Look"), CALLING, ("tool", A), ("tool", B)]
    assert prompt.ids == served(AutoProcessor.from_pretrained(folder), turns, template)
    assert prompt.images == (A, B)

    by_call = template.replace("for message in messages %", "for message in messages[:2] + "
        "messages[2:4] | sort(attribute='tool_call_id') + messages[4:] %")  # fmt: skip
    [error] = renderer_for(folder, by_call).prompts([chat((B, "call00002"), (A, "call00001"))])
    assert "changes the order of its images" in str(error)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gemma3", "idefics3", "mistral3"])
def test_no_token_of_an_image_is_learnt_even_if_all_else_is(folder_of, family):
    renderer = renderer_for(folder_of(family), loss_on_all=True)
    [row] = renderer.encode([ours(CHAT)])
    [(ids, supervised, _)] = row.sequences
    rest = renderer.tokenizer.decode(list(compress(ids, supervised)))
    turns = [
        f"<|start|>{role}{''.join(p for p in parts if isinstance(p, str))}<|end|>"
        for role, *parts in CHAT
    ]
    assert rest.replace("\n", "") == "".join(turns).removeprefix("<|start|>")


@pytest.mark.slow
def test_an_image_is_never_cut(folder_of):
    folder = folder_of("qwen3_vl")
    processor = AutoProcessor.from_pretrained(folder)
    first, second = (served(processor, CHAT[:n]) for n in (2, 4))
    [error] = renderer_for(folder, length=len(first)).encode([ours(CHAT)])
    assert str(error) == (
        f"the prompt takes {len(first)} tokens; maxLength is {len(first)}. Its images take "
        f"{first.count(processor.image_token_id)}: raise data.maxLength, or lower "
        "data.images.maxPixels"
    )
    [row] = renderer_for(folder, length=len(first), max_pixels=32 * 32).encode([ours(CHAT)])
    assert row.sequences[0].images == (A,)
    for length in range(len(first) + 1, len(second) + 3, 3):
        [row] = renderer_for(folder, length=length).encode([ours(CHAT)])
        [(ids, _, images)], whole = row.sequences, second if length > len(second) else first
        assert row.truncated
        assert images == ((A, B, A) if whole is second else (A,))
        assert ids.count(processor.image_token_id) == whole.count(processor.image_token_id)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("turns", "template", "reason"),
    [
        ([("user", "A <soft> one"), CHAT[2]], None, "its text has <soft>"),
        ([("user", A, "<soft>"), CHAT[2]], None, "its text has <soft>"),
        ([("user", A, "<boi>"), CHAT[2]], None, "its text has <boi>"),
        ([("user", "Draw"), ("assistant", A)], None, "an answer has an image"),
        ([("system", "Be so", A), *CHAT[1:3]], "gemma3", "writes 1 of its 2 image(s)"),
        (
            CHAT[1:3],
            "{% for m in messages %}{{ m.content }}<|end|>{% endfor %}",
            "writes 0 of its 1",
        ),
    ],
)
def test_a_row_whose_placeholders_would_not_be_its_images_is_named(
    folder_of, turns, template, reason
):
    text = real_template(template) if template == "gemma3" else template
    renderer = renderer_for(folder_of("gemma3"), text)
    assert reason in str(*renderer.encode([ours(turns)]))
    assert reason in str(*renderer.prompts([ours(turns)]))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["chat_template.json", "processor_config.json"])
def test_the_processors_template_wins_over_the_tokenizers(folder_of, tmp_path, name):
    folder = shutil.copytree(folder_of("llava"), tmp_path / "model")
    settings = json.loads(file.read_text()) if (file := folder / name).exists() else {}
    file.write_text(json.dumps(settings | {"chat_template": real_template("idefics3")}))
    [prompt] = renderer_for(folder).prompts([ours(CHAT[:3])])
    assert prompt.ids == served(AutoProcessor.from_pretrained(folder), CHAT[:2])


@pytest.mark.slow
def test_a_row_is_named_if_the_processor_refuses_its_image(folder_of):
    strip = Image.of(file_of(picture(0, (900, 2))))
    chat = Conversation(ours([("user", strip), CHAT[2]]).messages, images={strip.label: strip})
    [error] = renderer_for(folder_of("qwen3_vl")).encode([chat])
    assert "an image is refused by the model's processor" in str(error)


def test_a_model_for_text_takes_no_row_with_an_image():
    renderer = templates.encoder_of(templates.tokenizer_for_all(), "qwen3")
    assert type(renderer) is Renderer
    for found in (renderer.encode([ours(CHAT)]), renderer.prompts([ours(CHAT)])):
        assert "takes only text" in str(*found)
