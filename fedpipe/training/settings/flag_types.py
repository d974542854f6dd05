"""The types of value that only training flags take."""

import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from fedpipe.options import Kind, ListOf, Text

_IMPORT_PATH = r"^\w+(\.\w+)*:\w+(\.\w+)*$"
_LITERALS = {"true": True, "false": False, "none": None, "null": None}


class ImportPath(Kind):
    """The name of a user's function or class, as `package.module:name`."""

    def parse(self, value: Any) -> str:
        if not re.fullmatch(_IMPORT_PATH, value):
            raise ValueError(value)
        return value

    def describe(self) -> str:
        return "your own, as package.module:name"

    def schema(self) -> dict[str, Any]:
        return {"type": "string", "pattern": _IMPORT_PATH}


class DeviceName(Kind):
    """The value of `--device`."""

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


class Label(Text):
    """The value of `label`. Two that look the same are the same."""

    def parse(self, value: Any) -> str:
        text = str(value) if isinstance(value, float) else super().parse(value)
        return super().parse(" ".join(unicodedata.normalize("NFC", text).split()))


class ParameterNames(ListOf):
    """The value of `personal`: keywords and patterns, as a list or separated by commas."""

    KEYWORDS: tuple[str, ...] = "head", "norm", "all"

    def __init__(self) -> None:
        super().__init__(Text())

    def parse(self, value: Any) -> list[str]:
        pieces = (piece.strip() for item in super().parse(value) for piece in item.split(","))
        names = {name.casefold() if name.casefold() in self.KEYWORDS else name for name in pieces}
        if not {name.casefold() for name in names} - {"", "none"}:
            raise ValueError(value)
        return sorted(names - {""})

    def is_sweep(self, items: Sequence[Any]) -> bool:
        """Return whether a config's list names alternatives, as `[head, norm]` does."""
        return all(str(item).casefold() in self.KEYWORDS for item in items) or any(
            str(item).casefold() in ("none", "null") or isinstance(item, list | tuple)
            for item in items
        )

    def describe(self) -> str:
        return "head, norm or all; or a list of layers and patterns, such as fc.*"


class ImportPaths(ParameterNames):
    """The value of `parts`: import paths in their order, as a list or separated by commas."""

    KEYWORDS = ()

    def parse(self, value: Any) -> list[str]:
        pieces = (piece for item in ListOf.parse(self, value) for piece in item.split(","))
        return [ImportPath().parse(piece.strip()) for piece in pieces if piece.strip()]

    def describe(self) -> str:
        return "a list of your classes, each as package.module:Class"


class LayerNames(ParameterNames):
    """Names or patterns, without the keywords."""

    KEYWORDS = ()

    def __init__(self, description: str) -> None:
        super().__init__()
        self._description = description

    def describe(self) -> str:
        return self._description


class KeywordArguments(Kind):
    """Keyword arguments: a mapping, a JSON object, or `k=v,k=v`."""

    def parse(self, value: Any) -> dict[str, Any]:
        if isinstance(value, str):
            value = json.loads(value) if value.lstrip().startswith("{") else _parse_pairs(value)
        if not isinstance(value, Mapping) or not all(str(key).isidentifier() for key in value):
            raise ValueError(value)
        typed = {key: _parse_literal(value[key]) for key in sorted(value)}
        return json.loads(json.dumps(typed, allow_nan=False))

    def describe(self) -> str:
        return "a mapping, or name=value pairs such as hidden=256,norm=batch"

    def schema(self) -> dict[str, Any]:
        return {"type": ["object", "string"]}


def _parse_pairs(text: str) -> dict[str, str]:
    # Only a comma before `name=` separates, so that `widths=[64,32]` stays whole.
    pieces = re.split(r",(?=\s*\w+\s*=)", text.strip(" ,"))
    pairs = (piece.split("=", 1) for piece in pieces if piece)
    return {key.strip(): value.strip() for key, value in pairs}


def _parse_literal(value: Any) -> Any:
    """Convert text to a number, list or constant. Flags and `--config` arrive as text."""
    if isinstance(value, list | tuple):
        return [_parse_literal(item) for item in value]
    if not isinstance(value, str):
        return value
    for read in (int, float, json.loads):
        with suppress(ValueError):
            return read(value)
    return _LITERALS.get(value.casefold(), value)
