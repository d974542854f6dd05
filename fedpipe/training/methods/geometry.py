"""Lengths, distances and order statistics of updates, which are the rows of a wide matrix.

A row may hold NaN or infinity. It is then infinitely far from every other row.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

# The elements in a block of columns. On a CPU, a block and its copy fit the cache.
_BLOCK_ON_CPU, _BLOCK_ON_GPU = 1 << 18, 1 << 25
_MIN_COLUMNS = 256


def lengths(rows: Tensor) -> Tensor:
    """Return each row's Euclidean length, shaped `(rows,)`."""
    import torch

    return torch.linalg.vector_norm(rows, dim=1)


def clip_rows(rows: Tensor, limit: float) -> Tensor:
    """Shorten each row to at most `limit`, in place. A row that is not finite becomes zero."""
    factor = (limit / lengths(rows)).clamp_(max=1)
    return rows.mul_(factor[:, None]).nan_to_num_(0, 0, 0)


def shortening(rows: Tensor, centre: Tensor, limit: float) -> np.ndarray:
    """Return the factor that brings each row within `limit` of `centre`: float64 `(rows,)`."""
    import torch

    blocks = _column_blocks(rows)
    pairs = zip(blocks, centre.split(blocks[0].shape[1]), strict=True)
    by_block = torch.stack([lengths(block - piece) for block, piece in pairs], 1)
    return (limit / lengths(by_block.double())).clamp_(max=1).cpu().numpy()


def weighted_sums(weights: np.ndarray, rows: Tensor) -> Tensor:
    """Return `weights @ rows`. A row whose weights are all zero stays out, even if it is NaN."""
    used = np.flatnonzero(weights.reshape(-1, len(rows)).any(0))
    return rows.new_tensor(weights[..., used]) @ (rows if len(used) == len(rows) else rows[used])


def squared_distances(rows: Tensor) -> np.ndarray:
    """Return the squared distance between every two rows: float64 `(rows, rows)`."""
    import torch

    # They follow from inner products, which lose the digits that the rows have in common. So the
    # rows are centred first, on the one of median length, which a minority cannot make huge.
    centre = int(np.argsort(lengths(rows).cpu().numpy(), kind="stable")[(len(rows) - 1) // 2])
    products = rows.new_zeros(len(rows), len(rows), dtype=torch.float64)
    for block in _column_blocks(rows):
        block = block if rows.is_cpu else block.double()  # float32 might be multiplied as TF32
        centred = block - block[centre]
        products += centred @ centred.T
    gram = products.cpu().numpy()
    with np.errstate(invalid="ignore", over="ignore"):
        distances = gram.diagonal()[:, None] + gram.diagonal() - (gram + gram.T)
    distances = np.where(np.isfinite(distances), distances.clip(min=0), np.inf)
    np.fill_diagonal(distances, 0)
    return distances


def middle_mean(rows: Tensor, trim: int) -> Tensor:
    """Return each column's mean without its `trim` lowest and highest. NaN counts as highest."""
    import torch

    means = []
    for block in _column_blocks(rows):
        columns = block.T.clone(memory_format=torch.contiguous_format)
        if columns.is_cpu:
            columns.numpy().sort()  # with vector instructions, several times as fast as torch's
        else:
            columns = columns.sort().values
        means.append(columns[:, trim : len(rows) - trim].mean(1))
    return torch.cat(means)


def _column_blocks(rows: Tensor) -> Sequence[Tensor]:
    elements = _BLOCK_ON_CPU if rows.is_cpu else _BLOCK_ON_GPU
    return rows.split(max(_MIN_COLUMNS, elements // len(rows)), dim=1)
