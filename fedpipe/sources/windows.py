"""Rows that are overlapping windows of a running text, as LEAF's Shakespeare has them.

Held out at random, nearly every test row's answer would lie inside a training row.
"""

from collections import Counter

import numpy as np

from fedpipe.store.data import PARTS, Part

_SAMPLE_ROWS = 200
_LEAST_SHARED_TOKENS = 4


def window_overlap(rows: Part) -> int:
    """Return with how many of the next rows a row shares tokens, or 0 if they are no windows."""
    if len(rows.text) != 1 or rows.turns or len(texts := rows.text[0]) < 10:
        return 0
    overlaps = []
    for row in range(0, len(texts) - 1, -(-len(texts) // _SAMPLE_ROWS)):
        first, second = texts[row][:1024].tolist(), texts[row + 1][:1024].tolist()
        steps = [k for k in range(len(first) // 2 + 1) if first[k : k + 1] == second[:1]]
        for step in steps:
            shared = min(len(first) - step, len(second))
            if shared >= _LEAST_SHARED_TOKENS and first[step:][:shared] == second[:shared]:
                overlaps.append(step and -(-len(first) // step) - 1)
                break
        else:
            overlaps.append(0)
    return int(np.median(overlaps)) if np.mean(np.array(overlaps) > 0) > 0.5 else 0


def hold_out_ends(
    part_ids: np.ndarray,
    users: np.ndarray | None,
    overlap: int,
    ratio: float,
    dropped: Counter[str],
) -> None:
    """Move the last `ratio` of each user's training rows to the test part, by changing `part_ids`.

    The `overlap` rows before them are dropped. A user with too few rows for that keeps them all.
    """
    rows = np.flatnonzero(part_ids == PARTS.index("train"))
    owners = np.zeros(len(rows), np.int64) if users is None else users[rows]
    order, counts = np.argsort(owners, kind="stable"), np.bincount(owners)
    rows, owners = rows[order], owners[order]
    from_end = counts.cumsum()[owners] - np.arange(len(rows))
    tested = np.maximum(np.rint(ratio * counts), 1)
    tested = np.where(tested + overlap < counts, tested, -overlap)[owners]
    part_ids[rows[from_end <= tested + overlap]] = -1
    part_ids[rows[from_end <= tested]] = PARTS.index("test")
    dropped["its text overlaps a test row's"] += int((part_ids[rows] < 0).sum())
