"""Meta-learning episodes: a support batch and a disjoint target batch from each of some clients."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedpipe.data.arguments import check_state, checked_int, positive_int
from fedpipe.data.batch.access import BatchTransform
from fedpipe.data.batch.options import GROUPING_OPTIONS, BatchOptions
from fedpipe.data.batcher import Batcher
from fedpipe.data.device import Device
from fedpipe.data.loaders.episode_file import EpisodeRows, read_episodes, write_episodes
from fedpipe.data.part_view import PartView
from fedpipe.data.sampling.shuffle import augmentation_draws, permutation, permutation_at
from fedpipe.errors import FedpipeError, unknown_name
from fedpipe.randomness import derive_seed, keyed_bits
from fedpipe.store.digest import file_sha256
from fedpipe.store.ragged import Ragged

_SMALL = ("skip", "keep")


class ClientEpisode(NamedTuple):
    client: int
    support: Any
    target: Any


class EpisodeLoader:
    """Lists of `tasks` episodes. A pass has one from each client, or is the lines of `file`.

    Clients with too few rows are in `skipped`. With `small="keep"` those are only the ones with
    fewer than two, and the others divide their rows in the proportion of `support` to `target`.
    """

    def __init__(
        self,
        view: PartView,
        lists: Ragged,
        clients: np.ndarray,
        *,
        tasks: int,
        support: int,
        target: int,
        small: str,
        seed: int,
        file: str | Path | None,
        device: Device,
        **options: Any,
    ) -> None:
        self._tasks = positive_int("tasks", tasks)
        self._support = positive_int("support", support)
        self._both = self._support + positive_int("target", target)
        if small not in _SMALL:
            raise unknown_name("`small`", small, _SMALL)
        batching = BatchOptions.from_keywords(options)
        batching.reject(GROUPING_OPTIONS, "episodes")
        self._batcher = Batcher(view, batching, device)
        self._transform = BatchTransform(batching.transform, batching.transform_key)
        self._lists, self._seed, self._step = lists, int(seed), 0

        path = None if file is None else Path(file).expanduser()
        self._fixed = None if path is None else read_episodes(path, lists)
        least = self._both if small == "skip" else 2
        usable = (lists.sizes[clients] >= least) | (path is not None)
        self._clients, self.skipped = clients[usable], clients[~usable].tolist()
        if not len(self._clients):
            raise FedpipeError(
                f"no client has the {least} rows that an episode needs. Lower `support` and "
                '`target`, set small="keep", or split among fewer clients.'
            )
        self._settings = {
            "tasks": self._tasks,
            "support": self._support,
            "target": self._both - self._support,
            "small": small,
            "seed": self._seed,
            "clients": len(self._clients),
            "file": path and file_sha256(path),
        }

    def __len__(self) -> int:
        return -(-len(self._fixed or self._clients) // self._tasks)

    def next(self) -> list[ClientEpisode]:
        """The next episodes. The last list of a pass may be short, and then another pass starts."""
        step, self._step = self._step, self._step + 1
        keys = keyed_bits(derive_seed(self._seed, "episode augmentation", step), range(self._tasks))
        episodes = []
        for key, (client, support, target) in zip(keys, self._listed(step), strict=False):
            draws = augmentation_draws(key, np.arange(len(support) + len(target)))
            halves = (support, draws[: len(support)]), (target, draws[len(support) :])
            episodes.append(
                ClientEpisode(client, *(self._transform(self._batcher(*h)) for h in halves))
            )
        return episodes

    def __iter__(self) -> Iterator[list[ClientEpisode]]:
        """What is left of the current pass."""
        return (self.next() for _ in range(self._step % len(self), len(self)))

    def save(self, path: str | Path, passes: int = 1) -> None:
        """Write the episodes of the first `passes` as JSON Lines, for `file`."""
        steps = range(positive_int("passes", passes) * len(self))
        write_episodes(Path(path).expanduser(), (one for n in steps for one in self._listed(n)))

    def state_dict(self) -> dict[str, Any]:
        return {**self._settings, "step": self._step}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        check_state(state, self._settings, ["step"])
        self._step = checked_int("step", state["step"], 0)

    def _listed(self, step: int) -> list[EpisodeRows]:
        number, place = divmod(step, len(self))
        own = slice(place * self._tasks, (place + 1) * self._tasks)
        if self._fixed:
            return self._fixed[own]
        key = keyed_bits(derive_seed(self._seed, "episode clients"), number)
        chosen = self._clients[permutation(key, len(self._clients), own)]
        starts = self._lists.offsets[chosen]
        sizes = self._lists.offsets[chosen + 1] - starts
        taken = np.minimum(sizes, self._both)
        member, positions = np.nonzero(np.arange(self._both) < taken[:, None])
        keys = keyed_bits(derive_seed(self._seed, "episode rows", number), chosen)
        picks = permutation_at(keys[member], sizes[member], positions)
        rows = Ragged.from_sizes(self._lists.values[starts[member] + picks], taken)
        cuts = np.maximum(taken * self._support // self._both, 1)
        return [
            (client, both[:cut], both[cut:])
            for client, both, cut in zip(chosen.tolist(), rows, cuts, strict=True)
        ]
