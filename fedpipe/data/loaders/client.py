"""One loader for all clients, where switching to another costs next to nothing."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.utils.data import DataLoader, Dataset

from fedpipe.data.arguments import check_state, checked_int, client_ids
from fedpipe.data.batch.access import BatchTransform
from fedpipe.data.batch.collate import collate
from fedpipe.data.batch.options import FORMAT_OPTIONS, GROUPING_OPTIONS, OPTION_NAMES, BatchOptions
from fedpipe.data.batcher import Batcher, DataPass
from fedpipe.data.dataset import RowDataset, can_gather
from fedpipe.data.device import Device, resolve_device
from fedpipe.data.sampling.shuffle import PassSampler
from fedpipe.errors import FedpipeError
from fedpipe.randomness import derive_seed, keyed_bits
from fedpipe.store.ragged import Ragged


class MultiClientLoader:
    """Shuffled batches of the current clients' rows. Client c owns `client_subidxs[c]`.

    fedpipe's datasets are gathered a batch at a time in this process, as `device` and the keywords
    of `BatchOptions` say, so workers are not started. Any other Dataset goes through a DataLoader made
    with the other keywords. Loaders with another `seed` or `purpose` are independent.
    """

    def __init__(
        self,
        train_set: Dataset[Any],
        client_subidxs: Ragged | Sequence[ArrayLike] | Mapping[int, ArrayLike],
        batch_size: int | None,
        current_clients: ArrayLike | None = None,
        *,
        seed: int = 0,
        purpose: str = "batches",
        device: Device = "cpu",
        drop_last: bool = False,
        **keywords: Any,
    ) -> None:
        batching = BatchOptions(
            **{key: keywords.pop(key) for key in OPTION_NAMES if key in keywords}
        )
        self.train_set = train_set
        self.client_subidxs = client_subidxs
        self.num_clients = len(client_subidxs)
        self.batch_size = batching.max_rows(batch_size, default=64)
        self.current_clients: list[int] | None = None
        self._seed, self._purpose, self._drop_last = int(seed), purpose, drop_last
        self._batching = batching
        self._transform = BatchTransform(batching.transform, batching.transform_key)
        self._switches = 0
        self._plan: DataPass | None = None
        self._batches: Iterator[Any] | None = None
        if drop_last:
            batching.reject(["max_tokens", "bptt"], "a loader with `drop_last`")

        if not keywords.pop("shuffle", True):
            raise FedpipeError("a MultiClientLoader always shuffles. Leave `shuffle` out.")
        # With a generator of its own, a DataLoader leaves torch's global one alone.
        self._generator = torch.Generator()
        keywords.setdefault("generator", self._generator)
        if isinstance(train_set, RowDataset) and not keywords.get("collate_fn"):
            keywords["collate_fn"] = train_set.collate
        self._order = PassSampler(self.batch_size or 1, drop_last, np.empty(0, np.int64))
        # Made for our datasets too, because it checks the keywords.
        self._loader = DataLoader(train_set, batch_sampler=self._order, **keywords)
        self._batcher: Batcher | None = None
        if isinstance(train_set, RowDataset) and can_gather(train_set):
            if self._loader.collate_fn is not collate:
                batching.reject(FORMAT_OPTIONS, "batches that another `collate_fn` makes")
            self._batcher = Batcher(train_set.view, batching, device)
        else:
            foreign = f"a {type(train_set).__name__}, which is served as it is"
            batching.reject(("normalize", "ids", *GROUPING_OPTIONS, *FORMAT_OPTIONS), foreign)
            if resolve_device(device).type != "cpu":
                raise FedpipeError(f"`device` does not apply to {foreign}. Leave it out.")
        if current_clients is not None:
            self.set_clients(current_clients)

    def set_clients(self, ids: ArrayLike, round: int | None = None) -> None:
        """Serve the union of these clients, freshly shuffled.

        With `round`, the batches depend on it and not on earlier calls.
        """
        # Negative, so that calls without a round never repeat the order of a real one.
        self._choose(ids, -self._switches - 1 if round is None else round)
        self._switches += 1
        self._begin(0)

    def reset(self) -> None:
        """Start another pass over the current clients, in a fresh order."""
        self._current()
        self._begin(self._pass + 1)

    def next(self, cycle: bool = True) -> Any:
        """The next batch. After the last, start over or, without `cycle`, raise StopIteration."""
        if self._current().size == self._served:
            if not cycle:
                raise StopIteration
            if not len(self):
                raise FedpipeError(
                    f"clients {self.current_clients} have {len(self._indices)} rows, which make "
                    "no batch. Choose others or a smaller batch, or split with a larger `min_size`."
                )
            self.reset()
        if self._batches is None:
            self._batches = self._current().read(self._served)
        self._served += 1
        batch = next(self._batches)
        if self._batcher:
            assert isinstance(self.train_set, RowDataset)
            batch = self.train_set.apply_collate(batch, self._loader.collate_fn)
        return self._transform(batch)

    def __iter__(self) -> Iterator[Any]:
        """One whole pass: the current one if it is untouched, else the next.

        Just after `load_state_dict` it is the rest of the saved pass.
        """
        size = self._current().size
        if self._batches is not None or 0 < self._served == size:
            self.reset()
        return (self.next() for _ in range(self._served, len(self)))

    def __len__(self) -> int:
        """The number of batches in the current pass."""
        return self._plan.size if self._plan else 0

    def __bool__(self) -> bool:
        # `if extra_loader:` asks whether there is one, not whether it has clients yet.
        return True

    def state_dict(self) -> dict[str, Any]:
        """Plain values, from which a loader with the same arguments goes on with the next batch."""
        position = self._plan and [self.current_clients, self._round, self._pass, self._served]
        return {**self._settings(), "switches": self._switches, "position": position}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        check_state(state, self._settings(), ["switches", "position"])
        self._switches = checked_int("switches", state["switches"], 0)
        self.current_clients = self._plan = None
        if state["position"]:
            clients, round, number, served = state["position"]
            self._choose(clients, round)
            self._begin(number)
            self._served = checked_int("position", served, 0, len(self))

    def _settings(self) -> dict[str, Any]:
        return {
            "seed": self._seed,
            "purpose": self._purpose,
            "batch_size": self.batch_size,
            "num_clients": self.num_clients,
            **{name: int(getattr(self._batching, name) or 0) for name in GROUPING_OPTIONS},
        }

    def _current(self) -> DataPass:
        if self._plan is None:
            raise FedpipeError("the loader has no clients yet. Call `set_clients` first.")
        return self._plan

    def _choose(self, ids: ArrayLike, round: int) -> None:
        chosen = sorted(set(client_ids(ids, self.num_clients).tolist()))
        if not chosen:
            raise FedpipeError("`set_clients` needs at least one client.")
        lists = self.client_subidxs
        if len(chosen) == 1:
            self._indices = np.asarray(lists[chosen[0]], np.int64)
        elif isinstance(lists, Ragged):
            self._indices = lists.take(chosen).values
        else:
            own = [np.asarray(lists[client], np.int64) for client in chosen]
            self._indices = np.unique(np.concatenate(own))
        if self._batcher:
            assert isinstance(self.train_set, RowDataset)
            self._indices = self.train_set.locate(self._indices)
        self.current_clients, self._round = chosen, int(round)

    def _begin(self, number: int) -> None:
        assert self.current_clients
        first, *others = self.current_clients
        key = keyed_bits(
            derive_seed(self._seed, self._purpose, self._round, *others), first, number
        )
        if self._batcher:
            self._plan = self._batcher.plan(self._indices, self.batch_size, key, self._drop_last)
        else:
            self._order.indices, self._order.key = self._indices, key
            self._plan = DataPass(len(self._order), self._read_foreign)
        self._pass, self._served = number, 0
        self._batches = None

    def _read_foreign(self, start: int) -> Iterator[Any]:
        assert self._order.key is not None
        self._order.start = start
        self._generator.manual_seed(int(self._order.key[0]))
        return iter(self._loader)
