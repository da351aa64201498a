"""The file system behind each URI scheme. Credentials come from where each cloud's tools look."""

import os
from collections.abc import Callable
from datetime import timedelta
from functools import cache
from typing import NamedTuple
from urllib.parse import urlsplit

from pyarrow import fs


class Scheme(NamedTuple):
    """How to reach the buckets of one kind of object store."""

    connect: Callable[[str], fs.FileSystem]
    """Takes the bucket."""
    has_folders: bool = True
    """Whether Arrow can list and delete a prefix there as if it were a folder."""


def _s3(bucket: str) -> fs.FileSystem:
    env = os.environ
    endpoint = env.get("AWS_ENDPOINT_URL_S3") or env.get("AWS_ENDPOINT_URL")
    region = env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION")
    return fs.S3FileSystem(
        endpoint_override=endpoint,
        region=(region or "us-east-1") if endpoint else _s3_region(bucket, region),
        allow_delayed_open=True,  # one request for a small file, not three
    )


def _s3_region(bucket: str, fallback: str | None) -> str | None:
    try:
        return str(fs.resolve_s3_region(bucket))
    except OSError:
        return fallback


def _gcs(_: str) -> fs.FileSystem:
    limit = timedelta(minutes=1)  # the default is to try for a quarter of an hour
    if emulator := os.environ.get("STORAGE_EMULATOR_HOST"):
        url = urlsplit(emulator if "://" in emulator else f"http://{emulator}")
        return fs.GcsFileSystem(
            anonymous=True, scheme=url.scheme, endpoint_override=url.netloc, retry_time_limit=limit
        )
    return fs.GcsFileSystem(retry_time_limit=limit)


SCHEMES = {
    "": Scheme(lambda _: fs.LocalFileSystem()),
    "s3": Scheme(_s3),
    "gs": Scheme(_gcs, has_folders=False),
}


@cache
def file_system(scheme: str, bucket: str) -> fs.FileSystem:
    return SCHEMES[scheme].connect(bucket)
