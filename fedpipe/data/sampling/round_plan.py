"""Plans the batches of all of a round's clients in advance, as one index array."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fedpipe.data.arguments import client_ids, positive_int
from fedpipe.data.sampling.shuffle import augmentation_draws, permutation_at
from fedpipe.errors import FedpipeError
from fedpipe.randomness import derive_seed, keyed_bits
from fedpipe.store.ragged import Ragged

_USUAL_BATCH = 1024


@dataclass(frozen=True, eq=False)
class RoundPlan:
    """The rows that each client of a cohort trains on at each local step.

    `rows` and `draws` are int64 `(steps, clients, batch)`. In each batch the real row numbers come
    first, and -1 pads the rest. `draws` holds the random bits for augmentation. `steps` is int64
    `(clients,)`: client c has finished after `steps[c]` steps.
    """

    rows: np.ndarray
    draws: np.ndarray
    steps: np.ndarray


def batch_width(batch_size: int, sizes: np.ndarray) -> int:
    """Return `batch_size`, or a smaller size that also holds all rows of clients of these `sizes`.

    Usual sizes stay as they are, and others become a power of two, so that few shapes occur.
    """
    if batch_size <= _USUAL_BATCH:
        return batch_size
    return min(batch_size, max(_USUAL_BATCH, 1 << int(sizes.max(initial=1) - 1).bit_length()))


def plan_round(
    clients: Ragged,
    cohort: ArrayLike,
    *,
    seed: int,
    round: int | np.ndarray,
    batch_size: int,
    steps: int | None = None,
    epochs: int | None = None,
    purpose: str = "batches",
) -> RoundPlan:
    """Plan `steps` batches, or `epochs` passes, for each client of `cohort`.

    `clients[c]` lists the rows of client c. A client without rows gets no batch. Each pass is a
    fresh permutation, and its last batch may be short. A client's batches depend only on (seed,
    purpose, round, client), and the cost of planning only on the size of the plan. To plan several
    rounds at once, give a `round` for each of `cohort`.
    """
    if (steps is None) == (epochs is None):
        raise FedpipeError("give either `steps` or `epochs`.")
    ids = client_ids(cohort, len(clients))
    starts = clients.offsets[ids]
    sizes = clients.sizes_at(ids)
    batch_size = batch_width(positive_int("batch_size", batch_size), sizes)
    per_pass = -(-sizes // batch_size)
    if steps is None:
        counts = per_pass * positive_int("epochs", epochs)
    else:
        counts = np.where(sizes > 0, positive_int("steps", steps), 0)

    # The arrays up to `filled` have an element per batch, and the rest an element per real slot.
    active = np.arange(counts.max(initial=0))[:, None] < counts
    step, member = np.nonzero(active)
    passes, batch = np.divmod(step, per_pass[member])
    first = batch * batch_size
    filled = np.minimum(sizes[member] - first, batch_size)
    if isinstance(round, np.ndarray):
        rounds, of_member = np.unique(round, return_inverse=True)
        seeds = np.array([derive_seed(seed, purpose, one) for one in rounds], np.uint64)
        keys = keyed_bits(seeds[of_member[member]], ids[member], passes).repeat(filled)
    else:
        keys = keyed_bits(derive_seed(seed, purpose, round), ids[member], passes).repeat(filled)
    positions = (first - (filled.cumsum() - filled)).repeat(filled) + np.arange(len(keys))
    picks = permutation_at(keys, sizes[member].repeat(filled), positions)

    real = np.zeros((*active.shape, batch_size), bool)
    real[active] = np.arange(batch_size) < filled[:, None]
    rows, draws = np.full(real.shape, -1, np.int64), np.zeros(real.shape, np.int64)
    rows[real] = clients.values[starts[member].repeat(filled) + picks]
    draws[real] = augmentation_draws(keys, positions)
    return RoundPlan(rows, draws, counts)
