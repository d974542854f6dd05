"""A split and its data, opened for training: `fedpipe.load`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from fedpipe.data.arguments import client_ids
from fedpipe.data.batch.collate import collate
from fedpipe.data.batch.gather import Gatherer
from fedpipe.data.batch.options import BatchOptions
from fedpipe.data.dataset import RowDataset
from fedpipe.data.device import Device, DeviceCache, to_device
from fedpipe.data.find_split import find_split
from fedpipe.data.loaders.central import CentralLoader
from fedpipe.data.loaders.client import MultiClientLoader
from fedpipe.data.loaders.episodes import EpisodeLoader
from fedpipe.data.loaders.eval import EvalLoader
from fedpipe.data.part_view import PartView
from fedpipe.data.sampling.round_plan import plan_round
from fedpipe.data.text.characters import CharacterEncoder
from fedpipe.errors import unknown_name
from fedpipe.store.data import PARTS, DataFile, Task
from fedpipe.store.ragged import Ragged
from fedpipe.store.split import SplitFile
from fedpipe.text.vocab import Vocab


@dataclass(frozen=True)
class DataSpec:
    """What a model needs to size itself. A size that the data does not have is 0.

    `shape` is one sample's: (C, H, W) for images, (F,) for features, () for text. Text with an
    `embed_dim` of 0 has no vectors, and comes as ids below `vocab_size`. Only the `task`
    classification has classes.
    """

    kind: Literal["images", "features", "text"]
    shape: tuple[int, ...]
    num_classes: int
    num_fields: int = 0
    vocab_size: int = 0
    embed_dim: int = 0
    task: Task = "classification"


def load(path: str | Path, /, **settings: Any) -> "Federation":
    """Open a split: a seed-N.h5, or the one in a results folder that has these `settings`."""
    return Federation(find_split(Path(path).expanduser(), settings))


class Federation:
    """The clients of one split. Opening it reads no rows, and processes share its pages."""

    collate = staticmethod(collate)

    def __init__(self, split: SplitFile, data: DataFile | None = None) -> None:
        self.split = split
        self.data = data or split.open_data()
        self.num_clients = len(split.train)
        cache = DeviceCache()
        self._views = {name: PartView(self.data, name, split, cache) for name in self.data.parts}

    def __repr__(self) -> str:
        return f"fedpipe.load({str(self.split.path)!r})"

    @property
    def classes(self) -> list[str]:
        return self.data.classes

    @cached_property
    def spec(self) -> DataSpec:
        data, part = self.data, self.data.parts["train"]
        if (dense := part.features if part.images is None else part.images) is not None:
            return DataSpec(data.modality, dense.shape[1:], len(data.classes))
        vocabs = [data.vocabulary(field) for field in range(len(part.text))]
        words = max(len(one.itos if one.vectors is None else one.vectors) for one in vocabs)
        width = 0 if data.embeddings is None else data.embeddings.shape[1]
        return DataSpec("text", (), len(data.classes), len(part.text), words, width, data.task)

    @cached_property
    def alphabet(self) -> Vocab:
        """The characters' ids in batches with `characters=True`."""
        BatchOptions(characters=True).check(self.data)
        return CharacterEncoder(self.data).alphabet

    @cached_property
    def train(self) -> RowDataset:
        """The train part in the source's order, less the rows that were held out for `val`."""
        view = self._view("train")
        if self.split.val_part != "train" or not len(self.split.val):
            return RowDataset(view)
        return RowDataset(view, np.delete(np.arange(len(view.part)), self.split.val))

    @cached_property
    def val(self) -> RowDataset:
        return RowDataset(self._view(self.split.val_part), self.split.val)

    @cached_property
    def test(self) -> RowDataset:
        """The whole test part, or no rows where the data has none."""
        if "test" not in self._views:
            return RowDataset(self._view("train"), np.empty(0, np.int64))
        return RowDataset(self._view("test"))

    def client(self, client: int, part: str = "train") -> RowDataset:
        """One client's training rows, or its share of the test part."""
        view, lists = self._clients(part)
        return RowDataset(view, lists[client_ids(client, self.num_clients).item()])

    def train_loader(
        self,
        batch_size: int | None = None,
        seed: int | None = None,
        device: Device = "cpu",
        **options: Any,
    ) -> MultiClientLoader:
        """A loader for any of the clients, in batches of 64 unless given. `seed` is the split's.

        Here and in the other loaders, `options` are the fields of `BatchOptions`.
        """
        BatchOptions.from_keywords(
            options
        )  # or a misspelt keyword would be taken for a DataLoader's
        dataset, lists, seed = RowDataset(self._view("train")), self.split.train, self._seed(seed)
        return MultiClientLoader(dataset, lists, batch_size, seed=seed, device=device, **options)

    def eval_loader(
        self,
        part: str = "test",
        batch_size: int | None = None,
        rank: int = 0,
        world_size: int = 1,
        device: Device = "cpu",
        *,
        client: int | None = None,
        **options: Any,
    ) -> EvalLoader:
        """This rank's share of `train`, `val` or `test`, or of one client's rows, 512 a batch."""
        if part not in PARTS:
            raise unknown_name("part", part, PARTS)
        dataset = getattr(self, part) if client is None else self.client(client, part)
        return EvalLoader(dataset, batch_size, rank, world_size, device, **options)

    def central_loader(
        self,
        global_batch: int = 64,
        rank: int = 0,
        world_size: int = 1,
        device: Device = "cpu",
        *,
        method: str = "random",
        seed: int | None = None,
        **options: Any,
    ) -> CentralLoader:
        """This rank's share of batches of all of `train`, in the order of a `BatchIndexer`."""
        return CentralLoader(
            self.train, global_batch, rank, world_size, device, method, self._seed(seed), **options
        )

    def episode_loader(
        self,
        tasks: int = 4,
        support: int = 16,
        target: int = 16,
        *,
        clients: ArrayLike | None = None,
        part: str = "train",
        small: str = "skip",
        file: str | Path | None = None,
        seed: int | None = None,
        device: Device = "cpu",
        **options: Any,
    ) -> EpisodeLoader:
        """For `tasks` clients at a time, `support` rows and `target` other rows of each."""
        among = range(self.num_clients) if clients is None else clients
        return EpisodeLoader(
            *self._clients(part),
            np.unique(client_ids(among, self.num_clients)),
            tasks=tasks,
            support=support,
            target=target,
            small=small,
            seed=self._seed(seed),
            file=file,
            device=device,
            **options,
        )

    def cohort_batches(
        self,
        cohort: ArrayLike,
        batch_size: int = 64,
        *,
        round: int,
        steps: int | None = None,
        epochs: int | None = None,
        seed: int | None = None,
        device: Device = "cpu",
        normalize: bool = True,
        augment: bool = True,
        ids: bool = False,
    ) -> Iterator[tuple[Any, Tensor, Tensor]]:
        """`(x, y, mask)` for each step of a round, with a leading client axis on every tensor.

        `mask` is C×B, and true for real rows. A client gets the batches that `train_loader` serves
        after `set_clients([client], round=round)`: `steps` of them, or `epochs` passes (default 1).
        """
        plan = plan_round(
            self.split.train,
            cohort,
            seed=self._seed(seed),
            round=round,
            batch_size=batch_size,
            steps=steps,
            epochs=1 if steps is None and epochs is None else epochs,
        )
        gather = self.gatherer("train", device, normalize=normalize, augment=augment, ids=ids)
        slots = zip(plan.rows, plan.draws, strict=True)
        return (
            (*gather(rows, draws), to_device(rows >= 0, gather.device)) for rows, draws in slots
        )

    def gatherer(self, part: str, device: Device = "cpu", **options: Any) -> Gatherer:
        """Batches by row number from a part of data.h5, with this split's feature noise."""
        return Gatherer(self._view(part), device, **options)

    def _clients(self, part: str) -> tuple[PartView, Ragged]:
        if part == "train":
            return self._view(part), self.split.train
        if part == "test":
            return self.test.view, self.split.test
        raise unknown_name("part of a client", part, ["train", "test"])

    def _view(self, part: str) -> PartView:
        if part not in self._views:
            raise unknown_name("part of data.h5", part, self._views)
        return self._views[part]

    def _seed(self, seed: int | None) -> int:
        return self.split.params.get("seed", 0) if seed is None else seed
