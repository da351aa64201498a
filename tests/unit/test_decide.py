"""Stories of one job, told to the decision function."""

from dataclasses import replace
from datetime import timedelta

import pytest

from support.world import DONE, KINDS, TRAINING, World
from tunewright_api import RELEASE
from tunewright_api.finetune import FineTuneStatus
from tunewright_api.report import Failure, Retry
from tunewright_api.spec.model import Reference
from tunewright_api.sweep import SweepStatus
from tunewright_operator.decide import Delete, decide
from tunewright_operator.settings import Settings


def test_an_attempt_is_recorded_before_it_is_launched():
    world = World()
    world.step()
    assert (world.status.attempt, world.launches) == (1, [])
    world.step()
    assert [launch.attempt for launch in world.launches] == [1]


FIRST, SWEEP = Reference(name="first"), Reference(kind="HyperSweep", name="search")


def won_by(**config):
    best = {"trial": "3", "config": config, "evalLoss": 1, "step": 5, "checkpointUri": "s3://c"}
    return SweepStatus(phase="Succeeded", best=best | {"modelUri": "s3://models/search"})


def test_a_job_waits_for_both_its_model_and_its_settings():
    world = World(model={"from": {"name": "first"}}, training={"fromSweep": "search"})
    world.upstreams = {FIRST: FineTuneStatus(phase="Succeeded", modelUri="s3://models/first")}
    assert world.settle() == ("Pending", "UpstreamMissing")
    assert world.status.message.startswith("training.fromSweep names HyperSweep search")
    world.upstreams[SWEEP] = won_by(learningRate=0.01)
    world.run()
    assert world.launches[0].pins.upstream.to_json() == {
        "modelUri": "s3://models/first",
        "training": {"learningRate": 0.01},
    }


def test_a_job_can_start_from_the_model_of_a_sweep():
    world = World(model={"from": SWEEP.to_json()})
    world.upstreams = {SWEEP: won_by(learningRate=0.01)}
    world.run()
    assert world.launches[0].pins.upstream.to_json() == {"modelUri": "s3://models/search"}


def test_a_winner_that_does_not_suit_the_job_fails_it_without_a_cluster():
    world = World(training={"fromSweep": "search", "maxSteps": 5})
    world.upstreams = {SWEEP: won_by(warmupSteps=20)}
    assert (world.settle(), world.launches) == (("Failed", "SettingsInvalid"), [])
    assert "make warmupSteps smaller" in world.status.message


def test_a_job_waits_for_its_model_and_then_keeps_it():
    world = World(model={"from": {"name": "first"}}, runPolicy={"startDeadlineSeconds": 60})
    assert world.settle() == ("Pending", "UpstreamMissing")
    for phase, reason in [("Failed", "UpstreamFailed"), ("Running", "WaitingForUpstream")]:
        world.upstreams = {FIRST: FineTuneStatus(phase=phase)}
        assert world.settle(3600) == ("Pending", reason)
    assert world.launches == []

    world.upstreams = {FIRST: FineTuneStatus(phase="Succeeded", modelUri="s3://models/first")}
    world.run()
    world.upstreams = {}
    world.crash()
    world.settle()
    world.settle(600)
    assert [each.pins.upstream.model_uri for each in world.launches] == ["s3://models/first"] * 2


def test_a_launch_whose_status_was_never_written_is_not_repeated():
    world = World()
    world.step()
    recorded = world.status
    world.step()
    world.status = recorded
    assert world.settle() == ("Starting", "WaitingForKubeRay")
    assert len(world.launches) == 1


def test_an_attempt_that_has_left_pods_is_not_launched_beside_them():
    world = World()
    world.step()
    world.delete(world.pod())  # the operator died after the launch, and someone deleted the RayJob
    assert (world.settle(), world.launches) == (("Pending", "RayJobDeleted"), [])


