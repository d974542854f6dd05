"""The methods from their definitions: float64 modules, torch's optimizers, a client at a time."""

import copy
import hashlib
import hmac
import math
import struct
from dataclasses import dataclass, field
from statistics import NormalDist

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parameters_to_vector

from fedpipe.data.sampling.round_plan import plan_round
from fedpipe.randomness import derive_seed, keyed_bits

BATCH = 16
SECRET = "hush"
OPTIMIZERS = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}


class Net(nn.Module):
    """Its head is defined first and runs last, so personal parameters are not at the end."""

    def __init__(self, norm=nn.LayerNorm):
        super().__init__()
        with torch.random.fork_rng():
            torch.manual_seed(0)
            self.out, self.hidden, self.norm = nn.Linear(5, 3), nn.Linear(6, 5), norm(5)
        self.double()

    def features(self, x):
        return self.norm(self.hidden(x.double())).tanh()

    def forward(self, x):
        return self.out(self.features(x))


def batches(fed, client, number, purpose="batches", **length):
    length = length or {"epochs": 1}
    plan = plan_round(
        fed.split.train, [client], seed=0, round=number, batch_size=BATCH, purpose=purpose, **length
    )
    gather = fed.gatherer("train")
    return [gather(rows[rows >= 0]) for rows in plan.rows[:, 0]]


def random_bits(purpose, number, size, client=None):
    key = derive_seed(0, f"noise: {purpose}", number, 0)
    key = key if client is None else int(keyed_bits(key, client)[0])
    return keyed_bits(key, np.arange(size)).tolist()


def secret_bits(number, size):
    key = hmac.digest(SECRET.encode(), f"noise {number}".encode(), "sha256")
    return struct.unpack(f"<{size}Q", hashlib.shake_128(key + bytes(8)).digest(8 * size))


def normal(*keys, draw=random_bits):
    tails = [(bits >> 63, (bits % 2**53 + 0.5) / 2**54) for bits in draw(*keys)]
    values = [NormalDist().inv_cdf(tail) * (1 if negative else -1) for negative, tail in tails]
    return torch.tensor(values, dtype=torch.float64)


def uniform(*keys):
    return torch.tensor([(bits >> 11) / 2**53 for bits in random_bits(*keys)], dtype=torch.float64)


