"""From the values in segmentation masks to classes, of which the first is the background."""

import logging
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from fedpipe.errors import FedpipeError, unknown_name
from fedpipe.store.data import IGNORED_PIXEL

log = logging.getLogger(__name__)

COLOUR = 1 << 24  # added to 0xRRGGBB, so that no colour has a grey level's value
_MAX_CLASSES = 256
_FEW_CLASSES = 4
_VOC_BORDER = COLOUR | 0xE0E0C0  # the index 255 in Pascal VOC's palette
_BLURRED = (
    "as if they were blurred, resized smoothly or once saved as JPEG. Give all pixels of a class "
    "one value, and save the masks as PNG."
)


class Masks:
    """Collects integers `(rows, height, width)` as uint8 classes, like the others of targets.py."""

    def __init__(self, label_map: Mapping[str, str | None]) -> None:
        self._map = {key.lower(): name for key, name in label_map.items()}
        self._blocks: list[np.ndarray] = []
        self._ids: dict[int, int] = {}  # of each value, in the order of reading
        self._solid: set[int] = set()  # the ids that somewhere fill 2×2 pixels

    def add(self, masks: Any) -> None:
        flat = masks.ravel()
        # Sorting only where the value changes is far quicker than sorting all pixels.
        values = np.unique(np.append(flat[0], flat[1:][flat[1:] != flat[:-1]]))
        ids = [self._ids.setdefault(int(value), len(self._ids)) for value in values]
        if len(self._ids) > _MAX_CLASSES:
            raise FedpipeError(f"the masks have over {_MAX_CLASSES} different values, {_BLURRED}")
        self._blocks.append(block := np.array(ids, np.uint8)[values.searchsorted(masks)])
        if len(self._solid) < len(self._ids):
            corner = block[:, 1:, 1:]
            others = block[:, :-1, 1:], block[:, 1:, :-1], block[:, :-1, :-1]
            is_solid = np.all([corner == other for other in others], 0)
            self._solid |= set(np.flatnonzero(np.bincount(corner[is_solid])).tolist())

    def unlabelled(self) -> np.ndarray:
        """Return the rows whose pixels are all ignored, which would score a Dice of 1."""
        is_ignored = np.array([self._names[_name(value)] is None for value in self._ids])
        if not is_ignored.any():
            return np.empty(0, np.intp)
        return np.flatnonzero(np.concatenate([is_ignored[b].all((1, 2)) for b in self._blocks]))

    def finish(self, kept: np.ndarray) -> tuple[np.ndarray, list[str]]:
        names = {old: new for old, new in self._names.items() if new is not None}
        background = "0" if "0" in names.values() else names.get("0")
        if background is None:
            raise FedpipeError(
                f"the masks have the values {', '.join(list(names)[:8])}, and the background must "
                f'be 0. Say which it is, as in `label_map: {{"{list(names)[-1]}": 0}}`.'
            )
        if len(classes := list(dict.fromkeys([background, *names.values()]))) < 2:
            raise FedpipeError(
                "the masks hold only the background. Black and transparent pixels are both read "
                "as that, so draw the objects in another colour."
            )
        table = np.full(_MAX_CLASSES, IGNORED_PIXEL, np.uint8)
        for value, index in self._ids.items():
            if name := names.get(_name(value)):
                table[index] = classes.index(name)
        masks, self._blocks = np.concatenate(self._blocks), []
        for mask in masks:
            mask[:] = table[mask]
        return masks, classes

    def attributes(self, train: np.ndarray) -> dict[str, str]:
        return {"task": "segmentation"}

    @cached_property
    def _names(self) -> dict[str, str | None]:
        """The class of each value, or None if its pixels are ignored. Needs all blocks."""
        written = {_name(value): self._ids[value] for value in sorted(self._ids)}
        self._check(written)
        names = {old: self._map.get(old, old) or None for old in written}
        for value in filter(self._may_be_void, self._ids):
            if (old := _name(value)) in (*self._map, *self._map.values()):
                continue
            if value != 255 or not self._is_void_by_convention():
                raise FedpipeError(
                    f"the masks' value {old} may mark pixels without a label, or a class. To "
                    f'ignore its pixels, set `label_map: {{"{old}": null}}`. Else map it to a '
                    "class there: to itself, to another value, or to 0 for the background."
                )
            log.info("The masks' pixels with 255 are ignored. `label_map` can give them a class.")
            names[old] = None
        return names

    def _may_be_void(self, value: int) -> bool:
        if value != 255:
            return value < 0 or value == _VOC_BORDER
        # Plain white is one of several colours, or the last of evenly spaced greys: 0, 128, 255.
        steps = np.diff([0, *sorted(grey for grey in self._ids if 0 < grey <= 255)])
        return 1 in self._ids or (max(self._ids) < COLOUR and np.ptp(steps) > 1)

    def _is_void_by_convention(self) -> bool:
        """Return whether 255 shares a mask with 1, and so is not how some masks spell that."""
        if 1 not in self._ids or max(self._ids) > 255:
            return False
        masks = (mask for block in self._blocks for mask in block)
        return any(self._ids[255] in mask and self._ids[1] in mask for mask in masks)

    def _check(self, written: Mapping[str, int]) -> None:
        for key in self._map:
            if key not in written:
                raise FedpipeError(f"`label_map` names an {unknown_name('value', key, written)}")
        edges = [k for k in written if written[k] not in self._solid and k not in self._map]
        if len(written) > _FEW_CLASSES and 2 * len(edges) >= len(written):
            raise FedpipeError(
                f"{len(edges)} of the masks' {len(written)} values, such as {edges[0]}, occur only "
                f"in thin lines, {_BLURRED} If they are classes, map each to itself in `label_map`."
            )


def _name(value: int) -> str:
    return f"#{value - COLOUR:06x}" if value >= COLOUR else str(value)