def test_a_reported_result_is_success_and_stays_so():
    world = World().run()
    world.report(DONE, succeeded=True)
    assert world.settle() == ("Succeeded", "Succeeded")
    assert world.status.model_uri in world.status.message
    assert world.status.ledger is None
    done = world.status
    world.objects.clear()
    world.policy(retryToken="again", suspend=True)
    world.settle(3600)
    assert (world.status, len(world.launches)) == (done, 1)


def test_a_result_outranks_a_failed_ray_job():
    world = World().run()
    world.report(DONE, succeeded=True)
    world.kuberay_says("Failed", reason="JobDeploymentStatusTransitionGracePeriodExceeded")
    assert world.settle()[0] == "Succeeded"


@pytest.mark.parametrize(
    "report",
    [
        {"results": TRAINING},
        {"results": {}, "succeeded": True},
        {"results": DONE, "succeeded": True, "uid": "another resource"},
        {"results": DONE, "succeeded": True, "attempt": 2},
    ],
)
def test_a_clean_exit_without_a_verified_result_is_no_success(report):
    world = World(runPolicy={"backoffLimit": 0}).run()
    world.report(**report)
    world.kuberay_says("Complete", jobStatus="SUCCEEDED")
    assert world.settle() == ("Failed", "NoResult")


def test_an_older_report_does_not_move_progress_back():
    world = World().run()
    world.report({"progress": {"stage": "Training", "completed": 1, "total": 20}}, sequence=0)
    world.settle()
    assert world.status.progress.completed == 10


def test_a_mistake_fails_once_until_the_retry_token_changes():
    world = World().run()
    world.crash("Never")
    assert world.settle() == world.settle(9999) == ("Failed", "Crashed")
    assert len(world.launches) == 1
    world.policy(retryToken="1")
    assert world.settle()[0] == "Starting"
    assert (world.status.attempt, world.status.completion_time) == (2, None)


def test_a_missed_gate_is_decided_again_with_no_pod():
    def gate(bar):
        return {"metrics": ["number"], "require": [{"metric": "number", "atLeast": bar}]}

    world = World(evaluation=gate(0.9)).run()
    scores = {"number": {"value": 0.8, "low": 0.7, "high": 0.9, "rows": 50}}
    failure = {"reason": "GateFailed", "message": "Too low.", "retry": "Never"}
    world.report(DONE | {"scores": scores, "evidence": {"rows": 50}}, failure=failure)
    assert world.settle() == world.settle(9999) == ("Failed", "GateFailed")
    assert world.status.model_uri == DONE["modelUri"]

    world.sections["evaluation"] = gate(0.85)
    world.policy(retryToken="1")
    assert world.settle() == ("Failed", "GateFailed")
    assert "The score is 0.8, and at least 0.85 is required" in world.status.message
    assert world.status.verdict.outcome == "Failed"
    world.sections["evaluation"] = gate(0.8)
    assert world.settle() == ("Failed", "GateFailed")
    world.policy(retryToken="2")
    assert world.settle() == world.settle(9999) == ("Succeeded", "Succeeded")
    assert (len(world.launches), world.status.verdict.outcome) == (1, "Passed")

    raised = World(evaluation=gate(0.5)).run()
    raised.sections["evaluation"] = gate(0.9)
    raised.report(DONE | {"scores": scores, "evidence": {"rows": 50}}, succeeded=True)
    assert raised.settle() == raised.settle(9999) == ("Failed", "GateFailed")


def _rejected(evaluation, results, reason):
    world = World(evaluation={"metrics": ["number"]} | evaluation).run()
    world.report(results, failure={"reason": reason, "message": "No.", "retry": "Never"})
    assert world.settle() == ("Failed", reason)
    world.policy(retryToken="1")
    return world


def test_no_bar_is_low_enough_for_rows_that_were_seen():
    scores = {"number": {"value": 1, "low": 0.9, "high": 1, "rows": 50}}
    results = DONE | {"scores": scores, "evidence": {"rows": 50, "seenRows": 50}}
    world = _rejected(
        {"require": [{"metric": "number", "atLeast": 0}]}, results, "GateInconclusive"
    )
    assert world.settle() == world.settle(9999) == ("Failed", "GateInconclusive")
    world.sections["evaluation"] = {"metrics": ["number"]}
    world.policy(retryToken="2")
    assert world.settle() == ("Succeeded", "Succeeded")
    assert (len(world.launches), world.status.verdict) == (1, None)


