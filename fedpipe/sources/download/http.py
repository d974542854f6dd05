"""One file from one URL, in spite of stalls, cuts and busy servers."""

import logging
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import requests
import urllib3
from tqdm import tqdm

from fedpipe import __version__

log = logging.getLogger(__name__)

CONNECT_SECONDS = 10.0
STALL_SECONDS = 30.0
# The pauses between tries that bring no new byte. Any progress starts them afresh.
BACK_OFF_SECONDS = (1.0, 2.0, 4.0, 8.0)
MAX_RETRY_AFTER_SECONDS = 120.0

_BUSY = 408, 425, 429, 500, 502, 503, 504
_WEB_PAGE = re.compile(rb"<(!doctype\s+html|html|head|body|title|script|meta)\b", re.I)


class Unavailable(Exception):
    """This place does not yield the file. Another may."""


class Unreachable(Unavailable):
    """No server answers here, for this file or any other."""


class _Setback(Exception):
    """Worth another try, but no sooner than in `seconds`."""

    def __init__(self, cause: str, seconds: float = 0.0) -> None:
        super().__init__(cause)
        self.seconds = seconds


@dataclass(frozen=True)
class Partial:
    """The bytes so far. A note beside them says which version of the remote file they are of."""

    path: Path

    @property
    def note(self) -> Path:
        return self.path.with_suffix(".version")

    @property
    def size(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    def is_of(self, version: str) -> bool:
        return self.note.exists() and self.note.read_text("utf-8") == version

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
        self.note.unlink(missing_ok=True)


def transfer(url: str, partial: Partial, name: str) -> None:
    """Complete `partial` from `url`, or raise Unavailable and leave it for a later resume."""
    furthest, failures, answered = partial.size, 0, False
    while True:
        try:
            with _request(url, partial.size) as response:
                answered = True
                return _receive(response, partial, name)
        except _Setback as error:
            setback = error
        except urllib3.exceptions.HTTPError as error:
            stalled = isinstance(error, urllib3.exceptions.ReadTimeoutError)
            setback = _Setback("the transfer stalled" if stalled else "the transfer was cut")
        except (requests.ConnectionError, requests.Timeout) as error:
            setback = _Setback(f"no answer ({_root_cause(error)})")
            if failures and not answered:
                raise Unreachable(str(setback)) from error
        except (requests.RequestException, ValueError) as error:  # a bad URL, a loop of redirects
            raise Unavailable(str(error)) from error
        if partial.size > furthest:
            furthest, failures = partial.size, 0
        if failures == len(BACK_OFF_SECONDS) or setback.seconds > MAX_RETRY_AFTER_SECONDS:
            raise Unavailable(str(setback))
        pause = max(BACK_OFF_SECONDS[failures], setback.seconds)
        log.warning("%s: %s; trying again in %g s", name, setback, pause)
        time.sleep(pause)
        failures += 1


def _request(url: str, start: int) -> requests.Response:
    headers = {"Accept-Encoding": "identity", "User-Agent": f"fedpipe/{__version__}"}
    if start:
        headers["Range"] = f"bytes={start}-"
    return requests.get(url, headers=headers, stream=True, timeout=(CONNECT_SECONDS, STALL_SECONDS))


def _receive(response: requests.Response, partial: Partial, name: str) -> None:
    headers = response.headers
    start, total = _extent(response, partial)
    version = f"{total} {headers.get('ETag')} {headers.get('Last-Modified')}"
    # Some servers call a stored .gz an encoding, and some compress although asked not to.
    decode = "gzip" in headers.get("Content-Encoding", "") and not name.endswith((".gz", ".tgz"))
    if start and (decode or start != partial.size or not partial.is_of(version)):
        partial.discard()
        raise _Setback("the server cannot continue the earlier transfer")
    chunks: Iterator[bytes] = response.raw.stream(1 << 16, decode_content=decode)
    if not start:  # also where Range was ignored
        head = next(chunks, b"")
        _refuse_page(head, headers.get("Content-Type", ""))
        chunks = chain([head], chunks)
        partial.discard()
        partial.note.write_text(version, "utf-8")
    progress = tqdm(desc=name, initial=start, total=total, unit="B", unit_scale=True, disable=None)
    with progress, partial.path.open("ab") as file:
        for chunk in chunks:
            progress.update(file.write(chunk))
    if total is not None and not decode and partial.size != total:
        raise _Setback("the transfer was cut")


def _extent(response: requests.Response, partial: Partial) -> tuple[int, int | None]:
    """Where in the file the response starts, and the file's size if the server tells it."""
    status = f"HTTP {response.status_code} {response.reason}"
    if response.status_code == 200:
        length = response.headers.get("Content-Length", "")
        return 0, int(length) if length.isdecimal() else None
    span = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
    if response.status_code == 206 and span:
        return int(span[1]), int(span[2])
    if response.status_code in (206, 416) and partial.size:
        partial.discard()
        raise _Setback("the server cannot continue the earlier transfer")
    if response.status_code in _BUSY:
        try:
            seconds = urllib3.Retry().get_retry_after(response.raw) or 0.0
        except urllib3.exceptions.InvalidHeader:
            seconds = 0.0
        raise _Setback(f"{status}, come back in {seconds:.0f} s" if seconds else status, seconds)
    raise Unavailable(status)


def _refuse_page(head: bytes, content_type: str) -> None:
    if not head:
        raise Unavailable("the server sent an empty file")
    # The type alone proves nothing: servers that know no better call every file text/html.
    markup = head.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"<")
    if markup and ("html" in content_type.lower() or _WEB_PAGE.search(head[:2048])):
        raise Unavailable("the server sent a web page, not the file (a login or share link?)")


def _root_cause(error: BaseException) -> str:
    while cause := error.__cause__ or error.__context__:
        error = cause
    return getattr(error, "strerror", None) or str(error)
