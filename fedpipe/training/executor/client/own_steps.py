"""The local steps of one client, whose gradients come from a part's `step_gradient`."""

from collections.abc import Callable, Iterator

import numpy as np
from torch import Tensor

from fedpipe.data.sampling.round_plan import RoundPlan
from fedpipe.randomness import keyed_bits
from fedpipe.training.api.part import ClientStep
from fedpipe.training.executor.client.local_steps import LocalTrainer
from fedpipe.training.executor.client.round_view import RoundView
from fedpipe.training.executor.journal import current_stack
from fedpipe.training.models.generators import seed_generators


def own_steps(
    round: RoundView,
    clients: np.ndarray,
    trainer: LocalTrainer,
    epochs: int | None,
    heartbeat: Callable[[], bool],
) -> tuple[RoundPlan, Iterator[Tensor]]:
    """Return a plan that has the steps but no rows, and so no loss; and the steps' gradients."""
    batches, hook, stack = trainer.batches, trainer.chain.step_gradient, current_stack.get()
    assert hook and stack
    client, steps = clients.item(), batches.steps(clients, epochs=epochs)

    def clipped_sum(positions: np.ndarray, limit: float, seed: int) -> Tensor:
        rows = batches.rows_by_client[client][positions]
        if trainer.model_is_random:
            seed_generators(round.x.device, seed)
        draws = keyed_bits(seed, rows).view(np.int64)
        return trainer.clipped_sums()(trainer.y[0], batches.gather, rows, draws, limit)

    def gradients() -> Iterator[Tensor]:
        for _ in range(steps.item()):
            if not heartbeat():
                return
            step = ClientStep(client, round.repeat, next(stack.own_steps), clipped_sum)
            yield hook(round, step)[None]

    no_rows = np.empty((steps.item(), 1, 0), np.int64)
    return RoundPlan(no_rows, no_rows, steps), gradients()
