"""The server: it holds the model from round to round, and hands each round to the algorithm."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedpipe.data.federation import Federation
from fedpipe.errors import FedpipeError
from fedpipe.store.run import EXPLODED
from fedpipe.training.api.part import Part, overrides
from fedpipe.training.api.round import Model
from fedpipe.training.executor import saved_state
from fedpipe.training.executor.aggregation import room_for_updates
from fedpipe.training.executor.batches import ClientBatches
from fedpipe.training.executor.chain import Chain
from fedpipe.training.executor.channel import Channel, staleness_of
from fedpipe.training.executor.client.cohort import CohortTrainer
from fedpipe.training.executor.client.round_view import RoundView, Run
from fedpipe.training.executor.client.setup import build_threads
from fedpipe.training.executor.client.state import ClientMemory, ClientStore
from fedpipe.training.executor.client_scores import ClientScorer, ClientScores, OwnTensors
from fedpipe.training.executor.distributed.group import Ranks
from fedpipe.training.executor.evaluation import Evaluator, evaluation_parts
from fedpipe.training.executor.guards import Guards
from fedpipe.training.executor.journal import joined
from fedpipe.training.executor.layout import ModelLayout
from fedpipe.training.executor.objective import Objective
from fedpipe.training.executor.population import SplitPopulation
from fedpipe.training.executor.round import ServerRound, WrongMove
from fedpipe.training.executor.schedule import Arrivals, schedule_for
from fedpipe.training.executor.server_models import ServerModels
from fedpipe.training.executor.signals import Watchdog
from fedpipe.training.executor.submodels import locate
from fedpipe.training.executor.user_errors import mistake
from fedpipe.training.models.freezing import changing_frozen, sample_of_shared
from fedpipe.training.settings.combinations import personal_selectors

_ROWS_PLANNED_AT_ONCE = 1 << 14  # their arrays fit the cache


class Server:
    """Every rank has an identical copy."""

    def __init__(
        self,
        fed: Federation,
        module: nn.Module,
        objective: Objective,
        chain: Chain,
        lr_in: Callable[[int], float],
        cohorts: Sequence[np.ndarray] | None,
        ranks: Ranks,
        watchdog: Watchdog,
        cores: int,
        new_module: Callable[[int], nn.Module] | None = None,
    ) -> None:
        settings = chain.settings
        self._settings, self._chain, self._ranks = settings, chain, ranks
        self._device = device = next(module.parameters()).device
        self.population = population = SplitPopulation(fed, settings)
        # GPU memory goes first to the data, then to the stack, and last to the per-client state.
        batches = ClientBatches(fed, settings, device, objective.standardizes)
        parts = evaluation_parts(fed, settings, device, objective.standardizes)
        own_parts = parts
        if fed.as_clients:
            own_parts = evaluation_parts(fed.as_clients, settings, device, objective.standardizes)
        personal = personal_selectors(vars(settings), chain.algorithm)
        self._layout = layout = ModelLayout(module, personal, batches.trial_input)
        guards, frozen = Guards(chain, batches), changing_frozen(module)
        population.labels_of = guards.labels_of
        held = chain.submodels(module, batches.trial_input()) if chain.submodels else ()
        submodels = locate(held, module, layout, batches.trial_input)
        self._run = Run(
            *(settings, module, objective, layout, population, batches, guards, lr_in),
            *(frozen, submodels, new_module),
            None if settings.deterministic or ranks.world_size > 1 else cores,
        )
        self._models = ServerModels(layout.read(module))
        self._clock: float | None = 0.0
        self._next_planning = 0  # the first round that `_plan_small_rounds` has not covered
        self._schedule = schedule_for(chain.sampler, population, batches, cohorts)
        size, x = self._schedule.largest_cohort(), self.model.parameters[: layout.shared]
        gathered = (settings.buffer or size) + population.num_extra
        with room_for_updates(gathered if chain.cohort_senders else 0, x):
            self.threads, choice = build_threads(
                fed, module, objective, chain, layout, submodels, batches, ranks, size, cores
            )
            stack_bytes = choice.stack_size * choice.client_bytes
            self._store = store = ClientStore(x, fed.num_clients, ranks, stack_bytes)
        for slot, part in chain.parts.items():
            part.memory = ClientMemory(store, saved_state.memory_key(slot), guards.memory)
        self.trainer = CohortTrainer(chain, batches, self.threads, choice, store, ranks, watchdog)
        guarded = layout.changing_shared_buffers if chain.robust_rule else ()
        self._channel = Channel(self.trainer, layout.buffer_positions(guarded))
        self.evaluator = Evaluator(parts, self.trainer)
        self.scorer = ClientScorer(fed, self.evaluator, self.trainer, own_parts)
        self._scores: ClientScores | None = None  # of the current model, once it is evaluated

    @property
    def model(self) -> Model:
        return self._models.current

    def view(self, number: int) -> RoundView:
        """Return what the hooks are told outside a round, of the current model."""
        return RoundView(self._run, number, self.model, self._models.first)

    def set_up(self) -> None:
        """Let the parts check the run, before any round."""
        chain, batches, population = self._chain, self._run.batches, self.population
        chain.seed_generators(self._device, 0, "on_setup")
        # An attack on data comes first, as the others may read rows already.
        attack = chain.attack if chain.attack and overrides(chain.attack, Part, "poison") else None
        if attack:
            chain.hook("on_setup", attack)(self.view(0))
            batches.poison(chain.hook("poison", attack), population.attackers)
        for part in chain.overriding("on_setup"):
            if part is not attack:
                chain.hook("on_setup", part)(self.view(0))
        self.evaluator.find_metrics(self.model)

    def run_round(self, number: int, wants_checkpoint: bool = False) -> tuple[dict[str, Any], bool]:
        """Run one round. Return its metrics, and whether any rank wants a checkpoint.

        `train_loss` is NaN if the model diverged, and None if no client has trained. After a signal
        this raises Stopped. After that or any error, the state is that of the previous round.
        """
        chain, self._scores = self._chain, None
        states, frozen = chain.copy_states(), self._sample_of_frozen()
        self._store.begin_round()
        self._switch_attack(number)
        try:
            chain.seed_generators(self._device, number, "sample")
            began, arrivals = self._schedule.arrivals(number, self._clock)
            self._plan_small_rounds(number, arrivals)
            plan_ahead = partial(self._plan_ahead, number + 1)
            round = ServerRound(
                self._run,
                number,
                self._models,
                arrivals,
                self._channel,
                wants_checkpoint,
                plan_ahead,
            )
            self._hand_to_parts(round)
            self._refuse_changed(frozen, "train_client")
            line = self._line(round, began, arrivals)
        except BaseException:
            chain.restore_states(states)
            self._store.roll_back()
            raise
        self._store.end_round()
        self._models.advance(round.model, arrivals.under_way)
        for name, tensor in round.frozen.items():
            self._run.frozen[name].copy_(tensor.detach())
        self._clock = line["clock"]
        if not chain.algorithm.is_federated:
            line |= {"bytes_up": 0, "bytes_down": 0}
            del line["clock"]
        return line, round.wants_checkpoint

    def evaluate(self, number: int) -> dict[str, Any]:
        """Return the test and validation metrics after round `number`, and what hooks log."""
        self._chain.seed_generators(self._device, number, "evaluate")
        self._switch_attack(number)
        frozen = self._sample_of_frozen()
        metrics, stats = self.evaluator(round := self.view(number))
        self._scores = self.scorer(round, stats)
        self._refuse_changed(frozen, "personal_model")
        with np.errstate(invalid="ignore"):  # the loop reports a model that has diverged
            return joined(metrics | self._scores.metrics(), self._logged(round))

    def outcome(self, number: int) -> tuple[nn.Module, list[dict[str, Any]], OwnTensors]:
        """Return the model after round `number`, the clients' scores and their own models."""
        if self._scores is None:
            self.evaluate(number)
        assert self._scores is not None
        own_tensors, module = self.scorer.own_tensors(self.view(number)), self._run.module
        self._layout.load(module, self.model)
        return module.cpu().eval(), self._scores.table(), own_tensors

    def has_exploded(self, train_loss: float | None) -> bool:
        """Return whether the loss is now over 100 times the first model's. All ranks call this.

        Under an attack or privacy, a model that is ruined is a result.
        """
        if self._settings.attackers or self._settings.dp_clip or train_loss is None:
            return False
        first = self.evaluator.loss_on_sample(self._models.first)
        # The server's copy of personal parameters is never trained.
        is_whole = self._layout.shared == len(self.model.parameters)
        last = self.evaluator.loss_on_sample(self.model) if is_whole else train_loss
        return last > EXPLODED * first > 0

    def scores_only_first_model(self) -> bool:
        """Return whether a user's method has left all that is scored of it as it began."""
        chain, shared = self._chain, self._layout.shared
        own = [p for p in chain.overriding("on_evaluate") if p is not chain.parts.get("personal")]
        if own or chain.has_personal_model or chain.has_predictor or self._run.frozen:
            return False
        last, first = (model.parameters[:shared] for model in (self.model, self._models.first))
        return bool(chain.users_parts and shared) and torch.equal(last, first)

    def describe_engine(self) -> dict[str, Any]:
        """Return run.json's `engine`. It is the same on all ranks, and needs no communication."""
        return self.trainer.choice.describe()

    def describe_run(self) -> dict[str, Any]:
        """Return those entries of run.json on the clients and the task that apply to this run."""
        entries = {
            "personalised": self._chain.is_personalised,
            "reference": not self._chain.algorithm.is_federated,
            "personal_parameters": self._layout.select("personal"),
            "attacking_clients": self.population.attackers.tolist(),
            "task_metrics": self._settings.task and self.evaluator.scoring.directions(),
        }
        return {key: value for key, value in entries.items() if value}

    def check_can_save(self) -> None:
        saved_state.check_can_save(self._chain)

    def state_dict(self) -> dict[str, Tensor]:
        """Return all that the next round depends on.

        Every rank must call this. Only rank 0's result has every client's vectors.
        """
        state = self._models.state_dict(with_first=self.trainer.uses_memory)
        state |= {f"frozen/{name}": tensor for name, tensor in self._run.frozen.items()}
        if self._clock is not None:
            state["clock"] = torch.tensor(self._clock, dtype=torch.float64)
        return state | saved_state.save_states(self._chain) | self._store.state_dict()

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Restore what `state_dict` returned. Only rank 0 needs what `is_per_client`."""
        self._models.load_state_dict(state)
        self._clock = state["clock"].item() if "clock" in state else None
        for name, tensor in self._run.frozen.items():
            tensor.copy_(state[f"frozen/{name}"])
        saved_state.load_states(self._chain, state, self._device)
        self._store.load_state_dict({k: t for k, t in state.items() if k.startswith("memory")})

    def _hand_to_parts(self, round: ServerRound) -> None:
        chain, journal, counts_itself = self._chain, round.journal, False
        # Without clients, only noise or attackers from outside could change the model.
        needs_no_cohort = chain.on_average or self.population.num_extra
        chain.seed_generators(self._device, round.number, "prepare")
        for part, prepare in zip(chain.preparing, chain.prepare, strict=True):
            if len(round.cohort) or needs_no_cohort:  # an earlier part may have dropped them all
                before = journal.upload_counts
                prepare(round)
                counts_itself |= part is chain.algorithm and journal.upload_counts > before
        if len(round.cohort) or needs_no_cohort:
            try:
                chain.hook("run_round")(round)
            except WrongMove as error:  # no line of the user's called `step`
                fault = str(error).replace("`round.step` takes", "`aggregate` must return")
                raise mistake(chain.algorithm, "aggregate", fault) from None
        round.finish()
        for conclude in chain.conclude:
            conclude(round.view(), round.turns)
        journal.bytes_up += 0 if counts_itself else round.bytes_of_terms

    def _switch_attack(self, number: int) -> None:
        if attack := self._chain.attack:
            is_on = bool(self._chain.hook("attacks_in", attack)(number))
            self.population.attacking = self.population.attackers[: None if is_on else 0]
            self._run.batches.switch_poison(is_on)

    def _sample_of_frozen(self) -> dict[str, Tensor]:
        return sample_of_shared(self._run.module) if self._chain.users_parts else {}

    def _refuse_changed(self, before: Mapping[str, Tensor], likely_hook: str) -> None:
        for name, values in self._sample_of_frozen().items() if before else ():
            if not torch.equal(values, before[name]):
                raise mistake(
                    self._chain.suspect,
                    likely_hook,
                    f"a hook changed the frozen parameter {name!r}, whose memory the server and "
                    "all clients share. Change only the parameters with `requires_grad`.",
                )

    def _plan_small_rounds(self, number: int, arrivals: Arrivals) -> None:
        """Plan several rounds at once, if planning one alone would be mostly numpy's overhead."""
        if number < self._next_planning or not self._schedule.is_predictable:
            return
        batches, [(_, _, cohort)] = self._run.batches, arrivals.waves
        rounds = _ROWS_PLANNED_AT_ONCE // max(
            batches.planned_rows(cohort), _ROWS_PLANNED_AT_ONCE // 64
        )
        self._next_planning = min(number + rounds, self._settings.rounds + 1)
        if later := range(number + 1, self._next_planning):
            batches.plan_ahead({number: cohort} | {n: self._schedule.cohort(n) for n in later})

    def _plan_ahead(self, number: int) -> None:
        """Plan a round's batches while a GPU is busy with the one before."""
        is_wanted = (
            self.trainer.choice.captured and self._next_planning <= number <= self._settings.rounds
        )
        if is_wanted and self._schedule.is_predictable:
            self.trainer.plan_ahead(number, self._schedule.cohort(number))

    def _line(self, round: ServerRound, began: float, arrivals: Arrivals) -> dict[str, Any]:
        """Return the round's entries of metrics.jsonl."""
        loss = round.loss_sum / round.num_rows if round.num_rows else None
        if self._chain.robust_rule and not math.isfinite(loss or 0):
            loss = None  # a robust rule outlives a client that has diverged
        line = {
            "train_loss": loss if math.isfinite(round.x.sum().item()) else math.nan,
            "bytes_up": round.journal.bytes_up,
            "bytes_down": round.journal.bytes_down,
            **self._logged(round),
            "clock": arrivals.clock,
        }
        if self._settings.buffer:
            line["staleness"] = float(staleness_of(arrivals.waves, round.number).mean())
        elif not round.is_as_sampled:
            line["clock"] = began + self._schedule.time_of(round.turns)
        return line

    def _logged(self, round: RoundView) -> dict[str, Any]:
        logs = [round.journal.client_values()]
        if self._chain.users_parts and self._ranks.world_size > 1:
            # Integers, as equal floats may have unequal bits, and NaN is unequal to itself.
            bits = round.model.parameters.detach().view(torch.int16).sum(dtype=torch.int64).item()
            by_rank = self._ranks.run_on_all(lambda: (bits, logs[0]))
            logs = [of_rank for _, of_rank in by_rank]
            if any(other != bits for other, _ in by_rank):
                raise FedpipeError(
                    f"the ranks' models differ after round {round.number}. A hook of the server "
                    "must do the same on every rank: draw noise with `round.normal`, keep values "
                    "in `state` or `memory`, and change `state` only in the server's hooks."
                )
        return round.journal.line(logs)
