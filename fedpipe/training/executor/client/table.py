"""A vector for each of some clients, in one growing tensor on one rank."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from fedpipe.data.device import to_device
from fedpipe.errors import FedpipeError


class ClientTable:
    """The first `put` fixes the vectors' width and dtype. A client takes no room before its own."""

    def __init__(self, num_clients: int, place: Callable[[int], torch.device]) -> None:
        """`place` returns the device for a table whose vectors take so many bytes each."""
        self._num_clients, self._place = num_clients, place
        self.values = torch.empty(0, 0)
        self._row_of_client: dict[int, int] = {}
        self._free_rows: list[int] = []

    @property
    def clients(self) -> list[int]:
        return list(self._row_of_client)

    def held(self, clients: Sequence[int]) -> list[int]:
        """Return those of `clients` that have a vector here."""
        return [client for client in clients if client in self._row_of_client]

    def take(self, clients: Sequence[int]) -> Tensor:
        """Return a copy of the vectors of `clients`, who all have one, on the table's device."""
        return self.values[self._rows(clients)]

    def get(self, clients: Sequence[int], default: Tensor) -> Tensor:
        """Return a copy of the vectors, like `default`, which stands in for the missing ones."""
        if held := self.held(clients):
            self._check_width(default.shape[-1], "its `default` has")
            found = to_device(self.take(held), default.device).to(default.dtype)
            if len(held) == len(clients):
                return found
        vectors = default.expand(len(clients), -1).clone(memory_format=torch.contiguous_format)
        if held:
            vectors[to_device(np.flatnonzero(np.isin(clients, held)), default.device)] = found
        return vectors

    def put(self, clients: Sequence[int], vectors: Tensor) -> None:
        if not clients:
            return
        if not len(self.values):
            self.values = vectors.new_empty(
                0, vectors.shape[1], device=self._place(vectors[0].nbytes)
            )
        self._check_width(vectors.shape[1], "this write has")
        rows, used = self._row_of_client, len(self._row_of_client) + len(self._free_rows)
        for client in clients:
            if client not in rows:
                rows[client] = self._free_rows.pop() if self._free_rows else len(rows)
        if len(rows) > len(self.values):
            size = max(len(rows), min(2 * len(self.values), self._num_clients))
            grown = self.values.new_empty(size, self.values.shape[1])
            grown[:used] = self.values[:used]
            self.values = grown
        self.values[self._rows(clients)] = vectors.to(self.values.device, self.values.dtype)

    def drop(self, clients: Sequence[int]) -> None:
        self._free_rows += [self._row_of_client.pop(client) for client in self.held(clients)]
        if not self._row_of_client:
            self._free_rows.clear()

    def contents(self) -> tuple[Tensor, Tensor]:
        """Return all ids `(clients,)` and their vectors, which are a view where they can be."""
        clients = sorted(self._row_of_client, key=self._row_of_client.__getitem__)
        vectors = self.take(clients) if self._free_rows else self.values[: len(clients)]
        return torch.tensor(clients, dtype=torch.int64), vectors

    def _rows(self, clients: Sequence[int]) -> Tensor:
        rows = np.fromiter(map(self._row_of_client.__getitem__, clients), np.int64)
        return to_device(rows, self.values.device)

    def _check_width(self, width: int, source: str) -> None:
        if width != self.values.shape[1]:
            raise FedpipeError(
                f"a `memory` holds {self.values.shape[1]} numbers for each client, and {source} "
                f"{width}. Keep each size under a name of its own, as `memory['name']`, and read "
                "it with a `default` of that size."
            )
