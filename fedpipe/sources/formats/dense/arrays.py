"""The `arrays` format: inputs, labels and users in .npz, .npy or MATLAB files."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.options import Option, Options, Text, normalize_name
from fedpipe.sources.archives.members import Member, members
from fedpipe.sources.archives.signatures import first_bytes, refuse_other_format
from fedpipe.sources.file_users import users_of
from fedpipe.sources.formats.dense.matlab import LoadedArray, MatlabFile
from fedpipe.sources.formats.dense.npy import StoredArray, npz_members
from fedpipe.sources.formats.dense.row_layout import SHAPE_OPTIONS, are_pixels, infer_layout
from fedpipe.sources.parts import files_in, group_by_part, part_in_name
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
_EXPECTED = "an .npz, .npy or .mat file"
_FILES_TO_RECOGNISE = 20

_Array = StoredArray | LoadedArray


def _open_npy(roles: Mapping[str, Member]) -> Mapping[str, _Array]:
    return {role: StoredArray.open(member) for role, member in roles.items()}


class _Group(NamedTuple):
    """The arrays that belong together: those of one file, or the .npy files of one folder."""

    where: str
    file: Member
    arrays: Mapping[str, Member]  # by key
    open: Callable[[Mapping[str, Member]], Mapping[str, _Array]] = _open_npy


def read_arrays(paths: Paths, options: Mapping[str, Any]) -> RawDataset:
    found = {part: [file for path in paths[part] for file in _files(path)] for part in paths}
    dropped: Counter[str] = Counter()
    return RawDataset(_blocks(group_by_part(found), options, dropped), dropped=dropped)


def _files(path: Path) -> list[Member]:
    """Return the numpy files at `path` or, only if there are none, its MATLAB files."""
    files = files_in(path, lambda member: member.basename.endswith((".npz", ".npy")))
    if files := files or files_in(path, lambda member: member.basename.endswith(".mat")):
        return files
    for other in members([path])[:_FILES_TO_RECOGNISE]:
        refuse_other_format(other, first_bytes(other), _EXPECTED)
    raise FedpipeError(
        f"{path} holds no .npz files, nor .npy or .mat. Check `source` and `format`."
    )


def _blocks(
    parts: Mapping[str, list[Member]], options: Mapping[str, Any], dropped: Counter[str]
) -> Iterator[Rows]:
    users = users_of(((p, file) for p in parts for file in parts[p]), options["user_from"])
    for configured_part, files in parts.items():
        for where, file, arrays, open_arrays in _array_groups(files):
            user = users.get(file.label)
            for part, roles in _arrays_by_part(where, arrays, configured_part, options).items():
                yield from _rows(part, open_arrays(roles), user, options, dropped)


def _array_groups(group: list[Member]) -> Iterator[_Group]:
    folders: defaultdict[str, dict[str, Member]] = defaultdict(dict)
    for member in group:
        folder, _, name = member.name.rpartition("/")
        if name.lower().endswith(".npy"):
            folders[folder][name[: -len(".npy")]] = member
            continue
        head = first_bytes(member)
        is_zip = head.startswith(b"PK")
        if not head.startswith(b"MATLAB") and not (is_zip and _holds_npy(member)):
            refuse_other_format(member, head, _EXPECTED)
        if head.startswith(b"MATLAB") or (member.basename.endswith(".mat") and not is_zip):
            matlab = MatlabFile(member)
            yield _Group(member.label, member, matlab.variables, matlab.load)
        elif member.basename.endswith(".npz") or is_zip:
            with ExitStack() as stack:
                yield _Group(member.label, member, npz_members(member, stack))
        else:
            raise FedpipeError(
                f"{member.label} is not {_EXPECTED}. For CSV or JSON, set `format: table`."
            )
    for arrays in folders.values():
        first = next(iter(arrays.values()))
        yield _Group(f"the folder of {first.label}", first, arrays)


def _holds_npy(member: Member) -> bool:
    """Return whether a zip may be an .npz, whatever its name: workbooks are zips too."""
    with ExitStack() as stack:
        return member.basename.endswith(".npz") or any(
            first_bytes(array).startswith(b"\x93NUMPY")
            for array in npz_members(member, stack).values()
        )


def _arrays_by_part(
    where: str, arrays: Mapping[str, Member], configured_part: str, options: Mapping[str, Any]
) -> dict[str, dict[str, Member]]:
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
    return parts


def _rows(
    part: str,
    roles: Mapping[str, _Array],
    user: str | None,
    options: Mapping[str, Any],
    dropped: Counter[str],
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
    has_targets = options["task"] in ("regression", "multilabel")
    labels = _targets(roles["label"]) if has_targets else _names(roles["label"], one_hot=True)
    if user is None:
        users = _names(roles["user"]) if "user" in roles else None
    else:
        users = np.full(len(labels), user, object)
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
        rows_to_drop = {} if has_targets else {"no label": labels[span] == ""}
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
            labels[span][kept] if has_targets else labels[span][kept].tolist(),
            None if users is None else users[span][kept].tolist(),
            *((values[kept], None) if layout.is_image else (None, values[kept])),
        )


def _max_pixel_value(inputs: _Array) -> int:
    unit = inputs.dtype.kind in "bf" and all(are_pixels(block, 1) for block in inputs.blocks())
    return 1 if unit else 255


def _targets(array: _Array) -> np.ndarray:
    """Return a float64 array of shape (rows, targets), with NaN where a target is missing."""
    if array.dtype.kind not in "biuf" or len(array.shape) > 2:
        raise FedpipeError(
            f"{array.member.label} holds {array.dtype} of shape {array.shape}, but this `task` "
            "needs numbers of shape (rows,) or (rows, targets)."
        )
    targets = array.whole().astype(np.float64)
    return targets if targets.ndim == 2 else targets[:, None]


def _names(array: _Array, one_hot: bool = False) -> np.ndarray:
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
            f"{' For several targets, set `task`.' if one_hot else ''}"
        )
    distinct, inverse = np.unique(values, return_inverse=True)
    return np.array([_name(value, array) for value in distinct.tolist()], object)[inverse]


def _is_one_hot(values: np.ndarray) -> bool:
    if values.ndim != 2 or values.dtype.kind not in "biuf":
        return False
    return bool((((values == 1).sum(axis=1) == 1) & ((values != 0).sum(axis=1) == 1)).all())


def _name(value: Any, array: _Array) -> str:
    if isinstance(value, float):
        if not value.is_integer() and value == value:
            raise FedpipeError(
                f"{array.member.label} holds {value:g}, which is a measurement and not a name. "
                "Save whole numbers or text, or set `task: regression`."
            )
        return str(int(value)) if value == value else ""
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()


ARRAYS = Format(read_arrays, OPTIONS, never_text)
