"""OpenAI's graders, against the rules of its guide and the libraries that define each metric."""

import json
import math
import random

import pytest
from nltk.translate.bleu_score import sentence_bleu
from nltk.translate.gleu_score import sentence_gleu
from rouge_score.rouge_scorer import RougeScorer

from support.endpoint import chat_server, completion, last_message
from support.judging import asking
from tunewright_api.status import Evidence, Results
from tunewright_api.verdict import verdict_of
from tunewright_trainer.errors import JobError
from tunewright_trainer.evaluation.intervals import scores_of, summarize
from tunewright_trainer.metrics.built_in import Turn
from tunewright_trainer.metrics.graders.comparisons import SIMILARITIES
from tunewright_trainer.metrics.missing_answers import as_last
from tunewright_trainer.metrics.scoring import Metrics, Question

TEXTS = {"input": "{{sample.output_text}}", "reference": "{{ item.answer }}"}


def check(operation="eq", **fields):
    return {"type": "string_check", "name": "a check", "operation": operation} | TEXTS | fields


def similarity(metric, **fields):
    return {"type": "text_similarity", "evaluation_metric": metric} | TEXTS | fields


def python(body):
    return {"type": "python", "source": f"def grade(sample, item):\n    {body}", "image_tag": "x"}


def multi(formula, **graders):
    return {"type": "multi", "graders": graders, "calculate_output": formula}


def model(kind, **fields):
    messages = [
        {"role": "developer", "content": [{"type": "input_text", "text": "Be strict."}]},
        {"type": "message", "role": "user", "content": "{{item.answer}}? {{sample.output_text}}"},
    ]
    return {"type": kind, "model": "o4-mini", "input": messages} | fields


@pytest.fixture
def metrics(tmp_path):
    def of(saved, server=None):
        content = saved if isinstance(saved, bytes) else json.dumps(saved).encode()
        (tmp_path / "g.json").write_bytes(content)
        endpoint = {"endpoint": server.endpoint()} if server else {}
        return Metrics.of(asking(tmp_path, custom=[{"name": "g", "uri": "g.json"} | endpoint]))

    return of


def scored(metrics, *answers, **item):
    question = Question("line 1", Turn(""), item)
    return metrics.score((question, Turn(a) if type(a) is str else a) for a in answers)


def values(metrics, *answers, **item):
    return scored(metrics, *answers, **item).values["g"]


@pytest.mark.parametrize(
    ("operation", "wanted"),
    [
        ("eq", [1, 0, 0, 0, 0]),
        ("ne", [0, 1, 1, 1, 1]),
        ("neq", [0, 1, 1, 1, 1]),
        ("like", [1, 0, 1, 0, 0]),
        ("ilike", [1, 1, 1, 1, 0]),
    ],
)
def test_string_checks(metrics, operation, wanted):
    answers = "Oslo", "oslo", "In Oslo.", "IN OSLO", "Os"
    assert values(metrics(check(operation)), *answers, answer="Oslo") == wanted


def test_similarities_are_those_of_their_libraries():
    draw, vocabulary = random.Random(0), ["red", "fox", "ran", "far", "7"]
    oracle = RougeScorer([f"rouge{n}" for n in "12345L"])
    for _ in range(100):
        start = draw.choices(vocabulary, k=draw.randrange(8))
        given, wanted = (start + draw.choices(vocabulary, k=draw.randrange(6)) for _ in "ab")
        texts = " ".join(given), " ".join(wanted)
        expected = {f"rouge_{k[5:].lower()}": v.fmeasure for k, v in oracle.score(*texts).items()}
        expected["gleu"] = sentence_gleu([wanted], given)
        if len(start) >= 4:  # otherwise sacreBLEU smooths, and NLTK gives 0
            expected["bleu"] = sentence_bleu([wanted], given)
        assert {name: SIMILARITIES[name](*texts) for name in expected} == pytest.approx(expected)


def test_fields_of_an_answer_are_graded_and_combined(metrics):
    fields = {
        "town": similarity("fuzzy_match", input="{{sample.output_json.town}}"),
        "zip": check(
            "ne", input="{{ sample.output_json['zip'][0] }}", reference="{{item.old.zip}}"
        ),
    }
    answers = [{"town": "BERGEN!", "zip": [5003]}, {"town": "Bergan", "zip": [5004]}, {}]
    found = values(
        metrics(multi("(town + zip) / 2", **fields)),
        *map(json.dumps, answers),
        "no JSON",
        item={"answer": "Bergen", "old": {"zip": 5004}},
    )
    assert found == pytest.approx([1, (10 / 12) / 2, 0, 0])


def test_a_call_is_graded_as_the_chat_api_writes_it(metrics):
    call = "{{sample.output_tools[0].function.%s}}"
    grader = multi(
        "0.5 * called + 0.5 * arguments",
        called=check(input="weather", reference=call % "name"),
        arguments=check(input='{"town": "{{item.town}}"}', reference=call % "arguments"),
    )
    calls = [Turn("", [{"name": "weather", "arguments": {"town": t}}]) for t in ("Bodø", "Oslo")]
    assert values(metrics(grader), *calls, "No call.", town="Bodø") == [1, 0.5, 0]


