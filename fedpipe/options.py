"""`Option`, which declares a config key or a flag by a type that pydantic checks.

The options of a format, a partition or the trainer are declared once, beside their code. The config
check, the command line, the JSON schema and the reference tables all read those declarations.

    Option(Annotated[float, Field(ge=0, lt=1)], "The share that is held out.", 0.1)
    Option(Literal["full"] | list[Count], "The sizes.")
    Option(Annotated[str, AfterValidator(known_codec), "the name of an encoding"], "The encoding.")

A string in `Annotated` completes "must be ..." in place of the words that `describe` would derive.
A validator raises ValueError for that message, or FedpipeError for one of its own.
"""

import math
import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cache, cached_property, partial
from types import NoneType, UnionType
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Literal,
    Required,  # pydantic refuses typing's before Python 3.12
    Union,
    get_args,
    get_origin,
)

from pydantic import BeforeValidator, Field, ValidationError
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict

from fedpipe.errors import FedpipeError, nearest_name, unknown_name

if TYPE_CHECKING:
    from pydantic import TypeAdapter

Count = Annotated[int, Field(ge=1)]
NonNegativeInt = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
IMPORT_PATH = r"^\w+(\.\w+)*:\w+(\.\w+)*$"
ImportPath = Annotated[str, Field(pattern=IMPORT_PATH), "your own, as package.module:name"]

_NOUNS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
_BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}


def normalize_name(name: object) -> str:
    """Return `name` in lower case and without spaces, `_` and `-`, for comparing names."""
    return "".join(letter for letter in str(name).casefold() if letter not in " _-")


def one_of(names: Iterable[str]) -> Any:
    """Return the `Literal` of names that come from a table."""
    return Literal[tuple(names)]


@dataclass(frozen=True)
class Option:
    """The declaration of one config key or flag: its type, help text and default."""

    kind: Any  # in a dataclass field's metadata, None stands for the field's type
    help: str
    default: Any = None
    required: bool = False

    def parse(self, key: str, value: Any) -> Any:
        """Return the canonical `value`, or the default if it is empty. Errors name `key`."""
        if value is None or (isinstance(value, str) and value == "null"):
            if self.required:
                raise FedpipeError(f"`{key}` is required: {describe(self.kind)}. {self.help}")
            return self.default
        # pydantic passes a validator's TypeError on, and cannot quote text that is not Unicode.
        with suppress(TypeError, OverflowError, UnicodeError):
            try:
                return self._adapter.validate_python(value)
            except ValidationError as error:
                for fault in error.errors():
                    if isinstance(cause := fault.get("ctx", {}).get("error"), FedpipeError):
                        raise FedpipeError(f"`{key}`: {cause}") from None
        if normalize_name(value) == "none" and self.default is None and not self.required:
            return None
        raise FedpipeError(f"`{key}` must be {describe(self.kind)}, not {value!r}.")

    @cached_property
    def _adapter(self) -> "TypeAdapter[Any]":
        # Made on first use, as a config sets few of the keys and --help none.
        from pydantic import TypeAdapter

        return TypeAdapter(tolerant(self.kind))


Options = Mapping[str, Option]


def options_of(cls: type) -> Options:
    """Return the fields of a dataclass whose metadata has an `option`, each with its type."""
    return {one.name: _typed(one, cls) for one in _fields(cls) if "option" in one.metadata}


def _fields(cls: type) -> Iterable[Any]:
    return fields(cls) if is_dataclass(cls) else ()


@cache
def _typed(field: Any, cls: Any) -> Option:
    option = field.metadata["option"]
    if isinstance(kind := option.kind or field.type, str):
        # Not by `get_type_hints`: another field's type may need torch, which planning never loads.
        owner = next(base for base in reversed(cls.__mro__) if field in _fields(base))
        kind = eval(kind, vars(sys.modules[owner.__module__]))
    return replace(option, kind=kind)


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


@dataclass(frozen=True, eq=False)
class Keys:
    """In `Annotated[dict, Keys(...)]`, declares a nested mapping. The schema calls it `name`."""

    name: str
    options: Options

    @cached_property
    def typed_dict(self) -> Any:
        """The keys as one type, from which pydantic derives their JSON schema."""
        keys: dict[str, Any] = {}
        for key, option in self.options.items():
            default = {} if option.default is None else {"default": option.default}
            notes = Field(description=option.help, json_schema_extra=default)
            kind: Any = Annotated[tolerant(option.kind), notes]
            keys[key] = Required[kind] if option.required else kind
        return TypedDict(self.name, keys, total=False, closed=True)  # type: ignore[operator]

    def parse(self, value: Any) -> dict[str, Any]:
        if not isinstance(value, Mapping):
            raise ValueError
        return parse_options(self.options, value)


