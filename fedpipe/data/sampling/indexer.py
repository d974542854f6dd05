"""`BatchIndexer`: which file each slot of a global batch reads, by PetaVision's methods."""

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
_MAX_FILES = 2**31 - 1
_MAX_STEPS = 2**62
_MAX_WIDTH = 2**20  # unless there are more files. Every batch is full, so it takes memory by this


class BatchIndexer:
    """Gives the indices that one process reads at each step of data-parallel training.

        indexer = BatchIndexer(file_count=10, global_batch=4, method="by_list", offset=2, width=2)
        indexer.indices()  # [4, 6]
        indexer.advance()
        indexer.indices()  # [5, 7]

    A "file" is any sample, numbered from 0 to `file_count` − 1. A slot is a position in the global
    batch, and this process has the `width` slots from `offset` on. With F files and G slots, slot g
    with the `start` u reads by `method`:

    - `by_file`: from u + g, in strides of G
    - `by_list`: from u + g·⌊F/G⌋, in strides of 1
    - `by_specified`: from u, in strides of `stride`
    - `random`: one permutation of the files after another, decided by `seed` alone

    Past the last file, a slot continues modulo F, or with `wrap_to_start` returns to its first
    file.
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
        files = self.file_count = checked_int("file_count", file_count, 1, _MAX_FILES)
        slots = self.global_batch = positive_int("global_batch", global_batch)
        self.offset = checked_int("offset", offset, 0, slots - 1)
        max_width = slots - self.offset
        self.width = max_width if width is None else checked_int("width", width, 1, max_width)
        if self.width > max(files, _MAX_WIDTH):
            raise FedpipeError(
                f"a `global_batch` of {slots:,} would repeat the {files:,} samples, and the limit "
                f"for one process's share of such a batch is {_MAX_WIDTH:,}. Lower it."
            )
        if method not in METHODS:
            raise unknown_name("`method`", method, METHODS)
        if (stride is None) == (method == "by_specified"):
            raise FedpipeError("`by_specified` needs a `stride`, and the other methods take none.")
        self.method = method
        self.step = 0

        own_slots = self._slots = np.arange(self.offset, self.offset + self.width)
        spacing = {"by_file": 1, "by_list": files // slots}.get(method, 0)
        if stride is None:
            stride = slots if method == "by_file" else 1
        self._first = (_per_slot("start", start, slots)[own_slots] + own_slots * spacing) % files
        self._stride = _per_slot("stride", stride, slots)[own_slots]
        self._period = np.full(self.width, files)
        if wrap_to_start:
            self._period = -((self._first - files) // np.maximum(self._stride, 1))
        self._shuffle_seed = derive_seed(seed, "batch indexer")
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
        """Return the `width` file indices that this process reads at the current step."""
        files = self.file_count
        if self.method == "random":
            passes, positions = np.divmod(self.step * self.global_batch + self._slots, files)
            keys = keyed_bits(self._shuffle_seed, passes)
            return permutation_at(keys, np.full(self.width, files), positions).tolist()
        return ((self._first + self._stride % files * (self.step % self._period)) % files).tolist()

    def advance(self) -> None:
        """Move to the next step."""
        self.step += 1

    def state_dict(self) -> dict[str, Any]:
        """Return the settings and the step, as values that JSON can hold.

        The state is equal on all processes, so a run can resume with any other `offset` and
        `width`.
        """
        return {**self._settings, "step": self.step}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        check_state(state, self._settings, ["step"])
        self.step = checked_int("step", state["step"], 0, _MAX_STEPS // self.global_batch)


def _per_slot(name: str, value: PerSlot, slots: int) -> np.ndarray:
    """Return an argument that is one integer, or one per slot, as an int64 array `(slots,)`."""
    values = np.asarray(value)
    if values.dtype.kind not in "iu" or values.shape not in ((), (slots,)) or (values < 0).any():
        raise FedpipeError(
            f"`{name}` must be a whole number, at least 0, or a list of {slots} of them: one for "
            f"each slot of the global batch. It is {value!r}."
        )
    return np.broadcast_to(values.astype(np.int64), slots)
