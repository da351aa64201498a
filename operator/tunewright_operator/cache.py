"""The last known state of our resources and their children, grouped by resource.

It may lag. That is harmless, since every step that cannot be undone is confirmed by a live read.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tunewright_api.base import Json
from tunewright_api.kinds import KINDS
from tunewright_operator.children import names
from tunewright_operator.trimming import trim


class Key(NamedTuple):
    kind: str
    namespace: str
    name: str


def key_of(body: Json) -> Key | None:
    """The resource that an object is, or belongs to."""
    metadata = body["metadata"]
    if body["kind"] in KINDS:
        return Key(body["kind"], metadata["namespace"], metadata["name"])
    labels = metadata.get("labels", {})
    if labels.get(names.KIND_LABEL) in KINDS and names.NAME_LABEL in labels:
        return Key(labels[names.KIND_LABEL], metadata["namespace"], labels[names.NAME_LABEL])
    return None


class Cache:
    def __init__(self) -> None:
        self._objects: dict[Key, dict[tuple[str, str], Json]] = defaultdict(dict)
        self._gone_pods: dict[Key, list[Json]] = defaultdict(list)
        self._followers: dict[Key, set[Key]] = defaultdict(set)

    def owner(self, key: Key) -> Json | None:
        return self._objects.get(key, {}).get((key.kind, key.name))

    def follow(self, key: Key, *, follower: Key) -> Json | None:
        """Reads a resource for another, which is to be woken at its next change."""
        self._followers[key].add(follower)
        return self.owner(key)

    def take_followers(self, key: Key | None) -> set[Key]:
        return self._followers.pop(key, set()) if key else set()

    def children(self, key: Key) -> list[Json]:
        return [body for body in self._objects.get(key, {}).values() if body["kind"] != key.kind]

    def of_kinds(self, *kinds: str) -> Iterator[tuple[Key, Json]]:
        for key, objects in self._objects.items():
            yield from ((key, body) for (kind, _), body in objects.items() if kind in kinds)

    def gone_pods(self, key: Key) -> list[Json]:
        return self._gone_pods.get(key, [])

    def forget_gone_pods(self, key: Key) -> None:
        self._gone_pods.pop(key, None)

    def put(self, body: Json) -> Key | None:
        """Returns the key if this is news."""
        if (key := key_of(body)) is None:
            return None
        known = self._objects[key].get(_slot(body))
        if known and _version(known) >= _version(body):
            return None
        self._objects[key][_slot(body)] = trim(body)
        return key

    def remove(self, body: Json) -> Key | None:
        if (key := key_of(body)) is None:
            return None
        objects = self._objects[key]
        known = objects.get(_slot(body))
        if known and known["metadata"]["uid"] == body["metadata"]["uid"]:
            del objects[_slot(body)]
        if not objects:
            del self._objects[key]
        if body["kind"] == "Pod":
            self._gone_pods[key].append(body)
        return key

    def remove_unlisted(
        self, kind: str, namespace: str | None, items: list[Json], version: int
    ) -> set[Key]:
        """A full list shows the deletions that a broken watch has missed."""
        listed = {item["metadata"]["uid"] for item in items}
        missing = [
            body
            for key, body in self.of_kinds(kind)
            if namespace in (None, key.namespace)
            and body["metadata"]["uid"] not in listed
            and _version(body) <= version
        ]
        return set(filter(None, map(self.remove, missing)))


def _slot(body: Json) -> tuple[str, str]:
    return body["kind"], body["metadata"]["name"]


def _version(body: Json) -> int:
    return int(body["metadata"]["resourceVersion"])
