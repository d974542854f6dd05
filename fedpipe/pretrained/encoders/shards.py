"""Encoding one shard of a dataset's batches, and merging all shards into the dataset's rows."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.pretrained.encoders.base import Encoder
from fedpipe.pretrained.encoders.inputs import InputsFile
from fedpipe.store.artifact import Artifact
from fedpipe.store.data import Part
from fedpipe.store.digest import Entry
from fedpipe.store.spool import Spool

_ROWS_AT_ONCE = 1024


class ShardFile(Artifact):
    """`vectors` has a row for each of the sorted `inputs`."""

    KIND = "fedpipe-shard"


def encode_shard(
    inputs: InputsFile,
    encoder: Encoder,
    shard: int,
    shards: int,
    scratch: Path,
    on_progress: Callable[[float], None],
) -> dict[str, Entry]:
    """Return the entries of a `ShardFile`. Shards take the batches in turn, so they are alike."""
    all_batches = inputs.batches
    batches = [all_batches[number] for number in range(shard, len(all_batches), shards)]
    if not batches:
        return {"inputs": np.empty(0, np.int64), "vectors": np.empty((0, 0), np.float32)}
    most = encoder.images_at_once if inputs.holds_images else encoder.tokens_at_once

    def work(indices: np.ndarray) -> int:
        return len(indices) * inputs.length(indices[0])

    def pieces() -> Iterator[np.ndarray]:
        for batch in batches:
            yield from np.array_split(batch, min(len(batch), -(-work(batch) // most)))

    def encode(indices: np.ndarray) -> np.ndarray:
        return encoder([inputs.read(index) for index in indices])

    spool, width, done, total = None, 0, 0, sum(map(work, batches))
    for indices, vectors in zip(pieces(), _map(encode, pieces(), encoder.threads), strict=True):
        if spool is None:
            spool, width = Spool(scratch, np.float32, vectors.shape[1:]), vectors.shape[1]
        _check_widths(width, vectors.shape[1])
        if len(bad := indices[~np.isfinite(vectors).all(1)]):
            shown = "an image" if inputs.holds_images else f"the text {inputs.read(bad[0])[:60]!r}"
            raise FedpipeError(
                f"the encoder gives NaN or infinity for {shown}. Mend the encoder or the row."
            )
        spool.extend(vectors)
        on_progress((done := done + work(indices)) / total)
    assert spool
    return {"inputs": np.concatenate(batches), "vectors": spool.finish()}


def merge_shards(inputs: InputsFile, shards: Sequence[Artifact], scratch: Path) -> dict[str, Part]:
    """Return the parts with their features. A pair's row is its two vectors end to end."""
    filled = [shard.arrays for shard in shards if len(shard.arrays["inputs"])]
    width = filled[0]["vectors"].shape[1]
    shard_of = np.full(len(inputs.batches.values), -1, np.int32)
    for number, arrays in enumerate(filled):
        _check_widths(width, arrays["vectors"].shape[1])
        shard_of[arrays["inputs"]] = number
    assert shard_of.min() >= 0, "an input is in no shard"

    def features(indices: np.ndarray) -> np.ndarray:
        spool = Spool(scratch, np.float32, (indices.shape[1] * width,))
        for start in range(0, len(indices), _ROWS_AT_ONCE):
            wanted = indices[start : start + _ROWS_AT_ONCE].ravel()
            block = np.empty((len(wanted), width), np.float32)
            for number in np.unique(owners := shard_of[wanted]):
                arrays, own = filled[number], owners == number
                block[own] = arrays["vectors"][arrays["inputs"].searchsorted(wanted[own])]
            spool.extend(block)
        return spool.finish()

    parts = inputs.parts.items()
    return {name: replace(part, features=features(inputs.indices(name))) for name, part in parts}


def _check_widths(first: int, later: int) -> None:
    if first != later:
        raise FedpipeError(
            f"the encoder gives {first} features for some inputs and {later} for others. Pool "
            "each input to one vector."
        )


def _map(
    function: Callable[[np.ndarray], np.ndarray], items: Iterable[np.ndarray], threads: int
) -> Iterator[np.ndarray]:
    """Yield the results in order. Each of the threads computes a batch of its own.

    That beats all threads on one batch, and no bit then depends on the number of threads.
    """
    if not threads:
        yield from map(function, items)
        return
    import torch

    before = torch.get_num_threads()
    pending: deque[Future[np.ndarray]] = deque()
    pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 4 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(before)