@pytest.mark.parametrize("publish", [{}, {"publish": {"uri": "s3://models/v1"}}])
def test_an_earlier_releases_scores_are_computed_again_by_the_present_image(publish):
    scores = {"number": {"value": 0.8, "low": 0.7, "high": 0.9, "rows": 50}}
    gates = {"require": [{"metric": "number", "atLeast": 0.5}]}
    world = _rejected(gates, DONE | {"scores": scores}, "GateFailed")
    world.sections |= publish
    _upgrade(world)
    world.settings = Settings(cpu_image="trainer:upgraded", output_uri="s3://elsewhere")
    assert world.settle()[0] == "Starting"
    before, after = (each.pins for each in world.launches)
    assert after == before.replace(cpu_image="trainer:upgraded")


def test_an_inference_that_scored_seen_rows_before_it_had_a_gate_scores_again():
    sections, done = KINDS["BatchInference"]
    sections = sections | {"data": sections["data"] | {"columns": {"reference": "answer"}}}
    world = World(**sections, evaluation={"metrics": ["number"]}).run()
    world.sections["evaluation"]["require"] = [{"metric": "number", "atLeast": 0.5}]
    scores = {"number": {"value": 0.8, "low": 0.7, "high": 0.9, "rows": 50}}
    world.report(done | {"scores": scores, "evidence": {"rows": 50, "seenRows": 5}}, succeeded=True)
    assert world.settle() == ("Failed", "GateInconclusive")
    world.policy(retryToken="1")
    assert world.settle()[0] == "Starting"


def test_a_retry_asks_a_hosted_baseline_that_left_a_gate_open():
    baseline = {"endpoint": {"url": "http://old/v1", "model": "old"}}
    gates = [{"metric": "number", "beatsBaseline": True}]
    world = World(evaluation={"metrics": ["number"], "baseline": baseline, "require": gates}).run()
    score = {"value": 0.8, "low": 0.7, "high": 0.9, "rows": 50, "undecidedBaselineRows": 20}
    score["gain"] = {"value": 0.4, "low": 0.3, "high": 0.5}
    score["worstCaseGain"] = {"value": 0, "low": -0.1, "high": 0.1}
    world.report(DONE | {"scores": {"number": score}, "evidence": {"rows": 50}}, succeeded=True)
    assert world.settle() == ("Failed", "GateInconclusive")
    world.policy(retryToken="1")
    assert world.settle()[0] == "Starting"


def test_a_gate_that_was_raised_during_the_run_is_not_lowered_onto_outdated_scores():
    def gate(bar):
        required = [{"metric": "own", "atLeast": bar}]
        return {"custom": [{"name": "own", "uri": "s3://b/a.py"}], "require": required}

    def done(value):
        scores = {"own": {"value": value, "low": 0, "high": 1, "rows": 50}}
        return DONE | {"scores": scores, "evidence": {"rows": 50}}

    world = World(evaluation=gate(0.5)).run()
    world.sections["evaluation"] = gate(0.9)
    world.report(done(0.8), succeeded=True)
    assert world.settle() == ("Failed", "GateFailed")
    world.sections["evaluation"] = gate(0.7)
    assert world.settle() == ("Failed", "GateFailed")
    world.policy(retryToken="1")
    assert world.settle()[0] == "Starting"
    world.kuberay_says("Running")
    world.report(done(0.75), succeeded=True)
    assert world.settle() == ("Succeeded", "Succeeded")
    assert (world.status.scores["own"].value, world.status.verdict.outcome) == (0.75, "Passed")


def test_a_job_that_was_refused_before_training_does_not_succeed_without_it():
    world = _rejected({}, {"progress": {"stage": "PreparingData"}}, "GateInconclusive")
    assert world.settle()[0] == "Starting"


