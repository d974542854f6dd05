"""Each client's score on its own test and validation rows, with its own model if it has one."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from fedpipe.data.federation import Federation
from fedpipe.partition.own_rows import own_rows
from fedpipe.store.ragged import Ragged
from fedpipe.training.api.algorithm import Predictor
from fedpipe.training.api.round import Population
from fedpipe.training.executor.batches import FINE_TUNING
from fedpipe.training.executor.client.cohort import CohortTrainer, Group
from fedpipe.training.executor.client.own_loop import LiveClient
from fedpipe.training.executor.client.round_view import RoundView
from fedpipe.training.executor.client.stack import LiveStack
from fedpipe.training.executor.evaluation import EvaluationParts, Evaluator
from fedpipe.training.executor.saved_state import memory_key

T = TypeVar("T")

# For each parameter or buffer, by name: the sorted `clients` in whose models it is not the
# server's, and their `values`, shaped `(clients, *shape)`.
OwnTensors = dict[str, dict[str, Tensor]]
# Its entry for the clients whose `personal_model` is a function or another kind of module.
UNSAVED = "<unsaved>"


class Scores(NamedTuple):
    """The task's main metric on the clients' rows of one part. It is NaN where there is none."""

    rows: np.ndarray  # (clients,): how many each has
    servers: np.ndarray  # (clients,): with the server's model
    own: np.ndarray  # and with the client's own
    pooled: np.ndarray  # with their own: on all rows of the honest seen clients, and of the unseen


class ClientScores(NamedTuple):
    by_part: dict[str, Scores]  # empty if no client has test rows
    population: Population
    metric: str
    lower_is_better: bool

    def metrics(self) -> dict[str, float]:
        metrics: dict[str, float] = {}
        for part, (rows, servers, own, pooled) in self.by_part.items():
            roles, prefix = _roles(self.population, len(rows)), "" if part == "test" else f"{part}_"
            if part == "test":
                metrics |= self._spread("client", servers[roles != _ATTACKER], with_std=True)
            for name, score in zip(("personal", "unseen"), pooled.tolist(), strict=True):
                metrics |= {} if np.isnan(score) else {f"{prefix}{name}_{self.metric}": score}
            metrics |= self._spread(f"{prefix}personal", own[roles == _SEEN])
        return metrics

    def table(self) -> list[dict[str, Any]]:
        """Return the rows of clients.csv."""
        if not self.by_part:
            return []
        population, clients = self.population, np.arange(len(self.by_part["test"].rows))
        columns = {
            "client": clients.tolist(),
            "train_rows": population.sizes(clients).tolist(),
            "unseen": np.isin(clients, population.unseen).astype(int).tolist(),
            "attacker": np.isin(clients, population.attackers).astype(int).tolist(),
        }
        for part, (rows, servers, own, _) in self.by_part.items():
            columns[f"{part}_rows"] = rows.tolist()
            personal = "personal" if part == "test" else f"{part}_personal"
            for whose, scores in ((part, servers), (personal, own)):
                values = [None if math.isnan(score) else score for score in scores.tolist()]
                columns[f"{whose}_{self.metric}"] = values
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def _spread(self, whose: str, scores: np.ndarray, with_std: bool = False) -> dict[str, float]:
        """Return statistics of the scores of the clients that have one, weighted equally."""
        if not len(scores := np.sort(scores[~np.isnan(scores)])):
            return {}
        name, worst_first = (
            f"{whose}_{self.metric}",
            scores[::-1] if self.lower_is_better else scores,
        )
        return {
            f"{name}_mean": float(scores.mean()),
            **({f"{name}_std": float(scores.std())} if with_std else {}),
            f"{name}_worst_tenth": float(worst_first[: -(-len(scores) // 10)].mean()),
        }


# A method owes its attackers nothing, and their models may have learnt wrong labels.
_SEEN, _UNSEEN, _ATTACKER = range(3)


def _roles(population: Population, clients: int) -> np.ndarray:
    roles, attackers = np.full(clients, _SEEN), population.attackers
    roles[population.unseen], roles[attackers[attackers < clients]] = _UNSEEN, _ATTACKER
    return roles


@dataclass(eq=False)
class ClientScorer:
    """All ranks call its methods alike. Only clients with a model of their own cost a pass."""

    fed: Federation
    evaluator: Evaluator
    trainer: CohortTrainer
    parts: EvaluationParts  # as the clients see their rows

    def __call__(self, round: RoundView, stats: Mapping[str, np.ndarray]) -> ClientScores:
        """`stats` holds the `row_statistics` of the server's model on each part."""
        scoring, owned, by_part = self.evaluator.scoring, self._rows_by_client, {}
        if owned and self.parts is not self.evaluator.parts:
            stats = self.evaluator.statistics_of(self.parts, round)
        servers = {part: scoring.for_clients(stats[part])[:, owned[part].values] for part in owned}
        own = self._own_statistics(round, servers) if owned else {}
        for part, rows in owned.items():
            targets, owners = self.parts[part].targets[rows.values], rows.owners
            roles = _roles(round.population, len(rows))[owners]
            with np.errstate(invalid="ignore"):  # the loop reports a model that has diverged
                of_servers = of_own = scoring.by_group(servers[part], targets, owners, len(rows))
                if own is not servers:
                    of_own = scoring.by_group(own[part], targets, owners, len(rows))
                pooled = scoring.by_group(own[part], targets, roles, _ATTACKER)
            by_part[part] = Scores(rows.sizes, of_servers, of_own, pooled)
        metric, direction = next(iter(scoring.directions().items()))
        return ClientScores(by_part, round.population, metric, direction == "min")

    def own_tensors(self, round: RoundView) -> OwnTensors:
        """Return all in which the clients' own models differ from the server's, on the CPU."""
        if not len(clients := self._with_own_models(round, fine_tuning=False)):
            return {}
        # Each stack's rows go straight to their places, as there may be a great many of them.
        values: dict[str, Tensor] = {}
        filled: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(clients), bool))
        for found in self._map(self._differences, round, clients):
            for name, ids, rows in found:
                if name not in values:
                    values[name] = rows.new_empty(len(clients), *rows.shape[1:])
                places = clients.searchsorted(ids)
                values[name][places], filled[name][places] = rows, True
        local = {
            name: (clients[filled[name]], rows if filled[name].all() else rows[filled[name]])
            for name, rows in values.items()
        }
        by_rank = self.trainer.ranks.run_on_all(lambda: local)
        names = sorted({name for of_rank in by_rank for name in of_rank})
        return {n: _joined([of_rank[n] for of_rank in by_rank if n in of_rank]) for n in names}

    @property
    def has_rows(self) -> bool:
        return bool(self._rows_by_client)

    @cached_property
    def _rows_by_client(self) -> dict[str, Ragged]:
        return own_rows(self.fed.split, self.fed.data, self.trainer.chain.is_personalised)

    def _with_own_models(self, round: RoundView, fine_tuning: bool) -> np.ndarray:
        chain, clients = self.trainer.chain, np.arange(0)
        parts = chain.overriding("on_evaluate")
        if (
            fine_tuning
            or chain.has_personal_model
            or not all(p.evaluates_from_memory for p in parts)
        ):
            clients = np.arange(round.num_clients)
        elif parts:
            slots = (slot for slot, part in chain.parts.items() if any(part is p for p in parts))
            clients = self.trainer.store.known_clients(list(map(memory_key, slots)))
        clients = clients[clients < round.num_clients]
        return clients[round.population.sizes(clients) > 0]

    def _own_statistics(
        self, round: RoundView, servers: dict[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """Return `servers`, with each client's rows as its own model scores them."""
        owned, device = self._rows_by_client, round.x.device
        clients = self._with_own_models(round, self.trainer.chain.settings.finetune_epochs > 0)
        if not len(clients := clients[sum(rows.sizes_at(clients) for rows in owned.values()) > 0]):
            return servers
        own = {part: torch.zeros(stats.shape, device=device) for part, stats in servers.items()}
        for scored in self._map(self._score_stack, round, clients):
            for client, part, stats in scored:
                own[part][:, slice(*owned[part].offsets[client : client + 2])] = stats
        # Each row is zero on all ranks but one, so the sum is exact.
        return {
            part: np.where(
                np.isin(owned[part].owners, clients),
                self.trainer.ranks.all_reduce(stats).cpu().numpy(),
                servers[part],
            )
            for part, stats in own.items()
        }

    def _score_stack(self, whole: LiveStack) -> list[tuple[int, str, Tensor]]:
        with whole.narrowed() as stack:
            return self._score(stack)

    def _score(self, stack: LiveStack) -> list[tuple[int, str, Tensor]]:
        if epochs := self.trainer.chain.settings.finetune_epochs:
            stack.train(epochs, purpose=FINE_TUNING, hooks=False)
        scored, evaluator = [], self.evaluator
        for index, client in enumerate(stack.clients.tolist()):
            model = self._personal_model(stack, index)
            model = stack.model(index) if model is None else model
            with evaluator.loaded(stack.trainer, model, stack.round) as predictor:
                for part, owned in self._rows_by_client.items():
                    if len(positions := owned[client]):
                        rows = self.parts[part].take(positions)
                        stats = evaluator.rows_statistics(stack.trainer, predictor, rows)
                        scored.append((client, part, evaluator.scoring.for_clients(stats)))
        return scored

    def _personal_model(self, stack: LiveStack, index: int) -> Any:
        """Run the hook of that name. Return its result, unless that is the client's own module."""
        if not self.trainer.chain.has_personal_model:
            return None
        client = LiveClient(stack, index, self.trainer.store, FINE_TUNING)
        hook = partial(self.trainer.chain.hook("personal_model"), stack.round)
        found: Predictor | None = client.run(hook, keeps_model=True)
        if found is None or (client.has_model and found is client.model):
            return None
        if not isinstance(found, nn.Module):  # the modules that a function calls are scored too
            used = [client.model, getattr(found, "__self__", None)]
            for cell in getattr(found, "__closure__", None) or ():
                with suppress(ValueError):  # a variable that was never assigned
                    used.append(cell.cell_contents)
            for module in used:
                if isinstance(module, nn.Module):
                    module.eval()
        return found

    def _differences(self, stack: LiveStack) -> list[tuple[str, np.ndarray, Tensor]]:
        (parameters, buffers), layout, found = stack.round.model, stack.round.layout, []
        with stack.narrowed() as own:
            for index in range(len(own.clients)):
                if (model := self._personal_model(own, index)) is None:
                    continue
                if own.round.layout.holds_all_of(model):
                    own.y[index], own.buffers[index] = own.round.layout.read(model)
                else:
                    found.append((UNSAVED, own.clients[index : index + 1], torch.empty(1, 0)))
        servers = layout.by_name(parameters) | layout.buffers_by_name(buffers)
        for name, values in (stack.parameters | layout.buffers_by_name(stack.buffers)).items():
            differs = (values != servers[name])[..., None].flatten(1).any(1)
            if differs.any():
                ids = stack.clients[differs.cpu().numpy()]
                found.append((name, ids, values[differs].cpu()))
        return found

    def _map(
        self, function: Callable[[LiveStack], T], round: RoundView, clients: np.ndarray
    ) -> Iterator[T]:
        """Yield `function` of this rank's stacks, each with the models that it is scored with."""

        def with_own_models(stack: LiveStack) -> T:
            for on_evaluate in self.trainer.chain.on_evaluate:
                on_evaluate(round, stack)
            return function(stack)

        groups = [Group(round, clients)]
        return self.trainer.map_stacks(with_own_models, groups, "evaluation", evaluating=True)


def _joined(pieces: list[tuple[np.ndarray, Tensor]]) -> dict[str, Tensor]:
    """Return the ranks' clients and their rows of one tensor, in the order of the clients."""
    ids, rows = np.concatenate([ids for ids, _ in pieces]), pieces[0][1]
    if len(pieces) > 1:
        rows = torch.cat([rows for _, rows in pieces])[ids.argsort()]
    return {"clients": torch.from_numpy(np.sort(ids)), "values": rows}
