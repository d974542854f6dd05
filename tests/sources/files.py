"""Helpers that write source files with other libraries than fedpipe, and read them with it."""

import io
import struct
import tarfile
import zipfile

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

from fedpipe import FedpipeError
from fedpipe.options import parse_options
from fedpipe.sources.formats import FORMATS
from fedpipe.sources.labels import ROW_OPTIONS
from fedpipe.sources.raw import WHOLE
from tests.limits import capped

seeded = settings(max_examples=40, derandomize=True, deadline=None, database=None)


def read(source, format, **keys):
    """Return every row as (part, label, user, *inputs), and the counts of dropped rows."""
    reader = FORMATS[format]
    raw = reader.read({WHOLE: [source]}, parse_options({**reader.options, **ROW_OPTIONS}, keys))
    rows = []
    for block in raw.blocks:
        labels = block.labels.tolist() if isinstance(block.labels, np.ndarray) else block.labels
        arrays = [one.tolist() for one in (block.images, block.features) if one is not None]
        users = block.users or [None] * len(labels)
        rows += [
            (block.part, *row) for row in zip(labels, users, *arrays, *block.texts, strict=True)
        ]
    return rows, dict(+raw.dropped)


def refused(source, format, message, **keys):
    """Assert that reading `source` under a memory limit raises a FedpipeError with `message`."""
    with pytest.raises(FedpipeError, match=message):
        capped(lambda: read(source, format, **keys))


def save_all(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def pixels(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def idx(array):
    header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
    return header + array.astype(np.uint8).tobytes()


def npz(save=np.savez, **arrays):
    out = io.BytesIO()
    save(out, **arrays)
    return out.getvalue()


def picture(array, format="PNG", **options):
    out = io.BytesIO()
    Image.fromarray(array).save(out, format, **options)
    return out.getvalue()


def zipped(files, method=zipfile.ZIP_DEFLATED):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return out.getvalue()


def tarred(files, packing="gz"):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode=f"w:{packing}") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return out.getvalue()


def leaf(users):
    """Return LEAF's JSON structure. `users` maps each name to its inputs and labels."""
    data = {name: {"x": x, "y": y} for name, (x, y) in users.items()}
    return {
        "users": list(users),
        "num_samples": [len(y) for _, y in users.values()],
        "user_data": data,
    }
