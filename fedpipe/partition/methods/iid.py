"""The IID partition: every client gets a random sample of the rows."""

from numpy.typing import ArrayLike

from fedpipe.partition.clients import Clients
from fedpipe.partition.method import Method
from fedpipe.partition.methods.heterogeneity import heterogeneity


def iid(
    labels: ArrayLike,
    clients: int,
    *,
    users: ArrayLike | None = None,
    seed: int = 0,
    min_size: int = 1,
) -> Clients:
    """Divide the rows, or whole `users`, among the clients at random and evenly."""
    return heterogeneity(labels, clients, 0.0, users=users, seed=seed, min_size=min_size)


METHOD = Method(iid, keeps_users_whole=True)
