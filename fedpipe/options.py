"""`Option`, which declares a config key or a flag, and the kinds of value that an option takes.

The options of a format, a partition or the trainer are declared once, beside their code. The config
check, the command line, the JSON schema and the reference tables all read those declarations. No
schema library is used, because `train.py` must run without one, and because Snakemake passes the
numbers in `--config` as text.
"""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fedpipe.errors import FedpipeError, nearest_name, unknown_name


def normalize_name(name: object) -> str:
    """Return `name` in lower case and without spaces, `_` and `-`, for comparing names."""
    return "".join(letter for letter in str(name).casefold() if letter not in " _-")


class Kind(ABC):
    """The type of an option: which values are allowed, and how they are parsed."""

    @abstractmethod
    def parse(self, value: Any) -> Any:
        """Return `value` in a canonical form that JSON can hold, or raise ValueError."""

    @abstractmethod
    def describe(self) -> str:
        """Return the allowed values in words that complete "must be ..."."""

    @abstractmethod
    def schema(self) -> dict[str, Any]:
        """Return the allowed values as JSON Schema."""


@dataclass(frozen=True)
class Number(Kind):
    """A finite number within optional bounds, parsed as a float."""

    at_least: float | None = None
    at_most: float | None = None
    above: float | None = None
    below: float | None = None

    def parse(self, value: Any) -> float:
        if isinstance(value, bool):
            raise ValueError(value)
        number = float(value) + 0.0  # the sum turns -0.0 into 0.0
        if not math.isfinite(number) or not self._within(number):
            raise ValueError(value)
        return number

    def _within(self, number: float) -> bool:
        return (
            (self.at_least is None or number >= self.at_least)
            and (self.at_most is None or number <= self.at_most)
            and (self.above is None or number > self.above)
            and (self.below is None or number < self.below)
        )

    def _bounds(self, *names: str) -> dict[str, float]:
        bounds = zip(names, (self.at_least, self.above, self.at_most, self.below), strict=True)
        return {name: bound for name, bound in bounds if bound is not None}

    def describe(self, noun: str = "a number") -> str:
        bounds = self._bounds("at least", "above", "at most", "below")
        words = " and ".join(f"{name} {bound:,}" for name, bound in bounds.items())
        return f"{noun}, {words}" if words else noun

    def schema(self) -> dict[str, Any]:
        names = "minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"
        return {"type": "number", **self._bounds(*names)}


@dataclass(frozen=True)
class Integer(Number):
    """A whole number within optional bounds."""

    def parse(self, value: Any) -> int:
        number = super().parse(value)
        if not number.is_integer():
            raise ValueError(value)
        with suppress(ValueError):  # exact where a float is not; "1e3" and "8.0" fall through
            return int(value)
        return int(number)

    def describe(self, noun: str = "a whole number") -> str:
        return super().describe(noun)

    def schema(self) -> dict[str, Any]:
        return {**super().schema(), "type": "integer"}


@dataclass(frozen=True)
class Flag(Kind):
    """True or false, also written as yes or no, on or off, 1 or 0."""

    def parse(self, value: Any) -> bool:
        word = str(value).strip().casefold()
        if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
            raise ValueError(value)
        return word in ("true", "yes", "on", "1")

    def describe(self) -> str:
        return "true or false"

    def schema(self) -> dict[str, Any]:
        return {"type": "boolean"}


@dataclass(frozen=True)
class Text(Kind):
    """A string that is not empty. `noun` describes the string in messages, as in "a path"."""

    noun: str = "text"

    def parse(self, value: Any) -> str:
        # YAML reads a column or folder named 2019 as a number.
        if isinstance(value, bool) or not isinstance(value, str | int | os.PathLike) or value == "":
            raise ValueError(value)
        return str(value)

    def describe(self) -> str:
        return self.noun

    def schema(self) -> dict[str, Any]:
        return {"type": ["string", "integer"]}


class Choice(Kind):
    """One of a fixed list of names, matched regardless of letter case and separators."""

    def __init__(self, *names: str) -> None:
        self.names = names

    def parse(self, value: Any) -> str:
        for name in self.names:
            if normalize_name(name) == normalize_name(value):
                return name
        raise ValueError(value)

    def describe(self) -> str:
        return f"one of {', '.join(self.names)}"

    def schema(self) -> dict[str, Any]:
        return {"enum": list(self.names)}