def alternatives(kind: Any) -> list[tuple[Any, list[Any]]]:
    """Return each member of a union, or the one type, as a bare type and what `Annotated` adds."""
    members = get_args(kind) if get_origin(kind) in (Union, UnionType) else [kind]
    split = (get_args(one) if get_origin(one) is Annotated else [one] for one in members)
    return [(bare, notes) for bare, *notes in split if bare is not NoneType]


def describe(kind: Any) -> str:
    """Return the allowed values in words that complete "must be ..."."""
    return "; or ".join(_describe(bare, notes) for bare, notes in alternatives(kind))


def _describe(bare: Any, notes: list[Any]) -> str:
    for note in reversed(notes):
        if isinstance(note, str):
            return note
        if isinstance(note, Keys):
            return f"a mapping with the keys {', '.join(note.options)}"
    if get_origin(bare) is Literal:
        return f"one of {', '.join(get_args(bare))}"
    if get_origin(bare) is list:
        return f"a list, each item {describe(get_args(bare)[0])}"
    limits = [limit for note in notes if isinstance(note, FieldInfo) for limit in note.metadata]
    bounds = " and ".join(
        f"{words} {getattr(limit, name):,}"
        for name, words in _BOUNDS.items()
        for limit in limits
        if hasattr(limit, name)
    )
    return f"{_NOUNS[bare]}, {bounds}" if bounds else _NOUNS[bare]


def tolerant(kind: Any) -> Any:
    """Return `kind`, made to accept its values as people type them and as `--config` passes them.

    Of a union, the first member that accepts a value parses it.
    """
    members = tuple(_tolerant(bare, notes) for bare, notes in alternatives(kind))
    if len(members) == 1:
        return members[0]
    return Annotated[Union[members], Field(union_mode="left_to_right")]  # noqa: UP007


def _tolerant(bare: Any, notes: list[Any]) -> Any:
    limits = [note for note in notes if isinstance(note, FieldInfo)]
    reading: list[Any] = []
    if keys := next((note for note in notes if isinstance(note, Keys)), None):
        reading = [BeforeValidator(keys.parse, keys.typed_dict)]
    elif get_origin(bare) is Literal:
        names = {normalize_name(name): name for name in get_args(bare)}
        reading = [BeforeValidator(lambda value: names.get(normalize_name(value)))]
    elif get_origin(bare) is list:
        item = tolerant(get_args(bare)[0])
        of_numbers = alternatives(get_args(bare)[0])[0][0] in (int, float)
        bare = list[item]  # type: ignore[valid-type]
        reading = [BeforeValidator(partial(_items, of_numbers), item | bare)]
    elif bare is str:
        reading = [BeforeValidator(_text) if limits else BeforeValidator(_text, str | int)]
    elif bare in _READERS:
        reading = [BeforeValidator(_READERS[bare])]
    # The limits stand next to the bare type, or pydantic would leave them out of the schema.
    ordered = [*limits, *reading, *(note for note in notes if note not in limits)]
    return Annotated[bare, *ordered] if ordered else bare


def _number(value: Any) -> float:
    if isinstance(value, bool) or not math.isfinite(number := float(value)):
        raise ValueError
    return number + 0.0  # the sum turns -0.0 into 0.0


def _whole_number(value: Any) -> int:
    if not (number := _number(value)).is_integer():
        raise ValueError
    with suppress(ValueError):  # exact where a float is not; "1e3" and "8.0" fall through
        return int(value)
    return int(number)


def _truth(value: Any) -> bool | None:
    word = str(value).strip().casefold()
    if word in ("true", "yes", "on", "1"):
        return True
    return False if word in ("false", "no", "off", "0") else None


def _text(value: Any) -> str:
    # YAML reads a column or folder named 2019 as a number.
    if isinstance(value, bool) or not isinstance(value, str | int | os.PathLike) or value == "":
        raise ValueError
    return str(value)


def _items(of_numbers: bool, value: Any) -> list[Any]:
    """A single item counts as a list, and numbers may be written as `10,20`."""
    if of_numbers and isinstance(value, str):
        return [piece for piece in value.split(",") if piece.strip()]
    return list(value) if isinstance(value, list | tuple) else [value]


_READERS = {float: _number, int: _whole_number, bool: _truth}
