"""`fedpipe.load` and `Federation`: a split and its data, opened for training."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor, from_numpy

from fedpipe.data.arguments import client_ids
from fedpipe.data.batch.collate import collate
from fedpipe.data.batch.gather import Batch, Gatherer
from fedpipe.data.batch.options import BatchOptions
from fedpipe.data.dataset import RowDataset
from fedpipe.data.device import DeviceCache, DeviceLike, to_device
from fedpipe.data.find_split import find_split
from fedpipe.data.loaders.central import CentralLoader
from fedpipe.data.loaders.client import MultiClientLoader
from fedpipe.data.loaders.episodes import EpisodeLoader
from fedpipe.data.loaders.eval import EvalLoader
from fedpipe.data.part_view import PartView
from fedpipe.data.sampling.round_plan import plan_round
from fedpipe.data.text.characters import CharacterEncoder
from fedpipe.errors import FedpipeError, unknown_name
from fedpipe.store.data import PARTS, DataFile, Pixels, TargetScale, Task, TokenizerInfo
from fedpipe.store.ragged import Ragged
from fedpipe.store.run import RECORD, RunFolder
from fedpipe.store.split import SplitFile
from fedpipe.text.vocab import Vocab


@dataclass(frozen=True)
class DataSpec:
    """The sizes that a model needs to know about a dataset. A size that does not apply is 0.

        spec = fed.spec
        model = nn.Sequential(nn.Flatten(), nn.Linear(math.prod(spec.shape), spec.num_classes))

    `shape` is the shape of one sample: `(channels, height, width)` for images, `(features,)` for
    features, and `()` for text. `num_fields` is 1 for sentences and 2 for pairs. Text with an
    `embed_dim` of 0 has no word vectors, and comes as ids below `vocab_size`. `num_classes` is the
    number of a model's outputs: of classes, of a regression's targets or of labels, and 1 for
    survival. `padding_id` is 0, except with a pretrained tokenizer.
    Features that an encoder made of pairs have a `num_fields` of 2, and are u and v end to end.
    """

    kind: Literal["images", "features", "text"]
    shape: tuple[int, ...]
    num_classes: int
    num_fields: int = 0
    vocab_size: int = 0
    embed_dim: int = 0
    task: Task = "classification"
    padding_id: int = field(default=0, repr=False)
    # For pretrained models, which must undo the scaling of pixels and check the tokenizer, and
    # whose files a build records in the dataset's folder.
    pixels: Pixels | None = field(default=None, repr=False, compare=False)
    tokenizer: TokenizerInfo | None = field(default=None, repr=False, compare=False)
    folder: str | None = field(default=None, repr=False, compare=False)
    target_scale: TargetScale | None = field(default=None, repr=False, compare=False)
    # Whether the rows are overlapping windows of a running text, whose last tokens matter most.
    windows: bool = field(default=False, repr=False, compare=False)
    target_shape: tuple[int, ...] = field(default=(), repr=False)  # if a row's has several axes

    def in_target_units(self, outputs: Tensor) -> Tensor:
        """Return a regression model's `outputs`, `(..., targets)`, as predictions of the targets.

        The trainer's models learn the targets standardised by the train part.
        """
        if (scale := self.target_scale) is None:
            raise FedpipeError(f"only a regression has target units, and the task is {self.task}.")
        return outputs * outputs.new_tensor(scale.std) + outputs.new_tensor(scale.mean)


def load(
    path: str | Path | Mapping[str, Any], /, *, verify: bool = False, **settings: Any
) -> "Federation":
    """Open a split as a `Federation`.

        fed = fedpipe.load("results/MNIST/splits/iid_clients-10/seed-0.h5")
        fed = fedpipe.load("results", dataset="MNIST", partition="iid", seed=0)

    `path` is a seed-N.h5 file, a folder in which exactly one split matches `settings`, a run's
    folder, or a row of `fedpipe.results`. With `verify`, the split and its data.h5 are read whole,
    and must match their digests.
    """
    if not isinstance(path, str | PathLike):
        if not hasattr(path, "keys") or "folder" not in path:
            raise FedpipeError("`load` needs a path, or one row of `results` with its `folder`.")
        path = str(path["folder"])
    split = find_split(path := Path(path).expanduser(), settings)
    if verify:
        split.verify()  # first, as a damaged split may seem to be of other data
    fed = Federation(split)
    if verify:
        fed.data.verify()
    if (path / RECORD).is_file() and (pixels := RunFolder(path).record().get("pixels")):
        return fed.with_pixels(Pixels(**pixels))  # those that the run's model expects
    return fed


class Federation:
    """The clients of one split, with datasets and loaders over their rows.

        fed = fedpipe.load("results", dataset="MNIST", heterogeneity=0.5, seed=0)
        loader = fed.train_loader(batch_size=64)
        for client in range(fed.num_clients):
            loader.set_clients([client], round=1)
            x, y = loader.next()
        for x, y in fed.eval_loader("test"):
            ...

    A batch is `(x, y)`. `y` is int64 `(batch,)`; float32 `(batch, outputs)` for regression, in the
    targets' own units, and for multi-label and survival data; int64 masks `(batch, height, width)`;
    or None for data without labels. `x` is:

    - images: float32 `(batch, channels, height, width)`, normalised
    - features: float32 `(batch, features)`
    - sentences: `(words, lengths)`. `words` is float32 `(tokens, batch, embed_dim)`, or int64
      `(tokens, batch)` without word vectors or with `ids=True`. `lengths` is int64 `(batch,)`.
    - pairs: `((words1, words2), (lengths1, lengths2))`

    The loaders' `options` are the fields of `BatchOptions`. docs/reference/batching.md gives the
    batches of dialogues, characters and BPTT windows.

    Opening a split reads no rows: the files are memory-mapped, so processes share their pages.
    """

    collate: Callable[[Sequence[Any]], Batch] = staticmethod(collate)
    # Set if a client sees its own test and validation rows otherwise than the server sees them.
    as_clients: "Federation | None" = None

    def __init__(self, split: SplitFile, data: DataFile | None = None) -> None:
        self.split = split
        self.data = data or split.open_data()
        self.num_clients = len(split.train)
        if self.data.padding_id:
            self.collate = partial(collate, padding_id=self.data.padding_id)
        cache = DeviceCache()
        self._views = {name: PartView(self.data, name, split, cache) for name in self.data.parts}

    def __repr__(self) -> str:
        return f"fedpipe.load({str(self.split.path)!r})"

    def with_pixels(self, pixels: Pixels) -> "Federation":
        """Return this split, with its images normalised and augmented as `pixels` says."""
        data = copy(self.data)
        data.pixels = pixels
        return Federation(self.split, data)

    @property
    def classes(self) -> list[str]:
        return self.data.classes

    @property
    def labels(self) -> np.ndarray:
        """The labels of the whole train part as the clients have them, with any `label_noise`."""
        return self._view("train").part.labels

    @cached_property
    def spec(self) -> DataSpec:
        data, part = self.data, self.data.parts["train"]
        spec = partial(
            DataSpec,
            data.modality,
            task=data.task,
            folder=str(data.path.parent),
            target_scale=data.target_scale,
            target_shape=data.target_shape,
            windows="windows" in data.attributes,
        )
        outputs = 1 if data.task == "survival" else len(data.classes)
        if (dense := part.features if part.images is None else part.images) is not None:
            return spec(dense.shape[1:], outputs, 2 * data.holds_pairs, pixels=data.pixels)
        vocabs = [data.vocabulary(index) for index in range(len(part.text))]
        vocab_size = max(len(v.itos if v.vectors is None else v.vectors) for v in vocabs)
        embed_dim = 0 if data.embeddings is None else data.embeddings.shape[1]
        sizes = outputs, len(part.text), vocab_size, embed_dim
        return spec((), *sizes, padding_id=data.padding_id, tokenizer=data.tokenizer)

    @cached_property
    def alphabet(self) -> Vocab:
        """The vocabulary of character ids in batches made with `characters=True`."""
        BatchOptions(characters=True).check(self.data)
        return CharacterEncoder(self.data).alphabet

    @cached_property
    def train(self) -> RowDataset:
        """The train part in the source's order, without the rows that were held out for `val`."""
        view = self._view("train")
        if self.split.val_part != "train" or not len(self.split.val):
            return RowDataset(view)
        return RowDataset(view, np.delete(np.arange(len(view.part)), self.split.val))

    @cached_property
    def val(self) -> RowDataset:
        """The validation rows: the data's own val part, or rows held out from its train part."""
        return RowDataset(self._view(self.split.val_part), self.split.val)

    @cached_property
    def server(self) -> RowDataset:
        """The split's `server_rows`."""
        return RowDataset(self._view("train"), self.split.server)

    @cached_property
    def test(self) -> RowDataset:
        """The whole test part, or an empty dataset if the data has no test part."""
        if "test" not in self._views:
            return RowDataset(self._view("train"), np.empty(0, np.int64))
        return RowDataset(self._view("test"))

    def client(self, client: int, part: str = "train") -> RowDataset:
        """Return the dataset of one client's rows in the `train` or `test` part."""
        view, client_rows = self._view_and_client_rows(part)
        return RowDataset(view, client_rows[client_ids(client, self.num_clients).item()])

    def encode(self, rows: Any) -> Tensor:
        """Return new `rows` of the dataset's table as float32 `(rows, features)`.

        `rows` is a list of dicts, a dict of columns or a DataFrame. Gaps and categories are treated
        as in the test part, with the means and categories of the train part.
        """
        from fedpipe.data.new_rows import encode_rows

        if "columns" not in self.data.info:
            raise FedpipeError(
                f"{self.data.path} does not record its columns. Only a table with `features` does; "
                "if it is one, an earlier release built it: delete it and build again."
            )
        return from_numpy(encode_rows(self.data.info["columns"], rows))

    def train_loader(
        self,
        batch_size: int | None = None,
        seed: int | None = None,
        device: DeviceLike = "cpu",
        **options: Any,
    ) -> MultiClientLoader:
        """Return a loader of shuffled batches `(x, y)` for whichever clients `set_clients` names.

        `batch_size` defaults to 64, and `seed` to the split's seed. The class's docstring gives the
        shapes.
        """
        BatchOptions.from_keywords(options)  # or a misspelt keyword would go to the DataLoader
        dataset, seed = RowDataset(self._view("train")), self._seed(seed)
        return MultiClientLoader(
            dataset, self.split.train, batch_size, seed=seed, device=device, **options
        )

    def eval_loader(
        self,
        part: str = "test",
        batch_size: int | None = None,
        rank: int = 0,
        world_size: int = 1,
        device: DeviceLike = "cpu",
        *,
        client: int | None = None,
        **options: Any,
    ) -> EvalLoader:
        """Return a loader of unshuffled batches `(x, y)` over this rank's shard of `part`.

        `part` is `train`, `val` or `test`. With `client`, only that client's rows are read.
        `batch_size` defaults to 512. The class's docstring gives the shapes.
        """
        if part not in PARTS:
            raise unknown_name("part", part, PARTS)
        dataset = getattr(self, part) if client is None else self.client(client, part)
        return EvalLoader(dataset, batch_size, rank, world_size, device, **options)

    def central_loader(
        self,
        global_batch: int = 64,
        rank: int = 0,
        world_size: int = 1,
        device: DeviceLike = "cpu",
        *,
        method: str = "random",
        seed: int | None = None,
        **options: Any,
    ) -> CentralLoader:
        """Return a data-parallel loader over all of `train`, for the centralised baseline.

        A batch `(x, y)` is this rank's shard of `global_batch` rows, which a `BatchIndexer` chooses
        by `method`. The class's docstring gives the shapes.
        """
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
        device: DeviceLike = "cpu",
        **options: Any,
    ) -> EpisodeLoader:
        """Return a loader of meta-learning episodes, for `tasks` clients at a time.

        An episode is `(client, (x, y), (x, y))`: a batch of `support` rows of the client, and a
        batch of `target` other rows. The class's docstring gives the shapes.
        """
        candidates = range(self.num_clients) if clients is None else clients
        return EpisodeLoader(
            *self._view_and_client_rows(part),
            np.unique(client_ids(candidates, self.num_clients)),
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
        device: DeviceLike = "cpu",
        normalize: bool = True,
        augment: bool = True,
        ids: bool = False,
    ) -> Iterator[tuple[Any, Tensor, Tensor]]:
        """Yield `(x, y, mask)` for each local step of a round, for all clients of `cohort`.

        Every tensor has a leading client axis. Images, for example, are float32
        `(clients, batch, channels, height, width)`, and word ids are int64
        `(clients, tokens, batch)`. `y` is int64 `(clients, batch)`, or float32
        `(clients, batch, outputs)`. `mask` is bool `(clients, batch)`, and false for padding.

        A client gets the batches that `train_loader` yields after
        `set_clients([client], round=round)`: either `steps` batches, or `epochs` passes (default
        1).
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
        per_step = zip(plan.rows, plan.draws, strict=True)
        return (
            (*gather(rows, draws), to_device(rows >= 0, gather.device)) for rows, draws in per_step
        )

    def gatherer(self, part: str, device: DeviceLike = "cpu", **options: Any) -> Gatherer:
        """Return a `Gatherer`, which reads batches of `part` as its clients see them."""
        return Gatherer(self._view(part), device, **options)

    def _view_and_client_rows(self, part: str) -> tuple[PartView, Ragged]:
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