@dataclass(frozen=True)
class ListOf(Kind):
    """A list. A single item counts as a list, and numbers may be written as `10,20`."""

    item: Kind

    def parse(self, value: Any) -> list[Any]:
        if isinstance(value, str) and isinstance(self.item, Number):
            value = [piece for piece in value.split(",") if piece.strip()]
        items = value if isinstance(value, list | tuple) else [value]
        return [self.item.parse(item) for item in items]

    def describe(self) -> str:
        return f"a list, each item {self.item.describe()}"

    def schema(self) -> dict[str, Any]:
        return {"anyOf": [self.item.schema(), {"type": "array", "items": self.item.schema()}]}


class Either(Kind):
    """A value of any of several kinds. The first kind that accepts the value parses it."""

    def __init__(self, *kinds: Kind) -> None:
        self.kinds = kinds

    def parse(self, value: Any) -> Any:
        for kind in self.kinds:
            try:
                return kind.parse(value)
            except FedpipeError:
                raise
            except (ValueError, TypeError):
                continue
        raise ValueError(value)

    def describe(self) -> str:
        return "; or ".join(kind.describe() for kind in self.kinds)

    def schema(self) -> dict[str, Any]:
        return {"anyOf": [kind.schema() for kind in self.kinds]}


@dataclass(frozen=True)
class Option:
    """The declaration of one config key or flag: its kind of value, help text and default."""

    kind: Kind
    help: str
    default: Any = None
    required: bool = False

    def parse(self, key: str, value: Any) -> Any:
        """Return the canonical `value`, or the default if it is empty. Errors name `key`."""
        if value is None or (isinstance(value, str) and value == "null"):
            if self.required:
                raise FedpipeError(f"`{key}` is required: {self.kind.describe()}. {self.help}")
            return self.default
        try:
            return self.kind.parse(value)
        except FedpipeError as error:
            raise FedpipeError(f"`{key}`: {error}") from None
        except (ValueError, TypeError, OverflowError):
            if normalize_name(value) == "none" and self.default is None and not self.required:
                return None
            raise FedpipeError(f"`{key}` must be {self.kind.describe()}, not {value!r}.") from None


Options = Mapping[str, Option]


def canonical_keys(
    options: Options, values: Mapping[Any, Any], elsewhere: Mapping[str, Options] | None = None
) -> dict[str, Any]:
    """Return `values` with each key spelled as in `options`. An unknown key is an error.

    `elsewhere` has the keys of other places, each described as in "it belongs under `train`".
    """
    declared = {normalize_name(key): key for key in options}
    found: dict[str, Any] = {}
    for written, value in values.items():
        key = declared.get(normalize_name(written))
        if key is None:
            is_a_slip = nearest_name(written, options, cutoff=0.85)
            for place, others in () if is_a_slip else (elsewhere or {}).items():
                if other := nearest_name(written, others, cutoff=1):
                    spelled = "it" if other == written else f"as `{other}`, it"
                    raise FedpipeError(f"unknown key {written!r} here: {spelled} belongs {place}.")
            raise unknown_name("key", written, options)
        if key in found:
            raise FedpipeError(f"`{key}` is given twice, once as {written!r}. Keep one.")
        found[key] = value
    return found


def parse_options(options: Options, values: Mapping[Any, Any]) -> dict[str, Any]:
    """Return the checked, canonical value, or the default, of every key in `options`."""
    found = canonical_keys(options, values)
    return {key: option.parse(key, found.get(key)) for key, option in options.items()}


@dataclass(frozen=True)
class Section(Kind):
    """A nested mapping, whose keys are declared in `options`."""

    options: Options

    def parse(self, value: Any) -> dict[str, Any]:
        if not isinstance(value, Mapping):
            raise ValueError(value)
        return parse_options(self.options, value)

    def describe(self) -> str:
        return f"a mapping with the keys {', '.join(self.options)}"

    def schema(self) -> dict[str, Any]:
        properties = {
            key: {"description": option.help, **option.kind.schema()}
            | ({} if option.default is None else {"default": option.default})
            for key, option in self.options.items()
        }
        return {"type": "object", "properties": properties, "additionalProperties": False}
