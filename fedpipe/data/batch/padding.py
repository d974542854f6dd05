"""Runs of a flat array, padded side by side."""

import numpy as np

from fedpipe.store.ragged import Ragged


def pad_sequences(
    values: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    width: int,
    pad_first: bool = False,
    time_first: bool = False,
) -> np.ndarray:
    """The runs as int64, filled with zeros to `width`: …×B×width, or …×width×B if `time_first`."""
    if time_first:
        steps, starts, sizes = np.arange(width)[:, None], starts[..., None, :], sizes[..., None, :]
    else:
        steps, starts, sizes = np.arange(width), starts[..., None], sizes[..., None]
    if pad_first:
        starts, inside = starts + sizes - width, steps >= width - sizes
    else:
        inside = steps < sizes
    return np.multiply(values.take(starts + steps, mode="clip"), inside, dtype=np.int64)


def pad_batches(
    texts: Ragged, counts: np.ndarray, width: int | None, pad_first: bool, time_first: bool
) -> list[np.ndarray]:
    """What `padded` gives for each batch of `counts` texts in turn, but made for all at once.

    Without `width`, a batch is as wide as its own longest text.
    """
    sizes, firsts = texts.sizes, counts.cumsum() - counts
    widths = np.full_like(counts, width) if width else np.maximum.reduceat(sizes, firsts)
    ends = (counts * widths).cumsum()
    of_text = np.stack([ends - counts * widths, firsts, counts, widths]).repeat(counts, axis=1)
    base, first, count, wide = of_text
    # Token n of all the texts goes to the cell `origin + n * stride` of the text that it is in.
    stride = count if time_first else np.ones_like(count)
    origin = base + (np.arange(len(sizes)) - first) * (1 if time_first else wide)
    origin += ((wide - sizes) * pad_first - texts.offsets[:-1]) * stride
    places = np.arange(len(texts.values))
    places *= stride.repeat(sizes)
    places += origin.repeat(sizes)
    cells = np.zeros(ends[-1], np.int64)
    cells[places] = texts.values.astype(np.int64)
    shapes = np.stack([ends, *((widths, counts) if time_first else (counts, widths))], axis=1)
    return [cells[end - a * b : end].reshape(a, b) for end, a, b in shapes.tolist()]
