"""Row numbers in, a finished batch out, in a few operations on the whole batch."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedpipe.data.batch.augment import augment_array, augment_tensor
from fedpipe.data.batch.noise import standard_normal
from fedpipe.data.batch.padding import pad_sequences
from fedpipe.data.device import Device, resolve_device, to_device
from fedpipe.data.part_view import PartView
from fedpipe.errors import FedpipeError
from fedpipe.store.ragged import Ragged

Batch = tuple[Any, Any]  # the second is a tensor, or None for data without labels
Indices = np.ndarray | Tensor


class Gatherer:
    """Batches from one part of a data.h5. Any number of threads may call it.

    If `resident`, the part is held on the device. A call with tensors on that device and, for text,
    fixed `lengths` then has static shapes and never waits for the host, so a CUDA graph can capture
    it. Otherwise rows are read from the map and cross as bytes or ids. The word vectors are on the
    device either way.
    """

    def __init__(
        self,
        view: PartView,
        device: Device = "cpu",
        *,
        normalize: bool = True,
        augment: bool = False,
        ids: bool = False,
        resident: bool | None = None,
    ) -> None:
        self.device = resolve_device(device)
        self._view, self._part = view, view.part
        self._options: dict[str, Any] = {
            "normalize": normalize,
            "augment": augment,
            "ids": ids,
            "resident": resident,
        }
        arrays = view.arrays()
        self.resident = view.device_cache.fit(arrays, self.device) if resident is None else resident
        # Copied now, because a graph's capture allows no copy from pageable memory.
        self._held = {id(a): view.device_cache.get(a, self.device) for a in arrays if self.resident}
        fields = range(len(self._part.text))
        tables = [None if ids else view.data.vocabulary(field).vectors for field in fields]
        self._tables = [t if t is None else view.device_cache.get(t, self.device) for t in tables]
        self._fixed_length = view.data.framing.fixed_length

        pixels = view.data.pixels
        varies = pixels and augment and (pixels.flip or pixels.crop_padding)
        self._augmentation = pixels if varies else None
        if self._part.images is not None:
            moments = (pixels.mean, pixels.std) if pixels and normalize else ([0.0], [1.0])
            scaled = (255 * np.array(moments)).astype(np.float32)[:, :, None, None]
            self._mean, self._std = torch.from_numpy(scaled).to(self.device)

    def __call__(
        self, rows: Indices, draws: Indices | None = None, lengths: Sequence[int] | None = None
    ) -> Batch:
        """The batch of `rows`, shaped [B] or [C, B]. A slot of -1 holds some valid row.

        `draws` are each slot's random bits: without them nothing is augmented. `lengths` fixes the
        padded length of each text field, and cuts what is longer; else it is the dataset's
        `fixed_length`, or that of the longest.
        """
        valid = self._place(rows)
        valid = valid * (valid > 0)
        y = self.labels(valid)
        if not self._part.text:
            x = self._dense(valid.reshape(-1), draws)
            return (x if valid.ndim == 1 else x.unflatten(0, valid.shape)), y
        if lengths is None:
            longest = (int(n.max(initial=1)) for n in self.text_lengths(_on_host(rows)))
            lengths = [self._fixed_length or length for length in longest]
        return self._text(valid, lengths), y

    def labels(self, rows: Indices) -> Tensor | None:
        return self._take(self._part.labels, rows) if len(self._part.labels) else None

    def words(self, ids: Indices, field: int = 0) -> Tensor:
        """Ids of a text field as a batch has them: on the device, and as vectors if it has any."""
        if (table := self._tables[field]) is None:
            return to_device(ids, self.device)
        if not (table.is_cpu and isinstance(ids, np.ndarray)):
            return torch.embedding(table, to_device(ids, self.device))
        if torch.get_num_threads() == 1:  # numpy copies rows faster, but on one thread only
            return torch.from_numpy(table.numpy().take(ids, 0, mode="clip"))
        # numpy's memory comes back to the same addresses, which are still in the cache. torch's is
        # aligned, and wanders through the heap.
        vectors = np.empty((ids.size, table.shape[1]), np.float32)
        torch.index_select(table, 0, torch.from_numpy(ids.ravel()), out=torch.from_numpy(vectors))
        return torch.from_numpy(vectors.reshape(*ids.shape, table.shape[1]))

    def text_lengths(self, rows: np.ndarray) -> tuple[np.ndarray, ...]:
        """For each text field the number of tokens in `rows`, and 0 for a slot of -1."""
        starts = np.maximum(rows, 0)
        return tuple(text.offsets[rows + 1] - text.offsets[starts] for text in self._part.text)

    def __reduce__(self) -> tuple[Any, ...]:
        # Its views of the map would be copied whole.
        return partial(Gatherer, **self._options), (self._view, self.device)

    def _place(self, indices: Indices) -> Indices:
        """`indices`, where the arrays are."""
        if not self.resident:
            return _on_host(indices)
        # A copy, because a slice of a mapped split is read-only.
        return to_device(indices if isinstance(indices, Tensor) else np.array(indices), self.device)

    def _take(self, array: np.ndarray, rows: Indices) -> Tensor:
        if isinstance(rows, Tensor):
            return self._held[id(array)][rows]
        return to_device(array.take(rows, 0), self.device)

    def _dense(self, rows: Indices, draws: Indices | None) -> Tensor:
        if self._part.features is not None:
            return self._add_noise(self._take(self._part.features, rows), rows, unit=1)
        assert self._part.images is not None
        x = self._add_noise(self._take(self._part.images, rows), rows, unit=255)
        if self._augmentation and draws is not None:
            bits = self._place(draws).reshape(-1)
            if x.is_cpu and isinstance(bits, np.ndarray):
                x = torch.from_numpy(augment_array(x.numpy(), bits, self._augmentation))
            else:
                x = augment_tensor(x, to_device(bits, self.device), self._augmentation)
        return x.float().sub_(self._mean).div_(self._std)

    def _add_noise(self, x: Tensor, rows: Indices, unit: int) -> Tensor:
        if (noise_std := self._view.noise_std) is None:
            return x
        width = x.shape[1:].numel()
        noise = standard_normal(self._view.noise_seed, to_device(rows, self.device), width)
        return noise.mul_(unit * self._take(noise_std, rows)[:, None]).view(x.shape).add_(x)

    def _text(self, rows: Indices, lengths: Sequence[int]) -> tuple[Any, ...]:
        if len(lengths) != len(self._part.text):
            raise FedpipeError(f"give a length for each of the {len(self._part.text)} text fields.")
        fields = (
            self._ids(text, rows, n) for text, n in zip(self._part.text, lengths, strict=True)
        )
        return zip_fields([(self.words(ids, k), counts) for k, (ids, counts) in enumerate(fields)])

    def _ids(self, text: Ragged, rows: Indices, length: int) -> tuple[Indices, Tensor]:
        """Ids shaped [..., length, B], which are 0 past each row's count; and the counts."""
        if isinstance(rows, Tensor):
            starts = self._take(text.offsets, rows)
            counts = (self._take(text.offsets, rows + 1) - starts).clamp_(max=length)
            steps = torch.arange(length, device=self.device)[:, None]
            inside = steps < counts.unsqueeze(-2)
            ids = self._take(text.values, (starts.unsqueeze(-2) + steps) * inside) * inside
            return ids.long(), counts
        first = text.offsets[rows]
        sizes = np.minimum(text.offsets[rows + 1] - first, length)
        return pad_sequences(text.values, first, sizes, length, time_first=True), to_device(
            sizes, self.device
        )


def zip_fields(fields: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
    """One field's `(words, lengths)`, or from two `((words1, words2), (lengths1, lengths2))`."""
    return fields[0] if len(fields) == 1 else tuple(zip(*fields, strict=True))


def _on_host(indices: Indices) -> np.ndarray:
    return indices.cpu().numpy() if isinstance(indices, Tensor) else np.asarray(indices, np.int64)
