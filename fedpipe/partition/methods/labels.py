"""A fixed number of labels for each client: #C=k of NIID-Bench (arXiv:2102.02079)."""

import numpy as np
from numpy.typing import ArrayLike

from fedpipe.errors import FedpipeError
from fedpipe.options import Integer, Option, Options
from fedpipe.partition.arrays import encode, group_rows
from fedpipe.partition.clients import Clients
from fedpipe.partition.method import Method, always, check_pairs, checked
from fedpipe.partition.min_size import check_room, mend_rows
from fedpipe.partition.proportions import deal_by_claims
from fedpipe.randomness import seeded_rng

OPTIONS: Options = {
    "labels_per_client": Option(Integer(at_least=1), "How many labels each client owns.", 2),
}


@checked(OPTIONS)
def labels(
    labels: ArrayLike, clients: int, labels_per_client: int = 2, *, seed: int = 0, min_size: int = 1
) -> Clients:
    """Client i owns label i mod K and random others. Owners share a label's rows evenly."""
    codes = encode(labels)
    count = int(codes.max()) + 1
    check_room(len(codes), clients, min_size)
    check_pairs(clients, count)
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
    owners = deal_by_claims(codes, claimed, claimants, rng)
    return mend_rows(group_rows(owners, clients, rng), codes, min_size, rng)


def _claims(
    clients: int, count: int, each: int, rng: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of client and label: the `each` labels for which a client drew the lowest lots."""
    lots = rng.random_sample((clients, count))
    lots[np.arange(clients), np.arange(clients) % count] = -1
    unowned = rng.permutation(np.arange(clients, count))
    lots[np.resize(rng.permutation(clients), len(unowned)), unowned] = -1
    owned = np.sort(np.argpartition(lots, each - 1)[:, :each])
    return np.repeat(np.arange(clients), each), owned.ravel()


METHOD = Method(labels, OPTIONS, needs_labels=always)
