"""The same chat gives the same tokens, whichever provider wrote it down."""

import json
from itertools import count

import botocore.session
import botocore.validate
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.types.responses import ResponseOutputItem
from pydantic import TypeAdapter

from support import providers, templates
from support.providers import WRITERS, Answer, Call, Chat, column_of, logged
from support.row_kinds import ROW_KINDS
from tunewright_api.spec.data import Data
from tunewright_api.spec.questions import Questions
from tunewright_trainer.data.formats.cells import UnusableRowError
from tunewright_trainer.data.formats.inspection.unused_columns import unused_columns
from tunewright_trainer.data.formats.layout import Layout
from tunewright_trainer.data.formats.preference_detection import detector_for
from tunewright_trainer.data.formats.teacher import Teacher
from tunewright_trainer.data.readers import parquet
from tunewright_trainer.data.readers.json_rows import DECODER
from tunewright_trainer.data.readers.rows import Row
from tunewright_trainer.errors import JobError
from tunewright_trainer.inference.inputs import PromptBuilder

STOPS = {"type": "array", "items": {"type": "string"}}
SCHEMA = {"type": "object", "properties": {"type": {"type": "integer"}, "stops": STOPS}}
TOOLS = [{"name": n, "description": "Looks it up.", "parameters": SCHEMA} for n in ("fare", "seat")]
CALLS = (
    Call("call00001", "fare", {"type": 2}, "7 euros"),
    Call("call00002", "seat", {"stops": ["Gent"]}, "14C"),
)
CHAT = Chat(
    "You sell tickets.",
    ["To Gent?", Answer("A moment.", "Look.", CALLS), Answer("7 euros, in 14C.", "Say both.")],
    TOOLS,
)
ASKED = {"role": "user", "content": "To Gent?"}
SAID = {"role": "assistant", "content": "At noon."}
every_provider = pytest.mark.parametrize("write", WRITERS, ids=lambda write: write.__name__)


def as_read(row):
    return DECODER.decode(json.dumps(row))


def as_a_table(row):
    return {name: cell if type(cell) is str else json.dumps(cell) for name, cell in row.items()}


def layout_of(row, objective="sft", **data):
    data = Data.model_validate({"train": {"uri": "rows"}, **data})
    return detector_for(data, ROW_KINDS[objective]).detect([as_read(row)], "rows")


def sample(row, objective="sft", **data):
    return layout_of(row, objective, **data).sample(as_read(row))


def whole(row):
    """Only Responses has no usual column for a whole chat."""
    return sample(row, **({"columns": {"messages": "input"}} if "input" in row else {}))


def prompt(row, trained=None, **data):
    questions = Questions.model_validate({"input": {"uri": "rows"}, **data})
    builder = PromptBuilder(questions, trained, encoder_decoder=False)
    layout = builder.layout_of(row := as_read(row), "rows")
    built = builder.build(layout, row)
    assert built.error is None
    assert list(builder.unused(layout, row, built.sample)) == []
    return built.sample


def seen(chat):
    """What a template is given."""
    keys = ("role", "content", "reasoning", "tool_calls", "tool_call_id", "name", "ignored")
    return [{key: each.get(key) for key in keys} for each in chat.messages], json.dumps(chat.tools)


words = st.text('ab é"\\{[:1\n', max_size=8).map("w{}.".format)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.just(0.5) | words,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=2),
    max_leaves=3,
)


@st.composite
def chats(draw):
    turns, ids, maybe = [], count(1), st.just("") | words
    tools = TOOLS[: draw(st.integers(0, 2))]
    for _ in range(draw(st.integers(1, 2))):
        turns.append(draw(words))
        for _ in range(draw(st.integers(0, 2)) if tools else 0):
            names = draw(st.lists(st.sampled_from(tools), min_size=1, max_size=2))
            arguments = st.dictionaries(words, values, max_size=2)
            calls = [
                Call(f"call{next(ids):05}", tool["name"], draw(arguments), draw(words))
                for tool in names
            ]
            turns.append(Answer(draw(maybe), draw(maybe), tuple(calls)))
        turns.append(Answer(draw(words), draw(maybe)))
    return Chat(draw(maybe), turns, tools)


