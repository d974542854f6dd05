"""The `arrays` format: inputs, labels and users in .npz files, or in .npy files side by side."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.options import Option, Options, Text, normalize_name
from fedpipe.sources.archives.members import Member
from fedpipe.sources.formats.dense.npy import StoredArray, npz_members
from fedpipe.sources.formats.dense.row_layout import SHAPE_OPTIONS, are_pixels, infer_layout
from fedpipe.sources.parts import find_files, group_by_part, part_in_name
from fedpipe.sources.raw import WHOLE, Format, Paths, RawDataset, Rows, never_text
from fedpipe.store.data import PARTS

log = logging.getLogger(__name__)

_KEYS = {
    "inputs": ("x", "images", "image", "imgs", "features", "inputs", "data", "arr_0"),
    "label": ("y", "labels", "label", "targets", "target", "arr_1"),
    "user": tuple(who + end for who in ("user", "client") for end in ("s", "", "_ids", "_id")),
}

OPTIONS: Options = {
    role: Option(Text(), f"The key of the {what}. Default: {', '.join(_KEYS[role])}.")
    for role, what in {"inputs": "images or features", "label": "labels", "user": "users"}.items()
} | dict(SHAPE_OPTIONS)

_PART_WORD = "(training|train|validation|valid|val|dev|testing|test)"


def read_arrays(paths: Paths, options: Mapping[str, Any]) -> RawDataset:
    found = find_files(
        paths, lambda member: member.basename.endswith((".npz", ".npy")), ".npz files"
    )
    dropped: Counter[str] = Counter()
    return RawDataset(_blocks(group_by_part(found), options, dropped), dropped=dropped)


def _blocks(
    parts: Mapping[str, list[Member]], options: Mapping[str, Any], dropped: Counter[str]
) -> Iterator[Rows]:
    for configured_part, group in parts.items():
        for where, arrays in _array_groups(group):
            for part, roles in _arrays_by_part(where, arrays, configured_part, options).items():
                yield from _rows(part, roles, options, dropped)


def _array_groups(group: list[Member]) -> Iterator[tuple[str, dict[str, Member]]]:
    """Yield a location and its arrays by key, for each .npz and each folder of .npy files."""
    folders: defaultdict[str, dict[str, Member]] = defaultdict(dict)
    for member in group:
        folder, _, name = member.name.rpartition("/")
        if name.lower().endswith(".npy"):
            folders[folder][name[: -len(".npy")]] = member
        else:
            with ExitStack() as stack:
                yield member.label, npz_members(member, stack)
    for arrays in folders.values():
        yield f"the folder of {next(iter(arrays.values())).label}", arrays


def _arrays_by_part(
    where: str, arrays: Mapping[str, Member], configured_part: str, options: Mapping[str, Any]
) -> dict[str, dict[str, StoredArray]]:
    """Return the arrays by part and by role (inputs, label or user).

    A key may name its part before or after the role: x_train or train_x.
    """
    found: defaultdict[str, dict[str, Member]] = defaultdict(dict)
    for role, names in _KEYS.items():
        for name in [options[role]] if options[role] else names:
            pattern = f"{_PART_WORD}?{re.escape(normalize_name(name))}{_PART_WORD}?"
            for key, member in arrays.items():
                if match := re.fullmatch(pattern, normalize_name(key)):
                    part = part_in_name(match[1] or match[2] or "") or WHOLE
                    found[part].setdefault(role, member)
    if any("inputs" in found[part] for part in PARTS) and "inputs" not in found[WHOLE]:
        found.pop(WHOLE)  # such as a list of label names beside train_labels
    parts = {part: found[part] for part in (*PARTS, WHOLE) if found[part]} or {WHOLE: {}}
    for part, roles in parts.items():
        for role in _KEYS:
            if role not in roles and (role != "user" or options["user"]):
                raise FedpipeError(
                    f"{where} has no {role} array{'' if part == WHOLE else ' for ' + part}. Its "
                    f"keys are {', '.join(arrays) or 'none'}: name the right one as `{role}`."
                )
    if WHOLE in parts and "train" in parts:
        raise FedpipeError(
            f"{where} holds a train part and also {parts[WHOLE]['inputs'].name}, which may repeat "
            "its rows. Save the file with one or the other."
        )
    taken = {member for roles in parts.values() for member in roles.values()}
    if unread := [key for key, member in arrays.items() if member not in taken]:
        log.warning("%s: these arrays were not read: %s", where, ", ".join(unread))
    if configured_part != WHOLE:
        if len(parts) > 1 and configured_part not in parts:
            raise FedpipeError(
                f"{where} holds {' and '.join(parts)}, but no {configured_part} part."
            )
        parts = {configured_part: parts.get(configured_part) or next(iter(parts.values()))}
    return {
        part: {role: StoredArray.open(member) for role, member in roles.items()}
        for part, roles in parts.items()
    }


def _rows(
    part: str, roles: Mapping[str, StoredArray], options: Mapping[str, Any], dropped: Counter[str]
) -> Iterator[Rows]:
    inputs = roles["inputs"]
    for array in roles.values():
        if array.shape[0] != inputs.shape[0]:
            raise FedpipeError(
                f"{inputs.member.label} has {inputs.shape[0]:,} rows, but {array.member.name} has "
                f"{array.shape[0]:,}. Each array needs one entry for each row, on its first axis."
            )
    if inputs.dtype.kind in "SU":
        raise FedpipeError(f"{inputs.member.label} holds text. For that use `format: table`.")
    labels = _names(roles["label"], one_hot=True)
    users = _names(roles["user"]) if "user" in roles else None
    # The pixel scale is found from the whole array, since one block may be dark. Integer pixels
    # are always on 0..255.
    max_value, start = 0, 0
    for block in inputs.blocks():
        span = slice(start, start := start + len(block))
        try:
            layout = infer_layout(inputs.shape[1:], options["shape"], options["channel_axis"])
            max_value = max_value or (_max_pixel_value(inputs) if layout.is_image else 1)
            values = layout.images(block, max_value) if layout.is_image else layout.features(block)
        except FedpipeError as error:
            raise FedpipeError(f"{inputs.member.label}: {error}") from error
        rows_to_drop = {"no label": labels[span] == ""}
        if users is not None:
            rows_to_drop["no user"] = users[span] == ""
        if not layout.is_image:
            rows_to_drop["a feature is not a finite number"] = ~np.isfinite(values).all(axis=1)
        kept = np.ones(len(block), bool)
        for reason, rows in rows_to_drop.items():
            dropped[reason] += int((rows & kept).sum())
            kept &= ~rows
        yield Rows(
            part,
            labels[span][kept].tolist(),
            None if users is None else users[span][kept].tolist(),
            *((values[kept], None) if layout.is_image else (None, values[kept])),
        )


def _max_pixel_value(inputs: StoredArray) -> int:
    unit = inputs.dtype.kind in "bf" and all(are_pixels(block, 1) for block in inputs.blocks())
    return 1 if unit else 255


def _names(array: StoredArray, one_hot: bool = False) -> np.ndarray:
    """Return a (rows,) array with each row's label or user as a string, or "" if it is missing."""
    values = array.whole()
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    elif one_hot and _is_one_hot(values):
        values = values.argmax(axis=1)
    if values.ndim != 1:
        raise FedpipeError(
            f"{array.member.label} has the shape {array.shape}, but a row needs exactly one "
            f"{'class, as a name, a number or one-hot' if one_hot else 'user'}."
        )
    distinct, inverse = np.unique(values, return_inverse=True)
    return np.array([_name(value, array) for value in distinct.tolist()], object)[inverse]


def _is_one_hot(values: np.ndarray) -> bool:
    if values.ndim != 2 or values.dtype.kind not in "biuf":
        return False
    return bool((((values == 1).sum(axis=1) == 1) & ((values != 0).sum(axis=1) == 1)).all())


def _name(value: Any, array: StoredArray) -> str:
    if isinstance(value, float):
        if not value.is_integer() and value == value:
            raise FedpipeError(
                f"{array.member.label} holds {value:g}, which is a measurement and not a name. "
                "Save whole numbers or text."
            )
        return str(int(value)) if value == value else ""
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()


ARRAYS = Format(read_arrays, OPTIONS, never_text)
