"""Reads the arrays of a MATLAB file: through scipy, or from version 7.3 on through h5py."""

import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import IO

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.sources.archives.decompression import check_inflation
from fedpipe.sources.archives.members import Member
from fedpipe.sources.formats.blocks import rows_per_block
from fedpipe.sources.formats.dense.matlab_elements import check_elements

_HEADER_BYTES = 128
_INTEGERS = (f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
_PLAIN_CLASSES = {"double", "single", "logical", "char", *_INTEGERS}


@dataclass(frozen=True)
class LoadedArray:
    """An array in memory, with the interface of `StoredArray`. Axis 0 counts the rows."""

    member: Member
    values: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    def whole(self) -> np.ndarray:
        return self.values

    def blocks(self) -> Iterator[np.ndarray]:
        step = rows_per_block(self.values[:1].nbytes)
        return (self.values[start : start + step] for start in range(0, len(self.values), step))


class MatlabFile:
    """`variables` has a `Member` for each name, which serves only to name it in messages."""

    def __init__(self, member: Member) -> None:
        self._member = member
        with member.open() as stream, self._explained():
            header = stream.read(_HEADER_BYTES)
            self._is_hdf5 = header.endswith(
                (b"\0\2IM", b"\2\0MI")
            )  # the version, in either byte order
            odd = {}
            if not self._is_hdf5 and header[-2:] in (b"IM", b"MI"):
                odd = check_elements(stream, member, "<" if header.endswith(b"IM") else ">")
            stream.seek(0)
            self._classes = self._list_hdf5(stream) if self._is_hdf5 else self._list(stream, odd)
        self.variables = {
            name: replace(member, name=name, label=f"{name} in {member.label}")
            for name in self._classes
        }

    def load(self, roles: Mapping[str, Member]) -> dict[str, LoadedArray]:
        """Return the variables by role, each with its rows on the first axis.

        MATLAB's images are counted by the last axis, and its tables by either. The right one is
        that on which the inputs and the labels agree.
        """
        arrays = {role: self._read(variable) for role, variable in roles.items()}
        inputs, labels = arrays["inputs"], arrays["label"]
        rows = [labels.size] if labels.size in labels.shape else [len(labels), labels.shape[-1]]
        axes = (-1, 0) if inputs.ndim > 2 else (0, -1)
        axis = next((axis for axis in axes if inputs.shape[axis] in rows), 0)
        count = inputs.shape[axis]
        for role, values in arrays.items():
            is_last = axis == -1 if role == "inputs" else len(values) != count == values.shape[-1]
            arrays[role] = np.moveaxis(values, -1, 0) if is_last else values
        return {role: LoadedArray(roles[role], values) for role, values in arrays.items()}

    def _read(self, variable: Member) -> np.ndarray:
        # Cells and structs are never opened: their nesting has no limit, and scipy's stack has.
        if (kind := self._classes[variable.name]) not in _PLAIN_CLASSES:
            raise FedpipeError(
                f"{variable.label} is of the class {kind}, not a plain array. Save it as a "
                "variable of its own, after char(), full(), real(), cell2mat() or table2array()."
            )
        with self._member.open() as stream, self._explained():
            if self._is_hdf5:
                values = _read_hdf5(stream, variable, kind)
            else:
                from scipy.io import loadmat

                values = loadmat(stream, variable_names=[variable.name])[variable.name]
        if values.dtype.kind not in "biufU" or not values.size:
            raise FedpipeError(f"{variable.label} is empty or complex. Save real numbers or names.")
        return values

    def _list(self, stream: IO[bytes], odd: Mapping[int, str]) -> dict[str, str]:
        from scipy.io import whosmat

        found = whosmat(stream)
        numbers = sum(math.prod(shape) for _, shape, kind in found if kind in _PLAIN_CLASSES)
        check_inflation(self._member.label, self._member.size, numbers)
        classes: dict[str, str] = {}
        for index, (name, _, kind) in enumerate(found):
            if not name.startswith("__"):
                classes.setdefault(name, odd.get(index, kind))  # scipy loads the first of a name
        return classes

    @staticmethod
    def _list_hdf5(stream: IO[bytes]) -> dict[str, str]:
        import h5py

        classes = {}
        with h5py.File(stream) as file:
            for name in file:
                if name[0] != "#" and isinstance(file.get(name, getlink=True), h5py.HardLink):
                    attributes = file[name].attrs
                    kind = np.bytes_(attributes.get("MATLAB_class", "unknown")).decode()
                    classes[name] = "sparse" if "MATLAB_sparse" in attributes else kind
        return classes

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with warnings.catch_warnings(action="ignore"):
                yield
        except FedpipeError:
            raise
        except Exception as error:  # scipy and h5py raise all kinds
            raise FedpipeError(
                f"{self._member.label} cannot be read as a MATLAB file ({error}). Copy it again, "
                "or save it with save(..., '-v7')."
            ) from error


def _read_hdf5(stream: IO[bytes], variable: Member, kind: str) -> np.ndarray:
    import h5py

    with h5py.File(stream) as file:
        stored = file[variable.name]
        if stored.external or stored.is_virtual:
            raise ValueError(f"{variable.name} is kept in other files")
        chunk = math.prod(stored.chunks or ()) * stored.dtype.itemsize
        check_inflation(variable.label, variable.size, max(stored.nbytes, chunk))
        # An empty array is stored as its shape, and any other with its axes reversed.
        values = np.empty(0) if stored.attrs.get("MATLAB_empty") else np.atleast_1d(stored[()]).T
    if kind == "char" and values.size:
        return np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in values])
    return values