def test_an_answer_is_no_template_and_a_row_without_the_field_is_left_out(metrics):
    assert values(metrics(check()), "{{item.answer}}", None, answer="a") == [0, 0]
    assert values(metrics(check()), "a", None, other="a") == [None, None]
    with pytest.raises(JobError, match=r"it reads item\.answer, which the rows lack"):
        metrics(check()).try_scorers([Question("line 1", Turn(""), {"other": "a"})])


@pytest.mark.parametrize(
    ("formula", "wanted"),
    [
        ("2 * (a + 2) ^ 2 - -b", 18),
        ("min(a, b, 0.5) + max(b) + abs(-a)\n + floor(1.5) + ceil(1.5)", 4),
        ("exp(a) + sqrt(4) * log(a + a)", math.e + 2 * math.log(2)),
        *((each, 0) for each in ("a / b", "log(b)", "9 ^ 9 ^ 9 ^ 9", "(-a) ^ 0.5")),
    ],
)
def test_formulas(metrics, formula, wanted):
    grader = multi(formula, a=check("eq"), b=check("ne"))
    assert values(metrics(grader), "x", answer="x") == [pytest.approx(wanted)]


def test_python_gets_the_sample_and_the_item_and_0_where_it_raises(metrics):
    grader = multi(
        "a + b",
        a=python("return sample['output_json']['n'] / item['n']"),
        b=python("return len(sample['choices'][0]['message']['content']) / 100"),
    )
    found = scored(metrics(grader), '{"n": 3}', "three", n=4)
    assert (found.values["g"], found.raised) == ([0.83, 0.05], {"g": [1]})
    assert found.judgements[0].reply.startswith("a: TypeError")


def test_raising_does_not_pay_on_a_negative_scale_or_under_a_penalty(metrics):
    distance = metrics(python("return -abs(int(sample['output_text']) - 5)"))
    rows = [(Question("line 1", Turn(""), {}), Turn(each)) for each in ("4", "9", "five")]
    with distance.opened() as opened:
        assert opened.rewards("g", rows) == [-1, -4, -4]
    with metrics(python("return int(sample['output_text'])")).opened() as opened:
        assert opened.rewards("g", rows) == [4, 9, 0]
        assert opened.rewards("g", rows, is_penalty=True) == [4, 9, 9]


@pytest.mark.parametrize("answers", [["five"] * 40, ["4"] + ["five"] * 39])
def test_a_model_whose_answers_raise_is_not_chosen_and_passes_no_gate(tmp_path, metrics, answers):
    distance = metrics(python("return -abs(int(sample['output_text']) - 5)"))
    own, theirs = scored(distance, *answers), scored(distance, *["8"] * 40)
    assert summarize("g", as_last("g", own)).value < summarize("g", as_last("g", theirs)).value
    for gate, baseline in (({"beatsBaseline": True}, theirs), ({"atLeast": -3}, None)):
        own_metric, gates = [{"name": "g", "uri": "g.json"}], [{"metric": "g"} | gate]
        results = Results(scores=scores_of(own, baseline), evidence=Evidence(rows=40))
        spec = asking(tmp_path, custom=own_metric, require=gates).spec
        assert verdict_of(spec, results).outcome == ("Failed" if baseline else "Inconclusive")


def test_from_0_upwards_an_answer_that_raises_is_a_real_0(metrics):
    grader = metrics(python("return sample['output_json']['n']"))
    own, theirs = scored(grader, '{"n": 1}', "one"), scored(grader, "one", "one")
    score = scores_of(own, theirs)["g"]
    assert (score.value, score.baseline, score.unscored_rows) == (0.5, 0, None)


def test_a_field_is_found_as_python_finds_it_and_null_is_a_value(metrics):
    grader = metrics(check(input="{{sample.output_json.town}}", reference="{{item.wanted.town}}"))
    answers = '{"town": "Oslo"}', '{"Town": "Oslo"}', '{"town": null}', "{}", '["town"]', '"town"'
    assert values(grader, *answers, Wanted={"town": "Oslo"}) == [1, 0, 0, 0, 0, 0]
    assert values(grader, *answers, wanted={"town": None}) == [0, 0, 1, 0, 0, 0]


def test_a_pass_threshold_gives_the_pass_rate(metrics):
    grader = similarity("rouge_1", pass_threshold=0.8)
    answers = "a b c d e", "a b c d x", "a b c x x", None
    assert values(metrics(grader), *answers, answer="a b c d e") == [1, 1, 0, 0]
    assert values(metrics(multi("2 * g", g=grader)), *answers[:3], answer="a b c d e") == [2, 2, 0]
    distance = python("return -abs(int(sample['output_text']))") | {"pass_threshold": -1}
    assert values(metrics(distance), "1", "2", "raises") == [1, 0, 0]
    with pytest.raises(JobError, match="pass_threshold must be a number"):
        metrics(check(pass_threshold="high")).try_scorers([])


