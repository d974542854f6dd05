"""Gathers a batch of tensors from row numbers, in a few operations on the whole batch."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedpipe.data.batch.augment import augment_array, augment_tensor
from fedpipe.data.batch.noise import standard_normal
from fedpipe.data.batch.padding import pad_sequences
from fedpipe.data.batch.rotate import rotate
from fedpipe.data.device import DeviceLike, resolve_device, to_device
from fedpipe.data.part_view import PartView
from fedpipe.errors import FedpipeError
from fedpipe.store.ragged import Ragged

Batch = tuple[Any, Any]  # (x, y), where y is a tensor, or None for data without labels
Indices = np.ndarray | Tensor


class Gatherer:
    """Reads batches from one part of data.h5 by row number. Calls are thread-safe.

        gather = fed.gatherer("train")
        x, y = gather(np.array([7, 0, 3]))

    If `resident`, the whole part is copied to the device once; by default it is if it fits on a
    GPU. A call with tensors on that device, and fixed `lengths` for text, then has static shapes
    and never synchronises with the host, so a CUDA graph can capture the call. Otherwise each batch
    is read from the memory map and copied to the device, images as uint8 and text as ids. The word
    vectors are on the device in both cases.

    With `standardize`, a regression's targets come as the trainer's loss gets them, and not in
    their own units and shape.
    """

    def __init__(
        self,
        view: PartView,
        device: DeviceLike = "cpu",
        *,
        normalize: bool = True,
        augment: bool = False,
        ids: bool = False,
        resident: bool | None = None,
        standardize: bool = False,
    ) -> None:
        self.device = resolve_device(device)
        self._view, self._part = view, view.part
        self._options: dict[str, Any] = {
            "normalize": normalize,
            "augment": augment,
            "ids": ids,
            "resident": resident,
            "standardize": standardize,
        }
        arrays = view.arrays()
        self.resident = (
            view.device_cache.fits(arrays, self.device) if resident is None else resident
        )
        # Copied now, because capturing a CUDA graph allows no copy from pageable memory.
        self._resident_arrays = {
            id(a): view.device_cache.get(a, self.device) for a in arrays if self.resident
        }
        fields = range(len(self._part.text))
        tables = [None if ids else view.data.vocabulary(field).vectors for field in fields]
        self._embeddings = [
            t if t is None else view.device_cache.get(t, self.device) for t in tables
        ]
        self._fixed_length = view.data.framing.fixed_length
        # Whether a batch of labelled texts is padded to its own longest text.
        self.lengths_vary = bool(fields and len(self._part.labels) and not self._fixed_length)
        self.padding_id, self.no_target = view.data.padding_id, view.data.no_target

        pixels = view.data.pixels
        is_augmented = pixels and augment and (pixels.flip or pixels.crop_padding)
        self._augmentation = pixels if is_augmented else None
        if self._part.images is not None:
            moments = (pixels.mean, pixels.std) if pixels and normalize else ([0.0], [1.0])
            scaled = (255 * np.array(moments)).astype(np.float32)[:, :, None, None]
            self._mean, self._std = torch.from_numpy(scaled).to(self.device)
        self._target_shape = view.data.target_shape
        self._target_moments: Tensor | None = None
        if standardize and (scale := view.data.target_scale):
            of_targets = np.array([scale.mean, scale.std], np.float64)
            self._target_moments = torch.from_numpy(of_targets).to(self.device)

    def __call__(
        self, rows: Indices, draws: Indices | None = None, lengths: Sequence[int] | None = None
    ) -> Batch:
        """Return the batch `(x, y)` of `rows`, which is int64 `(batch,)` or `(clients, batch)`.

        `y` is int64 with the shape of `rows`; float32 `(*rows.shape, outputs)` for regression and
        multi-label data; int64 masks `(*rows.shape, height, width)`; or None without labels. For
        images and features, `x` is float32 `(*rows.shape, *sample_shape)`. For text, `x` is
        `(words, lengths)`, or a pair of each: `words` is int64 ids `(..., tokens, batch)` or
        float32 vectors `(..., tokens, batch, embed_dim)`. A row number of -1 is padding, and is
        filled with some valid row.

        `draws` has the shape of `rows`; without `draws` nothing is augmented. `lengths` fixes the
        padded length of each text field, and truncates longer texts. The default is the dataset's
        `fixed_length`, or else the length of the longest text.
        """
        valid = self._move_indices(rows)
        valid = valid * (valid > 0)
        y = self.labels(valid, draws)
        if not self._part.text:
            x = self._gather_dense(valid.reshape(-1), draws)
            return (x if valid.ndim == 1 else x.unflatten(0, valid.shape)), y
        lengths = self.padded_lengths(rows) if lengths is None else lengths
        return self._gather_text(valid, lengths), y

    def padded_lengths(self, rows: Indices) -> list[int]:
        """Return the length that each text field of the batch `rows` is padded to by default."""
        if self._fixed_length:
            return [self._fixed_length] * len(self._part.text)
        return [int(n.max(initial=1)) for n in self.text_lengths(_on_host(rows))]

    def labels(self, rows: Indices, draws: Indices | None = None) -> Tensor | None:
        """Return the `y` of `rows`, or None for data without labels."""
        if not len(labels := self._part.labels):
            return None
        if labels.ndim == 3:  # masks, which move with their images
            flat = rows.reshape(-1)
            masks = self._turned(self._take(labels, flat)[:, None], flat, "nearest")
            return self._augmented(masks, draws).long().reshape(*rows.shape, *labels.shape[1:])
        y = self._take(labels, rows)
        if self._target_moments is not None:
            y = (y - self._target_moments[0]).div_(self._target_moments[1])
        elif self._target_shape:
            y = y.unflatten(-1, self._target_shape)
        return y if labels.ndim == 1 else y.float()

    def words(self, ids: Indices, field: int = 0) -> Tensor:
        """Return a text field's word vectors `(*ids.shape, embed_dim)` on the device.

        If the field has no vectors, or `ids=True` was given, return the ids on the device.
        """
        if (table := self._embeddings[field]) is None:
            return to_device(ids, self.device)
        if not (table.is_cpu and isinstance(ids, np.ndarray)):
            return torch.embedding(table, to_device(ids, self.device))
        if torch.get_num_threads() == 1:  # numpy copies rows faster, but on one thread only
            return torch.from_numpy(table.numpy().take(ids, 0, mode="clip"))
        # numpy allocates the output because it reuses addresses that are still in the CPU's cache.
        # torch's aligned allocations land at a new address each time.
        vectors = np.empty((ids.size, table.shape[1]), np.float32)
        torch.index_select(table, 0, torch.from_numpy(ids.ravel()), out=torch.from_numpy(vectors))
        return torch.from_numpy(vectors.reshape(*ids.shape, table.shape[1]))

    def text_lengths(self, rows: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return, for each text field, the token count of each of `rows`, and 0 for a row of -1."""
        starts = np.maximum(rows, 0)
        return tuple(text.offsets[rows + 1] - text.offsets[starts] for text in self._part.text)

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickling the attributes would copy the memory-mapped arrays whole.
        return partial(Gatherer, **self._options), (self._view, self.device)

    def _move_indices(self, indices: Indices) -> Indices:
        """Return `indices` as a tensor on the device if the part is resident, else as an array."""
        if not self.resident:
            return _on_host(indices)
        # A copy, because a slice of a memory-mapped split is read-only.
        return to_device(indices if isinstance(indices, Tensor) else np.array(indices), self.device)

    def _take(self, array: np.ndarray, rows: Indices) -> Tensor:
        if isinstance(rows, Tensor):
            return self._resident_arrays[id(array)][rows]
        return to_device(array.take(rows, 0), self.device)

    def _gather_dense(self, rows: Indices, draws: Indices | None) -> Tensor:
        if self._part.features is not None:
            return self._add_noise(self._take(self._part.features, rows), rows, scale=1)
        assert self._part.images is not None
        x = self._turned(self._take(self._part.images, rows), rows, "bilinear")
        x = self._augmented(self._add_noise(x, rows, scale=255), draws)
        return x.float().sub_(self._mean).div_(self._std)

    def _turned(self, x: Tensor, rows: Indices, mode: str) -> Tensor:
        turns = self._view.turns
        return x if turns is None else rotate(x, self._take(turns, rows), mode)

    def _augmented(self, x: Tensor, draws: Indices | None) -> Tensor:
        if not self._augmentation or draws is None:
            return x
        bits = self._move_indices(draws).reshape(-1)
        if x.is_cpu and isinstance(bits, np.ndarray):
            return torch.from_numpy(augment_array(x.numpy(), bits, self._augmentation))
        return augment_tensor(x, to_device(bits, self.device), self._augmentation)

    def _add_noise(self, x: Tensor, rows: Indices, scale: int) -> Tensor:
        if (noise_std := self._view.noise_std) is None:
            return x
        width = x.shape[1:].numel()
        noise = standard_normal(self._view.noise_seed, to_device(rows, self.device), width)
        return noise.mul_(scale * self._take(noise_std, rows)[:, None]).view(x.shape).add_(x)

    def _gather_text(self, rows: Indices, lengths: Sequence[int]) -> tuple[Any, ...]:
        if len(lengths) != len(self._part.text):
            raise FedpipeError(f"give a length for each of the {len(self._part.text)} text fields.")
        fields = (
            self._padded_ids(text, rows, n)
            for text, n in zip(self._part.text, lengths, strict=True)
        )
        return zip_fields([(self.words(ids, k), counts) for k, (ids, counts) in enumerate(fields)])

    def _padded_ids(self, text: Ragged, rows: Indices, length: int) -> tuple[Indices, Tensor]:
        """Return padded ids `(..., length, batch)`, and token counts `(..., batch)`."""
        if isinstance(rows, Tensor):
            starts = self._take(text.offsets, rows)
            counts = (self._take(text.offsets, rows + 1) - starts).clamp_(max=length)
            steps = torch.arange(length, device=self.device)[:, None]
            inside = steps < counts.unsqueeze(-2)
            ids = self._take(text.values, (starts.unsqueeze(-2) + steps) * inside)
            return ids.where(inside, self.padding_id).long(), counts
        first = text.offsets[rows]
        sizes = np.minimum(text.offsets[rows + 1] - first, length)
        padded = pad_sequences(
            text.values, first, sizes, length, time_first=True, padding_id=self.padding_id
        )
        return padded, to_device(sizes, self.device)


def zip_fields(fields: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
    """Return one field's `(words, lengths)`, or for a pair `((words1, words2), (len1, len2))`."""
    return fields[0] if len(fields) == 1 else tuple(zip(*fields, strict=True))


def _on_host(indices: Indices) -> np.ndarray:
    return indices.cpu().numpy() if isinstance(indices, Tensor) else np.asarray(indices, np.int64)
