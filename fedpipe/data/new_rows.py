"""Encodes new rows of a dataset's table, as its build encoded the test part."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.sources.encoding import Column, Encoder, Encoding
from fedpipe.sources.names import class_name, name_of, normalize_column
from fedpipe.sources.numbers import is_gap, numbers_in


def encode_rows(stored: Sequence[Mapping[str, Any]], rows: Any) -> np.ndarray:
    """Return the features of `rows`: dicts, or a mapping or DataFrame of columns."""
    if not hasattr(rows, "keys"):
        rows = list(rows)
        rows = {key: [row.get(key) for row in rows] for key in {k: 0 for row in rows for k in row}}
    given = {normalize_column(str(key)): key for key in rows}
    encodings, columns, values = [Encoding(**fields) for fields in stored], [], []
    for encoding in encodings:
        key = encoding.name if encoding.name in rows else given.get(normalize_column(encoding.name))
        if key is None:
            needed = ", ".join(one.name for one in encodings[:30])
            raise FedpipeError(f"the rows have no column {encoding.name!r}. They need {needed}.")
        is_single = isinstance(rows[key], str) or not hasattr(rows[key], "__len__")
        values.append(_values(encoding, [rows[key]] if is_single else rows[key]))
        columns.append(Column(encoding.name, values[-1].shape[1], encoding.categories))
    if len(set(map(len, values))) > 1:
        raise FedpipeError("the columns must all have the same number of rows.")
    return Encoder(columns, encodings)(np.concatenate(values, 1))


def _values(encoding: Encoding, cells: Sequence[Any]) -> np.ndarray:
    """Return float32 `(rows, width)`. A category is its index, or −1 if unseen; a gap is NaN."""
    key = Column(encoding.name, merges_spellings=True).key
    exact = {name: index for index, name in enumerate(encoding.categories or ())}
    alike = {key(name): index for name, index in exact.items()}
    are_numbers = all(name == class_name(name) and numbers_in(name) for name in exact)
    values = np.full((len(cells), len(encoding.means or [0])), np.nan, np.float32)
    for row, given in enumerate(cells):
        # As text, since pandas' NA can neither be compared nor be told from a number otherwise.
        cell = np.asarray(given).tolist() if np.ndim(given) else str(given)
        if given is None or is_gap(cell, among_numbers=bool(encoding.means)):
            continue
        if not encoding.means:
            name = name_of(cell)
            name = class_name(name) if are_numbers or not isinstance(given, str) else name
            values[row] = exact.get(name, alike.get(key(name), -1))
        elif len(numbers := numbers_in(cell) or ()) == values.shape[1]:
            values[row] = numbers
        else:
            raise FedpipeError(
                f"{encoding.name!r} needs {values.shape[1]} number(s), not {given!r}."
            )
    return values
