"""Text datasets and collate functions, with the shapes and attributes of `data_loader.py`."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from torch import Tensor
from torch.utils.data import Subset

from fedpipe.compat.dataroot import RAW_FILE_LAYOUTS, canonical_dataset_name, open_data
from fedpipe.data.batch.collate import LazySamples, collate
from fedpipe.data.batch.gather import Batch
from fedpipe.data.dataset import RowDataset
from fedpipe.data.part_view import PartView
from fedpipe.errors import FedpipeError

_PART_NAMES = {"dev": "val", "valid": "val", "validation": "val"}


def collate_pad(data_points: Sequence[Any]) -> Batch:
    """Collate sentences into `((vectors, lengths), y)`, padded with zeros.

    `vectors` is float32 `(tokens, batch, embed_dim)`, `lengths` is a numpy int64 array `(batch,)`,
    and `y` is an int64 tensor `(batch,)`.
    """
    (words, lengths), y = collate(data_points)
    if isinstance(words, Tensor):
        return (_single_precision(words), lengths.cpu().numpy()), y
    return (tuple(map(_single_precision, words)), tuple(n.cpu().numpy() for n in lengths)), y


def collate_pad_double(data_points: Sequence[Any]) -> Batch:
    """Collate pairs into `(((vectors1, vectors2), (lengths1, lengths2)), y)`.

    The shapes and dtypes are those of `collate_pad`.
    """
    return collate_pad(data_points)


def _single_precision(words: Tensor) -> Tensor:
    return words.float() if words.is_floating_point() else words


class _TensorLabelSamples(LazySamples):
    """Samples whose labels are tensors of shape `(1,)`, as in `data_loader.py`, and not ints."""

    @staticmethod
    def _labels(y: Tensor) -> Sequence[Any]:
        return y[:, None].unbind()


class TextDataset(RowDataset):
    """A dataset of samples `(vectors, label)`, whose batches are those of `collate_pad`.

    `vectors` is float32 `(tokens, embed_dim)`, or a pair of such tensors. `label` is int64 `(1,)`.
    """

    samples_class = _TensorLabelSamples
    collate = staticmethod(collate_pad)

    @classmethod
    def from_view(cls, view: PartView, rows: np.ndarray | None = None) -> Self:
        """Return a dataset of an open part, bypassing the subclass's search of a `dataroot`."""
        dataset = cls.__new__(cls)
        RowDataset.__init__(dataset, view, rows)
        return dataset

    @property
    def n_words(self) -> int:
        data = self.view.data
        return len(data.vocab or ()) if data.embeddings is None else len(data.embeddings)

    @property
    def embed_dim(self) -> int:
        table = self.view.data.embeddings
        return 0 if table is None else table.shape[1]

    @property
    def n_classes(self) -> int:
        return len(self.view.data.classes)


class SNLIDataset(TextDataset):
    """SNLI's `train`, `dev` or `test` pairs. `root` is a `dataroot`, or its `snli_1.0` folder.

        (premise, hypothesis), label = SNLIDataset("data", "dev")[0]

    Each sentence is float32 `(tokens, embed_dim)`, and `label` is int64 `(1,)`.
    """

    def __init__(self, root: str | Path, split: str = "train") -> None:
        super().__init__(_open_part(root, "SNLI", split))


class Sent140Dataset(TextDataset):
    """Sentiment140's `train` or `test` tweets. `root` is a `dataroot`, or its `sent140` folder.

        vectors, label = Sent140Dataset("data", "train")[0]

    `vectors` is float32 `(tokens, embed_dim)`, and `label` is int64 `(1,)`.
    """

    def __init__(self, root: str | Path, split: str = "train") -> None:
        super().__init__(_open_part(root, "Sent140", split))

    @property
    def labels(self) -> np.ndarray:
        return self.targets

    @cached_property
    def user_items(self) -> dict[int, list[int]]:
        """The indices of each user's tweets. This dataset's users are numbered from 0."""
        assert self.view.part.users is not None
        present, users = np.unique(self.view.part.users[self.rows], return_inverse=True)
        return dict(enumerate(_indices_by_value(users, len(present))))

    @property
    def num_clients(self) -> int:
        """The number of users."""
        return len(self.user_items)


def _open_part(root: str | Path, name: str, split: str) -> PartView:
    data = open_data(Path(root).expanduser().absolute(), name)
    return PartView(data, _PART_NAMES.get(split.lower(), split.lower()))


def get_num_classes(name: str) -> int:
    """Return the number of classes of the dataset `name`."""
    return RAW_FILE_LAYOUTS[canonical_dataset_name(name)].classes


def get_label_indices(name: str, dataset: Any, num_labels: int) -> list[list[int]]:
    """Return the sample indices of each label, for a dataset of fedpipe or of torchvision."""
    canonical_dataset_name(name)
    labels = _labels(dataset)
    if len(invalid := labels[(labels < 0) | (labels >= num_labels)]):
        raise FedpipeError(f"`num_labels` is {num_labels}, but {name} has the label {invalid[0]}.")
    return _indices_by_value(labels, num_labels)


def _labels(dataset: Any) -> np.ndarray:
    if isinstance(dataset, Subset):
        return _labels(dataset.dataset)[np.asarray(dataset.indices)]
    labels = dataset.targets if hasattr(dataset, "targets") else dataset.labels
    return np.asarray(labels, np.int64).reshape(-1)


def _indices_by_value(values: np.ndarray, count: int) -> list[list[int]]:
    ends = np.bincount(values, minlength=count).cumsum()
    return [indices.tolist() for indices in np.split(np.argsort(values, kind="stable"), ends)[:-1]]
