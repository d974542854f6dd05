"""Files with false sizes or dangerous contents are refused. Each is read under a memory limit."""

import gzip
import io
import os
import pickle
import struct
import tarfile
import zipfile
import zlib

import numpy as np
import pytest

from fedpipe.sources.archives import decompression
from tests.limits import capped
from tests.sources.files import idx, picture, pixels, read, refused, save_all

MEGABYTE = gzip.compress(b"a" * (1 << 20))  # gzip files can be joined end to end


def tar_header(name, size, kind=tarfile.REGTYPE):
    entry = tarfile.TarInfo(name)
    entry.size, entry.type = size, kind
    return gzip.compress(entry.tobuf(tarfile.GNU_FORMAT))


def test_the_cap_holds():
    assert capped(lambda: len(bytearray(10 << 20)), megabytes=100) == 10 << 20
    with pytest.raises(MemoryError):
        capped(lambda: len(bytearray(200 << 20)), megabytes=100)


@pytest.mark.parametrize("protocol", [0, 2, 5])
@pytest.mark.parametrize("function", [os.mkdir, np.load])
def test_a_pickle_may_name_only_arrays(tmp_path, function, protocol):
    class Call:
        def __reduce__(self):
            return function, (str(tmp_path / "made"),)

    save_all(tmp_path, {"test_batch": pickle.dumps({"data": Call(), "labels": []}, protocol)})
    refused(tmp_path / "test_batch", "cifar10", f"{function.__name__}, which could run code")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("claim", [b"\x8e" + struct.pack("<Q", 1 << 40), b"Nr\xff\xff\xff\x7f"])
def test_a_pickle_that_claims_a_huge_size(tmp_path, claim):
    save_all(tmp_path, {"test_batch": b"\x80\x04" + claim + b"."})
    refused(tmp_path / "test_batch", "cifar10", "inflates from")


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        ((2**32 - 1, 28, 28), 2**32 - 1, "inflates from"),
        ((10**7, 28, 28), 10**7, "does not hold the 10,000,000 bytes"),
        ((10**7, 28, 28), 999, "claims 10,000,000 images"),
        ((999, 2**31, 2**31), 999, "a side must be"),
        ((999, 4096, 4096), 999, "does not hold the 16,760,438,784 bytes"),
    ],
)
def test_an_idx_header_that_claims_more_than_the_file_holds(tmp_path, images, labels, message):
    files = {
        "images.idx3": struct.pack(">4I", 2051, *images) + bytes(999),
        "labels.idx1": struct.pack(">2I", 2049, labels) + bytes(999),
    }
    refused(save_all(tmp_path, files), "idx", message)


def test_an_npy_header_that_claims_more_than_the_file_holds(tmp_path):
    header = io.BytesIO()
    fields = {"descr": "<f4", "fortran_order": True, "shape": (10**10, 8)}
    np.lib.format.write_array_header_1_0(header, fields)
    long_header = b"\x93NUMPY\x02\x00\xff\xff\xff\xff"
    for content, message in (
        (header.getvalue(), "greater than file size"),
        (long_header, "inflates from"),
    ):
        refused(save_all(tmp_path, {"x.npy": content, "y.npy": content}), "arrays", message)


def test_an_image_that_claims_billions_of_pixels_is_left_out(tmp_path):
    small = picture(pixels(2, 2))
    header = b"IHDR" + struct.pack(">2I", 60_000, 60_000) + small[24:29]
    huge = small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]
    save_all(tmp_path, {"a/1.png": small, "a/2.png": huge})
    assert capped(lambda: read(tmp_path, "images"))[1] == {"unreadable image": 1}


@pytest.mark.parametrize(
    ("format", "files", "message"),
    [
        ("snli", {"a.tgz": tar_header("train.txt", 2 << 30) + MEGABYTE * 2048}, "inflates from"),
        ("snli", {"a.tgz": tar_header("a", 1 << 30, b"L") + MEGABYTE * 1024}, "damaged"),
        ("snli", {"train.jsonl.gz": MEGABYTE * 1024}, "line 1: longer than the limit of 67,"),
        ("cifar100", {"train.bin.gz": MEGABYTE * 1024, "test.bin": b"."}, "inflates from"),
        (
            "cifar100",
            {"train.gz": MEGABYTE * 1024, "test": b"."},
            "cannot be read as a plain pickle",
        ),
        ("leaf", {"a.json": b'{"user_data": ' + b"[" * 100_000}, "inflates from"),
        (
            "idx",
            {
                "labels.idx1.gz": gzip.compress(idx(np.arange(2))) + MEGABYTE * 1024,
                "images.idx3": b".",
            },
            "does not hold the 2 bytes",
        ),
    ],
    ids=["tar", "tar name", "line", "batch", "pickle", "nesting", "labels"],
)
def test_small_files_that_would_fill_the_memory(tmp_path, format, files, message):
    refused(save_all(tmp_path, files), format, message)


@pytest.mark.parametrize(("name", "format"), [("a.zip", "snli"), ("a.npz", "arrays")])
def test_a_zip_that_inflates_past_the_limit_is_refused_unread(tmp_path, name, format):
    with zipfile.ZipFile(tmp_path / name, "w") as archive:
        archive.writestr("train.txt", "a")
        archive.infolist()[0].file_size = 2 << 30
    refused(tmp_path / name, format, "inflates from .* limit of 1,073,741,824")


def test_a_gzip_file_is_stopped_at_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(decompression, "ALWAYS_ALLOWED_BYTES", 1 << 20)
    save_all(tmp_path, {"train.jsonl.gz": gzip.compress((b" " * 1023 + b"\n") * 8192)})
    refused(tmp_path, "snli", "inflates from")


@pytest.mark.parametrize(
    ("name", "format", "message"),
    [
        ("train.txt", "snli", "line 1: longer than the limit"),
        ("train.jsonl", "snli", "line 1: longer than the limit"),
        ("a.csv", "sent140", "line 1: longer than the limit"),
        ("a.json", "leaf", "cannot be read as one JSON value"),
    ],
)
def test_a_line_of_a_gigabyte(tmp_path, name, format, message):
    with (tmp_path / name).open("wb") as file:
        file.truncate(1 << 30)
    refused(tmp_path, format, message)


def test_a_json_string_of_a_gigabyte(tmp_path):
    files = {"a.json.gz": gzip.compress(b'{"user_data": {"ann": {"x": ["') + MEGABYTE * 1024}
    refused(save_all(tmp_path, files), "leaf", "over the limit of 67,108,864 bytes")