@pytest.fixture(scope="module")
def renderer():
    return templates.encoder_of(templates.tokenizer_for_all(), "qwen3")


@pytest.mark.slow
@settings(max_examples=40, deadline=None, derandomize=True)
@given(chat=chats())
def test_any_chat_gives_the_tokens_that_transformers_makes_of_it(renderer, chat):
    usual = providers.chat_completions(chat)
    messages, tools, tokenizer = usual["messages"], usual.get("tools"), renderer.tokenizer
    asked = tokenizer.apply_chat_template(messages[:-1], tools, add_generation_prompt=True)
    text = tokenizer.apply_chat_template(messages, tools, tokenize=False)
    [expected] = renderer.encode([whole(usual)])
    assert "".join(templates.turns_of(tokenizer, expected)[-1]) == text.rstrip()
    for write in WRITERS:
        [found] = renderer.encode([whole(write(chat))])
        assert templates.turns_of(tokenizer, found) == templates.turns_of(tokenizer, expected)
        assert [list(ids) for ids, *_ in found.sequences] == [
            list(i) for i, *_ in expected.sequences
        ]
        [question] = renderer.prompts([prompt(logged(write, chat)[0])])
        assert list(question.ids) == asked["input_ids"]


def test_the_written_rows_are_what_the_providers_own_libraries_take():
    model = botocore.session.get_session().get_service_model("bedrock-runtime")
    request = providers.bedrock(CHAT) | {"modelId": "any"}
    botocore.validate.validate_parameters(request, model.shape_for("ConverseRequest"))
    items = logged(providers.responses, CHAT._replace(turns=CHAT.turns[:2]))[1]["output"]
    kinds = [item.type for item in TypeAdapter(list[ResponseOutputItem]).validate_python(items)]
    assert kinds == ["reasoning", "message", "function_call", "function_call"]


@every_provider
@pytest.mark.parametrize("saved", ["json", "csv", "padded"])
def test_a_chat_is_the_same_however_it_is_saved(write, saved):
    row = write(chat := CHAT)
    if saved == "csv":
        row = {name.upper(): cell for name, cell in as_a_table(row).items()}
    elif saved == "padded" and write in (providers.bedrock, providers.gemini):
        one = Answer("A moment.", "Look.", CALLS[:1])
        [row] = pa.Table.from_pylist([write(chat := CHAT._replace(turns=["?", one]))]).to_pylist()
    found = sample(row, columns={"messages": column_of(write(chat))})
    assert seen(found) == seen(whole(providers.chat_completions(chat)))


@every_provider
@pytest.mark.parametrize("saved", [dict, as_a_table])
@pytest.mark.parametrize("length", [2, 3])
def test_a_log_of_requests_and_responses_teaches_each_response(write, saved, length):
    chat = CHAT._replace(turns=CHAT.turns[:length])
    request, response = logged(write, chat)
    row = saved({"request": request, "response": response})
    found = sample(row)
    assert seen(found) == seen(whole(providers.chat_completions(chat)))
    assert [each.get("learn", True) for each in found.messages].count(True) == 1
    asked = prompt({"request": row["request"]}, layout_of(row))
    assert (seen(asked)[0][:-1], asked.tools) == (seen(found)[0][:-1], found.tools)


@pytest.mark.parametrize("write", [providers.bedrock, providers.gemini])
def test_arguments_keep_their_own_keys_and_nulls_through_parquet(tmp_path, write):
    optional = {"type": "string", "nullable": True}
    schema = {"type": "object", "properties": {"via": optional}, "required": ["via"]}
    tools = [TOOLS[0] | {"parameters": schema}, TOOLS[1]]
    calls = (CALLS[0]._replace(arguments={"via": None}), CALLS[1])
    rows = [write(Chat("", ["To Gent?", Answer("", "", calls)], tools))]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "rows")
    with (tmp_path / "rows").open("rb") as file:
        [row] = parquet.read(file, all_columns=False)
    found = sample(row.cells).messages[-1]["tool_calls"]
    assert [call["function"]["arguments"] for call in found] == [c.arguments for c in calls]


