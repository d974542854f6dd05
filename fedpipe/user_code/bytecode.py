"""Recognising a function by the code that is in memory, which its file may no longer hold."""

from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from fedpipe.store.digest import json_digest


def nested_code(function: FunctionType | CodeType) -> Iterator[CodeType]:
    """Yield the function's code, and that of the functions and comprehensions within it."""
    yield (code := function if isinstance(function, CodeType) else function.__code__)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def code_digest(function: FunctionType) -> str:
    """Return a hash that no comment changes, nor the function's place in its file."""
    return json_digest(
        [
            [code.co_code.hex(), code.co_names, code.co_varnames, *map(_text, code.co_consts)]
            for code in nested_code(function)
        ]
    )


def _text(constant: Any) -> str:
    if isinstance(constant, frozenset):  # whose order differs between processes
        return repr(sorted(map(repr, constant)))
    return constant.co_name if isinstance(constant, CodeType) else repr(constant)
