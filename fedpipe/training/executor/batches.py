"""Which rows each client trains on at each local step, and the shape of each step's batch."""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import count, repeat
from typing import Any, NamedTuple

import numpy as np

from fedpipe.data.batch.gather import Gatherer
from fedpipe.data.device import DeviceLike
from fedpipe.data.federation import Federation
from fedpipe.data.sampling.round_plan import RoundPlan, batch_width, plan_round
from fedpipe.data.sampling.shuffle import PassSampler
from fedpipe.errors import FedpipeError
from fedpipe.randomness import derive_seed, keyed_bits
from fedpipe.store.ragged import Ragged
from fedpipe.training.executor.long_texts import divide, gather_in_pieces, may_divide
from fedpipe.training.executor.poisoning import Poisoned
from fedpipe.training.settings.flags import Settings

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

    def __init__(
        self, fed: Federation, settings: Settings, device: DeviceLike, standardize: bool = True
    ) -> None:
        self.rows_by_client, self._settings = fed.split.train, settings
        self.batch_size = batch_width(settings.batch_size, self.rows_by_client.sizes)
        self.server_rows, self._labels = fed.split.server, fed.labels
        self.fixed_length = fed.data.framing.fixed_length
        # By round: each client's column in a plan that was made ahead, and that plan.
        self._ahead: dict[int, tuple[dict[int, int], RoundPlan]] = {}
        self._elements_per_row, self._is_text = math.prod(fed.spec.shape), fed.spec.kind == "text"
        self.gather: Gatherer = fed.gatherer(
            "train",
            device,
            normalize=not settings.no_normalize,
            augment=not settings.no_augment,
            standardize=standardize,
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
        if (purpose, pooled, epochs) == (TRAINING, False, None) and number in self._ahead:
            column_of, ahead = self._ahead[number]
            columns = [column_of.get(client, -1) for client in clients.tolist()]
            if min(columns) >= 0:
                steps = ahead.steps[columns]
                used = slice(steps.max()), columns
                return RoundPlan(ahead.rows[used], ahead.draws[used], steps)
        return self._plan(clients, number, purpose, pooled, epochs)

    def plan_pooled(self, rows: np.ndarray, cohort: np.ndarray, number: int) -> RoundPlan:
        """Plan for one client that holds `rows`, and takes as many as `cohort` does in a round."""
        sizes, size = self.sizes(cohort), min(self._settings.batch_size, len(rows))
        passes, batches = np.divmod(self.steps(cohort), -(-sizes // self.batch_size))
        total = int((passes * sizes + batches * self.batch_size).sum())
        epochs, rest = divmod(total, len(rows))
        steps = epochs * -(-len(rows) // size) + -(-rest // size)
        keys = {"seed": self._settings.seed, "round": number, "batch_size": size, "steps": steps}
        plan = plan_round(Ragged.from_sizes(rows, [len(rows)]), [0], purpose="pooled", **keys)
        # Evened out, as a step on the last few rows would throw off the model that is scored.
        filled = total // steps + (np.arange(steps) < total % steps)
        drawn, kept = plan.rows >= 0, np.arange(plan.rows.shape[2]) < filled[:, None, None]
        for values in (plan.rows, plan.draws):
            values[kept] = values[drawn][:total]
        plan.rows[~kept] = -1
        return plan

    def plan_on_server(self, number: int, repeat: int, clients: np.ndarray) -> RoundPlan:
        """Plan as many steps on the server's rows as the mean of `clients` with rows takes."""
        steps = math.ceil(self.steps(clients[self.sizes(clients) > 0]).mean())
        rows, purpose = Ragged.from_lists([self.server_rows]), f"server's steps {repeat}"
        keys = {"seed": self._settings.seed, "round": number, "batch_size": self.batch_size}
        return plan_round(rows, [0], steps=steps, purpose=purpose, **keys)

    def plan_ahead(self, cohorts: Mapping[int, np.ndarray]) -> None:
        """Compute now, and at once, what `plan` returns for some rounds' clients, by number."""
        clients = np.concatenate(list(cohorts.values()))
        if 0 < self.planned_rows(clients) <= _PLANNED_ROWS:
            numbers = np.repeat(list(cohorts), [len(cohort) for cohort in cohorts.values()])
            plan, columns = self._plan(clients, numbers, TRAINING, False, None), count()
            self._ahead = {
                number: (dict(zip(cohort.tolist(), columns, strict=False)), plan)
                for number, cohort in cohorts.items()
            }

    def is_planned(self, number: int, clients: np.ndarray) -> bool:
        return number in self._ahead and self._ahead[number][0].keys() >= set(clients.tolist())

    def planned_rows(self, clients: np.ndarray) -> int:
        """Return the size of the plan for `clients`, with its padding."""
        return int(self.steps(clients).max(initial=0)) * len(clients) * self.batch_size

    def _plan(
        self,
        clients: np.ndarray,
        number: int | np.ndarray,
        purpose: str,
        pooled: bool,
        epochs: int | None,
    ) -> RoundPlan:
        settings = self._settings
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
        if not pooled:
            return plan
        steps = self.steps(clients, pooled, epochs)
        rows, draws = plan.rows[: steps.max()], plan.draws[: steps.max()]
        rows[np.arange(len(rows))[:, None] >= steps] = -1
        return RoundPlan(rows, draws, steps)

    def all_rows(self, clients: np.ndarray) -> Iterator[tuple[Any, Any]]:
        """Yield batches that hold each training row of `clients` once, without augmentation."""
        rows = self.rows_by_client.take(clients).values
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            batch = rows[start : start + _ROWS_AT_ONCE]
            yield from (self.gather(batch[piece]) for piece in divide(self.gather, batch))

    def poison(self, poison: Callable[..., Any], attackers: np.ndarray) -> None:
        """From now on, pass the rows of `attackers` through `poison`."""
        if not len(self._labels):
            raise FedpipeError("an `attack` with `poison` needs rows with labels.")
        theirs = self.rows_by_client.take(attackers[attackers < len(self.rows_by_client)]).values
        self.gather = Poisoned(self.gather, poison, theirs, len(self._labels))

    def switch_poison(self, is_on: bool) -> None:
        if isinstance(self.gather, Poisoned):
            self.gather.switch(is_on)

    def labels(self, rows: np.ndarray) -> np.ndarray:
        """Return the classes that `rows` are trained with."""
        labels = self._labels[rows]
        if isinstance(self.gather, Poisoned):
            changed = np.flatnonzero(self.gather.is_attackers[rows])
            for start in range(0, len(changed), _ROWS_AT_ONCE):
                some = changed[start : start + _ROWS_AT_ONCE]
                labels[some] = self.gather(rows[some])[1].cpu().numpy()
        return labels

    def server_batches(self, batch_size: int, *keys: int) -> Iterator[tuple[Any, Any]]:
        """Yield one pass over the server's rows, in the order that `keys` seed."""
        key = keyed_bits(derive_seed(self._settings.seed, "server's batches", *keys))
        for rows, draws in PassSampler(batch_size, False, self.server_rows, key).batches(0):
            yield self.gather(rows, draws)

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

    def unpadded(self, plan: RoundPlan) -> RoundPlan | None:
        """Return the plan without padding, if all its batches have one size, and are not text."""
        if self._is_text:
            return None
        rows, draws = plan.rows, plan.draws
        if rows[0, 0, -1] < 0:
            size = np.count_nonzero(rows[0, 0] >= 0)
            if rows[:, :, size].max() >= 0:
                return None
            rows, draws = rows[:, :, :size], draws[:, :, :size]
        return RoundPlan(rows, draws, plan.steps) if rows[:, :, -1].min() >= 0 else None

    def all_at_once(self, plan: RoundPlan) -> tuple[Any, Any] | None:
        """Return the batches of a small plan without padding, as `(steps, clients, batch, ...)`."""
        is_small = plan.rows.size * self._elements_per_row <= 2 * _PREFETCH_ELEMENTS
        even = self.unpadded(plan) if is_small else None
        return self.gather(even.rows, even.draws) if even else None

    def equal_batches(self, plan: RoundPlan) -> Iterator[tuple[int, Any, Any]]:
        """Yield `(rows of a client, data, target)` for each step of an `unpadded` plan."""
        size = plan.rows.shape[-1]
        prefetch = max(1, _PREFETCH_ELEMENTS // (plan.rows[0].size * self._elements_per_row))
        for start in range(0, len(plan.rows), prefetch):
            if len(rows := plan.rows[start : start + prefetch]) == 1:
                yield size, *self.gather(rows[0], plan.draws[start])
                continue
            data, target = self.gather(rows, plan.draws[start : start + prefetch])
            yield from zip(repeat(size), data.unbind(), target.unbind())

    def single_client_batches(self, plan: RoundPlan, whole: bool) -> Iterator[tuple[int, Any, Any]]:
        """Yield `(number of rows, data, target)` for each step of a plan that has one client.

        The batches have no client axis and no padding rows: `data` is `(rows, *features)`, or text.
        Unless it must be `whole`, a batch with very long texts comes as `TextPieces`.
        """
        if even := self.unpadded(plan):
            yield from self.equal_batches(RoundPlan(even.rows[:, 0], even.draws[:, 0], even.steps))
            return
        shapes = list(self.step_shapes(plan, bucketed=False))
        rows, draws = plan.rows[:, 0], plan.draws[:, 0]
        if shapes[0].lengths:  # each batch of text has its own length
            for step, (_, size, lengths) in enumerate(shapes):
                if whole or not may_divide(size, lengths):
                    yield size, *self.gather(rows[step, :size], draws[step, :size], lengths)
                else:
                    yield size, *gather_in_pieces(self.gather, rows[step, :size])
            return
        max_rows = shapes[0].batch_size
        prefetch = max(1, _PREFETCH_ELEMENTS // (max_rows * self._elements_per_row))
        for start in range(0, len(shapes), prefetch):
            steps = slice(start, start + prefetch)
            batches = self.gather(rows[steps, :max_rows], draws[steps, :max_rows])
            for (_, size, _), data, target in zip(shapes[steps], *batches, strict=True):
                full = size == max_rows
                yield (size, data, target) if full else (size, data[:size], target[:size])


def bucketed_text_lengths(lengths: np.ndarray) -> np.ndarray:
    """Return the lengths that text is padded to, so that many batches share one CUDA graph."""
    return _round_up_to_bucket(np.maximum(lengths, 16))


def _round_up_to_bucket(values: np.ndarray) -> np.ndarray:
    """Round each value up to the next of 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on."""
    unit = 2 ** np.maximum(np.log2(values).astype(int) - 1, 0)
    return -(-values // unit) * unit
