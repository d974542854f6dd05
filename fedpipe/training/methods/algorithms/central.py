"""Centralised training, the reference that a federation is measured against."""

from collections.abc import Mapping
from typing import Any

from fedpipe.training.api.algorithm import Algorithm
from fedpipe.training.api.clients import Client
from fedpipe.training.api.round import Round

_OF_THE_SERVER = {"server_opt": "sgd", "server_opt_args": None, "server_lr": 1.0}
_OF_THE_SERVER |= {"server_momentum": 0.0, "weighting": "samples", "speed_sigma": 0.0}


class Central(Algorithm):
    """One optimizer on all clients' rows. A round has as many as the cohort would train on."""

    is_federated = False

    @classmethod
    def ignored_settings(cls, values: Mapping[str, Any]) -> Mapping[str, Any]:
        return _OF_THE_SERVER

    def on_setup(self, round: Round) -> None:
        # One client stands for the place where the rows are, and its state holds the optimizer's.
        self._site = round.population.ids[round.population.rows.sizes > 0][:1]

    def run_round(self, round: Round) -> None:
        round.step(round.train(self._site)["move"])

    def train_client(self, round: Round, client: Client) -> None:
        optimizer = client.optimizer()
        optimizer.load_state_dict(optimizer.state_dict() | client.state)
        for x, y in client.pooled_batches():
            optimizer.zero_grad()
            client.loss(client.model(x), y).backward()
            optimizer.step()
        client.state["state"] = optimizer.state_dict()["state"]
