"""The versions in a `publish.uri`, and moving one of its aliases by hand."""

import getpass
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from tunewright.errors import UsageError
from tunewright.sdk.workdir import locate
from tunewright_api.base import Json
from tunewright_api.spec.publish import Alias
from tunewright_api.uris import Uri
from tunewright_trainer.errors import JobError
from tunewright_trainer.storage.exports import damage_to, ensure_as_in_gguf
from tunewright_trainer.storage.location import Location
from tunewright_trainer.storage.versions import Move, Versions, versioned


def find_version(uri: str, workdir: Path) -> tuple[Versions, int] | None:
    """None unless it is `<uri>@<alias or version>`."""
    locate(uri, workdir)  # which refuses a scheme that is none of ours
    with _reaching(uri):
        found = versioned(uri, workdir, Path())
        return found and (found[0], found[0].find(found[1]))


def list_versions(uri: str, workdir: Path) -> list[Json]:
    """The oldest first, or the one that the URI names."""
    versions, only = find_version(uri, workdir) or (Versions(locate(uri, workdir)), None)
    with _reaching(uri):
        aliases = versions.aliases()
        moves = [(name, each) for name in aliases for each in versions.moves(name).all().values()]
        records = {only: versions.records.read(only)} if only else versions.records.all()
        listed = [
            {
                "version": number,
                "uri": versions.folder(number).uri,
                "aliases": [name for name, named in aliases.items() if named == number],
                **record.to_json(),
                "published": versions.other_targets(number).published.to_json(),
                "moves": [
                    {"alias": name} | each.to_json()
                    for name, each in moves
                    if each.version == number
                ],
            }
            for number, record in records.items()
        ]
    if not listed:
        fix = "Name the publish.uri of a job that has published with publish.alias."
        raise UsageError(f"There are no versions in {versions.root.path}. {fix}")
    return listed


def promote_version(uri: str, alias: str, message: str | None, workdir: Path) -> str:
    """Returns what has happened, in words."""
    from tunewright_trainer.publishing.alias import follow_alias
    from tunewright_trainer.publishing.problems import raise_worst

    try:
        TypeAdapter(Alias).validate_python(alias)
    except ValidationError as invalid:
        raise UsageError(f"--alias: {invalid.errors()[0]['msg']}") from invalid
    if (found := find_version(uri, workdir)) is None:
        raise UsageError(f"Name a version, as in {uri}@3. `tunewright versions {uri}` lists them.")
    (versions, number), user = found, None
    with suppress(KeyError, OSError):  # a container's user may have no name
        user = getpass.getuser()
    with _reaching(uri):
        folder = versions.folder(number)
        if damage := damage_to(folder, hashing=False) or _missing_base(folder, workdir):
            fix = "Restore it, or promote another."
            raise JobError("RunDamaged", f"Version {number} is not whole: {damage}. {fix}")
        ensure_as_in_gguf(folder, f"version {number}")
        versions.ensure_conditional()
        asked = Move(version=number, user=user, message=message)
        move = versions.move(alias, asked, only_from_previous=False)
        problems = follow_alias(versions, alias)
        own = versions.other_targets(number).published.to_json()
        before = versions.other_targets(move.previous or number).published.to_json()
    said = f"{alias} names version {number} of {versions.root.uri}"
    raise_worst(problems, f"{said}. After the fix, run this command again for the rest.")
    if move.time != asked.time:
        return f"{said}, as it did before."
    said += f", and no longer version {move.previous}." if move.previous else "."
    if behind := ", ".join(f"publish.{field}" for field in before if field not in own):
        message = f"{said} That was never published to {behind}, so the alias has not moved there."
        raise JobError("PublishFailed", message)
    return said


def _missing_base(version: Location, workdir: Path) -> str | None:
    """As a clause. A base that cannot be looked for from here does not hold up a rollback."""
    with suppress(OSError, ValueError, LookupError):
        uri = json.loads((version / "adapter_config.json").read())["base_model_name_or_path"]
        claim = Uri.parse(uri).mount_point(workdir)
        is_on_this_disk = uri.startswith("/") and not version.store
        if claim.is_dir() if claim else "://" in uri or is_on_this_disk:
            is_there = (Location.at(uri, workdir, Path()) / "config.json").is_file()
            return None if is_there else f"it is an adapter of {uri}, which is missing"
    return None


@contextmanager
def _reaching(uri: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot use {uri}. Check it, and your credentials. ({error})") from error
