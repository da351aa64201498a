"""One file on an https:// server: a source, or an image that a row names."""

import re
import time
from collections.abc import Sequence
from contextlib import closing
from fnmatch import fnmatchcase
from functools import cache
from typing import Any
from urllib.parse import urljoin

import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import HTTPError
from urllib3.util import Retry as Backoff

from tunewright_api.report import Retry
from tunewright_api.spec.source import Source
from tunewright_trainer.data.sources.files import DataFile, FileListing
from tunewright_trainer.errors import JobError
from tunewright_trainer.models.images import UnusableImageError, ensure_small
from tunewright_trainer.storage.location import Location, download_folder

_TRANSIENT = (408, 429, 500, 502, 503, 504)
_BACKOFF = Backoff(
    3, backoff_factor=0.5, status_forcelist=_TRANSIENT, raise_on_status=False, other=0
)
_HOST = re.compile(r"https://([-._a-z0-9]+)(?::443|(:[0-9]+))?(?:[/?]|\Z)", re.I | re.ASCII)
"""Nothing else may come before the path, so that no parser can take it for another host."""
_REDIRECTS, _PATIENCE, _SECONDS_AN_IMAGE = 5, 30, 120


@cache  # once for each start of a driver, so that the rows are those that were fingerprinted
def list_files(source: Source) -> FileListing:
    url, shown = source.uri, source.shown
    copy = Location.local(download_folder(url) / "file")

    def explain(error: Exception) -> str:
        return re.sub(r"\?\S+", "", str(error))  # without any query

    try:
        _download(url, shown, copy)
    except (requests.exceptions.SSLError, requests.exceptions.InvalidURL) as error:
        message = f"Cannot fetch {shown}. Check the URL; for a private CA, set REQUESTS_CA_BUNDLE."
        raise JobError("InputNotFound", f"{message} ({explain(error)})") from None
    except (requests.RequestException, HTTPError) as error:
        message = f"Cannot fetch {shown}: {explain(error)}"
        raise JobError("StorageUnavailable", message, Retry.COUNTED) from None
    return FileListing([DataFile(shown, copy.size() or 0, copy)])


def _download(url: str, shown: str, copy: Location) -> None:
    def stay_secure(response: requests.Response, **_: Any) -> None:
        if response.is_redirect and response.headers["Location"].lower().startswith("http:"):
            message = f"{shown} redirects to plain http. Copy the file to a bucket or a PVC."
            raise JobError("InputNotFound", message)

    with requests.Session() as session:
        session.mount("https://", HTTPAdapter(max_retries=_BACKOFF))
        response = session.get(url, stream=True, timeout=60, hooks={"response": stay_secure})
        answer = f"{shown} answers {response.status_code} {response.reason}."
        if response.status_code in _TRANSIENT:
            raise JobError("StorageUnavailable", answer, Retry.COUNTED)
        if response.status_code != 200:
            raise JobError("InputNotFound", f"{answer} Check the URL, and that it needs no login.")
        response.raw.decode_content = True
        copy.store_from(response.raw)


def is_allowed(url: str, hosts: Sequence[str]) -> bool:
    host = "".join(found.groups("")).lower() if (found := _HOST.match(url)) else ""
    return any(fnmatchcase(host, each.lower().removesuffix(":443")) for each in hosts)


def fetch_image(url: str, hosts: Sequence[str]) -> bytes:
    """By an adapter, since a session sends cookies and ~/.netrc, and reads any redirect whole."""
    retries, verb = _BACKOFF.new(respect_retry_after_header=False), "is"
    with closing(HTTPAdapter(max_retries=retries)) as adapter, requests.Session() as session:
        for _ in range(_REDIRECTS + 1):
            if not is_allowed(url, hosts):
                raise UnusableImageError(f"{verb} no https URL of a host in data.images.allowHosts")
            settings = session.merge_environment_settings(url, {}, True, None, None)
            try:
                request = requests.Request("GET", url, {"User-Agent": "tunewright"}).prepare()
                with adapter.send(request, timeout=_PATIENCE, **settings) as response:
                    if not response.is_redirect:
                        return _image_in(response)
                    url, verb = urljoin(url, response.headers["Location"]), "redirects to"
            except UnusableImageError:
                raise
            except ValueError:
                raise UnusableImageError(f"{verb} no valid URL") from None
            except (OSError, HTTPError) as error:
                raise _unavailable(url, error) from None
    raise UnusableImageError("redirects too often")


def _image_in(response: requests.Response) -> bytes:
    if (status := response.status_code) in _TRANSIENT or status >= 500:
        raise OSError(f"it answers {status}")
    if status != 200:
        raise UnusableImageError(f"cannot be fetched: its server answers {status}")
    content, deadline = bytearray(), time.monotonic() + _SECONDS_AN_IMAGE
    while more := response.raw.read1(1 << 16, decode_content=True):
        content += more
        ensure_small(len(content))
        if time.monotonic() > deadline:
            raise OSError(f"an image takes it over {_SECONDS_AN_IMAGE} seconds")
    return bytes(content)


def _unavailable(url: str, error: Exception) -> JobError:
    cause = re.sub(r"url: \S+", "an image", str(error))  # whose query may be a signature
    message = f"Cannot fetch images from {re.split('[/?]', url)[2]}: {cause}"
    if isinstance(error, requests.exceptions.SSLError):
        return JobError("InputNotFound", f"{message}. For a private CA, set REQUESTS_CA_BUNDLE.")
    return JobError("StorageUnavailable", message, Retry.COUNTED)
