"""The training loader: one loader for all clients, in which switching clients is cheap."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.utils.data import DataLoader, Dataset

from fedpipe.data.arguments import check_state, checked_int, client_ids
from fedpipe.data.batch.collate import collate
from fedpipe.data.batch.options import FORMAT_OPTIONS, GROUPING_OPTIONS, OPTION_NAMES, BatchOptions
from fedpipe.data.batcher import Batcher, DataPass
from fedpipe.data.dataset import RowDataset, can_gather
from fedpipe.data.device import DeviceLike, resolve_device
from fedpipe.data.sampling.shuffle import PassSampler
from fedpipe.errors import FedpipeError
from fedpipe.randomness import derive_seed, keyed_bits
from fedpipe.store.ragged import Ragged


class MultiClientLoader:
    """Yields shuffled batches of the current clients' samples.

        loader = MultiClientLoader(dataset, [[0, 1, 2], [3, 4]], batch_size=2)
        loader.set_clients([1], round=0)
        x, y = loader.next()

    Client c owns the samples of `train_set` at the indices `client_subidxs[c]`. Loaders with
    different values of `seed` or `purpose` shuffle independently.

    fedpipe's own datasets are gathered a batch at a time in this process, without workers,
    according to `device` and the keywords of `BatchOptions`. For images and features, `x` is
    float32 `(batch, *sample_shape)` and `y` is int64 `(batch,)`; `Federation` lists the shapes of
    text. Any other Dataset goes through a DataLoader that gets the remaining keywords, so its
    `collate_fn` decides the shapes. The last batch of a pass may be short, unless `drop_last` is
    set.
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
        device: DeviceLike = "cpu",
        drop_last: bool = False,
        **keywords: Any,
    ) -> None:
        options = BatchOptions(
            **{key: keywords.pop(key) for key in OPTION_NAMES if key in keywords}
        )
        self.train_set = train_set
        self.client_subidxs = client_subidxs
        self.num_clients = len(client_subidxs)
        self.batch_size = options.max_rows(batch_size, default=64)
        self.current_clients: list[int] | None = None
        self._seed, self._purpose, self._drop_last = int(seed), purpose, drop_last
        self._options = options
        self._switches = 0
        self._plan: DataPass | None = None
        self._batches: Iterator[Any] | None = None
        if drop_last:
            options.reject(["max_tokens", "bptt"], "a loader with `drop_last`")

        if not keywords.pop("shuffle", True):
            raise FedpipeError("a MultiClientLoader always shuffles. Leave `shuffle` out.")
        # A DataLoader with its own generator does not advance torch's global generator.
        self._generator = torch.Generator()
        keywords.setdefault("generator", self._generator)
        if isinstance(train_set, RowDataset) and not keywords.get("collate_fn"):
            keywords["collate_fn"] = train_set.collate
        self._sampler = PassSampler(self.batch_size or 1, drop_last, np.empty(0, np.int64))
        # Also made for fedpipe's datasets, which bypass it, because it validates the keywords.
        self._loader = DataLoader(train_set, batch_sampler=self._sampler, **keywords)
        self._batcher: Batcher | None = None
        if isinstance(train_set, RowDataset) and can_gather(train_set):
            if self._loader.collate_fn is not collate:
                options.reject(FORMAT_OPTIONS, "batches that another `collate_fn` makes")
            self._batcher = Batcher(train_set.view, options, device)
        else:
            other_dataset = f"a {type(train_set).__name__}, whose samples are used unchanged"
            options.reject(("normalize", "ids", *GROUPING_OPTIONS, *FORMAT_OPTIONS), other_dataset)
            if resolve_device(device).type != "cpu":
                raise FedpipeError(f"`device` does not apply to {other_dataset}. Leave it out.")
        if current_clients is not None:
            self.set_clients(current_clients)

    def set_clients(self, ids: ArrayLike, round: int | None = None) -> None:
        """Start a freshly shuffled pass over the union of these clients' samples.

        With `round`, the batches depend on the seed, the round and the clients, and not on earlier
        calls.
        """
        # Negative, so that calls without a round never repeat the order of a real round.
        self._select_clients(ids, -self._switches - 1 if round is None else round)
        self._switches += 1
        self._start_pass(0)

    def reset(self) -> None:
        """Start another pass over the current clients, in a fresh order."""
        self._current_pass()
        self._start_pass(self._pass_number + 1)

    def next(self, cycle: bool = True) -> Any:
        """Return the next batch.

        After the last batch of a pass, start another pass if `cycle`, and otherwise raise
        StopIteration.
        """
        if self._current_pass().size == self._batch_index:
            if not cycle:
                raise StopIteration
            if not len(self):
                raise FedpipeError(
                    f"clients {self.current_clients} have {len(self._indices)} rows, which make "
                    "no batch. Choose other clients or a smaller batch, or split with a larger "
                    "`min_size`."
                )
            self.reset()
        if self._batches is None:
            self._batches = self._current_pass().read(self._batch_index)
        self._batch_index += 1
        batch = next(self._batches)
        if self._batcher:
            assert isinstance(self.train_set, RowDataset)
            batch = self.train_set.apply_collate(batch, self._loader.collate_fn)
        return self._options.transformed(batch)

    def __iter__(self) -> Iterator[Any]:
        """Yield one whole pass: the current pass if it is unread, and otherwise a new pass.

        Directly after `load_state_dict`, yield the rest of the saved pass.
        """
        size = self._current_pass().size
        if self._batches is not None or 0 < self._batch_index == size:
            self.reset()
        return (self.next() for _ in range(self._batch_index, len(self)))

    def __len__(self) -> int:
        """Return the number of batches in the current pass."""
        return self._plan.size if self._plan else 0

    def __bool__(self) -> bool:
        # `if extra_loader:` tests that a loader exists, even before the loader has clients.
        return True

    def state_dict(self) -> dict[str, Any]:
        """Return the loader's position, as values that JSON can hold.

        A loader with the same arguments that loads this state continues with the next batch.
        """
        position = self._plan and [
            self.current_clients,
            self._round,
            self._pass_number,
            self._batch_index,
        ]
        return {**self._settings(), "switches": self._switches, "position": position}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        check_state(state, self._settings(), ["switches", "position"])
        self._switches = checked_int("switches", state["switches"], 0)
        self.current_clients = self._plan = None
        if state["position"]:
            clients, round, pass_number, batch_index = state["position"]
            self._select_clients(clients, round)
            self._start_pass(pass_number)
            self._batch_index = checked_int("position", batch_index, 0, len(self))

    def _settings(self) -> dict[str, Any]:
        return {
            "seed": self._seed,
            "purpose": self._purpose,
            "batch_size": self.batch_size,
            "num_clients": self.num_clients,
            **{name: int(getattr(self._options, name) or 0) for name in GROUPING_OPTIONS},
        }

    def _current_pass(self) -> DataPass:
        if self._plan is None:
            raise FedpipeError("the loader has no clients yet. Call `set_clients` first.")
        return self._plan

    def _select_clients(self, ids: ArrayLike, round: int) -> None:
        chosen = sorted(set(client_ids(ids, self.num_clients).tolist()))
        if not chosen:
            raise FedpipeError("`set_clients` needs at least one client.")
        client_rows = self.client_subidxs
        if len(chosen) == 1:
            self._indices = np.asarray(client_rows[chosen[0]], np.int64)
        elif isinstance(client_rows, Ragged):
            self._indices = client_rows.take(chosen).values
        else:
            chosen_rows = [np.asarray(client_rows[client], np.int64) for client in chosen]
            self._indices = np.unique(np.concatenate(chosen_rows))
        if self._batcher:
            assert isinstance(self.train_set, RowDataset)
            self._indices = self.train_set.row_numbers(self._indices)
        self.current_clients, self._round = chosen, int(round)

    def _start_pass(self, pass_number: int) -> None:
        assert self.current_clients
        first, *others = self.current_clients
        key = keyed_bits(
            derive_seed(self._seed, self._purpose, self._round, *others), first, pass_number
        )
        if self._batcher:
            self._plan = self._batcher.plan(self._indices, self.batch_size, key, self._drop_last)
        else:
            self._sampler.indices, self._sampler.key = self._indices, key
            self._plan = DataPass(len(self._sampler), self._read_from_dataloader)
        self._pass_number, self._batch_index = pass_number, 0
        self._batches = None

    def _read_from_dataloader(self, start: int) -> Iterator[Any]:
        assert self._sampler.key is not None
        self._sampler.start = start
        self._generator.manual_seed(int(self._sampler.key[0]))
        return iter(self._loader)