@every_provider
def test_no_column_of_a_provider_is_called_unused(write):
    row = write(CHAT)
    if write is providers.responses:
        request, response = logged(write, CHAT)
        row = request | {"output": response["output"]}
    layout, found = layout_of(row), sample(row)
    assert seen(found) == seen(whole(providers.chat_completions(CHAT)))
    assert list(unused_columns(layout, row, found, answers_too=True, is_chosen=False)) == []


@pytest.mark.parametrize(
    ("write", "column", "others"),
    [
        (providers.responses, "body", {"custom_id": "1", "url": "/v1/responses"}),
        (providers.anthropic, "params", {"custom_id": "1"}),
        (providers.gemini, "request", {"key": "1"}),
        (providers.bedrock, "modelInput", {"recordId": "1"}),
    ],
)
def test_each_providers_batch_file_is_an_input(write, column, others):
    expected = prompt(logged(providers.chat_completions, CHAT)[0])
    assert seen(prompt(others | {column: logged(write, CHAT)[0]})) == seen(expected)


@every_provider
@pytest.mark.parametrize("is_batch", [False, True])
def test_a_student_is_prompted_as_its_teacher_was(write, is_batch):
    request = logged(write, CHAT)[0]
    row, column = ({"request": request}, "request") if is_batch else (request, column_of(request))
    teacher = Teacher(Layout(format="chat", columns=(column,)), "", (), is_csv=False)
    taught = teacher.taught(Row(1, row | {"prediction": "At noon."})).cells
    found = layout_of(taught, columns={"prompt": column, "completion": "prediction"}).sample(taught)
    expected = CHAT._replace(turns=[*CHAT.turns[:-1], Answer("At noon.")])
    assert seen(found) == seen(whole(providers.chat_completions(expected)))


@pytest.mark.parametrize("saved", [dict, as_a_table])
def test_an_answer_that_is_one_message_is_learnt_and_scored_by_its_text(saved):
    row = saved({"input": [ASKED], "output": SAID})
    assert seen(sample(row)) == seen(sample({"messages": [ASKED, SAID]}))
    questions = Questions.model_validate(
        {"input": {"uri": "a"}, "columns": {"reference": "output"}}
    )
    builder = PromptBuilder(questions, layout_of(row), encoder_decoder=False)
    built = builder.build(builder.preferred, row)
    assert (built.sample.messages[0]["content"], built.reference) == ("To Gent?", "At noon.")


@pytest.mark.parametrize("saved", [dict, as_a_table])
@pytest.mark.parametrize("column", ["tools", "function"])
def test_calls_in_an_answers_column_are_calls(saved, column):
    calls = [{"name": "fare", "arguments": {"type": 2}}]
    expected = providers.chat_completions(Chat("", ["To Gent?", Answer("", "", CALLS[:1])], TOOLS))
    row = saved({"query": "To Gent?", "answers": calls, column: TOOLS})
    named = {} if column == "tools" else {"columns": {"prompt": "query", "completion": "answers"}}
    assert seen(sample(row, **named)) == seen(sample(expected))
    pair = saved({"prompt": "To Gent?", "chosen": calls, "rejected": "No.", column: TOOLS})
    assert seen(sample(pair, "dpo")) == seen(sample(expected))


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "Call it", "completion": '[{"name": "fare", "arguments": {}}]'},
        {"prompt": "Who?", "completion": '{"name": "Ann", "age": 3}', "tools": TOOLS},
        {"prompt": "Write a turn", "completion": json.dumps(SAID)},
        {"prompt": json.dumps([ASKED, SAID]), "completion": "polite"},
        {"prompt": "Explain", "completion": "Adds.", "function": "def add(*parameters): ..."},
    ],
)
def test_json_that_is_the_task_stays_text(row):
    found = sample(row)
    assert [each["content"] for each in found.messages] == [row["prompt"], row["completion"]]
    assert bool(found.tools) == ("tools" in row)


