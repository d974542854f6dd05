"""Downloads one file from one URL, and retries or resumes after timeouts and interruptions."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import requests
import urllib3
from tenacity import Retrying, retry_if_exception_type
from tqdm import tqdm

from fedpipe.sources.download.urls import without_secrets
from fedpipe.version import __version__

log = logging.getLogger(__name__)

CONNECT_SECONDS = 10.0
STALL_SECONDS = 30.0
# The pauses between attempts that receive no new byte. Any progress restarts the sequence.
BACK_OFF_SECONDS = (1.0, 2.0, 4.0, 8.0)
MAX_RETRY_AFTER_SECONDS = 120.0

_RETRY_STATUSES = 408, 425, 429, 500, 502, 503, 504
_WEB_PAGE = re.compile(rb"<(!doctype\s+html|html|head|body|title|script|meta)\b", re.I)


class Unavailable(Exception):
    """This location cannot supply the file. Another location may."""


class Unreachable(Unavailable):
    """The host does not answer, so it need not be asked for any other file."""


class _RetryableError(Exception):
    """A failure after which the request may be repeated, no sooner than in `seconds`."""

    def __init__(self, cause: str, seconds: float = 0.0) -> None:
        super().__init__(cause)
        self.seconds = seconds


@dataclass(frozen=True)
class PartialFile:
    """An unfinished download. `version_file` records the remote file's size, ETag and date."""

    path: Path

    @property
    def version_file(self) -> Path:
        return self.path.with_suffix(".version")

    @property
    def size(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    def has_version(self, version: str) -> bool:
        return self.version_file.exists() and self.version_file.read_text("utf-8") == version

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
        self.version_file.unlink(missing_ok=True)


def download_url(url: str, partial: PartialFile, name: str) -> None:
    """Download the rest of `url` into `partial`, or raise Unavailable and keep it for resuming."""
    sizes, answered = [partial.size], False  # the size before each attempt, and after the last

    def attempt() -> None:
        nonlocal answered
        try:
            with _request(url, partial.size) as response:
                answered = True
                _receive(response, partial, name)
        except urllib3.exceptions.HTTPError as error:
            stalled = isinstance(error, urllib3.exceptions.ReadTimeoutError)
            raise _RetryableError(f"the transfer {'stalled' if stalled else 'was cut'}") from error
        except (requests.ConnectionError, requests.Timeout) as error:
            kind = _RetryableError if answered or len(sizes) == 1 else Unreachable
            raise kind(f"no answer ({_root_cause(error)})") from error
        except (requests.RequestException, ValueError) as error:  # a bad URL, a loop of redirects
            raise Unavailable(without_secrets(str(error))) from None

    def pause(state: Any) -> float:
        sizes.append(partial.size)
        failure = state.outcome.exception()
        failures = len(sizes) - 1 - max(1, sizes.index(max(sizes)))  # since the last progress
        if failures == len(BACK_OFF_SECONDS) or failure.seconds > MAX_RETRY_AFTER_SECONDS:
            raise Unavailable(str(failure))
        seconds = max(BACK_OFF_SECONDS[failures], failure.seconds)
        log.warning("%s: %s; trying again in %g s", name, failure, seconds)
        return seconds

    Retrying(retry=retry_if_exception_type(_RetryableError), wait=pause)(attempt)


def _request(url: str, start: int) -> requests.Response:
    headers = {"Accept-Encoding": "identity", "User-Agent": f"fedpipe/{__version__}"}
    if start:
        headers["Range"] = f"bytes={start}-"
    return requests.get(url, headers=headers, stream=True, timeout=(CONNECT_SECONDS, STALL_SECONDS))


def _receive(response: requests.Response, partial: PartialFile, name: str) -> None:
    headers = response.headers
    start, total = _byte_range(response, partial)
    version = f"{total} {headers.get('ETag')} {headers.get('Last-Modified')}"
    # Some servers declare a stored .gz as gzip-encoded, and some compress unasked.
    decode = "gzip" in headers.get("Content-Encoding", "") and not name.endswith((".gz", ".tgz"))
    if start and (decode or start != partial.size or not partial.has_version(version)):
        partial.discard()
        raise _RetryableError("the server cannot continue the earlier transfer")
    chunks: Iterator[bytes] = response.raw.stream(1 << 16, decode_content=decode)
    if not start:  # also where Range was ignored
        head = next(chunks, b"")
        _refuse_web_page(head, headers.get("Content-Type", ""))
        chunks = chain([head], chunks)
        partial.discard()
        partial.version_file.write_text(version, "utf-8")
    progress = tqdm(desc=name, initial=start, total=total, unit="B", unit_scale=True, disable=None)
    with progress, partial.path.open("ab") as file:
        for chunk in chunks:
            progress.update(file.write(chunk))
    if total is not None and not decode and partial.size != total:
        raise _RetryableError("the transfer was cut")


def _byte_range(response: requests.Response, partial: PartialFile) -> tuple[int, int | None]:
    """Return the response's offset in the file, and the file's size if the server reports it."""
    status = f"HTTP {response.status_code} {response.reason}"
    if response.status_code == 200:
        length = response.headers.get("Content-Length", "")
        return 0, int(length) if length.isdecimal() else None
    span = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
    if response.status_code == 206 and span:
        return int(span[1]), int(span[2])
    if response.status_code in (206, 416) and partial.size:
        partial.discard()
        raise _RetryableError("the server cannot continue the earlier transfer")
    if response.status_code in _RETRY_STATUSES:
        try:
            seconds = urllib3.Retry().get_retry_after(response.raw) or 0.0
        except urllib3.exceptions.InvalidHeader:
            seconds = 0.0
        raise _RetryableError(
            f"{status}, come back in {seconds:.0f} s" if seconds else status, seconds
        )
    raise Unavailable(status)


def _refuse_web_page(head: bytes, content_type: str) -> None:
    if not head:
        raise Unavailable("the server sent an empty file")
    # The content type alone proves nothing: some servers label every file text/html.
    markup = head.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"<")
    if markup and ("html" in content_type.lower() or _WEB_PAGE.search(head[:2048])):
        raise Unavailable("the server sent a web page, not the file (a login or share link?)")


def _root_cause(error: BaseException) -> str:
    while cause := error.__cause__ or error.__context__:
        error = cause
    return getattr(error, "strerror", None) or str(error)
