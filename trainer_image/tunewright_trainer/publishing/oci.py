"""`publish.oci`: an image that holds only the model. Its tag is set last, in one request."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tunewright_api.base import Json
from tunewright_api.spec.publish import OciTarget
from tunewright_trainer.publishing.layers import layers_of
from tunewright_trainer.publishing.registry import INDEX, MANIFEST, Repository
from tunewright_trainer.publishing.target import ConflictError, Origin
from tunewright_trainer.storage.location import Location

_CONFIG = "application/vnd.oci.image.config.v1+json"
_LAYER = "application/vnd.oci.image.layer.v1.tar"
_RUN, _KEY = "dev.tunewright.run", "dev.tunewright.key"
_PLATFORMS = [{"os": "linux", "architecture": each} for each in ("amd64", "arm64")]
"""A node pulls only an image of its own architecture. These share their layers."""


@dataclass(frozen=True)
class ImageTarget:
    """A tag in a registry."""

    settings: OciTarget
    login: Path | None
    origin: Origin

    @property
    def name(self) -> str:
        return self.settings.ref

    @property
    def access(self) -> str:
        return (
            "Check that the login may push there: publish.oci.secretName on a cluster, and `docker "
            "login` for a local run. A registry on plain HTTP needs publish.oci.insecure."
        )

    def check(self) -> None:
        if not self._published():
            self._repository.ensure_writable()

    def publish(self, export: Location) -> str:
        if found := self._published():
            return found
        repository, layers = self._repository, layers_of(export)
        for layer in layers:
            repository.push_blob(layer.digest, layer)
        listed = [
            {"mediaType": _LAYER, "digest": each.digest, "size": len(each)} for each in layers
        ]
        images = [self._push_image(listed, platform) for platform in _PLATFORMS]
        index = self._document(INDEX, manifests=images)
        self._published()  # another job may have taken the tag meanwhile
        repository.push_manifest(repository.tag, INDEX, index)
        return f"{repository.name}@{_digest(index)}"

    def _push_image(self, layers: list[Json], platform: dict[str, str]) -> Json:
        files = {"type": "layers", "diff_ids": [layer["digest"] for layer in layers]}
        config = json.dumps({**platform, "config": {}, "rootfs": files}).encode()
        self._repository.push_blob(_digest(config), config)
        manifest = self._document(MANIFEST, config=_descriptor(_CONFIG, config), layers=layers)
        self._repository.push_manifest(_digest(manifest), MANIFEST, manifest)
        return _descriptor(MANIFEST, manifest) | {"platform": platform}

    def _document(self, media_type: str, **fields: object) -> bytes:
        annotations = {_RUN: self.origin.name, _KEY: self.origin.key}
        whole = {"schemaVersion": 2, "mediaType": media_type, **fields, "annotations": annotations}
        return json.dumps(whole).encode()

    def _published(self) -> str | None:
        """None while the tag is free."""
        if (found := self._repository.manifest(self._repository.tag)) is None:
            return None
        annotations = json.loads(found).get("annotations") or {}
        if annotations.get(_KEY) != self.origin.key:
            run = annotations.get(_RUN)
            what = self.origin.other_model(run) if run else "another image"
            raise ConflictError(f"That tag holds {what}. Choose another in publish.oci.ref.")
        return f"{self._repository.name}@{_digest(found)}"

    @cached_property
    def _repository(self) -> Repository:
        if self.login and not self.login.is_file():
            raise LookupError(
                f"The namespace has no Secret {self.settings.secret_name} with the key "
                ".dockerconfigjson; make it with `kubectl create secret docker-registry`"
            )
        return Repository(self.settings.ref, self.login, insecure=self.settings.insecure)


def tag_image(image: str, login: Path | None, insecure: bool, tag: str) -> None:
    """`image` is a repository and a digest. One request moves the tag."""
    name, _, digest = image.partition("@")
    repository = Repository(f"{name}:{tag}", login, insecure=insecure)
    if (index := repository.manifest(digest)) is None:
        raise ConflictError(f"It no longer has the image {digest}.")
    if repository.manifest(tag) != index:
        repository.push_manifest(tag, INDEX, index)


def _digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def _descriptor(media_type: str, content: bytes) -> Json:
    return {"mediaType": media_type, "digest": _digest(content), "size": len(content)}