@pytest.mark.parametrize("column", ["prompt", "messages"])
def test_a_benchmarks_question_is_asked_with_its_functions(column):
    row = {"question": [[ASKED]], "function": TOOLS}
    expected = prompt({"messages": [ASKED], "tools": TOOLS})
    assert seen(prompt(row, columns={column: "question"})) == seen(expected)


def test_a_model_trained_without_the_function_column_is_prompted_without_it():
    stored = Layout.model_validate({"format": "completion", "columns": ["prompt", "completion"]})
    assert prompt({"prompt": "To Gent?", "function": TOOLS}, stored).tools == []


WORSE = {"role": "assistant", "content": "Never."}


@pytest.mark.parametrize("saved", [dict, as_a_table])
@pytest.mark.parametrize(
    "row",
    [
        {"messages": [ASKED, SAID], "rejected_response": "Never."},
        {"messages": [ASKED, SAID], "rejected_messages": [ASKED, WORSE]},
        {"query": "To Gent?", "response": "At noon.", "rejected_response": "Never."},
        {
            "prompt": "Human:\xa0To Gent?\n\nAssistant:\n",
            "chosen": "At noon.",
            "rejected": "Never.",
        },
        {"chosen_messages": [ASKED, SAID], "rejected_messages": [ASKED, WORSE]},
        {"chosen": {"messages": [ASKED, SAID]}, "rejected": {"messages": [ASKED, WORSE]}},
        {
            "prompt": "\n\nHuman: To Gent?\n\nAssistant:",
            "chosen": " At noon.",
            "rejected": " Never.",
        },
    ],
)
def test_every_spelling_of_a_pair_is_the_same_pair(row, saved):
    expected = sample({"prompt": "To Gent?", "chosen": "At noon.", "rejected": "Never."}, "dpo")
    assert sample(saved(row), "dpo") == expected
    with pytest.raises(JobError, match="Set objective: dpo"):
        sample(saved(row))


@pytest.mark.parametrize("write", WRITERS[:-1])
def test_a_pair_of_whole_requests_keeps_its_tools_and_system_prompt(write):
    worse = CHAT._replace(turns=["To Gent?", Answer("Never.")])
    found = sample(as_a_table({"chosen": write(CHAT), "rejected": write(worse)}), "dpo")
    assert [seen(found), seen(found.rejected)] == [seen(whole(write(c))) for c in (CHAT, worse)]
    with pytest.raises(UnusableRowError, match="do not have the same tools"):
        sample({"chosen": write(CHAT), "rejected": write(worse._replace(tools=TOOLS[:1]))}, "dpo")


def damaged(value):
    """Every copy of it with one value, at any depth, replaced by one of another kind."""
    yield from (None, 7, "x", [], {}, ["x"], [{}], {"text": []})
    if isinstance(value, dict):
        yield from (value | {key: other} for key, own in value.items() for other in damaged(own))
    elif isinstance(value, list):
        for n, own in enumerate(value):
            yield from ([*value[:n], other, *value[n + 1 :]] for other in damaged(own))


@pytest.mark.slow
@every_provider
def test_a_damaged_row_costs_only_itself(write):
    row = dict(zip(("request", "response"), logged(write, CHAT), strict=True))
    layout, dropped = layout_of(row), 0
    for other in filter(lambda each: isinstance(each, dict), damaged(row)):
        try:
            assert layout.sample(as_read(other)).messages[-1]["role"] == "assistant"
        except UnusableRowError:
            dropped += 1
    assert dropped


