"""Reads pickled arrays without running any function that the pickle names.

Not even numpy's own functions are called: `ndarray` can be made to read any memory. Each allowed
name only records its arguments, and arrays are then built from the recorded bytes.
"""

import pickle
from typing import Any

import numpy as np

from fedpipe.sources.archives.members import Member
from fedpipe.sources.archives.memory import capped

_NUMPY_NAMES = "_reconstruct", "_frombuffer", "scalar", "ndarray", "dtype"


class _RecordedCall:
    """The arguments of a numpy call in the pickle, recorded instead of executed."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in _NUMPY_NAMES:
            return _RecordedCall
        # The next two are how Python 3 writes bytes in protocol 2.
        if (module, name) == ("_codecs", "encode"):
            return lambda text, encoding: str.encode(text, "latin-1")
        if module in ("builtins", "__builtin__") and name == "bytes":
            return lambda: b""
        raise pickle.UnpicklingError(f"it names {module}.{name}, which could run code")


def unpickle_arrays(member: Member, keys: tuple[str, ...]) -> list[np.ndarray]:
    """Return the integer arrays or lists that a pickled dict has under `keys`, as arrays."""
    remedy = "Check that `source` holds the right dataset, or download it again."
    with member.open() as stream, capped(member, "a plain pickle of arrays", remedy):
        loaded = _Unpickler(stream, encoding="bytes").load()
        named = {_text(key): value for key, value in loaded.items()}
        if missing := [key for key in keys if key not in named]:
            raise ValueError(f"it has no {missing[0]!r}")
        return [_array(named[key]) for key in keys]


def _array(value: Any) -> np.ndarray:
    if isinstance(value, list):
        return np.array([_scalar(item) for item in value], np.int64)
    if value.state is None:
        buffer, dtype, shape, order = value.arguments
    else:
        _, shape, dtype, fortran, buffer = value.state
        order = "F" if fortran else "C"
    return np.frombuffer(buffer, _dtype(dtype)).reshape(shape, order=order)


def _scalar(item: Any) -> int:
    if isinstance(item, int):
        return item
    dtype, buffer = item.arguments
    return np.frombuffer(buffer, _dtype(dtype)).item()


def _dtype(call: _RecordedCall) -> np.dtype:
    code = _text(call.arguments[0])
    if code not in ("u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8"):
        raise ValueError(f"it holds an array of {code!r}, not of integers")
    return np.dtype(code).newbyteorder(">" if _text(call.state[1]) == ">" else "<")


def _text(value: Any) -> Any:
    return value.decode("latin-1") if isinstance(value, bytes) else value
