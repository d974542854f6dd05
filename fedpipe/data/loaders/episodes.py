"""The loader of meta-learning episodes, in which each client is a task."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedpipe.data.arguments import check_state, checked_int, positive_int
from fedpipe.data.batch.options import GROUPING_OPTIONS, BatchOptions
from fedpipe.data.batcher import Batcher
from fedpipe.data.device import DeviceLike
from fedpipe.data.loaders.episode_file import EpisodeRows, read_episodes, write_episodes
from fedpipe.data.part_view import PartView
from fedpipe.data.sampling.shuffle import augmentation_draws, permutation, permutation_at
from fedpipe.errors import FedpipeError, unknown_name
from fedpipe.randomness import derive_seed, keyed_bits
from fedpipe.store.digest import file_sha256
from fedpipe.store.ragged import Ragged

_SMALL_CLIENT_POLICIES = ("skip", "keep")


class ClientEpisode(NamedTuple):
    """One client's support batch `(x, y)` and target batch `(x, y)`, which share no row."""

    client: int
    support: Any
    target: Any


class EpisodeLoader:
    """Yields lists of `tasks` episodes. A pass has one episode per client, or per line of `file`.

        loader = fed.episode_loader(tasks=4, support=8, target=16)
        for client, (x, y), (target_x, target_y) in loader.next():
            ...

    For images and features, `x` is float32 `(support, *sample_shape)` and `y` is int64
    `(support,)`; the target batch has `target` rows. `Federation` lists the shapes of text.

    Clients with fewer than `support + target` rows are left out, and listed in `skipped`. With
    `small="keep"`, only clients with fewer than two rows are left out, and the other small clients
    divide their rows in the proportion of `support` to `target`.
    """

    def __init__(
        self,
        view: PartView,
        client_rows: Ragged,
        clients: np.ndarray,
        *,
        tasks: int,
        support: int,
        target: int,
        small: str,
        seed: int,
        file: str | Path | None,
        device: DeviceLike,
        **options: Any,
    ) -> None:
        self._tasks = positive_int("tasks", tasks)
        self._support = positive_int("support", support)
        self._episode_size = self._support + positive_int("target", target)
        if small not in _SMALL_CLIENT_POLICIES:
            raise unknown_name("`small`", small, _SMALL_CLIENT_POLICIES)
        self._options = BatchOptions.from_keywords(options)
        self._options.reject(GROUPING_OPTIONS, "episodes")
        self._batcher = Batcher(view, self._options, device)
        self._client_rows, self._seed, self._step = client_rows, int(seed), 0

        path = None if file is None else Path(file).expanduser()
        self._fixed = None if path is None else read_episodes(path, client_rows)
        min_rows = self._episode_size if small == "skip" else 2
        usable = (client_rows.sizes[clients] >= min_rows) | (path is not None)
        self._clients, self.skipped = clients[usable], clients[~usable].tolist()
        if not len(self._clients):
            raise FedpipeError(
                f"no client has the {min_rows} rows that an episode needs. Lower `support` and "
                '`target`, set small="keep", or split among fewer clients.'
            )
        self._settings = {
            "tasks": self._tasks,
            "support": self._support,
            "target": self._episode_size - self._support,
            "small": small,
            "seed": self._seed,
            "clients": len(self._clients),
            "file": path and file_sha256(path),
        }

    def __len__(self) -> int:
        return -(-len(self._fixed or self._clients) // self._tasks)

    def next(self) -> list[ClientEpisode]:
        """Return the next list of episodes, starting a new pass when needed.

        The last list of a pass may have fewer than `tasks` episodes.
        """
        step, self._step = self._step, self._step + 1
        keys = keyed_bits(derive_seed(self._seed, "episode augmentation", step), range(self._tasks))
        episodes = []
        for key, (client, support, target) in zip(keys, self._episode_rows(step), strict=False):
            draws = augmentation_draws(key, np.arange(len(support) + len(target)))
            halves = (support, draws[: len(support)]), (target, draws[len(support) :])
            batches = (self._options.transformed(self._batcher(*half)) for half in halves)
            episodes.append(ClientEpisode(client, *batches))
        return episodes

    def __iter__(self) -> Iterator[list[ClientEpisode]]:
        """Yield the remaining lists of episodes of the current pass."""
        return (self.next() for _ in range(self._step % len(self), len(self)))

    def save(self, path: str | Path, passes: int = 1) -> None:
        """Write the episodes of the first `passes` as JSON Lines, which `file=` can read."""
        steps = range(positive_int("passes", passes) * len(self))
        episodes = (episode for step in steps for episode in self._episode_rows(step))
        write_episodes(Path(path).expanduser(), episodes)

    def state_dict(self) -> dict[str, Any]:
        return {**self._settings, "step": self._step}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        check_state(state, self._settings, ["step"])
        self._step = checked_int("step", state["step"], 0)

    def _episode_rows(self, step: int) -> list[EpisodeRows]:
        """Return the client, support rows and target rows of each episode of `step`."""
        pass_number, step_in_pass = divmod(step, len(self))
        selection = slice(step_in_pass * self._tasks, (step_in_pass + 1) * self._tasks)
        if self._fixed:
            return self._fixed[selection]
        key = keyed_bits(derive_seed(self._seed, "episode clients"), pass_number)
        chosen = self._clients[permutation(key, len(self._clients), selection)]
        starts = self._client_rows.offsets[chosen]
        sizes = self._client_rows.sizes_at(chosen)
        taken = np.minimum(sizes, self._episode_size)
        member, positions = np.nonzero(np.arange(self._episode_size) < taken[:, None])
        keys = keyed_bits(derive_seed(self._seed, "episode rows", pass_number), chosen)
        picks = permutation_at(keys[member], sizes[member], positions)
        rows = Ragged.from_sizes(self._client_rows.values[starts[member] + picks], taken)
        support_sizes = np.maximum(taken * self._support // self._episode_size, 1)
        return [
            (client, episode[:size], episode[size:])
            for client, episode, size in zip(chosen.tolist(), rows, support_sizes, strict=True)
        ]
