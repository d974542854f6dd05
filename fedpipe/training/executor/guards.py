"""Refusing a use of rows or of `memory` that would carry values around a slot.

This catches honest mistakes, and is no sandbox.
"""

from collections.abc import Iterator

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.training.api.clients import Batch
from fedpipe.training.api.part import Part, overrides
from fedpipe.training.executor.batches import ClientBatches
from fedpipe.training.executor.chain import Chain
from fedpipe.training.executor.journal import current_stack, for_whole_cohort
from fedpipe.training.executor.saved_state import memory_key
from fedpipe.training.settings.combinations import Way


class Guards:
    def __init__(self, chain: Chain, batches: ClientBatches) -> None:
        self._chain, self._batches = chain, batches
        self._written_by_clients: set[str] = set()  # keys of the algorithm's `memory`

    def memory(self, key: str, clients: np.ndarray, is_write: bool) -> None:
        if Way.MEMORY not in self._chain.ruled_out:
            return
        if stack := current_stack.get():
            if is_write and not stack.has_sent and key.partition("/")[0] == memory_key("algorithm"):
                self._written_by_clients.add(key)
            if _are_others(clients):
                self._chain.allow(Way.MEMORY, "a client that uses another's `memory`")
        elif not is_write and not for_whole_cohort.get():
            self._chain.allow(Way.QUERIES, "reading `memory` on the server")
            if key in self._written_by_clients:
                self._chain.allow(Way.MEMORY, "reading on the server what clients put in `memory`")

    def rows_of(self, clients: np.ndarray) -> Iterator[Batch]:
        self._own_clients(clients := np.asarray(clients).reshape(-1), "`round.rows_of`")
        self.without_step_hooks("`round.rows_of`")
        return self._batches.all_rows(clients)

    def labels_of(self, clients: np.ndarray, rows: np.ndarray) -> np.ndarray:
        self._own_clients(clients, "`label_counts`")
        self._chain.allow(Way.ROWS, "`label_counts`")
        return self._batches.labels(rows)

    def without_step_hooks(self, what: str) -> None:
        self._chain.allow(Way.ROWS, what)
        if (attack := self._chain.attack) and overrides(attack, Part, "on_batch"):
            raise FedpipeError(
                f"{what} would bypass `on_batch` of the `attack` {type(attack).__name__}. Write "
                "that attack as `poison`, which applies however the rows are read."
            )

    def _own_clients(self, clients: np.ndarray, what: str) -> None:
        if Way.QUERIES not in self._chain.ruled_out:
            return
        if not current_stack.get():
            self._chain.allow(Way.QUERIES, f"{what} on the server")
        elif _are_others(clients):
            self._chain.allow(Way.QUERIES, f"{what} of another client")


def _are_others(clients: np.ndarray) -> bool:
    stack = current_stack.get()
    assert stack
    if len(clients) == len(stack.clients):  # in another order, each client gets another's row
        return clients is not stack.clients and not np.array_equal(clients, stack.clients)
    return not np.isin(clients, stack.clients).all()
