"""`data_loader`, which returns one rank's training, validation, test and extra loaders."""

from pathlib import Path
from typing import Any

import numpy as np

from fedpipe.compat.dataroot import open_split
from fedpipe.compat.datasets import Sent140Dataset, SNLIDataset, TextDataset
from fedpipe.data.arguments import check_rank, positive_int
from fedpipe.data.dataset import RowDataset
from fedpipe.data.loaders.client import MultiClientLoader
from fedpipe.data.loaders.eval import EvalLoader
from fedpipe.data.part_view import PartView
from fedpipe.errors import FedpipeError
from fedpipe.partition.settings import resolve_settings
from fedpipe.store.ragged import Ragged

_SMALL_STRIDE = 100


def data_loader(
    dataset_name: str,
    dataroot: str | Path,
    batch_size: int,
    val_ratio: float,
    total_clients: int,
    world_size: int,
    rank: int,
    group: object,
    heterogeneity: float = 0,
    extra_bs: int | None = None,
    num_workers: int = 1,
    small: bool = False,
    *,
    seed: int = 1234,
) -> tuple[MultiClientLoader, EvalLoader, EvalLoader, MultiClientLoader | None]:
    """Return `(train_loader, val_loader, test_loader, extra_loader)` for a heterogeneity split.

        train, val, test, _ = data_loader(
            "CIFAR10", "data", 64, val_ratio=0.1, total_clients=8, world_size=1, rank=0, group=None
        )
        train.set_clients([3])
        x, y = train.next()

    Images come as float32 `(batch, channels, height, width)`, with int64 labels `(batch,)`. Text
    comes as `collate_pad` or `collate_pad_double` returns it. `extra_loader` is None without
    `extra_bs`.

    `dataroot` is a results folder, or holds raw files. Missing files are built once, under a lock.
    All ranks then read the same split file, so `group` is not used. Nor is `num_workers`: gathering
    a batch is faster than receiving it from a worker.
    """
    check_rank(rank, world_size)
    positive_int("batch_size", batch_size)
    positive_int("total_clients", total_clients)
    if extra_bs is not None:
        positive_int("extra_bs", extra_bs)
    requested: dict[str, Any] = {
        "clients": total_clients,
        "heterogeneity": heterogeneity,
        "val_ratio": val_ratio,
    }
    if dataset_name == "Sent140":
        # Its test rows are of the training users, but this loader promises whole users.
        requested["val_by"] = "users"
    settings = resolve_settings({"partition": "heterogeneity", "seed": seed, **requested})
    if total_clients == 1 and settings["heterogeneity"] > 0:
        raise FedpipeError("one client cannot differ from others. Set `heterogeneity` to 0.")

    fed = open_split(Path(dataroot).expanduser().absolute(), dataset_name, settings)
    train_set = _dataset(fed.client(0).view)
    clients = _every_hundredth(fed.split.train) if small else fed.split.train

    def shard_loader(dataset: RowDataset) -> EvalLoader:
        rows = np.array_split(dataset.rows, world_size)[rank]
        if small:
            rows = _every_hundredth(Ragged.from_lists([rows])).values
        return EvalLoader(_dataset(dataset.view, rows), batch_size)

    train = MultiClientLoader(train_set, clients, batch_size, seed=seed)
    extra = None
    if extra_bs is not None:
        extra = MultiClientLoader(train_set, clients, extra_bs, seed=seed, purpose="extra batches")
    return train, shard_loader(fed.val), shard_loader(fed.test), extra


def _dataset(view: PartView, rows: np.ndarray | None = None) -> RowDataset:
    part = view.part
    if not part.text:
        return RowDataset(view, rows)
    if len(part.text) == 2:
        return SNLIDataset.from_view(view, rows)
    return (TextDataset if part.users is None else Sent140Dataset).from_view(view, rows)


def _every_hundredth(lists: Ragged) -> Ragged:
    """Return every hundredth row of each list, and at least one row of a list that has any.

    Striding keeps the label mix of a list that is sorted by label.
    """
    sizes = np.minimum(lists.sizes, np.maximum(lists.sizes // _SMALL_STRIDE, 1))
    positions = np.arange(sizes.sum()) - (sizes.cumsum() - sizes).repeat(sizes)
    return Ragged.from_sizes(
        lists.values[lists.offsets[:-1].repeat(sizes) + _SMALL_STRIDE * positions], sizes
    )
