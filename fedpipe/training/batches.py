"""Which rows clients see at each step, and the shapes that those steps take."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fedpipe.data.batch.gather import Gatherer
from fedpipe.data.device import Device
from fedpipe.data.federation import Federation
from fedpipe.data.sampling.round_plan import RoundPlan, plan_round
from fedpipe.training.settings import Settings

# How many numbers of a lone client's next batches are gathered at once. They stay in the cache.
_NUMBERS_AHEAD = 1 << 18


class Shape(NamedTuple):
    """A step trains the first `clients` of its stack on the first `rows` of their batches."""

    clients: int
    rows: int
    lengths: tuple[int, ...]  # the padded length of each text field


class Batches:
    def __init__(self, fed: Federation, settings: Settings, device: Device) -> None:
        self.clients, self._settings = fed.split.train, settings
        self.fixed_length = fed.data.framing.fixed_length
        self._row_numbers = math.prod(fed.spec.shape)
        self.gather: Gatherer = fed.gatherer(
            "train", device, normalize=not settings.no_normalize, augment=not settings.no_augment
        )

    def sizes(self, clients: np.ndarray) -> np.ndarray:
        return self.clients.offsets[clients + 1] - self.clients.offsets[clients]

    def steps(self, clients: np.ndarray, pooled: bool = False) -> np.ndarray:
        """How many batches each takes. If `pooled`, it stops before any row would come twice."""
        settings = self._settings
        per_pass = -(-self.sizes(clients) // settings.batch_size)
        steps = per_pass * (settings.local_epochs or 0) + (settings.local_steps or 0)
        return np.minimum(steps, per_pass) if pooled else steps

    def plan(self, clients: np.ndarray, round: int, purpose: str, pooled: bool) -> RoundPlan:
        settings, steps = self._settings, self.steps(clients, pooled)
        plan = plan_round(
            self.clients,
            clients,
            seed=settings.seed,
            round=round,
            batch_size=settings.batch_size,
            steps=settings.local_steps,
            epochs=settings.local_epochs and (1 if pooled else settings.local_epochs),
            purpose=purpose,
        )
        rows, draws = plan.rows[: steps.max()], plan.draws[: steps.max()]
        rows[np.arange(len(rows))[:, None] >= steps] = -1
        return RoundPlan(rows, draws, steps)

    def lengths(self, rows: np.ndarray, axes: int | tuple[int, ...]) -> list[np.ndarray]:
        """For each text field, what the batches along `axes` of `rows` are padded to."""
        least = self.fixed_length or 1
        return [n.max(axes, initial=least) for n in self.gather.text_lengths(rows)]

    def shapes(self, plan: RoundPlan, few: bool) -> Iterator[Shape]:
        """The least shape of each step. Or one of a `few` larger ones, for graphs to reuse."""
        real = plan.rows >= 0
        clients = real.shape[1] - real[:, ::-1, 0].argmax(1)
        rows = real.sum(2).max(1)
        lengths = self.lengths(plan.rows, axes=(1, 2))
        if few:
            clients = np.minimum(round_up(clients), real.shape[1])
            rows = np.minimum(2 ** np.ceil(np.log2(rows)).astype(int), real.shape[2])
        if few and not self.fixed_length:
            lengths = [padded_for_graphs(n) for n in lengths]
        for width, height, *padded in np.stack([clients, rows, *lengths], 1).tolist():
            yield Shape(width, height, tuple(padded))

    def of_one(self, plan: RoundPlan) -> Iterator[tuple[int, Any, Any]]:
        """The number of rows and the batch, for each step of a plan for one client."""
        shapes, rows, draws = list(self.shapes(plan, few=False)), plan.rows[:, 0], plan.draws[:, 0]
        if shapes[0].lengths:  # each batch of text has its own length
            for time, (_, count, lengths) in enumerate(shapes):
                yield count, *self.gather(rows[time, :count], draws[time, :count], lengths)
            return
        widest = shapes[0].rows
        ahead = max(1, _NUMBERS_AHEAD // (widest * self._row_numbers))
        for start in range(0, len(shapes), ahead):
            steps = slice(start, start + ahead)
            xs, ys = self.gather(rows[steps, :widest], draws[steps, :widest])
            for (_, count, _), x, y in zip(shapes[steps], xs, ys, strict=True):
                yield (count, x, y) if count == widest else (count, x[:count], y[:count])


def padded_for_graphs(lengths: np.ndarray) -> np.ndarray:
    """What text is padded to, so that many batches share one graph."""
    return round_up(np.maximum(lengths, 16))


def round_up(values: np.ndarray) -> np.ndarray:
    """To the next of 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on."""
    unit = 2 ** np.maximum(np.log2(values).astype(int) - 1, 0)
    return -(-values // unit) * unit
