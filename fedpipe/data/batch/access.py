"""Reads and replaces one part of a batch of any structure, as MosaicML's Composer does."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from types import EllipsisType
from typing import Any

import numpy as np
from torch import Tensor

from fedpipe.errors import FedpipeError


def batch_get(batch: Any, key: Any) -> Any:
    """Return the part of `batch` at an index, slice, mapping key or attribute name.

        batch_get((x, y), 1)                     # y
        batch_get({"x": x, "y": y}, ["y", "x"])  # (y, x)

    A list of keys returns a tuple. A callable key is called as `getter(batch)`, and a pair of
    callables is `(getter, setter)`.
    """
    if functions := callables_of(key):
        return functions[0](batch)
    key = _as_index(batch, key)
    if _is_key_list(batch, key):
        return tuple(batch_get(batch, subkey) for subkey in key)
    return getattr(batch, key) if _is_attribute(batch, key) else batch[key]


def batch_set(batch: Any, key: Any, value: Any) -> Any:
    """Return `batch` with `value` at `key`. A tuple is rebuilt; other batches change in place.

        batch = batch_set((x, y), 0, x.half())

    Keys are as for `batch_get`, but a single callable is called as `setter(batch, value)`. No key
    or attribute is created, except in a defaultdict or Counter.
    """
    if functions := callables_of(key):
        changed = functions[-1](batch, value)
        return batch if changed is None else changed
    key = _as_index(batch, key)
    if not isinstance(batch, defaultdict | Counter):
        # Raises for a missing key before anything has changed.
        old = batch_get(batch, key)
    if _is_key_list(batch, key):
        for subkey, item in zip(key, _checked_values(value, len(key), key), strict=True):
            batch = batch_set(batch, subkey, item)
        return batch
    if isinstance(key, slice) and isinstance(batch, Sequence):
        value = _checked_values(value, len(old), key)
    if isinstance(batch, tuple):
        return _replace_in_tuple(batch, key, value)
    if _is_attribute(batch, key):
        setattr(batch, key, value)
    else:
        batch[key] = value
    return batch


def callables_of(key: Any) -> Sequence[Callable[..., Any]]:
    """Return the one or two callables that `key` consists of, or none for an ordinary key."""
    if callable(key):
        return [key]
    if not isinstance(key, list | tuple) or not any(map(callable, key)):
        return []
    if len(key) != 2 or not all(map(callable, key)):
        raise FedpipeError(f"callables come as a pair, (getter, setter), and not as {key!r}.")
    return key


def _as_index(batch: Any, key: Any) -> Any:
    """Return a tensor's index for each axis as a tuple: torch has deprecated a list for that."""
    if not (isinstance(batch, Tensor) and isinstance(key, list)):
        return key
    of_an_axis = slice | EllipsisType | None | Sequence | np.ndarray | Tensor
    return tuple(key) if any(isinstance(item, of_an_axis) for item in key) else key


def _is_key_list(batch: Any, key: Any) -> bool:
    """Return whether `key` is several keys, and not one array index or one tuple key of a dict."""
    if not isinstance(key, list | tuple):
        return False
    if isinstance(batch, np.ndarray | Tensor):
        with suppress(IndexError, TypeError, ValueError):
            batch[key]
            return False
    with suppress(TypeError):  # a list cannot be a mapping's key
        return not (isinstance(batch, Mapping) and key in batch)
    return True


def _is_attribute(batch: Any, key: Any) -> bool:
    if not isinstance(key, str) or isinstance(batch, Mapping):
        return False
    return hasattr(batch, key) or isinstance(batch, Sequence) or not hasattr(batch, "__getitem__")


def _checked_values(values: Any, count: int, key: Any) -> list[Any]:
    is_scalar = isinstance(values, str | bytes) or getattr(values, "ndim", 1) == 0
    if is_scalar or not hasattr(values, "__len__"):
        raise FedpipeError(f"{key!r} names {count} parts, so give {count} values, not one.")
    if len(values) != count:
        raise FedpipeError(f"{key!r} names {count} parts, but {len(values)} values were given.")
    return list(values)


def _replace_in_tuple(batch: Any, key: Any, value: Any) -> Any:
    if isinstance(key, str):
        return batch._replace(**{key: value})
    items = list(batch)
    items[key] = value
    return batch._make(items) if hasattr(batch, "_make") else type(batch)(items)
