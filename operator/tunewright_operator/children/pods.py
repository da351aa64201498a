"""The pod templates of an attempt. All pass restricted Pod Security."""

from dataclasses import dataclass

from tunewright_api.base import Json
from tunewright_api.resource import Resource
from tunewright_api.run import Run
from tunewright_operator.children import names, volumes
from tunewright_operator.settings import Settings

GPU = "nvidia.com/gpu"
DASHBOARD_PORT = 8265
_AGENT_PORT = 52365

_COORDINATOR = {"requests": {"cpu": "500m", "memory": "4Gi"}, "limits": {"memory": "4Gi"}}
_SUBMITTER = {"requests": {"cpu": "100m", "memory": "256Mi"}, "limits": {"memory": "1Gi"}}
_ENV = {
    "HOME": "/tmp",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_worker_niceness": "0",
    # A job that is told to stop saves its step. KubeRay stops the driver of a RayJob that is
    # deleted, and by default Ray kills it after 3 seconds, while workers ask for news every 5.
    "RAY_JOB_STOP_WAIT_TIME_S": "30",
    "RAY_TRAIN_PREEMPTION_POLL_INTERVAL_S": "1",
}
_OFFLINE = ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE")


@dataclass(frozen=True)
class Pods:
    owner: Resource
    run: Run
    settings: Settings
    image: str
    token_auth: bool

    def head(self) -> Json:
        """Runs the driver. In a job of one worker it is that worker too."""
        document = volumes.run_document(names.run_config_map(self.owner))
        template = self._ray_node(document)
        spec = template["spec"]
        spec["containers"][0]["volumeMounts"].append(volumes.no_cloud_probe(document))
        spec["automountServiceAccountToken"] = True
        spec["containers"][0]["readinessProbe"] = _probe(DASHBOARD_PORT, "/api/gcs_healthz", 10)
        if self.run.spec.compute.workers == 1:
            return self._on_job_hardware(template)
        spec["containers"][0]["resources"] = _COORDINATOR
        return template

    def worker(self) -> Json:
        return self._on_job_hardware(self._ray_node())

    def submitter(self) -> Json:
        """Only talks to the head, so it gets no credentials and no volumes."""
        template = self._template("submitter", [], [])
        template["spec"]["containers"][0]["resources"] = _SUBMITTER
        return template

    def _on_job_hardware(self, template: Json) -> Json:
        compute, spec = self.run.spec.compute, template["spec"]
        amounts = {"cpu": compute.worker_cpu, "memory": compute.worker_memory}
        selector = dict(compute.node_selector)
        tolerations = [toleration.to_json() for toleration in compute.tolerations]
        if compute.ephemeral_storage:
            amounts["ephemeral-storage"] = compute.ephemeral_storage
        if compute.gpus_per_worker:
            amounts[GPU] = str(compute.gpus_per_worker)
            tolerations.append({"key": GPU, "operator": "Exists", "effect": "NoSchedule"})
        if compute.gpu_type:
            selector[self.settings.gpu_label] = compute.gpu_type
        spec["containers"][0]["resources"] = {"requests": amounts, "limits": amounts}
        spec.update(nodeSelector=selector, tolerations=tolerations)
        return template

    def _ray_node(self, *extra: volumes.Mounted) -> Json:
        pod = self.run.spec.pod
        mounted = [*extra, *volumes.named_by_uris(self.run)]
        template = self._template("ray", mounted, self._job_env())
        template["spec"]["volumes"] += [volume.to_json() for volume in pod.volumes]
        container = template["spec"]["containers"][0]
        container["volumeMounts"] += [mount.to_json() for mount in pod.volume_mounts]
        if cache := self.settings.model_cache:
            added, mount = volumes.model_cache(cache, template["spec"]["volumes"])
            template["spec"]["volumes"] += added
            container["volumeMounts"].append(mount)
        container["envFrom"] = [*self.settings.env_from, *pod.env_from]  # the last wins
        # KubeRay's own probes need wget, and let a hung node live for ten minutes.
        container["readinessProbe"] = _probe(_AGENT_PORT, "/api/healthz", 10)
        container["livenessProbe"] = _probe(_AGENT_PORT, "/api/healthz", 60) | {
            "initialDelaySeconds": 60
        }
        return template

    def _job_env(self) -> list[Json]:
        """The job's variables come last, since one may refer to those before it."""
        settings, own = self.settings, self.run.spec.pod.env
        implied = dict.fromkeys(_OFFLINE if settings.offline else (), "1")
        if settings.model_cache:
            implied["HF_HUB_CACHE"] = str(volumes.MODEL_CACHE)
        shared = _overridden(_variables(implied), [each.to_json() for each in settings.env])
        return _overridden(shared, [each.to_json() for each in own])

    def _template(self, name: str, mounted: list[volumes.Mounted], env: list[Json]) -> Json:
        pod = self.run.spec.pod
        pull_secrets = dict.fromkeys([*pod.image_pull_secrets, *self.settings.image_pull_secrets])
        if all(mount.mount_path != "/tmp" for mount in pod.volume_mounts) or name == "submitter":
            mounted = [volumes.scratch(), *mounted]
        container = {
            "name": name,
            "image": self.image,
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
                "serviceAccountName": names.service_account(self.owner),
                "automountServiceAccountToken": False,
                "enableServiceLinks": False,
                "imagePullSecrets": [secret.to_json() for secret in pull_secrets],
                "securityContext": {
                    "runAsNonRoot": True,
                    "fsGroup": 1000,
                    "fsGroupChangePolicy": "OnRootMismatch",
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
                "containers": [container],
                "volumes": [each.volume for each in mounted],
            },
        }

    def _env(self, given: list[Json]) -> list[Json]:
        ours = _ENV if self.token_auth else _ENV | {"RAY_AUTH_MODE": "disabled"}
        return _overridden(_variables(ours), given)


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
