"""What the platform team chose when it installed the chart."""

from importlib.metadata import version
from typing import Literal

from tunewright_api.base import Section
from tunewright_api.uris import FolderUri

_IMAGE = f"tunewright-trainer:{version('tunewright')}"


class Settings(Section):
    cpu_image: str = f"{_IMAGE}-cpu"
    cuda_image: str = f"{_IMAGE}-cuda"
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] = "IfNotPresent"
    output_uri: FolderUri | None = None
    gpu_label: str = "nvidia.com/gpu.product"
    ray_auth: Literal["auto", "token", "disabled"] = "auto"
    kuberay_namespace: str | None = None
