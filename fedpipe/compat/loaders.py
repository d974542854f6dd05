"""`data_loader`: the four loaders of one rank."""

from pathlib import Path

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

_SMALL = 100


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
    """`(train_loader, val_loader, test_loader, extra_loader)` for the heterogeneity split.

    `dataroot` is a results folder, or holds raw files; what is missing is built once, under a lock.
    All ranks then read one file, so `group` is not used. Nor is `num_workers`: a batch is gathered
    faster than a worker could hand it over.
    """
    check_rank(rank, world_size)
    positive_int("batch_size", batch_size)
    positive_int("total_clients", total_clients)
    if extra_bs is not None:
        positive_int("extra_bs", extra_bs)
    asked = {"clients": total_clients, "heterogeneity": heterogeneity, "val_ratio": val_ratio}
    settings = resolve_settings({"partition": "heterogeneity", "seed": seed, **asked})
    if total_clients == 1 and settings["heterogeneity"] > 0:
        raise FedpipeError("one client cannot differ from others. Set `heterogeneity` to 0.")

    fed = open_split(Path(dataroot).expanduser().absolute(), dataset_name, settings)
    train_set = _dataset(fed.client(0).view)
    clients = _hundredth(fed.split.train) if small else fed.split.train

    def share(whole: RowDataset) -> EvalLoader:
        rows = np.array_split(whole.rows, world_size)[rank]
        if small:
            rows = _hundredth(Ragged.from_lists([rows])).values
        return EvalLoader(_dataset(whole.view, rows), batch_size)

    train = MultiClientLoader(train_set, clients, batch_size, seed=seed)
    extra = None
    if extra_bs is not None:
        extra = MultiClientLoader(train_set, clients, extra_bs, seed=seed, purpose="extra batches")
    return train, share(fed.val), share(fed.test), extra


def _dataset(view: PartView, rows: np.ndarray | None = None) -> RowDataset:
    part = view.part
    if not part.text:
        return RowDataset(view, rows)
    if len(part.text) == 2:
        return SNLIDataset.from_view(view, rows)
    return (TextDataset if part.users is None else Sent140Dataset).from_view(view, rows)


def _hundredth(lists: Ragged) -> Ragged:
    """Every hundredth row of each list, so that one sorted by label keeps its mix. At least one."""
    sizes = np.minimum(lists.sizes, np.maximum(lists.sizes // _SMALL, 1))
    places = np.arange(sizes.sum()) - (sizes.cumsum() - sizes).repeat(sizes)
    return Ragged.from_sizes(
        lists.values[lists.offsets[:-1].repeat(sizes) + _SMALL * places], sizes
    )
