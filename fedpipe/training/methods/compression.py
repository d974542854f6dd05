"""Compression of the clients' updates, and the bytes that each compressed update takes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from fedpipe.options import Count
from fedpipe.training.api.part import Part, argument
from fedpipe.training.api.round import BYTES_PER_NUMBER

if TYPE_CHECKING:
    from torch import Tensor

    from fedpipe.training.api.round import Round, Updates


class Compressor(Part):
    """Override `compress` and `num_bytes`."""

    def compress(self, round: Round, clients: np.ndarray, delta: Tensor) -> Tensor:
        """Return the updates `(clients, parameters)` as the server would decode them."""
        raise NotImplementedError(f"{type(self).__name__} must define `compress`")

    def num_bytes(self, size: int) -> int:
        """Return the bytes of a compressed update of `size` numbers."""
        raise NotImplementedError(f"{type(self).__name__} must define `num_bytes`")

    def on_send(self, round: Round, updates: Updates) -> None:
        updates.delta = self.compress(round, updates.clients, updates.delta)
        updates.num_bytes = self.num_bytes(len(round.x))


@dataclass(eq=False)
class TopK(Compressor):
    """Sends the largest entries, each with its index (Stich et al., arXiv:1809.07599)."""

    ratio: Annotated[float, Field(gt=0, le=1)] = argument("The share of entries to send.", 0.01)
    feedback: bool = argument("Add what was left out to the client's next update.", True)

    def compress(self, round: Round, clients: np.ndarray, delta: Tensor) -> Tensor:
        if self.feedback:
            delta = delta + self.memory.read(clients)
        largest = delta.abs().topk(self._count(len(round.x)), sorted=False).indices
        sent = delta.new_zeros(delta.shape).scatter_(1, largest, delta.gather(1, largest))
        if self.feedback:
            self.memory.write(clients, delta.scatter_(1, largest, 0))
        return sent

    def num_bytes(self, size: int) -> int:
        return 2 * BYTES_PER_NUMBER * self._count(size)

    def _count(self, size: int) -> int:
        # As a float, 0.07 × 100 is a little more than 7.
        return math.ceil(Fraction(str(self.ratio)) * size)


@dataclass(eq=False)
class Qsgd(Compressor):
    """Rounds each entry at random and without bias (Alistarh et al., arXiv:1610.02132)."""

    levels: Count = argument("Steps between 0 and a bucket's length.", 255)
    bucket: Count = argument("Entries that share one length.", 512)

    def compress(self, round: Round, clients: np.ndarray, delta: Tensor) -> Tensor:
        import torch

        size = len(round.x)
        bucket = min(self.bucket, size)
        buckets = torch.nn.functional.pad(delta, (0, -size % bucket)).unflatten(1, (-1, bucket))
        unit = torch.linalg.vector_norm(buckets, dim=2, keepdim=True) / self.levels
        exact = buckets.abs().div_(unit.where(unit > 0, 1))
        level = exact.floor()
        draws = round.uniform("qsgd", buckets.shape[1] * bucket, clients).view(buckets.shape)
        level += draws < exact.sub_(level)
        return level.mul_(unit).copysign_(buckets).flatten(1)[:, :size]

    def num_bytes(self, size: int) -> int:
        bits = (2 * self.levels).bit_length()  # ⌈log₂(2·levels + 1)⌉
        return -(-bits * size // 8) + BYTES_PER_NUMBER * -(-size // self.bucket)
