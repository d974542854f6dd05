"""What clients keep between rounds: the vectors of `memory`, and the dicts of `client.state`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from fedpipe.data.device import memory_budget
from fedpipe.errors import FedpipeError
from fedpipe.training.api.clients import Memory
from fedpipe.training.executor.client.table import ClientTable
from fedpipe.training.executor.distributed.group import Ranks
from fedpipe.training.executor.journal import current_stack

_EXCHANGE_BYTES = 1 << 28
_DICTS = "memory of clients/{}/encoded"


class ClientMemory(Memory):
    """`guard(key, clients, is_write)` raises if a slot rules out the use."""

    def __init__(
        self, store: "ClientStore", key: str, guard: Callable[[str, np.ndarray, bool], None]
    ) -> None:
        self._store, self._key, self._guard = store, key, guard

    def __getitem__(self, name: str) -> "ClientMemory":
        return ClientMemory(self._store, f"{self._key}/{name}", self._guard)

    def read(self, clients: np.ndarray, default: Tensor | None = None) -> Tensor:
        self._guard(self._key, clients := np.asarray(clients), False)
        return self._store.read(self._key, clients, default)

    def write(self, clients: np.ndarray, values: Tensor) -> None:
        self._guard(self._key, clients := np.asarray(clients), True)
        self._store.write(self._key, clients, values.detach())

    def clear(self) -> None:
        self._store.clear(self._key)


class ClientStore:
    """What a client keeps lies on the rank that last used it."""

    def __init__(self, like: Tensor, num_clients: int, ranks: Ranks, stack_bytes: int = 0) -> None:
        """`stack_bytes` of the device's memory look free, but the local steps will need them."""
        self._ranks, self._device, self._num_clients = ranks, like.device, num_clients
        self._zeros = like.new_zeros(()).expand(len(like))
        # The budget is half of the free memory, so half of the stack's bytes are taken from it.
        self._budget = 0 if like.is_cpu else memory_budget(like.device) - stack_bytes // 2
        self._promised = 0  # how much of the budget the tables may grow into
        self._tables: dict[str, ClientTable] = {}
        self._pending: list[tuple[str, list[int], Tensor]] = []
        # From `begin_round` to `end_round`: how to undo each change so far, oldest first.
        self._undo: list[tuple[ClientTable, list[int], list[int], Tensor]] | None = None
        self._changed = False
        self.is_touched = False  # whether any hook has used a `memory`
        self.dicts: dict[int, Tensor] = {}  # each `client.state`, encoded
        self._dicts_before: dict[int, Tensor | None] = {}  # those that this round has changed

    def read(self, key: str, clients: np.ndarray, default: Tensor | None) -> Tensor:
        in_stack, ids = self._in_stack(clients), clients.tolist()
        if not in_stack:
            self.redistribute([ids], keys=[key])
        vectors = self._table(key).get(ids, self._zeros if default is None else default)
        if not in_stack:
            self._ranks.broadcast([vectors])
        return vectors

    def write(self, key: str, clients: np.ndarray, values: Tensor) -> None:
        ids = clients.tolist()
        if values.shape == self._zeros.shape:
            values = values.expand(len(ids), -1)
        if values.ndim != 2 or len(values) != len(ids):
            raise FedpipeError(
                f"`memory.write` takes a row for each of its {len(ids)} clients, not a tensor "
                f"shaped {tuple(values.shape)}. For one number each, add an axis: `[:, None]`."
            )
        if self._in_stack(clients) and (stack := current_stack.get()):
            table = self._table(key).values
            copy = values.to(table.device if len(table) else values.device, copy=True)
            stack.deferred.append(partial(self._pending.append, (key, ids, copy)))
        else:
            self._change(self._table(key), ids, values if self._ranks.rank == 0 else None)

    def clear(self, key: str) -> None:
        if current_stack.get():
            raise FedpipeError("`memory.clear` belongs in `prepare` or `aggregate`.")
        self.commit()
        self._change(self._table(key), self._table(key).clients, None)

    def set_dict(self, client: int, encoded: Tensor | None) -> None:
        """Replace a client's dict on this rank, or with None drop it."""
        self._dicts_before.setdefault(client, self.dicts.pop(client, None))
        if encoded is not None:
            self.dicts[client] = encoded

    def begin_round(self) -> None:
        self._undo, self._changed, self._dicts_before = [], False, {}

    def commit(self) -> None:
        """Apply the clients' writes. Every rank must call this."""
        self._changed = True
        self._pending.reverse()
        while self._pending:
            key, clients, values = self._pending.pop()
            self._change(self._table(key), clients, values)

    def end_round(self) -> None:
        """Apply the clients' writes for good."""
        self._undo, self._dicts_before = None, {}
        self.commit()

    def roll_back(self) -> None:
        """Return to the state at `begin_round`."""
        self._pending.clear()
        for table, clients, held, vectors in reversed(self._undo or []):
            table.drop(clients)
            table.put(held, vectors)
        for client, encoded in list(self._dicts_before.items()):
            self.set_dict(client, encoded)
        self._undo, self._dicts_before = None, {}

    def known_clients(self, keys: Sequence[str]) -> np.ndarray:
        """Return the sorted clients with a vector under `keys` or below them, on any rank."""
        prefixes = tuple(f"{key}/" for key in keys)
        tables = [table for key, table in self._tables.items() if f"{key}/".startswith(prefixes)]
        by_rank = self._ranks.run_on_all(lambda: [c for table in tables for c in table.clients])
        return np.unique(np.concatenate([np.array(ids, np.int64) for ids in by_rank]))

    def redistribute(
        self, wanted: Sequence[Sequence[int]], keys: Iterable[str] | None = None
    ) -> None:
        """Move the vectors of the clients `wanted[r]` to rank r. All ranks pass the same lists."""
        ranks = self._ranks
        if ranks.world_size == 1:
            return
        target = {c: rank for rank, ids in enumerate(wanted) if rank != ranks.rank for c in ids}
        leaving = {
            key: (table.values.shape[1], table.values.dtype, [(target[c], c) for c in held])
            for key in (list(self._tables) if keys is None else keys)
            if (held := (table := self._table(key)).held(list(target)))
        }
        with_dicts = [] if keys else [(c, target[c]) for c in target if c in self.dicts]
        offers, moving_dicts = zip(*ranks.run_on_all(lambda: (leaving, with_dicts)), strict=True)
        if any(moving_dicts):
            self._exchange_dicts(moving_dicts)
        for key in sorted({key for offer in offers for key in offer}):
            senders = [(rank, offer[key]) for rank, offer in enumerate(offers) if key in offer]
            moves = sorted((rank, *move) for rank, (_, _, own) in senders for move in own)
            width, dtype, _ = senders[0][1]
            self._exchange(self._table(key), moves, self._zeros.new_empty(width, dtype=dtype))

    def state_dict(self) -> dict[str, Tensor]:
        """Gather all vectors on rank 0, as `<key>/clients` and `<key>/values`. All ranks call."""
        if self._ranks.world_size > 1:
            tables = self._tables.values()
            held = [*self.dicts, *(client for table in tables for client in table.clients)]
            by_rank = self._ranks.run_on_all(lambda: held)
            self.redistribute([[client for ids in by_rank[1:] for client in ids]])
        state = {_DICTS.format(client): encoded for client, encoded in self.dicts.items()}
        for key, table in self._tables.items():
            if table.clients:
                state[f"{key}/clients"], state[f"{key}/values"] = table.contents()
        return state

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Load what `state_dict` returned on rank 0. The other ranks pass no vectors."""
        self._tables, self._promised = {}, 0
        self.dicts = {int(k.split("/")[1]): t for k, t in state.items() if k.endswith("/encoded")}
        for key in (name.removesuffix("/values") for name in state if name.endswith("/values")):
            self._table(key).put(state[f"{key}/clients"].tolist(), state[f"{key}/values"])

    def _exchange(self, table: ClientTable, moves: Sequence[tuple[int, ...]], like: Tensor) -> None:
        """Carry out `moves`, each of which is (source rank, target rank, client)."""
        rank, per_exchange = self._ranks.rank, max(1, _EXCHANGE_BYTES // max(1, like.nbytes))
        # Vectors are sent through the device in chunks, because they may not all fit on it.
        for start in range(0, len(moves), per_exchange):
            sources, targets, moved = np.array(moves[start : start + per_exchange]).T
            leaving, arriving = sources == rank, targets == rank
            sent = table.get(moved[leaving].tolist(), like)
            arrived = self._ranks.all_to_all(sent, targets[leaving], sources[arriving])
            self._change(table, moved[leaving].tolist(), None)
            self._change(table, moved[arriving].tolist(), arrived)

    def _exchange_dicts(self, by_rank: Sequence[Sequence[tuple[int, int]]]) -> None:
        """Move dicts. Each rank's list has the client and the target rank of those that it has."""
        for source, moves in enumerate(by_rank):
            for client, target in moves:
                if self._ranks.rank == source:
                    self._ranks.send(self.dicts[client], target)
                    self.set_dict(client, None)
                elif self._ranks.rank == target:
                    self.set_dict(client, self._ranks.receive(source))

    def _change(self, table: ClientTable, clients: list[int], vectors: Tensor | None) -> None:
        """Set the vectors of `clients` on this rank, or with None drop them."""
        # A move needs undoing only if it follows a change, which it would carry to another rank.
        if self._undo is not None and self._changed:
            held = table.held(clients)
            self._undo.append((table, clients, held, table.take(held)))
        if vectors is None:
            table.drop(clients)
        else:
            table.put(clients, vectors)

    def _in_stack(self, clients: np.ndarray) -> bool:
        """Return whether a client's hook is running. The server sees all writes so far."""
        self.is_touched = True
        if (stack := current_stack.get()) is None:
            self.commit()
            return False
        if self._ranks.world_size > 1 and not np.isin(clients, stack.clients).all():
            raise FedpipeError(
                "a client's hook used the `memory` of a client outside its stack, which may lie "
                "on another rank. Do that in a hook of the server."
            )
        return True

    def _table(self, key: str) -> ClientTable:
        if key not in self._tables:
            self._tables.setdefault(key, ClientTable(self._num_clients, self._place))
        return self._tables[key]

    def _place(self, bytes_per_client: int) -> torch.device:
        # The table, a round's pending writes and the copy made to grow the table may all coexist.
        needed = 3 * self._num_clients * bytes_per_client
        if self._promised + needed > self._budget:
            return torch.device("cpu")
        self._promised += needed
        return self._device
