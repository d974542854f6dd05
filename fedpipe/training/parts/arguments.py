"""The arguments of a built-in part, which a run gives as `<slot>_args`."""

from dataclasses import MISSING, field, fields, is_dataclass
from typing import Any

from fedpipe.options import Kind, Option, Options


def argument(kind: Kind, help: str, default: Any = MISSING) -> Any:
    """Declare a field of a part's dataclass. Without a default, a run must give it."""
    required = default is MISSING
    option = Option(kind, help, None if required else default, required)
    return field(default=default, kw_only=True, metadata={"option": option})


def declared_arguments(cls: type) -> Options:
    """Return the fields of `cls` that `argument` declared."""
    found = fields(cls) if is_dataclass(cls) else ()
    return {f.name: f.metadata["option"] for f in found if "option" in f.metadata}
