"""A vector for each client that has taken part, kept on the rank that last trained it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fedpipe.data.device import memory_budget, to_device
from fedpipe.training.distributed.group import Ranks

_EXCHANGE_BYTES = 1 << 28


class ClientMemory:
    """`read` and `write` are for algorithms. A client that has not been written reads as zeros."""

    def __init__(self, like: Tensor, num_clients: int, ranks: Ranks, promised: int = 0) -> None:
        """`promised` bytes of the device look free, but the local steps will need them."""
        self._ranks, self._device, self._most = ranks, like.device, num_clients
        # The table, a round's writes and the copy made in growing may all exist at once.
        needed = 3 * num_clients * like.nbytes
        # Spare is half of what is free, so half of the promise comes off it.
        fits = not like.is_cpu and needed <= memory_budget(like.device) - promised // 2
        self._table = like.new_empty((0, len(like)), device=like.device if fits else "cpu")
        self._per_exchange = max(1, _EXCHANGE_BYTES // like.nbytes)
        self._owners: dict[int, int] = {}  # the same on every rank
        self._slots: dict[int, int] = {}
        self._written: list[tuple[np.ndarray, Tensor]] = []

    def read(self, clients: np.ndarray) -> Tensor:
        return to_device(self._table[self._rows(clients.tolist())], self._device)

    def write(self, clients: np.ndarray, values: Tensor) -> None:
        """Takes effect when the round ends, so that an interrupted round leaves no trace."""
        self._written.append((clients, values.to(self._table.device, copy=True)))

    def clear(self) -> None:
        self._owners.clear()
        self._slots.clear()
        self._written.clear()

    def commit(self) -> None:
        while self._written:
            clients, values = self._written.pop()
            self._table[self._rows(clients.tolist())] = values

    def bring(self, wanted: Sequence[Sequence[int]]) -> None:
        """Give each rank the vectors of its list of clients. All ranks call this alike."""
        self._written.clear()
        me = self._ranks.rank
        self._reserve(wanted[me])
        moves = sorted(
            (source, target, client)
            for target, clients in enumerate(wanted)
            for client in clients
            if (source := self._owners.get(client, target)) != target
        )
        # Vectors cross through the device, which may have no room for them all.
        for start in range(0, len(moves), self._per_exchange):
            sources, targets, moved = np.array(moves[start : start + self._per_exchange]).T
            leaving, arriving = sources == me, targets == me
            arrived = self._ranks.exchange(
                self.read(moved[leaving]), targets[leaving], sources[arriving]
            )
            self._table[self._rows(moved[arriving].tolist())] = arrived.to(self._table.device)
        for rank, clients in enumerate(wanted):
            self._owners |= dict.fromkeys(clients, rank)

    def collect(self) -> dict[str, Tensor]:
        """All vectors, on rank 0. All ranks call this alike."""
        self.bring([list(self._owners)] + [[]] * (self._ranks.size - 1))
        clients = torch.tensor(list(self._slots), dtype=torch.int64)
        return {"clients": clients, "values": self._table[: len(clients)]}

    def restore(self, clients: Tensor, values: Tensor | None) -> None:
        """The inverse of `collect`. Only rank 0 has the `values`."""
        self.bring([clients.tolist()] + [[]] * (self._ranks.size - 1))
        if values is not None:
            self._table[: len(values)] = values

    def _reserve(self, clients: Sequence[int]) -> None:
        used = len(self._slots)
        for client in clients:
            self._slots.setdefault(client, len(self._slots))
        if len(self._slots) > len(self._table):
            rows = min(max(len(self._slots), 2 * len(self._table)), self._most)
            grown = self._table.new_empty((rows, self._table.shape[1]))
            grown[:used] = self._table[:used]
            self._table = grown
        self._table[used : len(self._slots)].zero_()

    def _rows(self, clients: Sequence[int]) -> Tensor:
        slots = np.fromiter(map(self._slots.__getitem__, clients), np.int64)
        return to_device(slots, self._table.device)
