"""One round of federated training, and the state that passes from round to round."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from fedpipe.data.federation import Federation
from fedpipe.errors import FedpipeError, Stopped
from fedpipe.store.run import EXPLODED
from fedpipe.training.batches import ClientBatches
from fedpipe.training.chain import Chain
from fedpipe.training.client.cohort import CohortTrainer, Group
from fedpipe.training.client.journal import Journal
from fedpipe.training.client.setup import build_threads
from fedpipe.training.client.state import ClientMemory, ClientStore
from fedpipe.training.combinations import personal_selectors
from fedpipe.training.distributed.group import Ranks
from fedpipe.training.layout import Layout
from fedpipe.training.objective import Objective
from fedpipe.training.parts.context import BYTES_PER_NUMBER, Model, Round
from fedpipe.training.population import Population
from fedpipe.training.runtime.outcome import Outcome
from fedpipe.training.runtime.signals import Watchdog
from fedpipe.training.server import saved_state
from fedpipe.training.server.aggregation import (
    CohortUpdates,
    RoundSums,
    averaging_weights,
    room_for_updates,
    send_on_server,
)
from fedpipe.training.server.client_scores import ClientScorer, ClientScores
from fedpipe.training.server.evaluation import Evaluator, evaluation_parts
from fedpipe.training.server.models import ServerModels
from fedpipe.training.server.schedule import (
    BufferedSchedule,
    Schedule,
    Wave,
    independent,
    positions,
)
from fedpipe.training.server.setup_checks import check_run
from fedpipe.training.settings import Settings


class Server:
    """Holds the global `model` and runs rounds. Every rank has an identical copy of the server."""

    def __init__(
        self,
        fed: Federation,
        settings: Settings,
        module: nn.Module,
        objective: Objective,
        chain: Chain,
        cohorts: Sequence[np.ndarray] | None,
        ranks: Ranks,
        watchdog: Watchdog,
        cores: int,
    ) -> None:
        self._settings, self._module, self._chain = settings, module, chain
        self._fed, self._ranks, self._watchdog = fed, ranks, watchdog
        self._device = device = next(module.parameters()).device
        self.population = population = Population(fed, settings)
        # GPU memory goes first to the data, then to the stack, and last to the per-client state.
        batches, parts = (
            ClientBatches(fed, settings, device),
            evaluation_parts(fed, settings, device),
        )
        personal = personal_selectors(vars(settings), chain.algorithm)
        self._layout = layout = Layout(module, personal, batches.trial_input)
        self._models = ServerModels(layout.read(module))
        self._clock: float | None = 0.0
        self._schedule = (
            BufferedSchedule(chain.sampler, population, batches)
            if settings.buffer
            else Schedule(chain.sampler, population, batches, cohorts)
        )
        size, x = self._schedule.largest_cohort(), self.model.parameters[: layout.shared]
        is_robust = "aggregator" in chain.parts
        self._guarded = layout.buffer_positions(layout.changing_shared_buffers if is_robust else ())
        self._extra = len(population.attackers) * settings.extra_attackers
        gathered = (settings.buffer or size) + self._extra
        with room_for_updates(gathered if chain.cohort_senders else 0, x):
            self.threads, self.engine_choice = threads, choice = build_threads(
                fed, module, objective, chain, layout, batches, ranks, size, cores
            )
            stack_bytes = choice.stack_size * choice.client_bytes
            self._store = ClientStore(x, fed.num_clients, ranks, stack_bytes)
        for slot, part in chain.parts.items():
            part.memory = ClientMemory(self._store, saved_state.memory_key(slot))
        self._trainer = CohortTrainer(chain, batches, threads, self._store, ranks, watchdog)
        self._evaluator = Evaluator(parts, settings, layout, threads, ranks, watchdog, fed.spec)
        self._scorer = ClientScorer(fed, self._evaluator, self._trainer)
        self.warnings: list[str] = []
        self._scores: ClientScores | None = None  # of the current model, once it is evaluated

    @property
    def model(self) -> Model:
        return self._models.current

    def set_up(self) -> None:
        """Let the parts check the run, before any round."""
        round = self._round(0)
        self.warnings = check_run(round, self._chain, self._scorer.has_rows)
        self._chain.seed_generators(self._device, 0, "on_setup")
        for on_setup in self._chain.on_setup:
            on_setup(round)

    def run_round(self, number: int, wants_checkpoint: bool = False) -> tuple[dict[str, Any], bool]:
        """Run one round. Return its metrics, and whether any rank wants a checkpoint.

        `train_loss` is NaN if the model diverged, and None if no sampled client has training data.
        After a signal this raises Stopped, and the state is still that of the previous round.
        """
        chain, trainer, uses_graphs = self._chain, self._trainer, self.engine_choice.captured
        states, self._scores = chain.copy_states(), None
        self._store.begin_round()

        # 1. Sample the clients.
        chain.seed_generators(self._device, number, "sample")
        waves, clock, under_way, draws = self._schedule.arrivals(number, self._clock)
        round = self._round(number, np.concatenate([wave.clients for wave in waves]), draws)
        if not len(round.cohort) and not (chain.on_average or self._settings.extra_attackers):
            self._store.end_round()
            self._clock = clock
            return self._line(round, None, waves), False
        size = BYTES_PER_NUMBER * len(round.x)
        round.count_bytes(up=size, down=size)
        chain.seed_generators(self._device, number, "prepare")
        for prepare in chain.prepare:
            prepare(round)

        # 2. The clients take their local steps, one stack after another.
        stamps = chain.state_stamps()
        sums, gathered = self._train(round, waves)
        if chain.state_stamps() != stamps:
            raise FedpipeError(
                "a client's hook changed `state`, so the result would depend on the ranks and the "
                "engine. Use `memory`, or return a sum from `report` for `aggregate` to keep."
            )

        # 3. Average their updates over all ranks.
        sums.all_reduce(
            self._ranks,
            stop=bool(self._watchdog.signal),
            checkpoint=wants_checkpoint,
            graphs_disabled=bool(trainer.why_graphs_disabled()) if uses_graphs else None,
        )
        if uses_graphs and number < self._settings.rounds and self._schedule.is_predictable:
            trainer.plan_ahead(number + 1, self._schedule.cohort(number + 1))  # the GPU is busy
        totals = sums.totals()
        if totals.graphs_disabled:
            self._record_disabled_graphs(number)
        if totals.stop:
            chain.restore_states(states)
            self._store.roll_back()
            raise Stopped
        self._store.end_round()
        chain.seed_generators(self._device, number, "aggregate")
        terms = totals.sums
        if gathered:
            sent = gathered.all_gather(self._ranks)
            if totals.buffer_change is not None:
                gathered.guard(totals.buffer_change, chain.parts.get("aggregator"), self._extra)
            with round.journal.for_whole_cohort():
                for part in chain.cohort_senders:
                    send_on_server(chain, part, round, sent.updates)
                terms = dict(trainer.reporter.of_updates(round, sent))
        for on_average in chain.on_average if "move" in terms else ():
            terms["move"] = on_average(round, terms["move"])

        # 4. Take the server's step.
        x = chain.server_optimizer.step(round.x, chain.algorithm.aggregate(round, terms))
        personal = self.model.parameters[len(x) :]
        parameters = torch.cat([x, personal]) if len(personal) else x
        buffers, change = self.model.buffers, totals.buffer_change
        self._models.advance(
            Model(parameters, buffers if change is None else buffers + change), under_way
        )
        self._clock = clock
        loss = totals.loss / totals.num_rows if totals.num_rows else None
        if "aggregator" in chain.parts and not math.isfinite(loss or 0):
            loss = None  # a robust rule outlives a client that has diverged
        return self._line(round, loss if x.sum().isfinite() else math.nan, waves), totals.checkpoint

    def evaluate(self, number: int) -> dict[str, float]:
        """Return the test and validation metrics after round `number`."""
        metrics, stats = self._evaluator(self.model)
        self._scores = self._scorer(self._round(number), stats)
        with np.errstate(invalid="ignore"):  # the loop reports a model that has diverged
            return metrics | self._scores.metrics()

    def outcome(self, number: int) -> Outcome:
        """Return what the run ends with after round `number`, on the CPU."""
        if self._scores is None:
            self.evaluate(number)
        assert self._scores is not None
        own_tensors = self._scorer.own_tensors(self._round(number))
        self._layout.load(self._module, self.model)
        return Outcome(self._module.cpu().eval(), self._scores.table(), own_tensors)

    def has_exploded(self, train_loss: float | None) -> bool:
        """Return whether the loss is now over 100 times the first model's. All ranks call this.

        Under an attack or privacy, a model that is ruined is a result.
        """
        if self._settings.attackers or self._settings.dp_clip or train_loss is None:
            return False
        first = self._evaluator.loss_on_sample(self._models.first)
        # The server's copy of personal parameters is never trained.
        is_whole = self._layout.shared == len(self.model.parameters)
        last = self._evaluator.loss_on_sample(self.model) if is_whole else train_loss
        return last > EXPLODED * first > 0

    def describe_engine(self) -> dict[str, Any]:
        """Return run.json's `engine`. It is the same on all ranks, and needs no communication."""
        return self.engine_choice.describe()

    def describe_clients(self) -> dict[str, Any]:
        """Return those entries of run.json on the clients that apply to this run."""
        entries = {
            "personalised": self._chain.is_personalised,
            "personal_parameters": self._layout.select("personal"),
            "attacking_clients": self.population.attackers.tolist(),
            "warnings": self.warnings,
        }
        return {key: value for key, value in entries.items() if value}

    def check_can_save(self) -> None:
        saved_state.check_can_save(self._chain)

    def state_dict(self) -> dict[str, Tensor]:
        """Return all that the next round depends on.

        Every rank must call this. Only rank 0's result has every client's vectors.
        """
        state = self._models.state_dict(with_first=self._chain.uses_memory)
        if self._clock is not None:
            state["clock"] = torch.tensor(self._clock, dtype=torch.float64)
        return state | saved_state.save_states(self._chain) | self._store.state_dict()

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Restore what `state_dict` returned. Only rank 0 needs what `is_per_client`."""
        self._models.load_state_dict(state)
        self._clock = state["clock"].item() if "clock" in state else None
        saved_state.load_states(self._chain, state, self._device)
        self._store.load_state_dict({k: t for k, t in state.items() if k.startswith("memory")})

    def _round(
        self, number: int, cohort: np.ndarray | None = None, draws: np.ndarray | None = None
    ) -> Round:
        """Return what the hooks are told of round `number`, from the current model."""
        cohort = np.arange(0) if cohort is None else cohort
        round = Round(
            number=number,
            x=self.model.parameters[: self._layout.shared],
            lr=self._lr(number),
            cohort=cohort,
            num_clients=self._fed.num_clients,
            measure=_unmeasured,
            weights=averaging_weights(cohort, draws, self.population, self._settings),
            model=self.model,
            first=self._models.first,
            layout=self._layout,
            population=self.population,
            journal=Journal(),
            seed=self._settings.seed,
            rows_of=self._trainer.batches.all_rows,
        )
        # A round that referred to itself would keep its model until the next garbage collection.
        return replace(round, measure=partial(self._trainer.measure_gradients, round))

    def _lr(self, number: int) -> float:
        settings = self._settings
        return settings.lr * settings.decay ** bisect_left(settings.milestones or [], number)

    def _train(self, round: Round, waves: list[Wave]) -> tuple[RoundSums, CohortUpdates | None]:
        """Train this rank's share of each wave, from the model that the wave started with."""
        like = round.x.double() if self._chain.algorithm.sums_in_float64 else round.x
        sums, gathered = RoundSums(like, self._settings), None
        if self._chain.cohort_senders:
            gathered = CohortUpdates(round.x, round.cohort, _staleness(round, waves), self._guarded)
        for index, together in enumerate(independent(waves, self._chain.uses_memory)):
            if index:  # a fast client is in these waves again, and needs what it wrote before
                self._store.commit()
            groups = [Group(self._as_seen_by(wave, round), wave.clients) for wave in together]
            for report in self._trainer.train(groups, round.number, self.model.buffers):
                sums.add(report)
                if gathered and (sent := report.sent):
                    rows = positions(waves, report.start, sent.updates.clients)
                    gathered.add(sent, report.buffer_change, rows)
        return sums, gathered

    def _as_seen_by(self, wave: Wave, round: Round) -> Round:
        if (wave.started, wave.repeat) == (round.number, 0):
            return round
        model, lr = self._models.at_start_of(wave.started), self._lr(wave.started)
        x = model.parameters[: len(round.x)]
        return replace(round, number=wave.started, x=x, lr=lr, model=model, repeat=wave.repeat)

    def _line(self, round: Round, loss: float | None, waves: list[Wave]) -> dict[str, Any]:
        """Return the round's entries of metrics.jsonl. Every rank must call this."""
        logs = [round.journal.client_values()]
        if self._chain.users_parts and self._ranks.world_size > 1:
            # Integers, as equal floats may have unequal bits, and NaN is unequal to itself.
            bits = self.model.parameters.detach().view(torch.int16).sum(dtype=torch.int64).item()
            by_rank = self._ranks.run_on_all(lambda: (bits, logs[0]))
            logs = [of_rank for _, of_rank in by_rank]
            if any(other != bits for other, _ in by_rank):
                raise FedpipeError(
                    f"the ranks' models differ after round {round.number}. A hook of the server "
                    "must do the same on every rank: draw noise with `round.normal`, keep values "
                    "in `state` or `memory`, and change `state` only in the server's hooks."
                )
        line = {"train_loss": loss, **round.journal.line(logs), "clock": self._clock}
        if self._settings.buffer:
            line["staleness"] = float(_staleness(round, waves).mean())
        return line

    def _record_disabled_graphs(self, number: int) -> None:
        """Note for run.json which rank disabled its CUDA graphs, and why. All ranks call this."""
        reasons = self._ranks.run_on_all(self._trainer.why_graphs_disabled)
        rank, reason = next((rank, reason) for rank, reason in enumerate(reasons) if reason)
        where = f" on rank {rank}" if self._ranks.world_size > 1 else ""
        when = f"{where} from round {number}"
        self.engine_choice = self.engine_choice.without_graphs(reason, when)


def _unmeasured(*_: Any, **__: Any) -> NoReturn:
    raise FedpipeError("`round.measure` cannot be called by the hooks that it runs itself.")


def _staleness(round: Round, waves: list[Wave]) -> np.ndarray:
    """Return how many of the server's steps each of the cohort's updates has missed."""
    return np.concatenate([np.full(len(w.clients), round.number - w.started) for w in waves])
