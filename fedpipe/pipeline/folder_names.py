"""The names of the folders of splits and runs, which spell out their settings."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from fedpipe.options import Options

_LONGEST = 80
_HASHED, _ROUNDS = re.compile(r"_[0-9a-f]{8}$"), re.compile(r"_rounds-\d+")


def default_values(options: Options) -> dict[str, Any]:
    return {key: option.default for key, option in options.items()}


def may_differ_in_rounds_alone(one: str, other: str) -> bool:
    """Compare two runs by their folders' names, so that few runs need be opened to be sure."""
    if not (_HASHED.search(one) or _HASHED.search(other)):
        return _ROUNDS.sub("", one) == _ROUNDS.sub("", other)
    # Such a name may be cut anywhere, so only its part before the rounds can tell.
    heads = [_HASHED.sub("", name).partition("_r")[0].rstrip("_") for name in (one, other)]
    return max(heads, key=len).startswith(min(heads, key=len))


def folder_name(lead: str, settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> str:
    """Return a name such as `dirichlet_alpha-0.5_clients-8`, led by the value of the key `lead`.

    Keys at their default are left out, so a name survives a release that adds a key.
    """
    chosen = {
        key: value
        for key, value in sorted(settings.items())
        if key not in (lead, "seed") and value not in (None, defaults[key])
    }
    head = settings[lead]
    # `heterogeneity` names a partition and its key: say it once, and with its value even at 0.
    chosen.pop(head, None)
    pieces = [head if settings.get(head) is None else _key_value(head, settings[head])]
    name = "_".join(pieces + [_key_value(key, value) for key, value in chosen.items()])

    safe = re.sub(r"[^a-z0-9_.+-]+", "-", name.lower())
    has_free_text = any(isinstance(v, Mapping) or "_" in _as_text(v) for v in chosen.values())
    if safe == name and len(name) <= _LONGEST and not has_free_text:
        return name
    exact = json.dumps([name, chosen], sort_keys=True)
    return f"{safe[: _LONGEST - 9].rstrip('_.+-')}_{hashlib.sha256(exact.encode()).hexdigest()[:8]}"


def _key_value(key: str, value: Any) -> str:
    word = key.replace("_", "-")
    return word if value is True else f"{word}-{_as_text(value)}"


def _as_text(value: Any) -> str:
    if isinstance(value, Mapping):
        return "+".join(f"{key}-{_as_text(value[key])}" for key in sorted(value))
    if isinstance(value, list | tuple):
        return "+".join(map(_as_text, value))
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return str(value).lower() if isinstance(value, bool) else str(value)
