"""The pod templates of an attempt. Unpatched, all pass restricted Pod Security."""

from dataclasses import dataclass
from functools import cached_property

from tunewright_api.base import Json
from tunewright_api.resource import Resource
from tunewright_api.run import DEFAULT_GRACE_PERIOD, GRACE_PERIOD_VARIABLE, Run
from tunewright_api.spec.pod import Role
from tunewright_api.status import Pins
from tunewright_operator.children import names, volumes
from tunewright_operator.children.patches import Patches, PodSpec
from tunewright_operator.settings import Settings

GPU = "nvidia.com/gpu"
DASHBOARD_PORT = 8265
_AGENT_PORT = 52365
_ARCHITECTURE = "kubernetes.io/arch"

# A quota on limits refuses a pod that lacks one.
_COORDINATOR = {
    "requests": {"cpu": "500m", "memory": "4Gi"},
    "limits": {"cpu": "2", "memory": "4Gi"},
}
_SUBMITTER = {
    "requests": {"cpu": "100m", "memory": "256Mi"},
    "limits": {"cpu": "1", "memory": "1Gi"},
}
_ENV = {
    "HOME": "/tmp",
    "USER": "tunewright",  # Ray and torch need a name, also for a user id that OpenShift picks
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_worker_niceness": "0",
    "RAY_TRAIN_PREEMPTION_POLL_INTERVAL_S": "1",
}
# A job that is told to stop saves its step. By default Ray would kill the driver of a deleted
# RayJob after 3 seconds, and the processes of a deleted pod after 30.
_GRACE_PERIODS = (
    "RAY_JOB_STOP_WAIT_TIME_S",
    "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S",
    GRACE_PERIOD_VARIABLE,
)
_GRACE_FIELD = "terminationGracePeriodSeconds"
_OFFLINE = ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE")
_NO_SCALE_DOWN = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}
_OWN_GROUP = {"fsGroup": 1000, "fsGroupChangePolicy": "OnRootMismatch"}


