"""`publish.alias`: numbered versions, an alias that moves last, and `<uri>@<alias>`."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from typer.testing import CliRunner

from support.manifests import resource, sums
from support.publishing import (
    contents,
    drive,
    export_of,
    finished_run,
    killed_at_each_call,
    new_run,
    published,
)
from support.scoring import ended, gated_run, labelled
from support.training import local_run
from support.world import DONE, World
from tunewright.commands.app import app
from tunewright.errors import UsageError
from tunewright.sdk.cluster import Target
from tunewright.sdk.pruning import plan_all
from tunewright.sdk.versions import find_version, list_versions, promote_version
from tunewright_api.finetune import FineTuneStatus
from tunewright_api.report import Retry
from tunewright_api.spec.publish import Publish
from tunewright_api.transitions import follow, take_results
from tunewright_trainer.errors import JobError
from tunewright_trainer.publishing.versioning import Versioning
from tunewright_trainer.storage.filesystems import SCHEMES
from tunewright_trainer.storage.location import Location
from tunewright_trainer.storage.run_directory import PROMPT_HASHES, RunDirectory
from tunewright_trainer.storage.version_pins import pinned_run, with_versions
from tunewright_trainer.storage.versions import AliasMovedError, Move, Owner, Versions

LIVE = {"alias": "production"}


@pytest.fixture(scope="module")
def runs(tmp_path_factory, tiny_model):
    folder = tmp_path_factory.mktemp("runs")
    return [finished_run(folder, tiny_model, uid=f"uid-{number}") for number in range(2)]


@pytest.fixture(params=["claim", "folder", pytest.param("bucket", marks=pytest.mark.slow)])
def uri(request, tmp_path):
    roots = {"claim": "pvc://models", "folder": tmp_path}
    return f"{roots.get(request.param) or request.getfixturevalue('s3')}/{tmp_path.name}"


def versions_at(uri, run):
    return Versions(Location.of(str(uri), run))


def test_versions_are_numbered_and_a_rollback_is_not_undone_by_publishing_again(runs, uri):
    versions, workdir = versions_at(uri, runs[0]), runs[0].mounts
    for number, run in enumerate(runs, start=1):
        found = published(run, uri=uri, **LIVE).to_json()
        assert found == {"uri": f"{uri}/v{number}", "version": number, "alias": "production"}
        copy = contents(versions.folder(number))
        assert export_of(run).items() <= copy.items()
        assert PROMPT_HASHES in copy
    assert "no longer version 2" in promote_version(f"{uri}@1", "production", "slow", workdir)
    assert "as it did before" in promote_version(f"{uri}@v1", "production", None, workdir)
    before = contents(versions.root)
    status = follow(FineTuneStatus(), drive(runs[1], uri=uri, **LIVE))
    assert (status.published.version, status.published.alias) == (2, None)
    assert status.message.startswith("Published as version 2, whose alias has moved on since.")
    assert contents(versions.root) == before
    first, second = list_versions(uri, workdir)
    assert (first["aliases"], second["aliases"]) == (["production"], [])
    moves = [(each.get("previous"), each.get("message"), "run" in each) for each in first["moves"]]
    assert moves == [(None, None, True), (2, "slow", False)]
    assert list_versions(f"{uri}@production", workdir) == [first]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["copy_to", "create"])
def test_a_kill_at_any_point_leaves_production_whole_and_costs_no_number(runs, uri, method):
    def attempt(number):
        return published(runs[1], uri=f"{uri}/{number}", **LIVE)

    def first(number):
        published(runs[0], uri=f"{uri}/{number}", **LIVE)

    first(1)
    for number in killed_at_each_call(Location, method, attempt):
        versions = versions_at(f"{uri}/{number}", runs[0])
        live = versions.find("production")
        assert export_of(runs[live - 1]).items() <= contents(versions.folder(live)).items()
        assert versions.records.numbers()[:live] == [1, 2][:live]
        assert (attempt(number).version, versions.aliases()) == (2, {"production": 2})
        assert (versions.next_number(), len(versions.moves("production").all())) == (3, 2)
        first(number + 1)


def test_jobs_at_once_share_no_number_and_one_moves_the_alias(runs, uri):
    versions, ready = versions_at(uri, runs[0]), threading.Barrier(4, timeout=60)
    versions.move("production", Move(version=100), only_from_previous=False)

    def job(key):
        ready.wait()
        number = versions.take_number(Owner(run="support", key=key))
        ready.wait()
        try:
            versions.move("production", Move(version=number, previous=100), only_from_previous=True)
        except AliasMovedError as moved:
            return number, moved.version
        return number, number

    with ThreadPoolExecutor(4) as pool:
        numbers, winners = zip(*pool.map(job, "abca"), strict=True)  # one has two drivers
    assert (sorted(numbers[:3]), numbers[3]) == ([1, 2, 3], numbers[0])
    assert set(winners) == {versions.named_by("production")}
    assert len(versions.moves("production").all()) == 2


def test_the_first_jobs_to_publish_may_make_the_folder_at_once(tmp_path):
    ready = threading.Barrier(4, timeout=60)

    def job(versions, key):
        ready.wait()
        return versions.take_number(Owner(run="support", key=key))

    with ThreadPoolExecutor(4) as pool:
        for number in range(150):  # about one in thirty meets the folder as it is made
            versions = Versions(Location.local(tmp_path / str(number)))
            assert sorted(pool.map(job, [versions] * 4, "abcd")) == [1, 2, 3, 4]


@pytest.mark.slow
def test_a_store_that_ignores_conditions_is_refused(runs, s3, monkeypatch, tmp_path, tiny_model):
    published(runs[0], uri=(uri := f"{s3}/careless"), **LIVE)
    monkeypatch.setitem(SCHEMES, "s3", SCHEMES["s3"]._replace(create=SCHEMES["s3"].upload))
    before = contents(root := Location.of(uri, runs[0]))
    for run in (new_run(tmp_path, tiny_model, training={"seed": 1}), runs[1]):
        assert drive(run, uri=uri, **LIVE).failure.reason == "StorageNotAtomic"
    with pytest.raises(JobError, match="ignores conditional writes"):
        promote_version(f"{uri}@1", "staging", None, tmp_path)
    assert contents(root) == before


def test_an_edited_export_is_another_version_and_a_removed_one_keeps_its_number(
    tmp_path, tiny_model
):
    run = finished_run(tmp_path, tiny_model)
    published(run, uri="served", **LIVE)
    before = contents(tmp_path / "served/v1")
    file = Location.of(run.uri, run) / "model/chat_template.jinja"
    file.write(b"Edited. " + file.read())
    assert published(run, uri="served", **LIVE).version == 2
    assert contents(tmp_path / "served/v1") == before
    versions_at("served", run).folder(2).remove()
    assert versions_at("served", run).next_number() == 3
    with pytest.raises(JobError, match="Version 2 is not whole"):
        promote_version(f"{tmp_path}/served@2", "staging", None, tmp_path)


@pytest.mark.slow
def test_chat_needs_only_the_version(tmp_path, tiny_model):
    def answer(name):
        words = ["chat", name, "--max-new-tokens=6"]
        done = CliRunner().invoke(app, words, input="Add 3.", catch_exceptions=False)
        return done.exit_code, done.stdout

    published(run := finished_run(tmp_path, tiny_model), uri="served", **LIVE)
    wanted = answer((root := Location.of(run.uri, run)).path)
    root.remove()
    assert answer(f"{tmp_path}/served@production") == wanted == (0, wanted[1])
    assert answer(f"{tmp_path}/served@staging") == (1, "")


def test_a_folder_is_one_model_or_holds_versions(runs, tmp_path):
    published(runs[0], uri=f"{tmp_path}/plain")
    published(runs[0], uri=f"{tmp_path}/numbered", **LIVE)
    assert drive(runs[1], uri=f"{tmp_path}/plain", **LIVE).failure.reason == "PublishConflict"
    assert drive(runs[1], uri=f"{tmp_path}/numbered").failure.reason == "PublishConflict"
    with pytest.raises(UsageError, match="no versions"):
        list_versions(f"{tmp_path}/plain", tmp_path)


def test_a_run_pins_what_it_first_finds(runs, uri, tmp_path):
    published(runs[0], uri=uri, **LIVE)
    baseline = {"name": "acme/base", "adapter": {"uri": f"{uri}@production/"}}
    evaluation = {"metrics": ["exactMatch"], "baseline": baseline}
    taught = {"objective": "distill", "teacher": {"uri": f"{uri}@production"}}
    run = local_run(tmp_path, f"{uri}@production", sums(12), evaluation=evaluation, **taught)
    run = run.replace(mounts=runs[0].mounts)

    def folders(pinned):
        spec = pinned.run.spec
        return {spec.model.uri, spec.teacher.uri, spec.evaluation.baseline.adapter.uri}

    pinned_run(run).save(RunDirectory.claim(run))
    published(runs[1], uri=uri, **LIVE)
    assert folders(pinned_run(run)) == {f"{uri}/v1"}
    assert folders(with_versions(run)) == {f"{uri}/v2"}


def test_the_root_of_a_claim_holds_versions_and_a_name_may_have_an_at(tmp_path, tiny_model):
    published(finished_run(tmp_path, tiny_model), uri="pvc://models", **LIVE)
    (tmp_path / "mine@production").symlink_to(tiny_model)
    for written, found in {
        "pvc://models@production": "pvc://models/v1",
        "pvc://models/@1": "pvc://models/v1",
        "mine@production": "mine@production",
        "me@home/model": "me@home/model",
    }.items():
        assert with_versions(local_run(tmp_path, written, sums(12))).run.spec.model.uri == found


@pytest.mark.parametrize("name", ["prod", "2", "0", "Production"])
def test_what_is_missing_fails_at_once_with_what_exists(runs, tmp_path, tiny_model, name):
    published(runs[0], uri=f"{tmp_path}/served", **LIVE)
    evaluation = {"metrics": ["exactMatch"], "baseline": {"uri": f"served@{name}"}}
    for run in (
        new_run(tmp_path, f"served@{name}"),
        new_run(tmp_path, tiny_model, evaluation=evaluation),
    ):
        failure = drive(run, uri="served", **LIVE).failure
        assert (failure.reason, failure.retry) == ("VersionNotFound", Retry.NEVER)
        assert "Its versions: 1. Its aliases: production (1)." in failure.message


def test_only_the_alias_that_a_job_publishes_to_may_be_missing(tmp_path, tiny_model):
    evaluation = {"metrics": ["exactMatch"], "baseline": {"uri": "./served/@production"}}
    run = new_run(tmp_path, tiny_model, evaluation=evaluation, publish={"uri": "served"} | LIVE)
    assert with_versions(run).run.spec.evaluation.baseline is None
    for publish in ({}, {"uri": "other"} | LIVE, {"uri": "served", "alias": "staging"}):
        assert drive(run, **publish).failure.reason == "VersionNotFound"


@pytest.mark.slow
def test_prune_keeps_the_checkpoint_that_a_version_is_an_adapter_of(tmp_path, tiny_model):
    first = finished_run(tmp_path / "a", tiny_model, training={"method": "full"})
    root = Location.of(first.uri, first)
    base = root / "checkpoints" / (root / "checkpoints").children()[-1]
    published(second := finished_run(tmp_path / "b", base.path), uri=f"{tmp_path}/served", **LIVE)
    Location.of(second.uri, second).remove()
    [plan] = plan_all([root.path], tmp_path, Target())
    plan.carry_out()
    assert plan.kept == f"{tmp_path}/served/v1 needs checkpoints/{base.name}"
    assert (base / "config.json").is_file()


def test_a_folder_beside_the_versions_never_stands_in_for_an_alias(runs, uri):
    published(runs[0], uri=uri, **LIVE)
    for target in (uri, f"{uri}@production", f"{uri}@2"):
        failure = drive(runs[1], uri=target).failure
        assert failure.reason == "PublishConflict"
        assert ("set publish.alias" in failure.message, "remove" in failure.message) == (1, 0)
    stray = Location.of(f"{uri}@production", runs[0])
    assert not stray.children()
    (stray / "config.json").write(b"{}")
    assert find_version(stray.uri, runs[0].mounts)[1] == 1


@pytest.mark.parametrize("gate", [{"beatsBaseline": True}, {"maxDrop": 0.1}])
def test_beating_the_starting_model_takes_no_alias_unless_it_is_named(tmp_path, tiny_model, gate):
    def run(**named):
        evaluation = {"metrics": ["exactMatch"], "require": [{"metric": "exactMatch"} | gate]}
        publish = {"uri": "served"} | LIVE
        return new_run(tmp_path, tiny_model, evaluation=evaluation | named, publish=publish)

    failure = drive(run(), uri="served", **LIVE).failure
    assert (failure.reason, failure.retry) == ("SettingsInvalid", Retry.NEVER)
    assert "Set evaluation.baseline.uri to served@production." in failure.message
    assert not with_versions(run(baseline={"uri": str(tiny_model)})).competes


def test_a_job_that_starts_from_its_own_alias_may_not_quantize(runs, uri):
    published(runs[0], uri=uri, **LIVE)

    def run(name):
        sections = {"output": {"quantization": "fp8"}, "publish": {"uri": uri} | LIVE}
        spec = resource(model={"uri": f"{uri}@{name}"}, **sections).spec
        return runs[0].replace(spec=spec)

    with pytest.raises(JobError, match="its next run could not train"):
        with_versions(run("production"))
    assert with_versions(run(1)).run.spec.model.uri.endswith("/v1")


@pytest.mark.slow
def test_no_alias_is_moved_to_an_adapter_whose_base_is_gone(tmp_path, tiny_model):
    base, served = shutil.copytree(tiny_model, tmp_path / "base"), f"{tmp_path}/served"
    published(finished_run(tmp_path / "a", base), uri=served, **LIVE)
    promote_version(f"{served}@1", "staging", None, tmp_path)
    shutil.rmtree(base)
    with pytest.raises(JobError, match=f"adapter of {base}, which is missing"):
        promote_version(f"{served}@1", "canary", None, tmp_path)
    assert set(versions_at(served, new_run(tmp_path, tiny_model)).aliases()) == {
        "production",
        "staging",
    }
    failure = ended(week(tmp_path, tiny_model, "2")).failure
    assert f"{served}/v1 is an adapter of {base}, and there is no folder" in failure.message

    settings = tmp_path / "served/v1/adapter_config.json"
    settings.write_text(settings.read_text().replace(str(base), "pvc://not-mounted/base"))
    assert "canary names version 1" in promote_version(f"{served}@1", "canary", None, tmp_path)


@pytest.mark.slow
def test_a_version_that_misses_a_later_gate_is_not_called_unpublished(tmp_path, tiny_model):
    def under(uid, bar):
        run = week(tmp_path, tiny_model, uid, learns=False)
        gates = [run.spec.gates[0].replace(at_least=bar)]
        evaluation = run.spec.evaluation.replace(require=gates)
        return ended(run.replace(spec=run.spec.replace(evaluation=evaluation)))

    assert under("1", 0).results.published.version == 1
    assert under("1", 1).failure.reason == "GateFailed"
    assert "is version 1, and has missed the gates since" in under("2", 1).failure.message


def week(folder, model, uid, rows=240, learns=True, baseline=None, **sections):
    """On a file that grows."""
    baseline = {"baseline": {"uri": "served@production"}} if baseline is None else baseline
    run = gated_run(
        folder,
        model,
        labelled(rows),
        gates=[{"beatsBaseline": True} if learns else {"atLeast": 0}],
        uid=uid,
        data={"testRows": 40, "train": {"uri": "tickets.jsonl"}},
        evaluation=baseline,
        training={} if learns else {"maxSteps": 1, "learningRate": 1e-9},
        publish={"uri": "served"} | LIVE,
        **sections,
    )
    (folder / f"train-{uid}.jsonl").replace(folder / "tickets.jsonl")
    return run


@pytest.mark.slow
def test_week_after_week(tmp_path, tiny_model):
    def said(report):
        status = follow(FineTuneStatus(), report)
        return (report.failure or status).reason, (report.failure or status).message

    served = tmp_path / "served"
    first = ended(week(tmp_path, tiny_model, "1", learns=False)).results
    assert (first.published.version, first.verdict.baseline) == (1, str(tiny_model))
    second = ended(week(tmp_path, tiny_model, "2", rows=300)).results
    assert (second.published.version, second.verdict.baseline) == (2, f"{served}/v1")
    assert (second.verdict.rows, second.verdict.excluded_rows) == (40, 0)

    same = ended(week(tmp_path, tiny_model, "3", rows=300, output={"runId": "fresh"}))
    assert (same.succeeded, said(same)[0], same.results) == (True, "Unchanged", second)
    assert len(list((tmp_path / "runs").iterdir())) == 2

    assert ended(week(tmp_path, tiny_model, "4", rows=360)).failure.reason == "GateFailed"
    same = ended(week(tmp_path, tiny_model, "5", rows=360))
    assert (same.succeeded, said(same)[0]) == (False, "Unchanged")
    assert "not published (GateFailed)" in said(same)[1]

    promote_version(f"{served}@1", "production", None, tmp_path)
    for uid, rows in (("6", 360), ("7", 300)):
        assert "stays at version 1" in said(ended(week(tmp_path, tiny_model, uid, rows)))[1]
    assert [each["aliases"] for each in list_versions(str(served), tmp_path)] == [
        ["production"],
        [],
    ]

    # Another seed holds out rows that production has trained on.
    run = week(tmp_path, tiny_model, "8", rows=300)
    run = run.replace(spec=run.spec.replace(data=run.spec.data.replace(split_seed=7)))
    assert "baseline has seen" in ended(run).failure.message


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["take_number", "move_alias"])
def test_a_job_whose_alias_has_moved_scores_against_the_new_version(
    tmp_path, tiny_model, monkeypatch, moment
):
    assert ended(week(tmp_path, tiny_model, "1", learns=False)).succeeded
    ours, rival = week(tmp_path, tiny_model, "2"), week(tmp_path, tiny_model, "3")
    step = getattr(Versioning, moment)

    def overtaken(*arguments):
        monkeypatch.undo()
        assert ended(rival).succeeded
        return step(*arguments)

    monkeypatch.setattr(Versioning, moment, overtaken)
    report, versions = ended(ours), versions_at("served", ours)
    live = {"take_number": 2, "move_alias": 3}[moment]
    assert (report.failure.reason, versions.aliases()) == ("GateFailed", {"production": live})
    assert report.results.verdict.baseline == versions.folder(live).uri
    assert (report.results.published, versions.next_number()) == (None, live + 1)
    assert ended(ours).results.verdict == report.results.verdict


@pytest.mark.slow
@pytest.mark.parametrize("as_the_start", [False, True])
def test_an_attempt_without_workers_leaves_that_to_the_next(tmp_path, tiny_model, as_the_start):
    for uid, rows in (("1", 200), ("2", 240)):
        assert ended(week(tmp_path, tiny_model, uid, rows, learns=False)).succeeded
    start = ("served@production", {}) if as_the_start else (tiny_model, None)
    run = week(tmp_path, start[0], "3", baseline=start[1])
    scored = ended(run.replace(spec=run.spec.replace(publish=Publish()))).results
    assert scored.verdict.baseline.endswith("/v2")
    promote_version(f"{tmp_path}/served@1", "production", None, tmp_path)

    report = ended(run.replace(only_publish=True))
    assert (report.failure.reason, report.failure.retry) == ("ScoresOutdated", Retry.FREE)
    status = take_results(FineTuneStatus().at_stage("Publishing"), report)
    assert status.progress.stage == "Checking"
    results = ended(run).results
    assert (results.published.version, results.verdict.baseline[-3:]) == (3, "/v1")
    assert results.metrics == scored.metrics
    move = json.loads((tmp_path / "served/aliases/production/000004.json").read_text())
    assert (move["previous"], move["version"]) == (1, 3)


def test_the_operator_shows_a_repeated_verdict_and_has_nothing_to_publish():
    world = World(publish={"uri": "s3://models/support"} | LIVE).run()
    world.report(DONE, succeeded=True, unchanged="Nothing was trained.")
    assert world.settle() == world.settle(9999) == ("Succeeded", "Unchanged")
    assert len(world.launches) == 1


@pytest.mark.slow
def test_a_job_that_starts_from_its_own_alias_is_unchanged_until_a_scorer_is(tmp_path, tiny_model):
    def reason(uid, score):
        (tmp_path / "score.py").write_text(f"def score(p, reference, row): return {score}")
        custom = {"custom": [{"name": "mine", "uri": "score.py"}]}
        report = ended(week(tmp_path, "served@production", uid, learns=False, baseline=custom))
        return follow(FineTuneStatus(), report).reason, report.results.published.version

    assert ended(week(tmp_path, tiny_model, "1", learns=False)).succeeded
    found = [reason("2", 1), reason("3", 1), reason("4", 0)]
    assert found == [("Succeeded", 2), ("Unchanged", 2), ("Succeeded", 3)]