def answering(*blocks):
    return {"messages": [ASKED, {"role": "assistant", "content": list(blocks)}]}


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (answering({"image": {"format": "png"}}), "such as an image"),
        (answering({"type": "tool_result", "content": [{"type": "image"}]}), "such as an image"),
        ({"contents": [{"parts": [{"fileData": {"fileUri": "a"}}]}]}, "such as an image"),
        (answering({"type": "server_tool_use", "name": "web"}), 'type "server_tool_use"'),
        (answering({"executableCode": {"code": "1"}}), 'type "executableCode"'),
        ({"messages": [ASKED, {"type": "web_search_call"}, SAID]}, 'type "web_search_call"'),
        ({"messages": [ASKED | {"content": [{"toolUse": {"name": "a"}}]}, SAID]}, "only a message"),
        ({"input": [ASKED], "output": str(SAID)}, "output is not valid JSON"),
        ({"input": str([ASKED]), "output": str(SAID)}, "input is not valid JSON"),
        (
            {"query": "?", "answers": str([{"name": "fare", "arguments": {}}]), "tools": TOOLS},
            "answers is not valid JSON",
        ),
        ({"messages": [[ASKED], [ASKED]]}, r"name one: messages\[0\]"),
        ({"input": [ASKED], "output": SAID | {"stop_reason": "max_tokens"}}, "unfinished"),
        (
            {
                "input": [ASKED],
                "output": {"choices": [{"message": SAID, "finish_reason": "length"}]},
            },
            "its finish_reason is length",
        ),
    ],
)
def test_what_cannot_be_taught_is_named(row, reason):
    with pytest.raises(UnusableRowError, match=reason):
        sample(row)


@pytest.mark.parametrize(
    "failed",
    [
        {"error": {"message": "Slow down", "type": "rate_limit_error"}},
        {"status_code": 500, "body": {"error": {"message": "Try later"}}},
        {"promptFeedback": {"blockReason": "SAFETY"}},
        {"candidates": [{"finishReason": "SAFETY"}], "usageMetadata": {}},
        {"model": "a", "choices": []},
    ],
)
@pytest.mark.parametrize("saved", [dict, json.dumps])
def test_a_failed_request_of_a_log_is_not_learnt(failed, saved):
    row = {"request": saved({"messages": [ASKED]}), "response": saved(SAID)}
    with pytest.raises(UnusableRowError, match="the logged response"):
        layout_of(row).sample(row | {"response": saved(failed)})


def test_an_answer_that_the_request_has_begun_is_learnt_whole():
    request = {"messages": [ASKED, {"role": "assistant", "content": '{"fare":'}]}
    response = {"role": "assistant", "content": [{"type": "text", "text": " 3}"}]}
    ending = {"type": "message", "stop_reason": "end_turn"}
    chat = sample({"request": request, "response": response | ending})
    assert chat.messages[1:] == [{"role": "assistant", "content": '{"fare": 3}'}]


def test_what_no_template_has_a_place_for_is_told_of():
    failed = {"type": "tool_result", "tool_use_id": "a", "content": "Down.", "is_error": True}
    use = {"type": "tool_use", "id": "a", "name": "fare", "input": {}}
    row = answering({"type": "redacted_thinking", "data": "c2ln"}, use)
    row["messages"] += [
        {"role": "user", "content": [failed, {"type": "text", "text": "So?"}]},
        SAID,
    ]
    assert [(each["role"], each.get("ignored")) for each in sample(row).messages[1:4]] == [
        ("assistant", ["redacted_thinking"]),
        ("tool", ["is_error"]),
        ("user", None),
    ]


def test_a_result_that_looks_like_parts_stays_json():
    hits = [{"text": "Platform 4"}]
    row = providers.chat_completions(CHAT)
    row["messages"][3]["content"] = hits
    assert sample(row).messages[3]["content"] == json.dumps(hits)


@pytest.mark.parametrize("row", [{"contents": "A page."}, {"query": "Who?", "answers": ["Ann"]}])
def test_a_providers_column_name_alone_settles_nothing(row):
    with pytest.raises(JobError, match="Name the columns"):
        sample(row)