@dataclass(frozen=True)
class Pods:
    owner: Resource
    run: Run
    pins: Pins
    settings: Settings
    token_auth: bool

    @cached_property
    def templates(self) -> dict[Role, Json]:
        """Of the pods that the job has, patched. Raises `PatchError`.

        In a job of one worker, the head is that worker.
        """
        patched = self._patches.applied
        alone = self.run.spec.compute.workers == 1
        if self.run.only_publish:
            head = _with_resources(self._head(DEFAULT_GRACE_PERIOD), _COORDINATOR)
            found: dict[Role, Json] = {"head": patched(head, "worker" if alone else "head")}
        else:
            found = self._ray_nodes(alone=alone)
        if self.settings.submission_mode == "K8sJobMode":
            found["submitter"] = patched(self._submitter(), "submitter")
        return found

    def _ray_nodes(self, *, alone: bool) -> dict[Role, Json]:
        patched = self._patches.applied
        worker = self._head if alone else self._worker
        # The variables that tell of the grace period are ours to set, and the period is a patch's.
        draft = patched(self._on_job_hardware(worker(DEFAULT_GRACE_PERIOD)), "worker")
        given = PodSpec.model_validate(draft["spec"]).termination_grace_period_seconds
        grace = DEFAULT_GRACE_PERIOD if given is None else given
        found: dict[Role, Json] = {
            "head" if alone else "worker": patched(self._on_job_hardware(worker(grace)), "worker")
        }
        if not alone:
            found["head"] = patched(_with_resources(self._head(grace), _COORDINATOR), "head")
            spec = found["head"]["spec"]
            spec[_GRACE_FIELD] = max(grace, spec.get(_GRACE_FIELD, 0))
        return found

    @property
    def _patches(self) -> Patches:
        return Patches(self.settings.pod_patches, self.run.spec.pod.patches)

    def _head(self, grace: int) -> Json:
        """Runs the driver, so it must live for as long as the workers take to save."""
        document = volumes.run_document(names.run_config_map(self.owner))
        template = self._ray_node(grace, [document, *volumes.of_the_driver(self.run)])
        spec = template["spec"]
        spec["containers"][0]["volumeMounts"].append(volumes.no_cloud_probe(document))
        spec["automountServiceAccountToken"] = True
        spec["containers"][0]["readinessProbe"] = _probe(DASHBOARD_PORT, "/api/gcs_healthz", 10)
        return template

    def _worker(self, grace: int) -> Json:
        return self._ray_node(grace, volumes.named_by_uris(self.run))

    def _submitter(self) -> Json:
        """Only talks to the head, so it gets no credentials, no volumes and the small image."""
        template = self._template("submitter", self.pins.cpu_image, [], [])
        return _with_resources(template, _SUBMITTER)

    def _on_job_hardware(self, template: Json) -> Json:
        compute, spec = self.run.spec.compute, template["spec"]
        amounts = {"cpu": compute.worker_cpu, "memory": compute.worker_memory}
        spec["nodeSelector"] |= compute.node_selector
        if compute.ephemeral_storage:
            amounts["ephemeral-storage"] = compute.ephemeral_storage
        if compute.gpus_per_worker:
            amounts[compute.gpu_resource or GPU] = str(compute.gpus_per_worker)
            spec["tolerations"] += [
                {"key": key, "operator": "Exists", "effect": "NoSchedule"}
                for key in dict.fromkeys([GPU, compute.gpu_resource or GPU])
            ]
        if compute.gpu_type:
            spec["nodeSelector"][self.settings.gpu_label] = compute.gpu_type
        return _with_resources(template, {"requests": amounts, "limits": amounts})

    def _ray_node(self, grace: int, mounted: list[volumes.Mounted]) -> Json:
        pod, pins = self.run.spec.pod, self.pins
        needs_cuda = self.run.spec.compute.gpus_per_worker and not self.run.only_publish
        image = pins.cuda_image if needs_cuda else pins.cpu_image
        env = self._job_env(grace)
        template = self._template("ray", image + self.run.spec.image_suffix, mounted, env)
        template["metadata"]["annotations"] = _NO_SCALE_DOWN | pod.annotations
        template["spec"][_GRACE_FIELD] = grace
        template["spec"]["volumes"] += [volume.to_json() for volume in pod.volumes]
        container = template["spec"]["containers"][0]
        container["volumeMounts"] += [mount.to_json() for mount in pod.volume_mounts]
        if cache := self.settings.model_cache:
            added, mount = volumes.model_cache(cache, template["spec"]["volumes"])
            template["spec"]["volumes"] += added
            container["volumeMounts"].append(mount)
        has_own_volumes = pod.volumes or self._patches.add_volumes
        if has_own_volumes or volumes.any_writable_claim(template["spec"]["volumes"]):
            template["spec"]["securityContext"] |= _OWN_GROUP  # a new volume belongs to root
        container["envFrom"] = [*self.settings.env_from, *pod.env_from]  # the last wins
        # KubeRay's own probes need wget, and let a hung node live for ten minutes.
        container["readinessProbe"] = _probe(_AGENT_PORT, "/api/healthz", 10)
        container["livenessProbe"] = _probe(_AGENT_PORT, "/api/healthz", 60) | {
            "initialDelaySeconds": 60
        }
        return template

    def _job_env(self, grace: int) -> list[Json]:
        """The job's variables come last, since one may refer to those before it."""
        settings, own = self.settings, self.run.spec.pod.env
        implied = dict.fromkeys(_OFFLINE if settings.offline else (), "1")
        implied |= dict.fromkeys(_GRACE_PERIODS, str(grace))
        if settings.model_cache:
            implied["HF_HUB_CACHE"] = str(volumes.MODEL_CACHE)
        shared = _overridden(_variables(implied), [each.to_json() for each in settings.env])
        return _overridden(shared, [each.to_json() for each in own])

    def _template(
        self, name: str, image: str, mounted: list[volumes.Mounted], env: list[Json]
    ) -> Json:
        pod, compute = self.run.spec.pod, self.run.spec.compute
        architecture = compute.node_selector.get(_ARCHITECTURE, self.settings.architecture)
        account = pod.service_account_name or self.settings.service_account_name
        pull_secrets = dict.fromkeys([*pod.image_pull_secrets, *self.settings.image_pull_secrets])
        if all(mount.mount_path != "/tmp" for mount in pod.volume_mounts) or name == "submitter":
            mounted = [volumes.scratch(), *mounted]
        container = {
            "name": name,
            "image": pod.image or image,
            "imagePullPolicy": self.settings.image_pull_policy,
            "env": self._env(env),
            "volumeMounts": [each.mount for each in mounted],
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
                "readOnlyRootFilesystem": True,
            },
        }
        return {
            "metadata": {
                "labels": {**pod.labels, **names.labels(self.owner, self.run.attempt)},
                "annotations": pod.annotations,
            },
            "spec": {
                # A Ray node that restarts in place has forgotten its job. A new attempt has not.
                "restartPolicy": "Never",
                "serviceAccountName": account or names.stem(self.owner),
                "automountServiceAccountToken": False,
                "enableServiceLinks": False,
                "imagePullSecrets": [secret.to_json() for secret in pull_secrets],
                "securityContext": {
                    "runAsNonRoot": True,
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
                "nodeSelector": {_ARCHITECTURE: architecture} if architecture else {},
                "tolerations": [toleration.to_json() for toleration in compute.tolerations],
                "containers": [container],
                "volumes": [each.volume for each in mounted],
            },
        }

    def _env(self, given: list[Json]) -> list[Json]:
        ours = _ENV if self.token_auth else _ENV | {"RAY_AUTH_MODE": "disabled"}
        return _overridden(_variables(ours), given)


def _with_resources(template: Json, resources: Json) -> Json:
    template["spec"]["containers"][0]["resources"] = resources
    return template


def _variables(values: dict[str, str]) -> list[Json]:
    return [{"name": name, "value": value} for name, value in values.items()]


def _overridden(defaults: list[Json], given: list[Json]) -> list[Json]:
    taken = {variable["name"] for variable in given}
    return [variable for variable in defaults if variable["name"] not in taken] + given


def _probe(port: int, path: str, failures: int) -> Json:
    return {
        "httpGet": {"port": port, "path": path},
        "periodSeconds": 3,
        "timeoutSeconds": 3,
        "failureThreshold": failures,
    }