@pytest.mark.parametrize(
    "replaceable",
    [
        {"baseline": {"uri": "s3://models/old"}},
        {"baseline": {"name": "acme/old"}},
        {"custom": [{"name": "a", "uri": "s3://b/a.py"}]},
    ],
)
def test_a_driver_decides_again_where_a_scorer_or_the_baseline_may_have_changed(replaceable):
    scores = {"number": {"value": 0.8, "low": 0.7, "high": 0.9, "rows": 50}}
    gates = {"require": [{"metric": "number", "atLeast": 0.5}]}
    world = _rejected(
        replaceable | gates, DONE | {"scores": scores, "evidence": {"rows": 50}}, "GateFailed"
    )
    assert world.settle()[0] == "Starting"
    assert (len(world.launches), world.launches[-1].pins.only_publish) == (2, None)


def test_what_is_left_to_publish_takes_an_attempt_without_workers():
    def gate(bar):
        return {"metrics": ["number"], "require": [{"metric": "number", "atLeast": bar}]}

    def fail(reason, stage, **results):
        failure = {"reason": reason, "message": "No.", "retry": "Never"}
        world.report(results | {"progress": {"stage": stage}}, failure=failure)
        assert world.settle() == world.settle(9999) == ("Failed", reason)

    def retry():
        world.policy(retryToken=str(len(world.launches)))
        assert world.settle()[0] == "Starting"
        world.kuberay_says("Running")
        return world.launches[-1].pins.only_publish

    world = World(evaluation=gate(0.9), publish={"uri": "s3://models/v1"}).run()
    fail("PublishFailed", "Checking")
    assert retry() is None
    done = DONE | {"scores": {"number": {"value": 0.8, "low": 0.7, "high": 0.9, "rows": 50}}}
    done |= {"evidence": {"rows": 50}}
    fail("GateFailed", "Done", **done)
    world.sections["evaluation"] = gate(0.8)
    assert retry() is True
    fail("PublishFailed", "Publishing", **done)
    assert retry() is True
    fail("RunDamaged", "Checking")
    assert retry() is None
    world.report(done | {"published": {"uri": "s3://models/v1"}}, succeeded=True)
    assert (world.settle()[0], world.status.published.uri) == ("Succeeded", "s3://models/v1")


@pytest.mark.parametrize("answer", [{"published": {"uri": "s3://models/v1"}}, {}])
def test_a_target_that_is_added_during_the_run_gets_one_more_attempt(answer):
    world = World().run()
    world.sections["publish"] = {"uri": "s3://models/v1"}
    world.report(DONE, succeeded=True)
    assert world.settle(120)[0] == "Starting"
    assert [each.pins.only_publish for each in world.launches] == [None, True]
    world.kuberay_says("Running")
    world.report(DONE | answer, succeeded=True)
    assert world.settle()[0] == "Succeeded"
    assert world.status.to_json().get("published") == answer.get("published")


def test_crashes_back_off_until_the_limit():
    world = World(runPolicy={"backoffLimit": 2})
    for delay in (10, 20):
        world.run().crash()
        assert world.settle() == ("Pending", "Crashed")
        assert world.decision.wake_at == world.now + timedelta(seconds=delay)
        assert world.settle(delay - 1)[0] == "Pending"
        assert world.settle(1)[0] == "Starting"
    world.run().crash()
    assert world.settle() == ("Failed", "Crashed")
    assert "Boom." in world.status.message


def test_a_new_checkpoint_renews_the_retries():
    world = World(runPolicy={"backoffLimit": 1})
    for step in (10, 20, 30):
        world.run(checkpointUri=f"s3://run/{step}").crash()
        assert world.settle()[0] == "Pending"
        world.settle(10)
    world.run(checkpointUri="s3://run/30").crash()
    assert world.settle()[0] == "Failed"


