"""Each client's share of the test part."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from fedpipe.partition.arrays import encode, group_rows, narrow
from fedpipe.partition.proportions import deal_by_claims
from fedpipe.randomness import seeded_rng
from fedpipe.store.ragged import Ragged


def matching_test_sets(
    labels: ArrayLike,
    clients: Ragged | Sequence[Sequence[int]],
    test_labels: ArrayLike,
    *,
    seed: int = 0,
) -> Ragged:
    """Deal each label's test rows in the proportions in which `clients` hold its training rows.

    Test rows of a label that no client holds are in no set.
    """
    held = clients if isinstance(clients, Ragged) else Ragged.from_lists(clients)
    train, test = np.asarray(labels), np.asarray(test_labels)
    codes = narrow(encode(np.concatenate([train, test])))
    rng = seeded_rng(seed, "test sets")
    owners = deal_by_claims(codes[len(train) :], codes[held.values], held.owners, rng)
    return _by_owner(owners, len(held))


def own_test_sets(users: np.ndarray, held: Ragged, test_users: np.ndarray) -> Ragged | None:
    """The test rows of each client's users; None if a user is divided, or none has test rows."""
    held_users, owners = users[held.values], held.owners
    client_of = np.full(max(users.max(), test_users.max(initial=0)) + 1, -1)
    client_of[held_users] = owners
    test_owners = client_of[test_users]
    if (client_of[held_users] != owners).any() or (test_owners < 0).all():
        return None
    return _by_owner(test_owners, len(held))


def _by_owner(owners: np.ndarray, clients: int) -> Ragged:
    dealt = np.flatnonzero(owners >= 0)
    sets = group_rows(owners[dealt], clients)
    return Ragged(dealt[sets.values], sets.offsets)
