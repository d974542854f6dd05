"""Downloads from a server that misbehaves, into a folder that is shared or full."""

import errno
import fcntl
import gzip
import hashlib
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from random import Random
from threading import Barrier

import pytest

from fedpipe import FedpipeError
from fedpipe.sources.download import http
from fedpipe.sources.download.fetch import fetch
from tests.limits import capped
from tests.sources.download.server import answer, serve, stall
from tests.sources.files import zipped

BODY = Random(0).randbytes(400_000)
CHECKSUM = hashlib.sha256(BODY).hexdigest()
PAGE = b"\n<!DOCTYPE html><html><body>Please sign in</body></html>"
CUT = 1 << 17


@pytest.fixture
def get(server, tmp_path):
    server.files["/rows.bin"] = BODY

    def get(name="rows.bin", checksums=(), mirrors=()):
        source = {"all": [f"{server.url}/{name}"]}
        receipt = fetch(
            "mine", source, checksums, downloads=tmp_path, mirrors=mirrors, offline=False
        )
        return receipt.paths["all"][0].read_bytes()

    return get


def kept(tmp_path):
    """Return the names of the files that contain downloaded bytes."""
    names = (path.name for path in (tmp_path / "mine").iterdir())
    return [name for name in names if not name.endswith((".lock", ".origin"))]


def test_a_file_is_downloaded_once(get, server, tmp_path):
    assert get() == get() == BODY
    assert server.ranges == [0]
    assert kept(tmp_path) == ["rows.bin"]


def test_redirects_are_followed_also_on_a_resume(get, server):
    moved = answer(302, headers={"Location": "/rows.bin"})
    server.script = [moved, serve(upto=CUT), moved]
    assert get("old.bin") == BODY
    assert server.requests[-1] == ("/rows.bin", CUT)


def test_a_loop_of_redirects_ends(get, server):
    server.script = [answer(302, headers={"Location": "/rows.bin"})] * 40
    with pytest.raises(FedpipeError, match="redirects"):
        get()


def test_an_interrupted_download_resumes_while_it_makes_progress(get, server):
    server.script = [serve(upto=50_000)] * 7
    assert get() == BODY
    assert server.ranges == list(range(0, len(BODY), 50_000))


@pytest.mark.parametrize(("respond", "resumed"), [(stall(), 0), (stall(serve(upto=CUT)), CUT)])
def test_a_stall_times_out(get, server, monkeypatch, respond, resumed):
    monkeypatch.setattr(http, "STALL_SECONDS", 1)
    server.script = [respond]
    assert get() == BODY
    assert server.ranges[:2] == [0, resumed]


def test_a_server_that_ignores_range_starts_the_file_again(get, server):
    server.script = [serve(upto=CUT), serve(ranges=False)]
    assert get() == BODY
    assert server.ranges == [0, CUT]


def test_two_versions_of_a_file_are_not_joined(get, server):
    def then_change(handler):
        serve(upto=CUT)(handler)
        server.files["/rows.bin"] = BODY[::-1]

    server.script = [then_change]
    assert get() == BODY[::-1]


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_server_gets_growing_pauses(get, server, pauses, status):
    server.script = [answer(status), answer(status), answer(status, headers={"Retry-After": 30})]
    assert get() == BODY
    assert pauses == [1, 2, 30]


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ([answer(503)] * 5, "HTTP 503"),
        ([answer(429, headers={"Retry-After": 3600})], "come back in 3600 s"),
        ([answer(404)], "HTTP 404"),
        ([answer(200, PAGE, {"Content-Type": "text/html"})], "a web page"),
        ([answer(200, PAGE, {"Content-Type": "application/zip"})], "a web page"),
        ([answer(200)], "an empty file"),
    ],
)
def test_a_failure_is_named_and_nothing_is_kept(get, server, tmp_path, script, cause):
    server.script = list(script)
    with pytest.raises(FedpipeError, match=f"(?s)cannot get rows.bin.*`mirrors`.*{cause}"):
        get()
    assert len(server.requests) == len(script)
    assert kept(tmp_path) == []