def test_an_eviction_is_free_and_the_next_attempt_waits_for_the_pods():
    world = World(runPolicy={"backoffLimit": 0}).run(checkpointUri="s3://run/10")
    world.delete(pod := world.pod())
    world.crash()  # all that the driver sees
    assert world.settle() == ("Pending", "Evicted")
    assert world.ray_jobs == []
    world.remove(pod)
    assert world.settle()[0] == "Starting"
    assert (world.status.attempt, world.status.checkpoint_uri) == (2, "s3://run/10")


def test_a_head_that_went_while_the_operator_was_away_is_missed():
    world = World(runPolicy={"backoffLimit": 0}).run()
    world.pod("worker")
    del world.objects["Pod", "head"]
    assert world.settle() == ("Pending", "Evicted")
    assert world.ray_jobs == []


def test_a_pod_that_never_terminates_is_named():
    world = World().run()
    world.delete(pod := world.pod("on-a-dead-node"))
    world.settle()
    waited = (world.decision.wake_at - world.now).total_seconds()
    assert world.settle(waited) == ("Pending", "PodStuck")
    assert "on-a-dead-node" in world.status.message
    world.remove(pod)
    assert world.settle()[0] == "Starting"


def test_progress_holds_while_the_next_attempt_loads():
    world = World().run()
    world.crash("Free")
    world.settle()
    world.kuberay_says("Running")
    world.report({"progress": {"stage": "LoadingModel"}})
    assert world.settle() == ("Running", "LoadingModel")
    assert world.status.progress.percent == 50


def test_an_oom_kill_is_named_with_its_limit_even_after_the_pod_is_gone():
    world = World().run()
    world.remove(world.dead_pod("OOMKilled"))
    world.crash()
    assert world.settle() == ("Failed", "OutOfMemory")
    assert "8Gi" in world.status.message


def test_a_driver_that_ray_killed_for_memory_is_not_retried():
    world = World().run()
    world.kuberay_says(
        "Failed", message="1 worker(s) were killed due to the node running low on memory"
    )
    assert world.settle() == ("Failed", "OutOfMemory")


def test_a_disk_eviction_is_terminal():
    world = World().run()
    cause = "Pod ephemeral local storage usage exceeds the total limit of containers 1Gi."
    world.pod(phase="Failed", reason="Evicted", message=cause)
    assert world.settle() == ("Failed", "OutOfDisk")


def test_a_pod_that_kuberay_deletes_after_its_death_was_not_evicted():
    world = World(runPolicy={"backoffLimit": 0}).run()
    world.delete(world.dead_pod("Error"), grace=0)
    assert world.settle() == ("Failed", "PodCrashed")


def test_pods_that_go_with_a_failed_ray_job_were_not_evicted():
    world = World(runPolicy={"backoffLimit": 0}).run()
    world.kuberay_says("Failed", reason="AppFailed", message="No module named x")
    world.delete(world.pod())
    assert world.settle() == ("Failed", "DriverCrashed")
    assert "No module named x" in world.status.message


def test_a_deleted_ray_job_counts_as_a_crash():
    world = World(runPolicy={"backoffLimit": 0}).run()
    del world.objects["RayJob", world.ray_jobs[0]]
    assert world.settle() == ("Failed", "RayJobDeleted")


def test_suspension_frees_the_pods_and_stops_the_clock():
    world = World(runPolicy={"activeDeadlineSeconds": 100, "backoffLimit": 0}).run()
    world.policy(suspend=True)
    assert world.settle(60)[0] == "Suspended"
    assert world.ray_jobs == []
    world.policy(suspend=False)
    world.settle(9999)
    assert world.run().settle(39)[0] == "Running"
    assert world.settle(1) == ("Failed", "DeadlineExceeded")
    assert world.ray_jobs == []


def test_a_job_created_suspended_launches_nothing():
    world = World(runPolicy={"suspend": True})
    assert (world.settle()[0], world.launches) == ("Suspended", [])


