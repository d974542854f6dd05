"""Dividing the rows of the test part among the clients of a split."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from fedpipe.partition.arrays import downcast, group_rows, to_codes
from fedpipe.partition.proportions import divide_by_claims
from fedpipe.randomness import seeded_rng
from fedpipe.store.ragged import Ragged


def matching_test_sets(
    labels: ArrayLike,
    clients: Ragged | Sequence[Sequence[int]],
    test_labels: ArrayLike,
    *,
    seed: int = 0,
) -> Ragged:
    """Return each client's test rows, with the label distribution of its training rows.

    Each label's test rows are divided in the proportions in which `clients` hold its training rows.
    The test rows of a label that no client holds are left out.
    """
    client_rows = clients if isinstance(clients, Ragged) else Ragged.from_lists(clients)
    train, test = np.asarray(labels), np.asarray(test_labels)
    codes = downcast(to_codes(np.concatenate([train, test])))
    rng = seeded_rng(seed, "test sets")
    owners = divide_by_claims(
        codes[len(train) :], codes[client_rows.values], client_rows.owners, rng
    )
    return _group_by_client(owners, len(client_rows))


def user_test_sets(users: np.ndarray, client_rows: Ragged, test_users: np.ndarray) -> Ragged | None:
    """Return, for each client, the test rows of that client's users.

    Returns None if a user is divided among clients, or if no client's user has test rows.
    """
    row_users, owners = users[client_rows.values], client_rows.owners
    client_of = np.full(max(users.max(), test_users.max(initial=0)) + 1, -1)
    client_of[row_users] = owners
    test_owners = client_of[test_users]
    if (client_of[row_users] != owners).any() or (test_owners < 0).all():
        return None
    return _group_by_client(test_owners, len(client_rows))


def _group_by_client(owners: np.ndarray, clients: int) -> Ragged:
    """Return the rows of each client. `owners` is the client of each row, or −1 for none."""
    assigned = np.flatnonzero(owners >= 0)
    sets = group_rows(owners[assigned], clients)
    return Ragged(assigned[sets.values], sets.offsets)
