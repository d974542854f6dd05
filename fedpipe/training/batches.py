"""Which rows each client trains on at each local step, and the shape of each step's batch."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fedpipe.data.batch.gather import Gatherer
from fedpipe.data.device import DeviceLike
from fedpipe.data.federation import Federation
from fedpipe.data.sampling.round_plan import RoundPlan, batch_width, plan_round
from fedpipe.training.long_texts import divide, gather_in_pieces, may_divide
from fedpipe.training.settings import Settings

# The purposes of seeded draws. They differ, so that measured gradients are independent of training.
TRAINING, MEASURING, FINE_TUNING = "batches", "gradients", "fine-tuning"

# A single client's next batches are gathered together, up to this many elements: they fit a cache.
_PREFETCH_ELEMENTS = 1 << 18
# The most row indices that are planned before they are needed.
_PLANNED_ROWS = 1 << 21
_ROWS_AT_ONCE = 2048


class StepShape(NamedTuple):
    """A step trains the first `num_clients` of its stack, on batches cut to `batch_size`."""

    num_clients: int
    batch_size: int
    lengths: tuple[int, ...]  # the padded length of each text field


class ClientBatches:
    """Plans the clients' training batches. `gather` turns a plan's row indices into tensors."""

    def __init__(self, fed: Federation, settings: Settings, device: DeviceLike) -> None:
        self.rows_by_client, self._settings = fed.split.train, settings
        self.batch_size = batch_width(settings.batch_size, self.rows_by_client.sizes)
        self.fixed_length = fed.data.framing.fixed_length
        self._ahead: tuple[int, dict[int, int], RoundPlan] | None = None  # round, columns, plan
        self._elements_per_row = math.prod(fed.spec.shape)
        self.gather: Gatherer = fed.gatherer(
            "train",
            device,
            normalize=not settings.no_normalize,
            augment=not settings.no_augment,
            standardize=True,
        )

    def sizes(self, clients: np.ndarray) -> np.ndarray:
        """Return each client's number of training rows, shaped `(clients,)`."""
        return self.rows_by_client.sizes_at(clients)

    def steps(
        self, clients: np.ndarray, pooled: bool = False, epochs: int | None = None
    ) -> np.ndarray:
        """Return each client's number of local steps, or of steps in `epochs`: `(clients,)`.

        If `pooled`, a client stops after at most one epoch, so that no row comes twice.
        """
        settings = self._settings
        per_epoch = -(-self.sizes(clients) // self.batch_size)
        steps = per_epoch * (epochs or settings.local_epochs or 0)
        steps += 0 if epochs else settings.local_steps or 0
        return np.minimum(steps, per_epoch) if pooled else steps

    def plan(
        self,
        clients: np.ndarray,
        number: int,
        purpose: str,
        pooled: bool,
        epochs: int | None = None,
    ) -> RoundPlan:
        """Return the row indices of round `number`: `(steps, clients, batch)`, padded with -1."""
        if self._ahead and (number, purpose, pooled, epochs) == (
            self._ahead[0],
            TRAINING,
            False,
            None,
        ):
            _, column_of, ahead = self._ahead
            columns = [column_of[client] for client in clients.tolist() if client in column_of]
            if len(columns) == len(clients):
                steps = ahead.steps[columns]
                used = slice(steps.max()), columns
                return RoundPlan(ahead.rows[used], ahead.draws[used], steps)
        settings, steps = self._settings, self.steps(clients, pooled, epochs)
        passes = settings.local_epochs if epochs is None else epochs
        plan = plan_round(
            self.rows_by_client,
            clients,
            seed=settings.seed,
            round=number,
            batch_size=self.batch_size,
            steps=settings.local_steps if epochs is None else None,
            epochs=passes and (1 if pooled else passes),
            purpose=purpose,
        )
        rows, draws = plan.rows[: steps.max()], plan.draws[: steps.max()]
        rows[np.arange(len(rows))[:, None] >= steps] = -1
        return RoundPlan(rows, draws, steps)

    def plan_ahead(self, clients: np.ndarray, number: int) -> None:
        """Compute now, and at once, what `plan` returns for any of `clients` in round `number`."""
        if self.steps(clients).max() * len(clients) * self.batch_size <= _PLANNED_ROWS:
            plan = self.plan(clients, number, TRAINING, pooled=False)
            self._ahead = number, {client: i for i, client in enumerate(clients.tolist())}, plan

    def all_rows(self, clients: np.ndarray) -> Iterator[tuple[Any, Any]]:
        """Yield batches that hold each training row of `clients` once, without augmentation."""
        rows = self.rows_by_client.take(clients).values
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            batch = rows[start : start + _ROWS_AT_ONCE]
            yield from (self.gather(batch[piece]) for piece in divide(self.gather, batch))

    def trial_input(self) -> Any:
        """Return the model's input for a few training rows."""
        return self.gather(np.resize(self.rows_by_client.values[:4], 4))[0]

    def padded_lengths(self, rows: np.ndarray, axes: int | tuple[int, ...]) -> list[np.ndarray]:
        """Return each text field's padded length, where `axes` of `rows` make up one batch."""
        minimum = self.fixed_length or 1
        return [n.max(axes, initial=minimum) for n in self.gather.text_lengths(rows)]

    def step_shapes(self, plan: RoundPlan, bucketed: bool) -> Iterator[StepShape]:
        """Yield the smallest shape that holds each step of `plan`.

        If `bucketed`, shapes are rounded up to a few sizes, so that many steps share a CUDA graph.
        """
        real = plan.rows >= 0
        clients = real.shape[1] - real[:, ::-1, 0].argmax(1)
        rows = real.sum(2).max(1)
        lengths = self.padded_lengths(plan.rows, axes=(1, 2))
        if bucketed:
            clients = np.minimum(_round_up_to_bucket(clients), real.shape[1])
            rows = np.minimum(2 ** np.ceil(np.log2(rows)).astype(int), real.shape[2])
        if bucketed and not self.fixed_length:
            lengths = [bucketed_text_lengths(n) for n in lengths]
        for num_clients, num_rows, *padded in np.stack([clients, rows, *lengths], 1).tolist():
            yield StepShape(num_clients, num_rows, tuple(padded))

    def single_client_batches(self, plan: RoundPlan, whole: bool) -> Iterator[tuple[int, Any, Any]]:
        """Yield `(number of rows, data, target)` for each step of a plan that has one client.

        The batches have no client axis and no padding rows: `data` is `(rows, *features)`, or text.
        Unless it must be `whole`, a batch with very long texts comes as `TextPieces`.
        """
        shapes = list(self.step_shapes(plan, bucketed=False))
        rows, draws = plan.rows[:, 0], plan.draws[:, 0]
        if shapes[0].lengths:  # each batch of text has its own length
            for step, (_, count, lengths) in enumerate(shapes):
                if whole or not may_divide(count, lengths):
                    yield count, *self.gather(rows[step, :count], draws[step, :count], lengths)
                else:
                    yield count, *gather_in_pieces(self.gather, rows[step, :count])
            return
        max_rows = shapes[0].batch_size
        prefetch = max(1, _PREFETCH_ELEMENTS // (max_rows * self._elements_per_row))
        for start in range(0, len(shapes), prefetch):
            steps = slice(start, start + prefetch)
            batches = self.gather(rows[steps, :max_rows], draws[steps, :max_rows])
            for (_, count, _), data, target in zip(shapes[steps], *batches, strict=True):
                full = count == max_rows
                yield (count, data, target) if full else (count, data[:count], target[:count])


def bucketed_text_lengths(lengths: np.ndarray) -> np.ndarray:
    """Return the lengths that text is padded to, so that many batches share one CUDA graph."""
    return _round_up_to_bucket(np.maximum(lengths, 16))


def _round_up_to_bucket(values: np.ndarray) -> np.ndarray:
    """Round each value up to the next of 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on."""
    unit = 2 ** np.maximum(np.log2(values).astype(int) - 1, 0)
    return -(-values // unit) * unit