def test_time_in_a_queue_is_not_time_starting():
    world = World(runPolicy={"startDeadlineSeconds": 60})
    world.settle()
    world.kuberay_says("Suspended")
    assert world.settle() == world.settle(9999) == ("Queued", "Queued")
    world.kuberay_says("Initializing")
    assert world.settle() == world.settle(59) == ("Starting", "StartingPods")
    assert world.settle(1) == ("Failed", "StartDeadlineExceeded")


UNSCHEDULED = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}


def waiting(**state):
    return {"containerStatuses": [{"name": "ray", "state": {"waiting": state}}]}


@pytest.mark.parametrize(
    ("status", "reason", "words"),
    [
        ({"conditions": [UNSCHEDULED | {"message": "0/3 nodes"}]}, "Unschedulable", "0/3 nodes"),
        (waiting(reason="ImagePullBackOff"), "ImagePullFailed", "trainer:typo"),
        (
            waiting(reason="CreateContainerConfigError", message="no hf"),
            "ContainerRefused",
            "no hf",
        ),
    ],
)
def test_an_obstacle_is_named_also_after_the_deadline(status, reason, words):
    world = World()
    world.settle()
    world.kuberay_says("Initializing")
    world.pod(phase="Pending", **status)
    assert world.settle() == ("Starting", reason)
    assert world.settle(1800) == ("Failed", "StartDeadlineExceeded")
    assert words in world.status.message
    assert world.ray_jobs == []


def test_pods_refused_at_admission_are_named():
    world = World()
    world.settle()
    refused = {"type": "ReplicaFailure", "status": "True", "message": "exceeded quota"}
    world.add("RayCluster", "cluster", status={"conditions": [refused]})
    assert world.settle() == ("Starting", "PodsRefused")
    assert "exceeded quota" in world.status.message


@pytest.mark.parametrize(("retry", "phase"), [(Retry.FREE, "Pending"), (Retry.NEVER, "Failed")])
def test_a_refused_launch_is_shown(retry, phase):
    world = World()
    world.step()
    refused = replace(world.observed(), refusal=Failure(reason="No", message="No.", retry=retry))
    decision = decide(refused, world.settings, world.now)
    assert (decision.status.phase, decision.status.reason) == (phase, "No")
    assert (decision.wake_at is not None) is (phase == "Pending")


def test_an_ended_ray_job_is_kept_for_its_log_unless_it_holds_pods():
    world = World().run()
    world.report(DONE, succeeded=True)
    world.settle()
    world.kuberay_says("Complete")
    world.settle(9999)
    assert len(world.ray_jobs) == 1
    world.pod()
    world.step()
    assert [type(action) for action in world.decision.actions] == [Delete]


def test_a_driver_that_hangs_after_its_last_report_loses_its_cluster():
    world = World().run()
    world.report(DONE, succeeded=True)
    world.settle()
    assert len(world.ray_jobs) == 1
    world.settle((world.decision.wake_at - world.now).total_seconds())
    assert world.ray_jobs == []


def test_a_chart_upgrade_does_not_move_a_run():
    world = World(output=None)
    world.settings = Settings(output_uri="s3://old", cpu_image="old")
    world.run().crash("Free")
    world.settings = Settings(output_uri="s3://new", cpu_image="new")
    world.settle()
    assert [(each.pins.output_uri, each.pins.cpu_image) for each in world.launches] == [
        ("s3://old", "old")
    ] * 2


def _upgrade(world):
    """As if the run had been pinned by an earlier release of the operator."""
    world.status = world.status.noting(pins=world.status.notes.pins.replace(release=None))


def test_an_attempt_outlives_an_upgrade_and_the_next_takes_the_new_image():
    world = World(output=None)
    world.settings = Settings(output_uri="s3://old", cpu_image="old")
    _upgrade(world.run())
    world.settings = Settings(output_uri="s3://new", cpu_image="new")
    world.report(TRAINING, release=None)
    assert world.settle()[0] == "Running"
    world.crash("Free")
    world.settle()
    pins = world.launches[1].pins
    assert (pins.output_uri, pins.cpu_image, pins.release) == ("s3://old", "new", RELEASE)


