"""What tells two runs apart beyond their flags: their objects' settings and frozen weights."""

import argparse
import inspect
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import is_dataclass
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedpipe.store.digest import json_digest
from fedpipe.training.parts.base import Part
from fedpipe.training.runtime.checkpoint import tensor_digest
from fedpipe.user_code.modules import is_user_file

_SET_BY_THE_RUN = {"settings", "state", "memory"}
_PRINTABLE = bool, int, float, complex, str, bytes, Enum, PurePath, range, torch.dtype, np.generic
_MAX_SHOWN = 40

# For each living object that a run has used: its settings before that run, and after.
_around_last_run: dict[int, tuple[dict[str, str], dict[str, str]]] = {}


@contextmanager
def settings_of(objects: Mapping[str, Any]) -> Iterator[dict[str, str]]:
    """Yield the settings of the objects that a run was given, as `{"algorithm.mu": "10"}`.

    What an earlier run in this process changed, such as a counter, is not a setting.
    """
    by_key = {}
    for key, value in objects.items():
        before, after = _around_last_run.get(id(value), ({}, {}))
        now = _attributes(value, is_model=key == "model")
        kept = {name: text for name, text in now.items() if after.get(name) != text}
        by_key[key] = before | kept
    try:
        yield {f"{key}.{n}": text for key, own in by_key.items() for n, text in sorted(own.items())}
    finally:
        for key, value in objects.items():
            with suppress(TypeError):  # an object that cannot be referred to weakly
                weakref.finalize(value, _around_last_run.pop, id(value), None)
                _around_last_run[id(value)] = by_key[key], _attributes(value, key == "model")


def frozen_digest(model: nn.Module) -> dict[str, str]:
    """Return run.json's entry for the weights that checkpoints leave out, if there are any."""
    frozen = {name: p for name, p in model.named_parameters() if not p.requires_grad}
    return {"frozen_digest": tensor_digest(frozen)} if frozen else {}


def _attributes(value: Any, is_model: bool) -> dict[str, str]:
    seen = {id(value): value}
    found = _members(value, is_model) | (
        {"class": type(value).__qualname__} if isinstance(value, Part) else {}
    )
    return {name: _short(_describe(item, is_model, seen)) for name, item in found.items()}


def _short(described: Any) -> str:
    text = str(described)
    return text if len(text) <= _MAX_SHOWN else json_digest(text)[:16]


def _members(value: Any, is_model: bool) -> dict[str, Any]:
    """Return what an object was set up with. That of a library's object, such as a log, is not."""
    if isinstance(value, partial):
        return {"function": value.func, "arguments": value.args, **value.keywords}
    if isinstance(value, MethodType):
        return {"self": value.__self__}
    if isinstance(value, FunctionType):
        return _bound_values(value)
    if isinstance(value, type):
        return {}
    members = {}
    with suppress(TypeError, ValueError):
        taken = inspect.signature(type(value).__init__).parameters
        members = {
            name: item
            for name, item in vars(value).items()
            if not name.startswith("_") or name.lstrip("_") in taken
        }
    if isinstance(value, nn.Module):
        # A model's trainable weights and buffers are what the run changes, and checkpoints hold.
        named = {**dict(value.named_parameters(recurse=False)), **value._buffers}
        for name, tensor in named.items():
            frozen = isinstance(tensor, nn.Parameter) and not tensor.requires_grad
            members[name] = tensor if frozen or not is_model else None
        derived = [k for k, item in members.items() if isinstance(item, Tensor) and item.grad_fn]
        ignored = {"training", *derived}
        return {k: v for k, v in members.items() if k not in ignored} | dict(value.named_children())
    ignored = _SET_BY_THE_RUN if isinstance(value, Part) else set()
    return {name: item for name, item in members.items() if name not in ignored}


def _bound_values(function: FunctionType) -> dict[str, Any]:
    code = function.__code__
    found = {"defaults": (function.__defaults__, function.__kwdefaults__)}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a variable that has no value yet
            found[name] = cell.cell_contents
    # All lambdas have one name, so only what is written in them tells them apart.
    return found | ({"text": (code.co_consts, code.co_names)} if code.co_name == "<lambda>" else {})


def _describe(value: Any, is_model: bool, seen: dict[int, Any]) -> Any:
    """Return `value` as plain data that is the same in every process."""
    inner = partial(_describe, is_model=is_model, seen=seen)
    if value is None or isinstance(value, _PRINTABLE):
        return str(value)
    if isinstance(value, np.ndarray):
        return (
            inner(value.tolist()) if value.dtype == object else json_digest(value.tobytes().hex())
        )
    if isinstance(value, Tensor):
        return None if nn.parameter.is_lazy(value) else tensor_digest({"": value.to_dense()})
    name = getattr(value, "__qualname__", type(value).__qualname__)
    if id(value) in seen and not isinstance(value, tuple):  # a cycle, or an object that is shared
        return name
    seen[id(value)] = value  # kept alive, so that no other value gets its id
    if isinstance(value, Mapping):
        return sorted((str(inner(key)), _short(inner(item))) for key, item in value.items())
    if isinstance(value, list | tuple | set | frozenset):
        items = [_short(inner(item)) for item in value]
        return items if isinstance(value, list | tuple) else sorted(items)
    return [name, inner(_members(value, is_model))] if _holds_settings(value) else name


def _holds_settings(value: Any) -> bool:
    kinds = partial, MethodType, FunctionType, nn.Module, Part, SimpleNamespace, argparse.Namespace
    if isinstance(value, kinds) or is_dataclass(value) or type(value).__module__ == "__main__":
        return True
    with suppress(TypeError, OSError):
        return is_user_file(inspect.getfile(type(value)))
    return False