@pytest.mark.parametrize(
    ("body", "message"),
    [("import absent_library", "absent_library"), ("return item['typo']", "KeyError: 'typo'")],
)
def test_python_that_no_answer_could_satisfy_fails_when_tried(metrics, body, message):
    with pytest.raises(JobError, match=message):
        metrics(python(body)).try_scorers([Question("line 1", Turn(""), {"answer": "a"})])


def test_a_score_model(metrics):
    replies = {
        "a": '{"steps": [], "result": 3.5}',
        "b": '```json\n{"result": 9}\n```',
        "c": "2",
        "d": '{"result": true}',
        "e": '{"result": NaN}',
        "f": completion('{"result": 5}', "length"),
    }
    sampling = {"max_completions_tokens": 99, "reasoning_effort": "low", "seed": None}
    grader = model("score_model", range=[1, 5], sampling_params=sampling)
    with chat_server(lambda body: replies[last_message(body)[5]]) as server:
        found = scored(metrics(grader, server), *replies, answer=1.0)
    assert (found.values["g"], found.undecided["g"]) == ([3.5, 5, 2, 1, 1, 1], {3: 5, 4: 5, 5: 5})
    sent = server.requests[0]
    assert (sent["model"], sent["max_tokens"], sent["reasoning_effort"]) == ("hosted", 99, "low")
    assert sent["messages"][0] == {"role": "system", "content": "Be strict."}
    assert last_message(sent).startswith("1.0? ")
    assert sent["response_format"]["json_schema"]["schema"]["required"] == ["steps", "result"]


def test_a_label_model_within_a_multi_has_no_score_without_its_label(metrics):
    labels = model("label_model", labels=["kind", "fair", "rude"], passing_labels=["kind", "fair"])
    with chat_server(lambda body: json.dumps({"result": last_message(body)[3:7]})) as server:
        grader = metrics(multi("2 - tone", tone=labels), server)
        rows = [
            (Question("line 1", Turn(""), {"answer": 1}), Turn(a)) for a in ("fair", "rude", "?")
        ]
        assert grader.score(rows).values["g"] == [1, 2, -math.inf]
        with grader.opened() as opened:
            assert opened.rewards("g", rows) == [1, 2, 0]
            assert opened.rewards("g", rows, is_penalty=True) == [1, 2, 2]


@pytest.mark.parametrize(
    "saved",
    [
        {"grader": check(), "model_sample": "a", "item": {}},
        {
            "id": "ftjob-1",
            "method": {"type": "reinforcement", "reinforcement": {"grader": check()}},
        },
        {"object": "eval", "testing_criteria": [check(id="a-1")]},
        json.dumps(check()).encode("utf-16"),
        json.dumps(check()).encode("utf-8-sig"),
    ],
)
def test_a_grader_is_found_as_it_was_saved(metrics, saved):
    assert values(metrics(saved), "a", "b", answer="a") == [1, 0]


IMAGE = [{"role": "user", "content": {"type": "input_image", "image_url": "{{item.url}}"}}]


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (similarity("cosine"), "cosine needs OpenAI's embeddings"),
        (multi("a", a=similarity("meteor")), "meteor needs WordNet"),
        (check(input="{{sample.output_audio.data}}"), "output_audio"),
        (check(input="{{ answer }}"), "{{answer}} is neither of item"),
        (check(input="{{sample.output_json.a | lower}}"), "a | lower}} is neither"),
        (check(input="{{sample.output_text.strip()}}"), "strip()}} is neither"),
        (check("regex"), "operation: Input should be 'eq'"),
        ({"type": "endpoint"}, "its type is endpoint"),
        ({"testing_criteria": [check(), check()]}, "it has 2 graders"),
        (multi("a + c", a=check()), "calculate_output has c,"),
        (multi("a.__class__", a=check()), "calculate_output has a.__class__"),
        (multi("open('x')", a=check()), "calculate_output has open"),
        (multi("a +", a=check()), "is no formula"),
        (model("score_model", input=IMAGE), "it has an input_image"),
        (model("score_model", range=[5, 1]), "range must be"),
        (model("label_model", labels=["a"], passing_labels=["b"]), "passing_labels must be"),
        (b"{'type': 'python'}", "it is not JSON"),
    ],
)
def test_what_cannot_be_computed_is_refused_by_name(metrics, saved, message):
    with chat_server() as server, pytest.raises(JobError) as raised:
        metrics(saved, server).try_scorers([])
    assert message in raised.value.failure.message
    assert server.requests == []


def test_a_grader_that_asks_a_model_needs_an_endpoint(metrics):
    with pytest.raises(JobError, match="score_model asks a model"):
        metrics(model("score_model")).try_scorers([])
