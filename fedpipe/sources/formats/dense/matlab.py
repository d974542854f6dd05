"""Reads the arrays of a MATLAB file: through scipy, or from version 7.3 on through h5py."""

import faulthandler
import math
import os
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.sources.archives.decompression import check_inflation
from fedpipe.sources.archives.members import Member
from fedpipe.sources.archives.memory import capped

_KIND = "a MATLAB file", "Copy it again, or save it with save(..., '-v7')."
_INTEGERS = (f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
_PLAIN_CLASSES = {"double", "single", "logical", "char", *_INTEGERS}


class MatlabFile:
    """`variables` has a `Member` for each name, which serves only to name it in messages."""

    def __init__(self, member: Member, path: str) -> None:
        from scipy.io.matlab import matfile_version, whosmat

        self._member, self._path = member, path
        with capped(member, *_KIND):
            self._is_hdf5 = matfile_version(path, appendmat=False)[0] == 2
            found = _list_hdf5(path) if self._is_hdf5 else whosmat(path, appendmat=False)
        check_inflation(member.label, member.size, sum(math.prod(shape) for _, shape, _ in found))
        # scipy loads the first of a name.
        self._classes = {name: kind for name, _, kind in found[::-1] if name[:1] not in "_#"}
        self.variables = {
            name: replace(member, name=name, label=f"{name} in {member.label}")
            for name in reversed(self._classes)
        }

    def load(self, roles: Mapping[str, Member]) -> dict[str, np.ndarray]:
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
        return arrays

    def _read(self, variable: Member) -> np.ndarray:
        # Cells and structs are never opened: their nesting has no limit, and scipy's stack has.
        if (kind := self._classes[variable.name]) in _PLAIN_CLASSES:
            with capped(self._member, *_KIND):
                path, name = self._path, variable.name
                values = _read_hdf5(path, name, kind) if self._is_hdf5 else _read_v5(path, name)
            kind = kind if isinstance(values, np.ndarray) else "sparse"
        if kind not in _PLAIN_CLASSES:
            raise FedpipeError(
                f"{variable.label} is of the class {kind}, not a plain array. Save it as a "
                "variable of its own, after char(), full(), real(), cell2mat() or table2array()."
            )
        if values.dtype.kind not in "biufU" or not values.size:
            raise FedpipeError(f"{variable.label} is empty or complex. Save real numbers or names.")
        return values


def _read_v5(path: str, name: str) -> np.ndarray:
    """scipy crashes on a type of number that it does not know, so a child process tries first."""
    from scipy.io import loadmat

    if not (child := os.fork()):
        try:
            faulthandler.disable()
            loadmat(path, appendmat=False, variable_names=[name])
        finally:
            os._exit(0)
    if os.waitpid(child, 0)[1]:
        raise ValueError(f"{name} is damaged")
    return loadmat(path, appendmat=False, variable_names=[name])[name]


def _list_hdf5(path: str) -> list[tuple[str, tuple[int, ...], str]]:
    """Return each variable's name, shape and class, as `whosmat` does."""
    import h5py

    found = []
    with h5py.File(path, locking=False) as file:
        for name in (n for n in file if isinstance(file.get(n, getlink=True), h5py.HardLink)):
            attributes, shape = file[name].attrs, getattr(file[name], "shape", None) or ()
            kind = np.bytes_(attributes.get("MATLAB_class", "unknown")).decode()
            found.append((name, shape, "sparse" if "MATLAB_sparse" in attributes else kind))
    return found


def _read_hdf5(path: str, name: str, kind: str) -> np.ndarray:
    import h5py

    with h5py.File(path, locking=False) as file:
        if (stored := file[name]).external or stored.is_virtual:
            raise ValueError(f"{name} is kept in other files")
        # An empty array is stored as its shape, and any other with its axes reversed.
        values = np.empty(0) if stored.attrs.get("MATLAB_empty") else np.atleast_1d(stored[()]).T
    if kind == "char" and values.size:
        return np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in values])
    return values
