"""The kinds of value that only training flags take."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from fedpipe.options import Kind

_IMPORT_PATH = r"^\w+(\.\w+)*:\w+(\.\w+)*$"
_WORDS = {"true": True, "false": False, "none": None, "null": None}


class ImportPath(Kind):
    def parse(self, value: Any) -> str:
        if not re.fullmatch(_IMPORT_PATH, value):
            raise ValueError(value)
        return value

    def describe(self) -> str:
        return "your own, as package.module:name"

    def schema(self) -> dict[str, Any]:
        return {"type": "string", "pattern": _IMPORT_PATH}


class Device(Kind):
    _PATTERN = r"^(auto|cpu|cuda(:\d+)?)$"

    def parse(self, value: Any) -> str:
        name = str(value).strip().casefold()
        if not re.fullmatch(self._PATTERN, name):
            raise ValueError(value)
        return name

    def describe(self) -> str:
        return "one of auto, cpu, cuda, cuda:N"

    def schema(self) -> dict[str, Any]:
        return {"type": "string", "pattern": self._PATTERN}


class Arguments(Kind):
    """Keyword arguments: a mapping, a JSON object, or `k=v,k=v`."""

    def parse(self, value: Any) -> dict[str, Any]:
        if isinstance(value, str):
            value = json.loads(value) if value.lstrip().startswith("{") else _pairs(value)
        if not isinstance(value, Mapping) or not all(str(key).isidentifier() for key in value):
            raise ValueError(value)
        typed = {key: _typed(value[key]) for key in sorted(value)}
        return json.loads(json.dumps(typed, allow_nan=False))

    def describe(self) -> str:
        return "a mapping, or name=value pairs such as hidden=256,norm=batch"

    def schema(self) -> dict[str, Any]:
        return {"type": ["object", "string"]}


def _pairs(text: str) -> dict[str, str]:
    # Only a comma before `name=` separates, so that `widths=[64,32]` stays whole.
    pieces = re.split(r",(?=\s*\w+\s*=)", text.strip(" ,"))
    pairs = (piece.split("=", 1) for piece in pieces if piece)
    return {key.strip(): value.strip() for key, value in pairs}


def _typed(value: Any) -> Any:
    """Text as the value it spells: the command line and `--config` hand over nothing else."""
    if isinstance(value, list | tuple):
        return [_typed(item) for item in value]
    if not isinstance(value, str):
        return value
    for read in (int, float, json.loads):
        with suppress(ValueError):
            return read(value)
    return _WORDS.get(value.casefold(), value)
