"""Who is who among a split's clients: those that may train, the unseen ones and the attackers."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from fedpipe.data.arguments import client_ids
from fedpipe.data.federation import Federation
from fedpipe.errors import FedpipeError, error_context
from fedpipe.randomness import seeded_rng
from fedpipe.store.ragged import Ragged
from fedpipe.training.settings import Settings


class Population:
    """`ids`, `unseen` and `attackers` are sorted client ids, chosen by the seed.

    `ids` are the clients that may train, and `rows` lists their training rows in that order. The
    ids of `extra_attackers` follow the split's last.
    """

    def __init__(self, fed: Federation, settings: Settings) -> None:
        self._all_rows, self._labels = fed.split.train, fed.data.parts["train"].labels
        self.task = fed.spec.task
        self.num_classes = fed.spec.num_classes if self.task == "classification" else 0
        self.unseen = _choose_unseen(fed.num_clients, settings)
        self.ids = np.delete(np.arange(fed.num_clients), self.unseen)
        self.rows: Ragged = self._all_rows.take(self.ids) if len(self.unseen) else self._all_rows
        self._check_sampling(settings)
        self.attackers = self._choose_attackers(fed.num_clients, settings)

    def sizes(self, clients: np.ndarray) -> np.ndarray:
        """Return each client's number of training rows, shaped `(clients,)`."""
        return self._all_rows.sizes_at(clients)

    def require_classes(self, method: str) -> int:
        """Return the number of classes, or refuse `method`, which needs them, by its name."""
        if not self.num_classes:
            raise FedpipeError(
                f"{method} needs data with class labels, and this dataset's task is {self.task}. "
                "Choose another method."
            )
        return self.num_classes

    def label_counts(self, clients: np.ndarray) -> np.ndarray:
        """Return how many training rows each client has of each class: `(clients, classes)`."""
        classes = self.require_classes("a method that reads `label_counts`")
        rows = self._all_rows.take(clients)
        cells = rows.owners * classes + self._labels[rows.values]
        return np.bincount(cells, minlength=len(clients) * classes).reshape(len(clients), classes)

    def _check_sampling(self, settings: Settings) -> None:
        block = settings.sampling_param[0] if settings.sampling_param else None
        asked = {"clients_per_round": settings.clients_per_round, "sampling_param": block}
        besides = " besides its `unseen_clients`" if len(self.unseen) else ""
        for key, count in asked.items():
            if count and count > len(self.ids):
                raise FedpipeError(
                    f"`{key}` asks for {count} clients, and the split has {len(self.ids)}"
                    f"{besides}. Lower it."
                )

    def _choose_attackers(self, num_clients: int, settings: Settings) -> np.ndarray:
        count = settings.attackers or 0
        if settings.extra_attackers or not count:
            return np.arange(num_clients, num_clients + count)
        able = self.ids[self.rows.sizes > 0]
        if count >= len(able):
            raise FedpipeError(
                f"`attackers` is {count}, and only {len(able)} clients train, so none would be "
                "honest. Lower it, or set `extra_attackers`."
            )
        return np.sort(seeded_rng(settings.seed, "attackers").permutation(able)[:count])


def _choose_unseen(num_clients: int, settings: Settings) -> np.ndarray:
    if not (share := settings.unseen_clients):
        return np.arange(0)
    count = round(share * num_clients)
    if not 0 < count < num_clients:
        raise FedpipeError(
            f"`unseen_clients` {share:g} of {num_clients} clients rounds to "
            f"{'all' if count else 'none'} of them. {'Lower' if count else 'Raise'} it."
        )
    return np.sort(seeded_rng(settings.seed, "unseen").permutation(num_clients)[:count])


def fixed_cohorts(cohorts: Iterable[ArrayLike], num_clients: int) -> list[np.ndarray]:
    """Check the `cohorts` argument of `run`, and return each round's sorted client ids."""
    with error_context("`cohorts`"):
        arrays = [np.sort(client_ids(cohort, num_clients)) for cohort in cohorts]
        if not arrays or any(not len(ids) or (np.diff(ids) == 0).any() for ids in arrays):
            raise FedpipeError("give a list for each round, of one or more different clients.")
    return arrays
