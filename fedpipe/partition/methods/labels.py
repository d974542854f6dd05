"""A fixed number of labels for each client: #C=k of NIID-Bench (arXiv:2102.02079)."""

import numpy as np
from numpy.typing import ArrayLike

from fedpipe.errors import FedpipeError
from fedpipe.options import Count, Option, Options
from fedpipe.partition.arrays import group_rows, to_codes
from fedpipe.partition.clients import Clients
from fedpipe.partition.method import Method, check_arguments, check_pair_limit
from fedpipe.partition.min_size import check_enough_rows, top_up_rows
from fedpipe.partition.proportions import divide_by_claims
from fedpipe.randomness import seeded_rng

OPTIONS: Options = {
    "labels_per_client": Option(Count, "How many labels each client owns.", 2),
}


@check_arguments(OPTIONS)
def labels(
    labels: ArrayLike, clients: int, labels_per_client: int = 2, *, seed: int = 0, min_size: int = 1
) -> Clients:
    """Give client i label i mod K, of K labels, and random others up to `labels_per_client`.

    The clients that own a label share its rows evenly.
    """
    codes = to_codes(labels)
    count = int(codes.max()) + 1
    check_enough_rows(len(codes), clients, min_size)
    check_pair_limit(clients, count)
    if labels_per_client > count:
        raise FedpipeError(
            f"`labels_per_client` is {labels_per_client:,}, but the data has {count:,} labels."
        )
    if clients * labels_per_client < count:
        raise FedpipeError(
            f"{clients:,} clients with {labels_per_client:,} labels each cannot own all {count:,}. "
            f"Raise `clients`, or `labels_per_client` to {-(-count // clients):,}."
        )
    rng = seeded_rng(seed, "labels")
    claimants, claimed = _claims(clients, count, labels_per_client, rng)
    owners = divide_by_claims(codes, claimed, claimants, rng)
    return top_up_rows(group_rows(owners, clients, rng), codes, min_size, rng)


def _claims(
    clients: int, count: int, per_client: int, rng: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """Return the clients and the labels of all claims, each of shape `(clients * per_client,)`.

    A client claims the labels for which it drew the lowest scores. A score of −1 forces a claim.
    """
    scores = rng.random_sample((clients, count))
    scores[np.arange(clients), np.arange(clients) % count] = -1
    unowned = rng.permutation(np.arange(clients, count))
    scores[np.resize(rng.permutation(clients), len(unowned)), unowned] = -1
    owned = np.sort(np.argpartition(scores, per_client - 1)[:, :per_client])
    return np.repeat(np.arange(clients), per_client), owned.ravel()


METHOD = Method(labels, OPTIONS, needs_labels=lambda settings: True)
