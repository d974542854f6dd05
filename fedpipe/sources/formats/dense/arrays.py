"""The `arrays` format: inputs, labels and users in .npz, .npy or MATLAB files."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from fedpipe.errors import FedpipeError, error_context
from fedpipe.options import Option, Options, normalize_name
from fedpipe.sources.archives.members import Member, members
from fedpipe.sources.archives.signatures import first_bytes, refuse_other_format
from fedpipe.sources.file_users import users_of
from fedpipe.sources.formats.blocks import rows_per_block
from fedpipe.sources.formats.dense.matlab import MatlabFile
from fedpipe.sources.formats.dense.npy import npz_members, read_npy
from fedpipe.sources.formats.dense.pixel_range import PixelRange
from fedpipe.sources.formats.dense.row_layout import SHAPE_OPTIONS, RowLayout, infer_layout
from fedpipe.sources.formats.gaps import GAP_OPTIONS, usable_rows
from fedpipe.sources.formats.text_file import TextFile, warn_of_dropped
from fedpipe.sources.names import name_of
from fedpipe.sources.parts import files_in, group_by_part, part_in_name
from fedpipe.sources.raw import WHOLE, Format, Paths, RawDataset, Rows, never_text
from fedpipe.store.data import NUMERIC_TASKS, PARTS

log = logging.getLogger(__name__)

_KEYS = {
    "inputs": ("x", "images", "image", "imgs", "features", "inputs", "data", "arr_0"),
    "label": ("y", "labels", "label", "targets", "target", "arr_1"),
    "user": tuple(who + end for who in ("user", "client") for end in ("s", "", "_ids", "_id")),
}
_MASK_KEYS = "masks", "mask"

OPTIONS: Options = {
    role: Option(str, f"The key of the {what}. Default: {', '.join(_KEYS[role])}.")
    for role, what in {"inputs": "images or features", "label": "labels", "user": "users"}.items()
} | {
    **SHAPE_OPTIONS,
    "flattened_by": Option(
        Literal["row", "column"],
        "How the images that `shape` restores were flattened. Default: by column in a MATLAB "
        "file, and else by row.",
    ),
    **GAP_OPTIONS,
}

_PART_WORD = "(training|train|validation|valid|val|dev|testing|test)"
_EXPECTED = "an .npz, .npy or .mat file"
_FILES_TO_RECOGNISE = 20


class _Arrays(NamedTuple):
    """One part of one file, or of the .npy files of one folder, by role."""

    part: str
    file: Member
    members: Mapping[str, Member]
    values: Mapping[str, np.ndarray]
    layout: RowLayout
    white: int  # see `RowLayout.white`; 0 for features


def read_arrays(paths: Paths, options: Mapping[str, Any]) -> RawDataset:
    parts = group_by_part({at: [one for path in paths[at] for one in _files(path)] for at in paths})
    users = users_of(((p, file) for p in parts for file in parts[p]), options["user_from"])

    @cache
    def pixel_range(white: int) -> PixelRange:
        """All files get one scale, so this reads them all once more."""
        alike = (one.values["inputs"] for one in _all_arrays(parts, options) if one.white == white)
        return PixelRange(white, chain.from_iterable(map(_blocks, alike)))

    def blocks() -> Iterator[Rows]:
        for arrays in _all_arrays(parts, options):
            scale = pixel_range(arrays.white) if arrays.white in (1, 65535) else None
            raw.labels_are_text |= arrays.values["label"].dtype.kind in "SU"
            file = TextFile(arrays.members["inputs"], options, raw.dropped, "row")
            labels, owners, end = _labels(arrays, options["task"]), _names(arrays, "user"), 0
            if len(shape := arrays.values["label"].shape[1:]) > 1:
                if raw.target_shape not in ((), shape):
                    raise FedpipeError(
                        f"{arrays.members['label'].label} has targets shaped {shape}, and other "
                        f"rows' are {raw.target_shape}."
                    )
                raw.target_shape = shape
            owners = [user] * len(labels) if (user := users.get(arrays.file.label)) else owners
            for block in _blocks(arrays.values["inputs"]):
                span = slice(end, end := end + len(block))
                rows = Rows(arrays.part, labels[span], owners and owners[span])
                yield usable_rows(file, arrays.layout.filled(rows, block, scale), span.start + 1)
        warn_of_dropped(raw.dropped)

    raw = RawDataset(blocks())
    return raw


def _files(path: Path) -> list[Member]:
    """Return the files at `path`, without MATLAB's copies of numpy's."""
    if files := files_in(path, lambda member: member.basename.endswith((".npz", ".npy", ".mat"))):
        names = {file.name for file in files}
        return [f for f in files if not f.name.endswith(".mat") or f"{f.name[:-3]}npz" not in names]
    for other in members([path])[:_FILES_TO_RECOGNISE]:
        refuse_other_format(other, first_bytes(other), _EXPECTED)
    raise FedpipeError(
        f"{path} holds no .npz files, nor .npy or .mat. Check `source` and `format`."
    )


def _all_arrays(parts: Mapping[str, list[Member]], options: Mapping[str, Any]) -> Iterator[_Arrays]:
    for configured_part, files in parts.items():
        for file, arrays, matlab in _array_groups(files):
            where = f"the folder of {file.label}" if file in arrays.values() else file.label
            for part, roles in _arrays_by_part(where, arrays, configured_part, options).items():
                values = matlab.load(roles) if matlab else {k: read_npy(roles[k]) for k in roles}
                with error_context(roles["inputs"].label):
                    layout = _layout(values, roles, options)
                    white = layout.white(_blocks(values["inputs"])) if layout.is_image else 0
                order = options["flattened_by"] or ("column" if matlab else "row")
                layout = replace(layout, by_column=order == "column" and values["inputs"].ndim == 2)
                yield _Arrays(part, file, roles, values, layout, white)


def _layout(values: Mapping[str, Any], roles: Mapping[str, Member], options: Any) -> RowLayout:
    if odd := [role for role in values if len(values[role]) != len(values["inputs"])]:
        raise FedpipeError(
            f"it has {len(values['inputs']):,} rows, but {roles[odd[0]].name} has "
            f"{len(values[odd[0]]):,}. Each array needs one entry for each row, on its first axis."
        )
    if values["inputs"].dtype.kind in "SU":
        raise FedpipeError("it holds text. For that use `format: table`.")
    return infer_layout(values["inputs"].shape[1:], options["shape"], options["channel_axis"])


def _blocks(array: np.ndarray) -> Iterator[np.ndarray]:
    step = rows_per_block(array[:1].nbytes)
    return (array[start : start + step] for start in range(0, len(array), step))


def _array_groups(files: list[Member]) -> Iterator[tuple[Member, Mapping[str, Member], Any]]:
    """Yield each file with its arrays by key, and its `MatlabFile` if it is one."""
    folders: defaultdict[str, dict[str, Member]] = defaultdict(dict)
    for member in files:
        folder, _, name = member.name.rpartition("/")
        if name.lower().endswith(".npy"):
            folders[folder][name[: -len(".npy")]] = member
            continue
        head = first_bytes(member)
        with ExitStack() as stack:
            if head.startswith(b"PK") or member.basename.endswith(".npz"):
                arrays = npz_members(member, stack)
                if any(first_bytes(one).startswith(b"\x93NUMPY") for one in arrays.values()):
                    yield member, arrays, None
                    continue
            if not head.startswith(b"MATLAB"):
                refuse_other_format(member, head, _EXPECTED)
            if not head.startswith(b"MATLAB") and not member.basename.endswith(".mat"):
                raise FedpipeError(f"{member.label} is not {_EXPECTED}. Check `format`.")
            matlab = MatlabFile(member, stack.enter_context(member.on_disk()))
            yield member, matlab.variables, matlab
    yield from ((next(iter(arrays.values())), arrays, None) for arrays in folders.values())


def _arrays_by_part(
    where: str, arrays: Mapping[str, Member], configured_part: str, options: Mapping[str, Any]
) -> dict[str, dict[str, Member]]:
    """Return the arrays by part and by role (inputs, label or user).

    A key may name its part before or after the role: x_train or train_x.
    """
    found: defaultdict[str, dict[str, Member]] = defaultdict(dict)
    masks = {"label": (*_MASK_KEYS, *_KEYS["label"])} if options["task"] == "segmentation" else {}
    for role, names in (_KEYS | masks).items():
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


def _labels(arrays: _Arrays, task: str | None) -> Any:
    if task == "segmentation":
        return _masks(arrays)
    if task not in (*NUMERIC_TASKS, "multilabel"):
        return _names(arrays, "label")
    labels = arrays.values["label"]
    if labels.dtype.kind not in "biuf" or (labels.ndim > 2 and task == "multilabel"):
        raise FedpipeError(
            f"{arrays.members['label'].label} holds {labels.dtype} of shape {labels.shape}, but "
            "this `task` needs numbers, and multilabel the shape (rows, labels)."
        )
    return labels.reshape(len(labels), math.prod(labels.shape[1:])).astype(np.float64)


def _masks(arrays: _Arrays) -> np.ndarray:
    """Return whole numbers `(rows, height, width)`."""
    masks, where = arrays.values["label"], arrays.members["label"].label
    if not arrays.layout.is_image:
        raise FedpipeError(
            f"segmentation needs images, and {where} is beside features. Set `shape`."
        )
    sides = arrays.layout.shape[:2] if arrays.layout.channels_last else arrays.layout.shape[1:]
    if masks.shape[1:] not in (sides, (1, *sides), (*sides, 1)):
        raise FedpipeError(
            f"{where} has masks shaped {masks.shape[1:]}, and the images are {sides}. A mask needs "
            "its image's size, and one class for each pixel."
        )
    is_float = masks.dtype.kind == "f"
    if masks.dtype.kind not in "biuf" or (is_float and any((b % 1).any() for b in _blocks(masks))):
        raise FedpipeError(f"{where} must hold a whole number, the class, for each pixel.")
    return masks.reshape(len(masks), *sides)


def _names(arrays: _Arrays, role: str) -> list[str] | None:
    """Return each row's label or user as a string, or "" if it is missing."""
    if (values := arrays.values.get(role)) is None:
        return None
    if values.ndim == 2 and values.shape[1] > 1 and values.dtype.kind in "biuf":
        is_one_hot = ((values == 1).sum(1) == 1) & ((values != 0).sum(1) == 1)
        values = values.argmax(1) if is_one_hot.all() else values
    if values.shape[1:] not in ((), (1,)):
        raise FedpipeError(
            f"{arrays.members[role].label} has the shape {values.shape}, but a row needs exactly "
            "one class or user, as a name, a number or one-hot. For several targets, set `task`."
        )
    distinct, inverse = np.unique(values.ravel(), return_inverse=True)
    if values.dtype.kind == "S":
        distinct = np.char.decode(distinct, errors="backslashreplace")
    names = [name_of(x) if values.dtype.kind == "f" else str(x).strip() for x in distinct]
    return np.array(names, object)[inverse].tolist()


ARRAYS = Format(read_arrays, OPTIONS, never_text)
