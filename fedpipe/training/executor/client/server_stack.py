"""The server's own local steps, on the split's `server_rows`."""

import numpy as np
from torch import Tensor

from fedpipe.data.sampling.round_plan import RoundPlan
from fedpipe.training.executor.client.cohort import CohortTrainer
from fedpipe.training.executor.client.local_steps import Phase, StepMode
from fedpipe.training.executor.client.round_view import RoundView
from fedpipe.training.executor.client.stack import LiveStack


class _ServerStack(LiveStack):
    def plan(self, *_: object) -> RoundPlan:
        round, keys = self.round, (self.round.number, self.round.repeat)
        self.seed_model("server's draws", *keys)
        return self.trainer.batches.plan_on_server(*keys, round.population.ids)

    def update(self) -> Tensor:
        self._run(Phase(StepMode.UPDATE, sums_gradients=False, hooks=False), None, "", False)
        return self.y[0, : len(self.round.x)] - self.round.x


def server_update(trainer: CohortTrainer, round: RoundView) -> Tensor:
    """Back `Round.server_update`."""

    def heartbeat() -> bool:
        return trainer.watchdog.heartbeat() or True  # the round may be past its last way to stop

    nobody, view = np.array([-1]), round.view(starts_of=None)
    update = _ServerStack(view, nobody, trainer.threads.trainers[0], heartbeat).update()
    trainer.ranks.broadcast([update])  # their GPUs may round differently
    return update
