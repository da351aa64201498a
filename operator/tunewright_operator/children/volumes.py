"""The volumes of a job's pods, each paired with its mount."""

from typing import NamedTuple

from tunewright_api.base import Json
from tunewright_api.run import NO_CLOUD_PROBE, POD_MOUNTS, REGISTRY_LOGIN, RUN_FILE, Run, digest
from tunewright_api.spec.pod import OUR_VOLUME_PREFIX
from tunewright_api.spec.publish import Publish
from tunewright_api.uris import Uri
from tunewright_operator.settings import ModelCache

MODEL_CACHE = POD_MOUNTS / "model-cache"
SCRATCH, RUN_DOCUMENT = f"{OUR_VOLUME_PREFIX}tmp", f"{OUR_VOLUME_PREFIX}run"
_CLAIM = "persistentVolumeClaim"


class Mounted(NamedTuple):
    volume: Json
    mount: Json


def _mounted(suffix: str, source: Json, path: object, *, read_only: bool) -> Mounted:
    name = OUR_VOLUME_PREFIX + suffix
    if read_only and (claim := source.get(_CLAIM)):  # or fsGroup would change its files' group
        source = {_CLAIM: claim | {"readOnly": True}}
    return Mounted(
        {"name": name, **source}, {"name": name, "mountPath": str(path), "readOnly": read_only}
    )


def scratch() -> Mounted:
    """The root file system is read-only, and `/tmp` is the home directory."""
    return _mounted("tmp", {"emptyDir": {}}, "/tmp", read_only=False)


def run_document(config_map: str) -> Mounted:
    return _mounted("run", {"configMap": {"name": config_map}}, RUN_FILE.parent, read_only=True)


def model_cache(cache: ModelCache, present: list[Json]) -> tuple[list[Json], Json]:
    """The volumes to add, and the mount. A pod that has one claim as two volumes may hang."""
    source = {_CLAIM: {"claimName": cache.claim_name}}
    own = _mounted("model-cache", source, MODEL_CACHE, read_only=cache.read_only)
    for volume in present:
        if (claim := volume.get(_CLAIM, {})).get("claimName") == cache.claim_name:
            if not cache.read_only:
                claim.pop("readOnly", None)
            return [], own.mount | {"name": volume["name"]}
    return [own.volume], own.mount


def any_writable_claim(present: list[Json]) -> bool:
    return any(_CLAIM in volume and not volume[_CLAIM].get("readOnly") for volume in present)


def no_cloud_probe(run_volume: Mounted) -> Json:
    """A second mount of the run document's volume."""
    name = NO_CLOUD_PROBE[0]
    return {**run_volume.mount, "mountPath": f"/tmp/{name}", "subPath": name}


def named_by_uris(run: Run, *also_written: str) -> list[Mounted]:
    """Every claim and ConfigMap that a URI names, once. Those of the input are read-only."""
    written = [Uri.parse(text)._replace(path="") for text in (run.uri, *also_written)]
    inputs = (Uri.parse(text)._replace(path="") for text in run.input_uris())
    return [
        _mounted(digest(uri.scheme, uri.root)[:8], _source(uri), path, read_only=uri not in written)
        for uri in dict.fromkeys([*written, *inputs])
        if (path := uri.mount_point(POD_MOUNTS))
    ]


def of_the_driver(run: Run) -> list[Mounted]:
    """It alone publishes, so no other pod gets that claim or the registry's login."""
    publish = run.spec.publishing or Publish()
    found = named_by_uris(run, *filter(None, [publish.uri]))
    if publish.oci and publish.oci.secret_name:
        items = [{"key": ".dockerconfigjson", "path": REGISTRY_LOGIN.name}]
        secret = {"secretName": publish.oci.secret_name, "items": items, "optional": True}
        folder = POD_MOUNTS / REGISTRY_LOGIN.parent
        found.append(_mounted("registry", {"secret": secret}, folder, read_only=True))
    return found


def _source(uri: Uri) -> Json:
    if uri.scheme == "pvc":
        return {_CLAIM: {"claimName": uri.root}}
    # Without a required ConfigMap a pod hangs and says nothing. This way the driver names it.
    return {"configMap": {"name": uri.root, "optional": True}}
