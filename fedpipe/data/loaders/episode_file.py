"""Reads and writes fixed episodes as JSON Lines.

A line is `{"client": 3, "support": [17, 4], "target": [9, 120]}`.
"""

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
    records = (dict(zip(_KEYS, fields, strict=True)) for fields in values)
    write_text(path, "".join(json.dumps(record) + "\n" for record in records))


def read_episodes(path: Path, client_rows: Ragged) -> list[EpisodeRows]:
    """Return the episode on each line, checking that its rows are among its client's rows."""
    try:
        lines = path.read_text("utf-8-sig", "replace").split("\n")
    except OSError as error:
        raise FedpipeError(f"cannot read the episodes {path}: {error.strerror}.") from error
    owners = np.full(client_rows.values.max(initial=0) + 1, -1)
    owners[client_rows.values] = client_rows.owners
    episodes = []
    for number, line in enumerate(lines, 1):
        if line.strip():
            with error_context(f"{path}, line {number}"):
                episodes.append(_checked_episode(_parse_line(line), owners, len(client_rows)))
    if not episodes:
        raise FedpipeError(f"{path} holds no episode. Write episodes with a loader's `save`.")
    return episodes


def _parse_line(line: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise FedpipeError(f"not JSON ({error}). Write one episode per line, in UTF-8.") from error
    normalized = (
        {k.strip().lower(): v for k, v in record.items()} if isinstance(record, dict) else {}
    )
    if missing := [key for key in _KEYS if key not in normalized]:
        raise FedpipeError(f"an episode has the keys {', '.join(_KEYS)}. Add `{missing[0]}`.")
    return normalized


def _coerce_int(value: Any) -> Any:
    """Return 3.0 and "3", which exported tables contain, as 3. Other values are unchanged."""
    digits = str(value).strip().removesuffix(".0")
    return int(digits) if digits.isdecimal() and len(digits) < 20 else value


def _checked_episode(record: dict[str, Any], owners: np.ndarray, num_clients: int) -> EpisodeRows:
    client = checked_int("client", _coerce_int(record["client"]), 0, num_clients - 1)
    for key in _KEYS[1:]:
        given = record[key] if type(record[key]) is list else []
        rows = record[key] = list(map(_coerce_int, given))
        if not rows or any(type(row) is not int for row in rows):
            raise FedpipeError(f"`{key}` must be a list of one or more row numbers.")
        not_owned = [row for row in rows if not 0 <= row < len(owners) or owners[row] != client]
        if not_owned:
            raise FedpipeError(
                f"client {client} does not hold row {not_owned[0]}. Use the split and the part "
                "that the file was written for."
            )
    if shared := set(record["support"]) & set(record["target"]):
        raise FedpipeError(f"row {min(shared)} is in `support` and in `target`. Keep only one.")
    return client, np.array(record["support"]), np.array(record["target"])
