"""Methods that are not built in, written as a user would, on the public names alone."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from fedpipe.training import Algorithm


class Loop(Algorithm):
    def train_client(self, round, client):
        optimizer = client.optimizer()
        for x, y in client.batches():
            optimizer.zero_grad()
            client.loss(client.model(x), y).backward()
            optimizer.step()


class KeptAdam(Algorithm):
    """Each client's optimizer goes on where it stopped."""

    def train_client(self, round, client):
        optimizer = torch.optim.Adam(client.model.parameters(), round.lr)
        if client.state:
            optimizer.load_state_dict(client.state["optimizer"])
        for x, y in client.batches():
            optimizer.zero_grad()
            client.loss(client.model(x), y).backward()
            optimizer.step()
        client.state["optimizer"] = optimizer.state_dict()
        round.log(adam_steps=optimizer.state_dict()["state"][0]["step"])


class TwoEdges(Algorithm):
    def run_round(self, round):
        edges = []
        for members in np.array_split(round.cohort, 2):
            x = round.x
            for _ in range(2):
                x = x - round.train(members, start=x)["move"]
            edges.append(x)
        round.step(round.x - torch.stack(edges).mean(0))
        round.log(norm=round.x.norm())


def loss_on_own_rows(client, model):
    with torch.no_grad():
        return sum(client.loss(model(x), y) * len(y) for x, y in client.rows()) / client.num_rows


class Clusters(Algorithm):
    """IFCA, with two server models."""

    def on_setup(self, round):
        self.state["models"] = [round.x + 0.3 * round.normal(k, len(round.x)) for k in "ab"]

    def _best(self, round, client):
        losses = [loss_on_own_rows(client, round.module(x)) for x in self.state["models"]]
        return int(torch.stack(losses).argmin())

    def run_round(self, round):
        chosen = np.array(round.ask(lambda client: self._best(round, client), round.cohort))
        for k, x in enumerate(self.state["models"]):
            self.state["models"][k] = x - round.train(round.cohort[chosen == k], start=x)["move"]
        round.step(round.x - self.state["models"][0])

    def personal_model(self, round, client):
        return round.module(self.state["models"][self._best(round, client)])


class Ring(Algorithm):
    """Decentralised SGD among all clients."""

    def run_round(self, round):
        ids = round.population.ids
        y = self.state.get("y", round.x.expand(len(ids), -1))
        y = y - round.train(ids, start=y, each=True)["move"]
        self.state["y"] = y = (y.roll(1, 0) + y + y.roll(-1, 0)) / 3
        round.step(round.x - y.mean(0))


class Distilled(Algorithm):
    """After averaging, the server takes a pass over its own rows."""

    def run_round(self, round):
        model = round.module(round.x - round.train(round.cohort)["move"])
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for x, y in round.server_batches():
            optimizer.zero_grad()
            round.loss(model(x), y).backward()
            optimizer.step()
        round.step(round.x - round.vector(model))


class Prototypes(Algorithm):
    """FedProto's exchange, between clients with two architectures. No weights are sent."""

    personal_parameters = ("all",)

    def _network(self, round, client):
        torch.manual_seed(client.id)
        hidden = [nn.Linear(6, 4 + client.id % 2), nn.Tanh()]
        body = nn.Sequential(*hidden, nn.Linear(hidden[0].out_features, 3))
        if client.state:
            body.load_state_dict(client.state)
        return body

    def train_client(self, round, client):
        body = self._network(round, client)
        optimizer = client.optimizer(body.parameters())
        for x, y in client.batches():
            optimizer.zero_grad()
            z = body(x)
            pull = F.mse_loss(z, self.state["means"][y]) if self.state else 0
            (client.loss(z, y) + pull).backward()
            optimizer.step()
        client.state.update(body.state_dict())
        sums = sum(F.one_hot(y, 3).T.float() @ body(x) for x, y in client.rows())
        counts = client.label_counts[:, None]
        return {"means": sums / counts.clamp(min=1), "clients": counts > 0}

    def run_round(self, round):
        sums = round.train(round.cohort)
        self.state["means"] = (sums["means"] / sums["clients"].clamp(min=1)).float()

    def personal_model(self, round, client):
        return self._network(round, client)

    def predictor(self, round, model):
        return lambda x: -torch.cdist(model(x).float(), self.state["means"])


class ShiftedBase(Algorithm):
    """The server changes a frozen layer, as FedEx-LoRA does its base."""

    changes_frozen = ("0.bias",)

    def run_round(self, round):
        super().run_round(round)
        round.frozen["0.bias"] += 0.125
