"""One file on an https:// server."""

import re
from functools import cache
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import HTTPError
from urllib3.util import Retry as Backoff

from tunewright_api.report import Retry
from tunewright_api.spec.source import Source
from tunewright_trainer.data.sources.files import DataFile, FileListing
from tunewright_trainer.errors import JobError
from tunewright_trainer.storage.location import Location, download_folder

_TRANSIENT = (408, 429, 500, 502, 503, 504)
_BACKOFF = Backoff(
    3, backoff_factor=0.5, status_forcelist=_TRANSIENT, raise_on_status=False, other=0
)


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
