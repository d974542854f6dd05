"""The types of value that only training flags take."""

import json
import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from fedpipe.options import IMPORT_PATH, alternatives

_LITERALS = {"true": True, "false": False, "none": None, "null": None}


def comma_separated(items: Sequence[str]) -> list[str]:
    """Return the names in a list whose items may each hold several, as a flag's value does."""
    return [name for item in items for piece in item.split(",") if (name := piece.strip())]


def _label(value: Any) -> Any:
    """Two labels that look the same are the same."""
    if not isinstance(value, str | float | os.PathLike):
        return value
    return " ".join(unicodedata.normalize("NFC", str(value)).split())


@dataclass(frozen=True)
class _Names:
    """Marks a list of names and patterns, which is one value unless `is_sweep` says otherwise."""

    keywords: tuple[str, ...] = ()

    def as_set(self, items: list[str]) -> list[str]:
        pieces = comma_separated(items)
        names = {name.casefold() if name.casefold() in self.keywords else name for name in pieces}
        if not {name.casefold() for name in names} - {"none"}:
            raise ValueError(items)
        return sorted(names)


def is_sweep(kind: Any, items: Sequence[Any]) -> bool:
    """Return whether a config's list of names holds alternatives, as `[head, norm]` does."""
    return any(
        all(str(item).casefold() in names.keywords for item in items)
        or any(str(i).casefold() in ("none", "null") or isinstance(i, list | tuple) for i in items)
        for _, notes in alternatives(kind)
        for names in notes
        if isinstance(names, _Names)
    )


def _import_paths(items: list[str]) -> list[str]:
    paths = comma_separated(items)
    if not all(re.fullmatch(IMPORT_PATH, path) for path in paths):
        raise ValueError(items)
    return paths


def _keyword_arguments(value: Any) -> dict[str, Any]:
    """Read a mapping, a JSON object, or `k=v,k=v`."""
    if isinstance(value, str):
        value = json.loads(value) if value.lstrip().startswith("{") else _parse_pairs(value)
    if not isinstance(value, Mapping) or not all(str(key).isidentifier() for key in value):
        raise ValueError(value)
    typed = {key: _parse_literal(value[key]) for key in sorted(value)}
    return json.loads(json.dumps(typed, allow_nan=False))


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


_LAYERS, _PARAMETERS = _Names(), _Names(("head", "norm", "all"))

Label = Annotated[str, BeforeValidator(_label)]
DeviceName = Annotated[
    str,
    Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$"),
    BeforeValidator(lambda name: str(name).strip().casefold()),
    "one of auto, cpu, cuda, cuda:N",
]
LayerNames = Annotated[list[str], _LAYERS, AfterValidator(_LAYERS.as_set)]
ParameterNames = Annotated[
    list[str],
    _PARAMETERS,
    AfterValidator(_PARAMETERS.as_set),
    "head, norm or all; or a list of layers and patterns, such as fc.*",
]
ImportPaths = Annotated[
    list[str],
    _Names(),
    AfterValidator(_import_paths),
    "a list of your classes, each as package.module:Class",
]
KeywordArguments = Annotated[
    dict[str, Any],
    BeforeValidator(_keyword_arguments, dict | str),
    "a mapping, or name=value pairs such as hidden=256,norm=batch",
]
