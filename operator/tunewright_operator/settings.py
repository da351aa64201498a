"""What the platform team chose when it installed the chart."""

from typing import Literal

from pydantic import PositiveInt

from tunewright_api import RELEASE
from tunewright_api.base import Json, Section
from tunewright_api.spec.pod import EnvVar, ObjectName, PodPatch, SecretName
from tunewright_api.uris import FolderUri

_IMAGE = f"tunewright-trainer:{RELEASE}"


class ModelCache(Section):
    claim_name: ObjectName
    read_only: bool = False


class Allowed(Section):
    """Shell-style patterns for what a job may name."""

    images: list[str] = ["*"]
    service_accounts: list[str] = ["*"]
    endpoints: list[str] = ["*"]
    image_hosts: list[str] = ["*"]


class NetworkPolicy(Section):
    enabled: bool = True
    extra_ingress: list[Json] = []


class Settings(Section):
    cpu_image: str = f"{_IMAGE}-cpu"
    cuda_image: str = f"{_IMAGE}-cuda"
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] = "IfNotPresent"
    image_pull_secrets: list[SecretName] = []
    output_uri: FolderUri | None = None
    env: list[EnvVar] = []
    env_from: list[Json] = []
    service_account_name: ObjectName | None = None
    pod_patches: list[PodPatch] = []
    architecture: str | None = None
    offline: bool = False
    model_cache: ModelCache | None = None
    allowed: Allowed = Allowed()
    gpu_label: str = "nvidia.com/gpu.product"
    ray_auth: Literal["auto", "token", "disabled"] = "auto"
    kuberay_namespace: str | None = None
    network_policy: NetworkPolicy = NetworkPolicy()
    submission_mode: Literal["K8sJobMode", "SidecarMode"] = "K8sJobMode"

    namespaces: list[ObjectName] = []
    """Those to serve. Empty: all."""
    lease_seconds: PositiveInt = 30
    resync_seconds: PositiveInt = 60
    log_format: Literal["json", "text"] = "json"
