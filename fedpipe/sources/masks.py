"""From the values in segmentation masks to classes, of which the first is the background."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fedpipe.errors import FedpipeError, unknown_name

COLOUR = 1 << 24  # added to 0xRRGGBB, so that no colour has a grey level's value
_MAX_CLASSES = 256
_FEW_CLASSES = 4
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
        return np.empty(0, np.intp)

    def finish(self, kept: np.ndarray) -> tuple[np.ndarray, list[str]]:
        written = {_name(value): self._ids[value] for value in sorted(self._ids)}
        self._check(written)
        names = {old: self._map.get(old) or old for old in written}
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
        table = np.zeros(_MAX_CLASSES, np.uint8)
        table[list(written.values())] = [classes.index(name) for name in names.values()]
        masks, self._blocks = np.concatenate(self._blocks), []
        for mask in masks:
            mask[:] = table[mask]
        return masks, classes

    def attributes(self, train: np.ndarray) -> dict[str, str]:
        return {"task": "segmentation"}

    def _check(self, written: Mapping[str, int]) -> None:
        for key, name in self._map.items():
            if key not in written:
                raise FedpipeError(f"`label_map` names an {unknown_name('value', key, written)}")
            if name is None:
                raise FedpipeError(
                    f"`label_map` cannot leave out the pixels with {key}. Give them a class, such "
                    "as 0 for the background."
                )
        edges = [k for k in written if written[k] not in self._solid and k not in self._map]
        if len(written) > _FEW_CLASSES and 2 * len(edges) >= len(written):
            raise FedpipeError(
                f"{len(edges)} of the masks' {len(written)} values, such as {edges[0]}, occur only "
                f"in thin lines, {_BLURRED} If they are classes, map each to itself in `label_map`."
            )
        void = "-1" if "-1" in written else "255" if "1" in written else None
        if void in written and void not in self._map:
            raise FedpipeError(
                f"the masks' value {void} may mark pixels without a label, or be another spelling "
                f"of 1. Give it a class with `label_map`: {{{void}: 0}} is the background, and "
                f"{{{void}: {void}}} a class of its own."
            )


def _name(value: int) -> str:
    return f"#{value - COLOUR:06x}" if value >= COLOUR else str(value)