def step_with(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


@dataclass
class Plain:
    """`args` holds the arguments of every part. `kept` has the prefixes of personal tensors."""

    fed: object
    model: nn.Module
    algorithm: str = "fedavg"
    args: dict = field(default_factory=dict)
    kept: tuple = ()
    lr: float = 0.1
    momentum: float = 0
    weight_decay: float = 0
    local_opt: str = "sgd"
    weighting: str = "samples"
    attack: str | None = None
    attacking: tuple = ()
    compress: str | None = None
    combine: object = None  # from the updates (n, parameters) to one
    dp: tuple | None = None  # C, z and the expected cohort

    def __post_init__(self):
        self.first, self.model = self.model, copy.deepcopy(self.model)
        self.own, self.last, self.v, self.h, self.m, self.error = {}, {}, {}, {}, {}, {}

    def shared(self, model):
        return [p for name, p in model.named_parameters() if not name.startswith(self.kept)]

    def vector(self, model):
        return torch.cat([torch.zeros(0), *(p.detach().flatten() for p in self.shared(model))])

    def local_model(self, client):
        model = copy.deepcopy(self.model)
        model.load_state_dict(self.own.get(client, {}), strict=False)
        return model.train()

    def scored_model(self, client):
        return copy.deepcopy(self.v[client]) if client in self.v else self.local_model(client)

    def optimizer(self, parameters):
        momentum = {"momentum": self.momentum} if self.local_opt == "sgd" else {}
        return OPTIMIZERS[self.local_opt](
            parameters, self.lr, weight_decay=self.weight_decay, **momentum
        )

    def batches(self, client, number, *purpose, **length):
        flips = self.attack == "label_flip" and client in self.attacking
        found = batches(self.fed, client, number, *purpose, **length)
        return [(x, 2 - y if flips else y) for x, y in found]

    def descend(self, model, parameters, data, penalty=lambda: 0):
        optimizer = self.optimizer(parameters)
        for x, y in data:
            step_with(optimizer, F.cross_entropy(model(x), y) + penalty())

    def fedavg(self, model, client, number):
        self.descend(model, model.parameters(), self.batches(client, number))

    def feddyn(self, model, client, number):
        x, h = self.vector(model), self.h.get(client, 0)

        def penalty():
            y = parameters_to_vector(self.shared(model))
            return self.args["alpha"] * ((y - x).square().sum() / 2 + (y * h).sum())

        self.descend(model, model.parameters(), self.batches(client, number), penalty)

    def fedsam(self, model, client, number):
        optimizer = self.optimizer(model.parameters())
        for x, y in self.batches(client, number):
            g = torch.autograd.grad(F.cross_entropy(model(x), y), list(model.parameters()))
            length, ascended = parameters_to_vector(g).norm(), copy.deepcopy(model)
            for p, of_p in zip(ascended.parameters(), g, strict=True):
                p.data += self.args["rho"] * of_p / length
            g = torch.autograd.grad(F.cross_entropy(ascended(x), y), list(ascended.parameters()))
            for p, of_p in zip(model.parameters(), g, strict=True):
                p.grad = of_p
            optimizer.step()

    def moon(self, model, client, number):
        others = [copy.deepcopy(m).eval() for m in (model, self.last.get(client, self.first))]
        optimizer = self.optimizer(model.parameters())
        for x, y in self.batches(client, number):
            z = model.features(x)
            near = torch.stack([F.cosine_similarity(z, m.features(x).detach()) for m in others], 1)
            contrast = F.cross_entropy(near / self.args["tau"], torch.zeros_like(y))
            step_with(optimizer, F.cross_entropy(model.out(z), y) + self.args["mu"] * contrast)
        self.last[client] = model

    def fedlc(self, model, client, number):
        data, optimizer = self.batches(client, number), self.optimizer(model.parameters())
        counts = torch.cat([y for _, y in data]).bincount(minlength=3).double()
        counts[counts == 0] = 1e-8
        for x, y in data:
            step_with(optimizer, F.cross_entropy(model(x) - self.args["tau"] * counts**-0.25, y))

    def dshb(self, model, client, number):
        [(x, y)], beta = self.batches(client, number, steps=1), self.args["beta"]
        F.cross_entropy(model(x), y).backward()
        m = self.m.setdefault(client, {})
        for name, p in model.named_parameters():
            m[name] = beta * m.get(name, 0) + (1 - beta) * (p.grad + self.weight_decay * p.data)
            p.data -= self.lr * m[name]

    def fedrep(self, model, client, number):
        head = [p for name, p in model.named_parameters() if name.startswith(self.kept)]
        data = self.batches(client, number, "head", epochs=self.args["head_epochs"])
        self.descend(model, head, data)
        self.descend(model, self.shared(model), self.batches(client, number))

    def ditto(self, model, client, number):
        x, v = self.vector(model), self.v.setdefault(client, copy.deepcopy(self.first))

        def penalty():
            return self.args["lam"] / 2 * (parameters_to_vector(self.shared(v)) - x).square().sum()

        self.descend(v, v.parameters(), self.batches(client, number), penalty)
        self.fedavg(model, client, number)

    def forge(self, number, deltas):
        honest = [delta for client, delta in deltas.items() if client not in self.attacking]
        honest = torch.stack(honest)
        forgeries = {
            "sign_flip": lambda i: -self.args["scale"] * deltas[i],
            "gaussian": lambda i: self.args["sigma"] * normal("attack", number, len(deltas[i]), i),
            "ipm": lambda i: -self.args["scale"] * honest.mean(0),
            "alie": lambda i: honest.mean(0) + self.args["z"] * honest.std(0),
        }
        forge = forgeries.get(self.attack, deltas.get)
        return {i: forge(i) if i in self.attacking else delta for i, delta in deltas.items()}

    def topk(self, number, client, delta):
        total = delta + self.error.get(client, 0)
        sent = torch.zeros_like(total)
        largest = total.abs().argsort(descending=True)[: math.ceil(self.args["ratio"] * len(total))]
        sent[largest] = total[largest]
        if self.args.get("feedback", True):
            self.error[client] = total - sent
        return sent

    def qsgd(self, number, client, delta):
        levels, size = self.args["levels"], self.args["bucket"]
        draws, pieces = uniform("qsgd", number, len(delta), client), []
        for v, draw in zip(delta.split(size), draws.split(size), strict=True):
            exact = levels * v.abs() / v.norm()
            pieces.append(v.sign() * v.norm() * (exact.floor() + (draw < exact % 1)) / levels)
        return torch.cat(pieces)

    def round(self, number, cohort):
        x, models = self.vector(self.model), {}
        for client in cohort:
            model = models[client] = self.local_model(client)
            getattr(self, self.algorithm, self.fedavg)(model, client, number)
            state = model.state_dict()
            self.own[client] = {n: t.clone() for n, t in state.items() if n.startswith(self.kept)}
        sizes = [len(self.fed.split.train[i]) if self.weighting == "samples" else 1 for i in cohort]
        self.average_buffers(models.values(), sizes)

        deltas = {client: self.vector(model) - x for client, model in models.items()}
        for client in (i for i in self.attacking if i >= self.fed.num_clients):
            deltas[client], sizes = 0 * x, [*sizes, np.mean(sizes[: len(cohort)])]
        deltas = self.forge(number, deltas) if self.attack else deltas
        if self.compress:
            deltas = {i: getattr(self, self.compress)(number, i, d) for i, d in deltas.items()}
        self.move_to(x + self.aggregate(number, deltas, sizes, len(x)))

    def aggregate(self, number, deltas, sizes, size):
        if self.dp:
            clip, noise, expected = self.dp
            total = sum(delta * min(1, clip / delta.norm()) for delta in deltas.values())
            return (total + noise * clip * normal(number, size, draw=secret_bits)) / expected
        if self.combine:
            return self.combine(torch.stack(list(deltas.values())))
        mean = sum(n * delta for n, delta in zip(sizes, deltas.values(), strict=True)) / sum(sizes)
        if self.algorithm == "feddyn":
            self.h |= {i: self.h.get(i, 0) + delta for i, delta in deltas.items()}
            n = self.fed.split.train.sizes ** (self.weighting == "samples")
            return mean + sum(n[i] * h for i, h in self.h.items()) / n.sum()
        return mean

    def average_buffers(self, models, sizes):
        for name, buffer in self.model.named_buffers():
            if sizes and not name.startswith(self.kept):
                values = [model.get_buffer(name).double() for model in models]
                mean = sum(n * value for n, value in zip(sizes, values, strict=True)) / sum(sizes)
                if self.combine:
                    mean = torch.stack(values).quantile(0.5, dim=0)
                buffer.copy_(mean if buffer.is_floating_point() else mean.round())

    def move_to(self, x):
        shared = self.shared(self.model)
        for p, piece in zip(shared, x.split([p.numel() for p in shared]), strict=True):
            p.data = piece.view_as(p).clone()

    def run(self, cohorts):
        for number, cohort in enumerate(cohorts, 1):
            self.round(number, cohort)
        return self


def assert_close(model, expected, tolerance=1e-10):
    """Compare all but batch norm's count, whose mean over clients is rounded only at the end."""
    one, other = (
        {name: t for name, t in m.state_dict().items() if t.is_floating_point()}
        for m in (model, expected)
    )
    torch.testing.assert_close(one, other, rtol=0, atol=tolerance)


def hits(model, gather, rows):
    x, y = gather(rows)
    return int((model.eval()(x).argmax(1) == y).sum())