def test_a_file_that_the_server_calls_html_is_kept(get, server):
    server.script = [answer(200, BODY, {"Content-Type": "text/html"})]
    assert get() == BODY


def test_a_wrong_checksum_is_not_kept(get, server, tmp_path):
    server.script = [answer(200, BODY[:-1])]
    with pytest.raises(FedpipeError, match=f"checksum is .*, not {CHECKSUM}"):
        get(checksums=[CHECKSUM])
    assert kept(tmp_path) == []


@pytest.mark.parametrize("name", ["rows.zip", "rows.gz"])
def test_a_truncated_archive_is_detected_without_a_content_length(get, server, tmp_path, name):
    packed = zipped({"rows": BODY}) if name == "rows.zip" else gzip.compress(BODY)
    server.script = [answer(200, packed, {"Content-Length": None}, upto=CUT)]
    with pytest.raises(FedpipeError, match=r"not a whole zip|cut short"):
        get(name)
    assert kept(tmp_path) == []


@pytest.mark.parametrize(("name", "unpacked"), [("rows.csv", True), ("rows.gz", False)])
def test_a_gzip_encoding_is_undone_unless_it_is_the_file(get, server, name, unpacked):
    packed = gzip.compress(BODY)
    server.script = [answer(200, packed, {"Content-Encoding": "gzip"})]
    assert get(name) == (BODY if unpacked else packed)


@pytest.mark.parametrize("damaged", [False, True])
def test_the_next_build_resumes(get, server, tmp_path, damaged):
    server.script = [serve(upto=CUT), *[answer(503)] * 4]
    with pytest.raises(FedpipeError):
        get(checksums=[CHECKSUM])
    assert "rows.bin" not in kept(tmp_path)
    if damaged:
        next((tmp_path / "mine").glob(".*.part")).write_bytes(bytes(CUT))
    assert get(checksums=[CHECKSUM]) == BODY
    assert server.ranges[5:] == ([CUT, 0] if damaged else [CUT])
    assert kept(tmp_path) == ["rows.bin"]


def test_a_mirror_that_is_down_is_skipped(get, pauses):
    with socket.socket() as closed:  # holds a port on which nothing listens
        closed.bind(("127.0.0.1", 0))
        assert get(mirrors=[f"http://127.0.0.1:{closed.getsockname()[1]}"]) == BODY
    assert pauses == [1]


def test_a_password_is_not_shown(server, tmp_path):
    source = {"all": [server.url.replace("//", "//ann:hunter2@") + "/absent.zip"]}
    with pytest.raises(FedpipeError, match="HTTP 404") as caught:
        fetch("mine", source, (), downloads=tmp_path, mirrors=(), offline=False)
    assert "hunter2" not in str(caught.value)


def test_a_full_disk_is_named_and_the_download_resumes(get, server, tmp_path):
    with pytest.raises(FedpipeError, match=r"cannot write to .*free space"):
        capped(get, file_bytes=CUT)
    assert "rows.bin" not in kept(tmp_path)
    assert get() == BODY
    assert server.ranges == [0, CUT]


def test_builds_that_share_a_folder_download_once(get, server):
    # An answer takes long enough for all to find the file missing.
    server.script = [lambda handler: (server.release.wait(0.5), serve()(handler))]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: capped(get), range(3))) == [BODY] * 3
    assert server.ranges == [0]


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_without_locks_builds_keep_out_of_each_others_way(get, server, tmp_path, monkeypatch, code):
    def refuse(*arguments):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", refuse)
    both = Barrier(2, timeout=20)
    server.script = [lambda handler: (serve(upto=CUT)(handler), both.wait())] * 2
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda _: get(), range(2))) == [BODY] * 2
    assert sorted(server.ranges) == [0, 0, CUT, CUT]
    assert kept(tmp_path) == ["rows.bin"]
