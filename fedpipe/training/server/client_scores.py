"""Each client's score on its own test and validation rows, with its own model if it has one."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from fedpipe.data.federation import Federation
from fedpipe.partition.own_rows import own_rows
from fedpipe.store.ragged import Ragged
from fedpipe.training.batches import FINE_TUNING
from fedpipe.training.client.cohort import CohortTrainer, Group
from fedpipe.training.client.local_steps import LocalTrainer
from fedpipe.training.client.stack import Stack
from fedpipe.training.objective import Objective
from fedpipe.training.parts.context import Round
from fedpipe.training.population import Population
from fedpipe.training.runtime.outcome import OwnTensors
from fedpipe.training.server.evaluation import Evaluator

T = TypeVar("T")


class Tally(NamedTuple):
    """For each client of the split, its rows of one part and its sums of `Objective.tallied`."""

    rows: np.ndarray  # (clients,)
    servers: np.ndarray  # (tallied, clients): with the server's model
    own: np.ndarray  # and with the client's own


class ClientScores(NamedTuple):
    tallies: dict[str, Tally]  # by part. Empty if no client has test rows
    population: Population
    objective: Objective

    def metrics(self) -> dict[str, float]:
        metrics: dict[str, float] = {}
        seen, unseen, metric = self.population.ids, self.population.unseen, self.objective.METRIC
        attackers = self.population.attackers
        for part, (rows, servers, own) in self.tallies.items():
            # A method owes its attackers nothing, and their models may have learnt wrong labels.
            if len(inside := attackers[attackers < len(rows)]):
                rows, own = rows.copy(), own.copy()
                rows[inside] = own[:, inside] = 0
            prefix = "" if part == "test" else f"{part}_"
            if part == "test":
                metrics |= self._spread(f"client_{metric}", servers, rows, with_std=True)
            for name, group in (("personal", seen), ("unseen", unseen)):
                if total := rows[group].sum():
                    pooled = self.objective.score(own[:, group].sum(1, keepdims=True), total)
                    metrics[f"{prefix}{name}_{metric}"] = pooled.item()
            metrics |= self._spread(f"{prefix}personal_{metric}", own[:, seen], rows[seen])
        return metrics

    def table(self) -> list[dict[str, Any]]:
        """Return the rows of clients.csv."""
        if not self.tallies:
            return []
        population, clients = self.population, np.arange(len(self.tallies["test"].rows))
        columns = {
            "client": clients.tolist(),
            "train_rows": population.sizes(clients).tolist(),
            "unseen": np.isin(clients, population.unseen).astype(int).tolist(),
            "attacker": np.isin(clients, population.attackers).astype(int).tolist(),
        }
        metric = self.objective.METRIC
        for part, (rows, servers, own) in self.tallies.items():
            counts = columns[f"{part}_rows"] = rows.tolist()
            personal = f"personal_{metric}" if part == "test" else f"{part}_personal_{metric}"
            for name, sums in ((f"{part}_{metric}", servers), (personal, own)):
                pairs = zip(self.objective.score(sums, rows).tolist(), counts, strict=True)
                columns[name] = [score if count else None for score, count in pairs]
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def _spread(
        self, name: str, sums: np.ndarray, rows: np.ndarray, with_std: bool = False
    ) -> dict[str, float]:
        """Return statistics of the scores of the clients that have rows, weighted equally."""
        if not len(scores := np.sort(self.objective.score(sums, rows)[rows > 0])):
            return {}
        worst_first = scores[::-1] if self.objective.LOWER_IS_BETTER else scores
        return {
            f"{name}_mean": float(scores.mean()),
            **({f"{name}_std": float(scores.std())} if with_std else {}),
            f"{name}_worst_tenth": float(worst_first[: -(-len(scores) // 10)].mean()),
        }


@dataclass(eq=False)
class ClientScorer:
    """All ranks call its methods alike. Only clients with a model of their own cost a pass."""

    fed: Federation
    evaluator: Evaluator
    trainer: CohortTrainer

    def __call__(self, round: Round, stats: Mapping[str, np.ndarray]) -> ClientScores:
        """`stats` holds the `row_statistics` of the server's model on each part."""
        tallies, objective = {}, self.evaluator.objective
        for part, owned in self._rows_by_client.items():
            owners, tallied = owned.owners, stats[part][objective.tallied]
            sums = np.array(
                [np.bincount(owners, of_rows[owned.values], len(owned)) for of_rows in tallied],
                np.float64,
            )
            tallies[part] = Tally(owned.sizes, sums, sums.copy())
        if tallies:
            clients = self._with_own_models(round, self.trainer.chain.settings.finetune_epochs > 0)
            clients = clients[sum(tally.rows[clients] for tally in tallies.values()) > 0]
            if len(clients):
                own = self._own_sums(round, clients, len(tallies["test"].own))
                for tally, sums in zip(tallies.values(), own, strict=True):
                    tally.own[:, clients] = sums
        return ClientScores(tallies, round.population, objective)

    def own_tensors(self, round: Round) -> OwnTensors:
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

    def _with_own_models(self, round: Round, fine_tuning: bool) -> np.ndarray:
        parts, clients = self.trainer.chain.overriding("on_evaluate"), np.arange(0)
        if fine_tuning or not all(part.evaluates_from_memory for part in parts):
            clients = np.arange(round.num_clients)
        elif parts:
            clients = self.trainer.store.known_clients([part.memory.key for part in parts])
        clients = clients[clients < round.num_clients]
        return clients[round.population.sizes(clients) > 0]

    def _own_sums(self, round: Round, clients: np.ndarray, tallied: int) -> np.ndarray:
        """Return the sums of each client's own model, shaped `(parts, tallied, clients)`."""
        shape = len(self._rows_by_client), tallied, len(clients)
        sums = round.x.new_zeros(shape, dtype=torch.float64)
        for scored in self._map(self._score_stack, round, clients):
            for client, own in scored:
                sums[..., clients.searchsorted(client)] = own
        return self.trainer.ranks.all_reduce(sums).cpu().numpy()

    def _score_stack(self, stack: Stack, trainer: LocalTrainer) -> list[tuple[int, Tensor]]:
        if epochs := self.trainer.chain.settings.finetune_epochs:
            stack.train(epochs, purpose=FINE_TUNING, hooks=False)
        scored, tally = [], partial(self.evaluator.tally, trainer)
        for index, client in enumerate(stack.clients.tolist()):
            with self.evaluator.loaded(trainer.engine, stack.model(index)):
                sums = [tally(part, owned[client]) for part, owned in self._rows_by_client.items()]
            scored.append((client, torch.stack(sums)))
        return scored

    def _differences(self, stack: Stack, _: LocalTrainer) -> list[tuple[str, np.ndarray, Tensor]]:
        round, found = stack.round, []
        layout = round.layout
        servers = layout.by_name(round.model.parameters) | layout.buffers_by_name(
            round.model.buffers
        )
        for name, values in (stack.parameters | layout.buffers_by_name(stack.buffers)).items():
            differs = (values != servers[name])[..., None].flatten(1).any(1)
            if differs.any():
                ids = stack.clients[differs.cpu().numpy()]
                found.append((name, ids, values[differs].cpu()))
        return found

    def _map(
        self, function: Callable[[Stack, LocalTrainer], T], round: Round, clients: np.ndarray
    ) -> Iterator[T]:
        """Yield `function` of this rank's stacks, each with the models that it is scored with."""

        def with_own_models(stack: Stack, trainer: LocalTrainer) -> T:
            for on_evaluate in self.trainer.chain.on_evaluate:
                on_evaluate(round, stack)
            return function(stack, trainer)

        groups = [Group(round, clients)]
        return self.trainer.map_stacks(with_own_models, groups, "evaluation", evaluating=True)


def _joined(pieces: list[tuple[np.ndarray, Tensor]]) -> dict[str, Tensor]:
    """Return the ranks' clients and their rows of one tensor, in the order of the clients."""
    ids, rows = np.concatenate([ids for ids, _ in pieces]), pieces[0][1]
    if len(pieces) > 1:
        rows = torch.cat([rows for _, rows in pieces])[ids.argsort()]
    return {"clients": torch.from_numpy(np.sort(ids)), "values": rows}
