"""Maps numpy's .npy files, and those inside an .npz, into memory. It never unpickles."""

import sys
import zipfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.sources.archives.decompression import check_inflation, explain_read_errors
from fedpipe.sources.archives.members import Member
from fedpipe.sources.archives.memory import capped

MAX_ROW_BYTES = 256 << 20

_REMEDY = (
    "Save it again with np.save or np.savez. Python objects could run code when read, so give "
    "them a plain type first, as with array.astype(str) or np.stack(array)."
)


def read_npy(member: Member) -> np.ndarray:
    """Return the array, whose axis 0 counts the rows."""
    with member.on_disk() as path, capped(member, "a plain numpy array", _REMEDY):
        array = np.asarray(np.lib.format.open_memmap(path, "r"))
    if array.dtype.kind not in "biufSU" or not array.shape:
        raise FedpipeError(
            f"{member.label} holds {array.dtype} of shape {array.shape}, not rows of numbers or "
            "names."
        )
    if len(array) and not 0 < array[:1].nbytes <= MAX_ROW_BYTES:
        raise FedpipeError(
            f"{member.label} has rows of {array[:1].nbytes:,} bytes, and a row must have 1 to "
            f"{MAX_ROW_BYTES:,}. Check that its first axis counts the rows."
        )
    is_text = array.dtype.kind == "U"
    if is_text and (array.ravel().view(f"{array.dtype.byteorder}u4") > sys.maxunicode).any():
        raise FedpipeError(f"{member.label} holds damaged text. Save it again.")
    return array


def npz_members(member: Member, stack: ExitStack) -> dict[str, Member]:
    """Return the .npy files inside an .npz by key. They can be read until `stack` closes."""
    with explain_read_errors(member.label):
        archive = stack.enter_context(zipfile.ZipFile(stack.enter_context(member.open())))
    entries, path = archive.infolist(), Path(member.label)
    check_inflation(member.label, member.size, sum(entry.file_size for entry in entries))
    return {
        (key := PurePosixPath(entry.filename).name.removesuffix(".npy")): Member(
            key, f"{key} in {member.label}", entry.file_size, partial(archive.open, entry), 0, path
        )
        for entry in entries
    }
