"""Fixed episodes, as JSON Lines: {"client": 3, "support": [17, 4], "target": [9, 120]}."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from fedpipe.data.arguments import checked_int
from fedpipe.errors import FedpipeError, error_context
from fedpipe.store.atomic import write_text
from fedpipe.store.ragged import Ragged

# A client, and the row numbers in data.h5 of its support and target batches.
EpisodeRows = tuple[int, np.ndarray, np.ndarray]

_KEYS = ("client", "support", "target")


def write_episodes(path: Path, episodes: Iterable[EpisodeRows]) -> None:
    values = ((client, support.tolist(), target.tolist()) for client, support, target in episodes)
    records = (dict(zip(_KEYS, own, strict=True)) for own in values)
    write_text(path, "".join(json.dumps(record) + "\n" for record in records))


def read_episodes(path: Path, lists: Ragged) -> list[EpisodeRows]:
    """Each line's episode, whose rows must be its client's in `lists`."""
    try:
        lines = path.read_text("utf-8-sig", "replace").split("\n")
    except OSError as error:
        raise FedpipeError(f"cannot read the episodes {path}: {error.strerror}.") from error
    owners = np.full(lists.values.max(initial=0) + 1, -1)
    owners[lists.values] = lists.owners
    episodes = []
    for number, line in enumerate(lines, 1):
        if line.strip():
            with error_context(f"{path}, line {number}"):
                episodes.append(_episode(_record(line), owners, len(lists)))
    if not episodes:
        raise FedpipeError(f"{path} holds no episode. An episode loader's `save` writes some.")
    return episodes


def _record(line: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise FedpipeError(f"not JSON ({error}). Write an episode a line, in UTF-8.") from error
    named = {k.strip().lower(): v for k, v in record.items()} if isinstance(record, dict) else {}
    if missing := [key for key in _KEYS if key not in named]:
        raise FedpipeError(f"an episode has the keys {', '.join(_KEYS)}. Add `{missing[0]}`.")
    return named


def _number(value: Any) -> Any:
    """3.0 and "3" as 3, which is how tables export it. Anything else stays as it is."""
    digits = str(value).strip().removesuffix(".0")
    return int(digits) if digits.isdecimal() and len(digits) < 20 else value


def _episode(record: dict[str, Any], owners: np.ndarray, clients: int) -> EpisodeRows:
    client = checked_int("client", _number(record["client"]), 0, clients - 1)
    for key in _KEYS[1:]:
        rows = record[key] = list(map(_number, record[key])) if type(record[key]) is list else []
        if not rows or any(type(row) is not int for row in rows):
            raise FedpipeError(f"`{key}` must be a list of one or more row numbers.")
        if alien := [row for row in rows if not 0 <= row < len(owners) or owners[row] != client]:
            raise FedpipeError(
                f"client {client} does not hold row {alien[0]}. Use the split and the part that "
                "the file was written for."
            )
    if shared := set(record["support"]) & set(record["target"]):
        raise FedpipeError(f"row {min(shared)} is in `support` and in `target`. Keep it in one.")
    return client, np.array(record["support"]), np.array(record["target"])
