"""Rows that are overlapping windows of a running text, as LEAF's Shakespeare has them.

Held out at random, nearly every such row's answer would lie inside a training row.
"""

import numpy as np

from fedpipe.store.data import DataFile, Part

_SAMPLE_ROWS = 200
_LEAST_SHARED_TOKENS = 4


def window_overlap(rows: Part, margin: int = 0) -> int:
    """Return with how many of the next rows a row shares tokens, or 0 if they are no windows.

    The first and last `margin` tokens of a row are not compared.
    """
    if len(rows.text) != 1 or rows.turns or len(texts := rows.text[0]) < 10:
        return 0
    overlaps, inner = [], slice(margin, -margin or None)
    for row in range(0, len(texts) - 1, -(-len(texts) // _SAMPLE_ROWS)):
        first, second = (texts[n][inner][:1024].tolist() for n in (row, row + 1))
        steps = [k for k in range(len(first) // 2 + 1) if first[k : k + 1] == second[:1]]
        for step in steps:
            shared = min(len(first) - step, len(second))
            if shared >= _LEAST_SHARED_TOKENS and first[step:][:shared] == second[:shared]:
                overlaps.append(step and -(-(len(first) + 2 * margin) // step) - 1)
                break
        else:
            overlaps.append(0)
    return int(np.median(overlaps)) if np.mean(np.array(overlaps) > 0) > 0.5 else 0


def stored_overlap(data: DataFile) -> int:
    """Return the `window_overlap` of a built dataset, whose texts may have start and end tokens."""
    has_marks = data.framing.marks != "none" or data.tokenizer is not None
    return int(data.attributes.get("windows", 0)) or window_overlap(data.parts["train"], has_marks)


def ends_and_gaps(owners: np.ndarray, overlap: int, ratio: float) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the last `ratio` of each owner's rows, and of the `overlap` rows before them.

    All three arrays have the shape (rows,). An owner with too few rows for both is in neither.
    """
    order, counts = np.argsort(owners, kind="stable"), np.bincount(owners)
    from_end = np.empty(len(owners), np.int64)
    from_end[order] = counts.cumsum()[owners[order]] - np.arange(len(owners))
    sizes = np.maximum(np.rint(ratio * counts), 1)
    sizes = np.where(sizes + overlap < counts, sizes, -overlap)[owners]
    ends = from_end <= sizes
    return ends, (from_end <= sizes + overlap) & ~ends