def test_scores_without_evidence_pass_no_gate():
    gates = {"metrics": ["number"], "require": [{"metric": "number", "atLeast": 0.5}]}
    _upgrade(world := World(evaluation=gates).run())
    scores = {"number": {"value": 0.8, "low": 0.7, "high": 0.9, "rows": 50}}
    world.report(DONE | {"scores": scores}, succeeded=True, release=None)
    assert world.settle() == ("Failed", "GateInconclusive")
    assert "no record of its rows" in world.status.message


@pytest.mark.parametrize(("release", "named"), [(None, "an earlier release"), ("9.9.9", "9.9.9")])
def test_a_trainer_image_of_another_release_fails_the_job_until_it_is_replaced(release, named):
    world = World().run()
    world.report(DONE, succeeded=True, release=release)
    assert world.settle() == world.settle(9999) == ("Failed", "ImageMismatch")
    assert f"is of {named}, and the operator of {RELEASE}." in world.status.message
    assert (world.status.model_uri, len(world.launches)) == (None, 1)
    world.policy(retryToken="1")
    assert world.settle()[0] == "Starting"
    world.report(DONE, succeeded=True)
    assert world.settle()[0] == "Succeeded"


def test_an_image_that_is_corrected_in_the_chart_reaches_a_run_that_has_a_checkpoint():
    world = World(output=None)
    world.settings = Settings(output_uri="s3://old", cpu_image="earlier")
    _upgrade(world.run())
    world.crash("Free", checkpointUri="s3://old/checkpoints/step-5")
    world.settle()
    world.report(TRAINING, release=None)  # the chart has kept the tag of the earlier release
    assert world.settle() == ("Failed", "ImageMismatch")
    world.settings = Settings(output_uri="s3://new", cpu_image="cpu", cuda_image="cuda")
    world.policy(retryToken="1")
    assert world.settle()[0] == "Starting"
    pins = world.launches[-1].pins
    assert (pins.output_uri, pins.cpu_image, pins.cuda_image) == ("s3://old", "cpu", "cuda")


def test_a_job_with_no_output_says_so_and_can_be_fixed():
    world = World(output=None)
    assert world.settle() == ("Failed", "OutputMissing")
    world.settings = Settings(output_uri="s3://models")
    world.policy(retryToken="1")
    assert world.settle()[0] == "Starting"


def test_a_ray_job_with_our_labels_but_another_owner_is_left_alone():
    world = World(runPolicy={"suspend": True})
    world.add("RayJob", "theirs", spec={})["metadata"]["ownerReferences"] = []
    world.settle()
    assert world.ray_jobs == ["theirs"]


def preempt(world):
    """What Kueue and KubeRay do, and the last word of the driver whose pod they take."""
    world.ray_job["spec"]["suspend"] = True
    world.delete(head := world.objects["Pod", "head"])
    world.report(
        {}, failure={"reason": "Evicted", "message": "", "retry": "Free"}, cluster="cluster-1"
    )
    return head


def admit_again(world):
    world.ray_job["spec"]["suspend"] = False
    world.kuberay_says("Running", rayClusterName="second")


def test_a_preempted_job_keeps_its_place_in_the_queue_and_its_clock_stands():
    world = World(runPolicy={"queue": "gpus", "backoffLimit": 0, "activeDeadlineSeconds": 60}).run()
    head = preempt(world)
    assert world.settle() == world.settle(9999) == ("Queued", "Preempted")
    world.remove(head)
    admit_again(world)
    assert world.settle() == ("Starting", "StartingDriver")
    world.report(TRAINING, cluster="second")
    assert world.settle() == ("Running", "Training")
    assert len(world.launches) == 1


def test_a_preemption_that_the_operator_slept_through_ends_no_attempt():
    world = World(runPolicy={"backoffLimit": 0}).run()
    world.remove(preempt(world))
    admit_again(world)
    world.settle()
    assert len(world.launches) == len(world.ray_jobs) == 1


