"""Which file each slot of a global batch reads at each step. The methods follow PetaVision's."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fedpipe.data.arguments import check_state, checked_int, positive_int
from fedpipe.data.sampling.shuffle import permutation_at
from fedpipe.errors import FedpipeError, unknown_name
from fedpipe.randomness import derive_seed, keyed_bits

METHODS = ("by_file", "by_list", "by_specified", "random")

PerSlot = int | Sequence[int] | np.ndarray

# Shuffles count in 32 bits, and a stride times a step must fit in 64.
_MOST_FILES = 2**31 - 1
_MOST_STEPS = 2**62


class BatchIndexer:
    """The `width` slots from `offset` of a global batch, over files 0 to `file_count` − 1.

    With F files, G slots, slot g and its `start` u, `by_file` reads from u + g in strides of G,
    `by_list` from u + g·⌊F/G⌋ in strides of 1, and `by_specified` from u in strides of `stride`.
    Past the last file a slot goes on modulo F or, with `wrap_to_start`, from where it began.
    `random` reads a chain of permutations, decided by `seed` alone.
    """

    def __init__(
        self,
        file_count: int,
        global_batch: int,
        method: str = "by_file",
        *,
        offset: int = 0,
        width: int | None = None,
        start: PerSlot = 0,
        stride: PerSlot | None = None,
        wrap_to_start: bool = False,
        seed: int = 0,
    ) -> None:
        files = self.file_count = checked_int("file_count", file_count, 1, _MOST_FILES)
        slots = self.global_batch = positive_int("global_batch", global_batch)
        self.offset = checked_int("offset", offset, 0, slots - 1)
        room = slots - self.offset
        self.width = room if width is None else checked_int("width", width, 1, room)
        if method not in METHODS:
            raise unknown_name("`method`", method, METHODS)
        if (stride is None) == (method == "by_specified"):
            raise FedpipeError("`by_specified` needs a `stride`, and the other methods take none.")
        self.method = method
        self.step = 0

        own = self._slots = np.arange(self.offset, self.offset + self.width)
        spacing = {"by_file": 1, "by_list": files // slots}.get(method, 0)
        if stride is None:
            stride = slots if method == "by_file" else 1
        self._first = (_per_slot("start", start, slots)[own] + own * spacing) % files
        self._stride = _per_slot("stride", stride, slots)[own]
        self._period = np.full(self.width, files)
        if wrap_to_start:
            self._period = -((self._first - files) // np.maximum(self._stride, 1))
        self._base = derive_seed(seed, "batch indexer")
        self._settings = {
            "file_count": files,
            "global_batch": slots,
            "method": method,
            "start": np.asarray(start).tolist(),
            "stride": np.asarray(stride).tolist(),
            "wrap_to_start": bool(wrap_to_start),
            "seed": int(seed),
        }

    def indices(self) -> list[int]:
        """The files that this process's slots read now."""
        files = self.file_count
        if self.method == "random":
            passes, places = np.divmod(self.step * self.global_batch + self._slots, files)
            keys = keyed_bits(self._base, passes)
            return permutation_at(keys, np.full(self.width, files), places).tolist()
        return ((self._first + self._stride % files * (self.step % self._period)) % files).tolist()

    def advance(self) -> None:
        self.step += 1

    def state_dict(self) -> dict[str, Any]:
        """Plain values, equal on all processes, so that any other division of slots can resume."""
        return {**self._settings, "step": self.step}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        check_state(state, self._settings, ["step"])
        self.step = checked_int("step", state["step"], 0, _MOST_STEPS // self.global_batch)


def _per_slot(name: str, given: PerSlot, slots: int) -> np.ndarray:
    values = np.asarray(given)
    if values.dtype.kind not in "iu" or values.shape not in ((), (slots,)) or (values < 0).any():
        raise FedpipeError(
            f"`{name}` must be a whole number, at least 0, or a list of {slots} of them: one for "
            f"each slot of the global batch. It is {given!r}."
        )
    return np.broadcast_to(values.astype(np.int64), slots)
