"""Who is who among a split's clients: those that may train, the unseen ones and the attackers."""

from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from fedpipe.data.arguments import client_ids
from fedpipe.data.federation import Federation
from fedpipe.errors import FedpipeError, error_context
from fedpipe.randomness import seeded_rng
from fedpipe.store.ragged import Ragged
from fedpipe.training.api.round import Population
from fedpipe.training.settings.flags import Settings
from fedpipe.training.settings.requirements import check_honest, seen_clients


class SplitPopulation(Population):
    """The unseen clients and the attackers are chosen by the seed."""

    def __init__(self, fed: Federation, settings: Settings) -> None:
        self._all_rows, self._labels = fed.split.train, fed.labels
        self._task, has_classes = fed.spec.task, self._labels.ndim == 1 and len(self._labels)
        self.num_classes = fed.spec.num_classes if has_classes else 0
        # The labels of some clients' rows. A run replaces it by the way through its slots.
        self.labels_of: Callable[[np.ndarray, np.ndarray], np.ndarray] = self._stored_labels
        self.unseen = _choose_unseen(fed.num_clients, settings)
        self.ids = np.delete(np.arange(fed.num_clients), self.unseen)
        self.rows: Ragged = self._all_rows.take(self.ids) if len(self.unseen) else self._all_rows
        self._by_samples = settings.weighting == "samples"
        self.attacking = self.attackers = self._choose_attackers(fed.num_clients, settings)
        self.num_extra = len(self.attackers) * settings.extra_attackers

    @cached_property
    def weighs_equally(self) -> bool:
        return not self._by_samples or not np.ptp(self.rows.sizes)

    def sizes(self, clients: np.ndarray) -> np.ndarray:
        return self._all_rows.sizes_at(clients)

    def require_classes(self, method: str) -> int:
        if not self.num_classes:
            raise FedpipeError(
                f"{method} needs data with class labels, and this dataset's task is {self._task}. "
                "Choose another method."
            )
        return self.num_classes

    def label_counts(self, clients: np.ndarray) -> np.ndarray:
        classes = self.require_classes("a method that reads `label_counts`")
        rows = self._all_rows.take(clients := np.asarray(clients))
        cells = rows.owners * classes + self.labels_of(clients, rows.values)
        return np.bincount(cells, minlength=len(clients) * classes).reshape(len(clients), classes)

    def _stored_labels(self, _: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self._labels[rows]

    def _choose_attackers(self, num_clients: int, settings: Settings) -> np.ndarray:
        count = settings.attackers or 0
        if settings.extra_attackers or not count:
            return np.arange(num_clients, num_clients + count)
        able = self.ids[self.rows.sizes > 0]
        check_honest(count, len(able))
        return np.sort(seeded_rng(settings.seed, "attackers").permutation(able)[:count])


def _choose_unseen(num_clients: int, settings: Settings) -> np.ndarray:
    if not (count := num_clients - seen_clients(vars(settings), num_clients)):
        return np.arange(0)
    return np.sort(seeded_rng(settings.seed, "unseen").permutation(num_clients)[:count])


def fixed_cohorts(cohorts: Iterable[ArrayLike], num_clients: int) -> list[np.ndarray]:
    """Check the `cohorts` argument of `run`, and return each round's sorted client ids."""
    with error_context("`cohorts`"):
        arrays = [np.sort(client_ids(cohort, num_clients)) for cohort in cohorts]
        if not arrays or any(not len(ids) or (np.diff(ids) == 0).any() for ids in arrays):
            raise FedpipeError("give a list for each round, of one or more different clients.")
    return arrays