def test_a_pod_that_waits_long_for_its_volumes_names_them():
    world = World()
    world.settle()
    world.kuberay_says("Initializing")
    since = world.now.isoformat()
    no_sandbox = {
        "type": "PodReadyToStartContainers",
        "status": "False",
        "lastTransitionTime": since,
    }
    world.pod(phase="Pending", conditions=[no_sandbox])["spec"]["volumes"] = [
        {"name": "tunewright-run", "configMap": {"name": "ours"}},
        {"name": "certificates", "secret": {"secretName": "company-ca"}},
    ]
    assert world.settle() == ("Starting", "StartingPods")
    waited = (world.decision.wake_at - world.now).total_seconds()
    assert waited < 60
    assert world.settle(waited) == ("Starting", "VolumesNotReady")
    assert "It mounts Secret company-ca;" in world.status.message


@pytest.mark.parametrize(
    ("pod", "phase"),
    [
        ({}, "Starting"),
        (
            {"image": "registry.example.com/ml/trainer:1", "serviceAccountName": "train-a"},
            "Starting",
        ),
        ({"serviceAccountName": "ours"}, "Starting"),
        ({"image": "registry.example.com.evil.test/ml/trainer:1"}, "Failed"),
        ({"serviceAccountName": "theirs"}, "Failed"),
        ({"serviceAccountName": "default"}, "Failed"),
    ],
)
def test_the_allow_lists_decide_what_a_job_may_name(pod, phase):
    world = World(pod=pod)
    accounts = ["train-*", "default/ours", "other/theirs"]
    allowed = {"images": ["registry.example.com/ml/*"], "serviceAccounts": accounts}
    world.settings = Settings(allowed=allowed)
    assert (world.settle()[0], len(world.launches)) == (phase, phase == "Starting")


@pytest.mark.parametrize(
    ("url", "phase"),
    [
        ("https://API.example.com/v1", "Starting"),
        ("http://gateway:8000/team/v1", "Starting"),
        ("http://api.example.com/v1", "Failed"),
        ("https://other.org/.example.com", "Failed"),
        ("https://api.example.com.other.org/v1", "Failed"),
        ("http://gateway:8000/team/../others/v1", "Failed"),
    ],
)
def test_the_allow_list_of_endpoints_holds_each_part_of_a_url(url, phase):
    baseline = {"endpoint": {"url": url, "model": "old"}}
    world = World(evaluation={"metrics": ["exactMatch"], "baseline": baseline})
    allowed = {"endpoints": ["https://*.example.com", "http://gateway:8000/team/*"]}
    world.settings = Settings(allowed=allowed)
    assert (world.settle()[0], len(world.launches)) == (phase, phase == "Starting")


@pytest.mark.parametrize(
    ("hosts", "phase"),
    [
        (["CDN.example.com", "*.scans.example.com"], "Starting"),
        (["cdn.example.com", "other.org"], "Failed"),
        (["*.com"], "Failed"),
        (["cdn.example.com:8443"], "Failed"),
    ],
)
def test_the_allow_list_of_image_hosts_holds_each_of_a_jobs(hosts, phase):
    world = World(data={"train": {"uri": "s3://rows/a.csv"}, "images": {"allowHosts": hosts}})
    world.settings = Settings(allowed={"imageHosts": ["*.example.com"]})
    assert (world.settle()[0], len(world.launches)) == (phase, phase == "Starting")


def test_an_edit_does_not_get_past_an_allow_list_and_a_new_list_stops_no_attempt():
    world = World(pod={"image": "mine"}).run()
    world.settings = Settings(allowed={"images": []})
    assert world.settle() == ("Running", "Training")

    world = World()
    world.settings = Settings(allowed={"images": []})
    world.step()
    world.sections["pod"] = {"image": "mine"}
    assert (world.settle(), world.launches) == (("Failed", "NotAllowed"), [])
    del world.sections["pod"]
    world.policy(retryToken="1")
    assert world.settle()[0] == "Starting"
