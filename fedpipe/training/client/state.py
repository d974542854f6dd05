"""Per-client state that outlasts a round, such as SCAFFOLD's control variates."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fedpipe.data.device import memory_budget, to_device
from fedpipe.training.distributed.group import Ranks

_EXCHANGE_BYTES = 1 << 28


class ClientMemory:
    """A vector, shaped `(parameters,)`, for each client that has taken part in a round.

    Algorithms use `read` and `write`. A client's vector is kept on the rank that last trained it.
    """

    def __init__(self, like: Tensor, num_clients: int, ranks: Ranks, stack_bytes: int = 0) -> None:
        """`stack_bytes` of the device's memory look free, but the local steps will need them."""
        self._ranks, self._device, self._num_clients = ranks, like.device, num_clients
        # The table, a round's pending writes and the copy made to grow the table may all coexist.
        needed = 3 * num_clients * like.nbytes
        # The budget is half of the free memory, so half of the stack's bytes are taken from it.
        fits = not like.is_cpu and needed <= memory_budget(like.device) - stack_bytes // 2
        self._table = like.new_empty((0, len(like)), device=like.device if fits else "cpu")
        self._clients_per_exchange = max(1, _EXCHANGE_BYTES // like.nbytes)
        self._rank_of_client: dict[int, int] = {}  # the same on every rank
        self._row_of_client: dict[int, int] = {}
        self._pending_writes: list[tuple[np.ndarray, Tensor]] = []

    def read(self, clients: np.ndarray) -> Tensor:
        """Return the vectors `(clients, parameters)`. A client never written to reads as zeros."""
        return to_device(self._table[self._table_rows(clients.tolist())], self._device)

    def write(self, clients: np.ndarray, values: Tensor) -> None:
        """Store `values`, shaped `(clients, parameters)`.

        The write takes effect at `commit`, so that an interrupted round changes nothing.
        """
        self._pending_writes.append((clients, values.to(self._table.device, copy=True)))

    def clear(self) -> None:
        """Forget every client's vector."""
        self._rank_of_client.clear()
        self._row_of_client.clear()
        self._pending_writes.clear()

    def commit(self) -> None:
        """Apply the pending writes."""
        while self._pending_writes:
            clients, values = self._pending_writes.pop()
            self._table[self._table_rows(clients.tolist())] = values

    def redistribute(self, wanted: Sequence[Sequence[int]]) -> None:
        """Move the vectors of the clients `wanted[r]` to rank r. All ranks pass the same lists."""
        self._pending_writes.clear()
        this_rank = self._ranks.rank
        self._reserve(wanted[this_rank])
        moves = sorted(
            (source, target, client)
            for target, clients in enumerate(wanted)
            for client in clients
            if (source := self._rank_of_client.get(client, target)) != target
        )
        # Vectors are sent through the device in chunks, because they may not all fit on it.
        for start in range(0, len(moves), self._clients_per_exchange):
            sources, targets, moved = np.array(moves[start : start + self._clients_per_exchange]).T
            leaving, arriving = sources == this_rank, targets == this_rank
            arrived = self._ranks.all_to_all(
                self.read(moved[leaving]), targets[leaving], sources[arriving]
            )
            self._table[self._table_rows(moved[arriving].tolist())] = arrived.to(self._table.device)
        for rank, clients in enumerate(wanted):
            self._rank_of_client |= dict.fromkeys(clients, rank)

    def state_dict(self) -> dict[str, Tensor]:
        """Gather all vectors on rank 0. Every rank must call this.

        Returns the ids as `clients`, shaped `(clients,)`, and `values`, `(clients, parameters)`.
        """
        self.redistribute([list(self._rank_of_client)] + [[]] * (self._ranks.world_size - 1))
        clients = torch.tensor(list(self._row_of_client), dtype=torch.int64)
        return {"clients": clients, "values": self._table[: len(clients)]}

    def restore(self, clients: Tensor, values: Tensor | None) -> None:
        """Load what `state_dict` returned. Only rank 0 needs the `values`."""
        self.redistribute([clients.tolist()] + [[]] * (self._ranks.world_size - 1))
        if values is not None:
            self._table[: len(values)] = values

    def _reserve(self, clients: Sequence[int]) -> None:
        """Give each new client a zeroed row of the table, growing the table if necessary."""
        used = len(self._row_of_client)
        for client in clients:
            self._row_of_client.setdefault(client, len(self._row_of_client))
        if len(self._row_of_client) > len(self._table):
            rows = min(max(len(self._row_of_client), 2 * len(self._table)), self._num_clients)
            grown = self._table.new_empty((rows, self._table.shape[1]))
            grown[:used] = self._table[:used]
            self._table = grown
        self._table[used : len(self._row_of_client)].zero_()

    def _table_rows(self, clients: Sequence[int]) -> Tensor:
        rows = np.fromiter(map(self._row_of_client.__getitem__, clients), np.int64)
        return to_device(rows, self._table.device)
