"""Pads sequences that are stored end to end in one flat array."""

import numpy as np

from fedpipe.store.ragged import Ragged


def pad_sequences(
    values: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    width: int,
    pad_first: bool = False,
    time_first: bool = False,
    padding_id: int = 0,
) -> np.ndarray:
    """Return the sequences `values[start:start + size]`, padded to `width`.

    `starts` and `sizes` are `(..., batch)`. The result is int64 `(..., batch, width)`, or
    `(..., width, batch)` if `time_first`.
    """
    if time_first:
        steps, starts, sizes = np.arange(width)[:, None], starts[..., None, :], sizes[..., None, :]
    else:
        steps, starts, sizes = np.arange(width), starts[..., None], sizes[..., None]
    if pad_first:
        starts, inside = starts + sizes - width, steps >= width - sizes
    else:
        inside = steps < sizes
    padded = np.multiply(values.take(starts + steps, mode="clip"), inside, dtype=np.int64)
    return np.where(inside, padded, padding_id) if padding_id else padded


def pad_batches(
    texts: Ragged,
    counts: np.ndarray,
    width: int | None,
    pad_first: bool,
    time_first: bool,
    padding_id: int = 0,
) -> list[np.ndarray]:
    """Return what `pad_sequences` would for each of many batches, but computed in one go.

    Batch i has the next `counts[i]` of `texts`. Without `width`, each batch is padded to its own
    longest text.
    """
    sizes, firsts = texts.sizes, counts.cumsum() - counts
    widths = np.full_like(counts, width) if width else np.maximum.reduceat(sizes, firsts)
    ends = (counts * widths).cumsum()
    per_text = np.stack([ends - counts * widths, firsts, counts, widths]).repeat(counts, axis=1)
    base, first, count, padded_width = per_text
    # `texts.values[n]` goes to the cell `origin + n * stride`, with its text's origin and stride.
    stride = count if time_first else np.ones_like(count)
    origin = base + (np.arange(len(sizes)) - first) * (1 if time_first else padded_width)
    origin += ((padded_width - sizes) * pad_first - texts.offsets[:-1]) * stride
    cell_index = np.arange(len(texts.values))
    cell_index *= stride.repeat(sizes)
    cell_index += origin.repeat(sizes)
    cells = np.full(ends[-1], padding_id, np.int64)
    cells[cell_index] = texts.values.astype(np.int64)
    shapes = np.stack([ends, *((widths, counts) if time_first else (counts, widths))], axis=1)
    return [cells[end - a * b : end].reshape(a, b) for end, a, b in shapes.tolist()]
