"""Reading and replacing one part of a batch of any form. The behaviour follows Composer's."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from fedpipe.errors import FedpipeError


def batch_get(batch: Any, key: Any) -> Any:
    """The part of `batch` at an index, slice, mapping key or attribute name.

    A list of keys reads a tuple. A callable is `getter(batch)`, and two are `(getter, setter)`.
    """
    if functions := _functions(key):
        return functions[0](batch)
    if _is_several(batch, key):
        return tuple(batch_get(batch, one) for one in key)
    return getattr(batch, key) if _is_attribute(batch, key) else batch[key]


def batch_set(batch: Any, key: Any, value: Any) -> Any:
    """`batch`, with `value` at `key`: changed in place, or rebuilt if it is a tuple.

    Keys are as for `batch_get`, but a single callable is `setter(batch, value)`. No key or
    attribute is created, except in a defaultdict or Counter.
    """
    if functions := _functions(key):
        changed = functions[-1](batch, value)
        return batch if changed is None else changed
    if not isinstance(batch, defaultdict | Counter):
        # Raises for a missing key, and does so before anything has changed.
        old = batch_get(batch, key)
    if _is_several(batch, key):
        for one, own in zip(key, _counted(value, len(key), key), strict=True):
            batch = batch_set(batch, one, own)
        return batch
    if isinstance(key, slice) and isinstance(batch, Sequence):
        value = _counted(value, len(old), key)
    if isinstance(batch, tuple):
        return _rebuilt(batch, key, value)
    if _is_attribute(batch, key):
        setattr(batch, key, value)
    else:
        batch[key] = value
    return batch


@dataclass(frozen=True)
class BatchTransform:
    """Applies a user's `function`, if there is one, to the part `key` of a batch."""

    function: Callable[[Any], Any] | None
    key: Any

    def __post_init__(self) -> None:
        if not (self.function is None or callable(self.function)):
            raise FedpipeError(f"`transform` must be a function, not {self.function!r}.")
        if len(_functions(self.key)) == 1:
            raise FedpipeError("`transform_key` both reads and writes: give (getter, setter).")

    def __call__(self, batch: Any) -> Any:
        if self.function is None:
            return batch
        return batch_set(batch, self.key, self.function(batch_get(batch, self.key)))


def _functions(key: Any) -> Sequence[Callable[..., Any]]:
    if callable(key):
        return [key]
    if not isinstance(key, list | tuple) or not any(map(callable, key)):
        return []
    if len(key) != 2 or not all(map(callable, key)):
        raise FedpipeError(f"callables come as a pair, (getter, setter), and not as {key!r}.")
    return key


def _is_several(batch: Any, key: Any) -> bool:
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


def _counted(values: Any, count: int, key: Any) -> list[Any]:
    is_scalar = isinstance(values, str | bytes) or getattr(values, "ndim", 1) == 0
    if is_scalar or not hasattr(values, "__len__"):
        raise FedpipeError(f"{key!r} names {count} parts, so give {count} values, not one.")
    if len(values) != count:
        raise FedpipeError(f"{key!r} names {count} parts, but {len(values)} values were given.")
    return list(values)


def _rebuilt(batch: Any, key: Any, value: Any) -> Any:
    if isinstance(key, str):
        return batch._replace(**{key: value})
    items = list(batch)
    items[key] = value
    return batch._make(items) if hasattr(batch, "_make") else type(batch)(items)
