"""Plain loops of the methods with a round of their own, in the manner of `method_baselines`."""

import copy
from itertools import cycle, islice
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss, one_hot
from torch.nn.utils import parameters_to_vector

from benchmarks.gpu.user_code import Adapted
from benchmarks.method_baselines import FedAvg, Flattening, Local, Tensors, clones
from benchmarks.round_baselines import LR, Batches
from fedpipe import DataSpec
from fedpipe.training import build_model

_SPEC = DataSpec("images", (1, 28, 28), 10)


def all_rows(batches: Batches) -> list[tuple[Tensor, Tensor]]:
    """Return the rows in batches that are large enough to evaluate quickly, and fit the cache."""
    x, y = map(torch.cat, zip(*batches, strict=True))
    return list(zip(x.chunk(3), y.chunk(3), strict=True))


class Evaluating(Flattening):
    def set_up(self) -> None:
        self.rows = list(map(all_rows, self.clients))

    @torch.no_grad()
    def loss(self, model: nn.Module, client: int) -> float:
        return sum(cross_entropy(model(x), y).item() for x, y in self.rows[client]) / 3


class TwoModels(FedAvg):
    def set_up(self) -> None:
        kinds = self.local, build_model(_SPEC, "mlp")
        self.loops = [Local(kind, self.clients[k::2]) for k, kind in enumerate(kinds)]

    def round(self) -> None:
        for loop in self.loops:
            loop.round()


class HeteroFl(FedAvg):
    def set_up(self) -> None:
        half: Any = build_model(_SPEC, "cnn", channels=[3, 8], hidden=[60, 42])
        for layer in half[:-1]:
            if isinstance(layer, nn.Conv2d | nn.Linear):
                layer.register_forward_hook(lambda _, __, output: output.div_(0.5))
        self.loops = [FedAvg(model, self.clients) for model in (self.local, half)]

    def round(self) -> None:
        total, held = ([torch.zeros_like(t) for t in self.x] for _ in range(2))
        for client in range(len(self.clients)):
            loop = self.loops[client % 2]
            x, sums, counts = (
                [t[tuple(map(slice, own.shape))] for t, own in zip(whole, loop.y, strict=True)]
                for whole in (self.x, total, held)
            )
            torch._foreach_copy_(loop.y, x)
            loop.train(client)
            torch._foreach_add_(sums, loop.y)
            torch._foreach_add_(counts, 1)
        self.x = list(torch._foreach_div(total, held))


class FedProto(Local):
    def set_up(self) -> None:
        self.body, self.rows = self.local[:-1], list(map(all_rows, self.clients))
        self.prototypes = torch.zeros(10, 84)

    def backward(self, client: int, x: Tensor, y: Tensor) -> None:
        z = self.body(x)
        (cross_entropy(self.local[-1](z), y) + mse_loss(z, self.prototypes[y])).backward()

    def round(self) -> None:
        means = []
        for client, rows in enumerate(self.rows):
            self.turn(client)
            with torch.no_grad():
                z = torch.cat([self.body(x) for x, _ in rows])
            labels = one_hot(torch.cat([y for _, y in rows]), 10).float()
            means.append(labels.T @ z / labels.sum(0)[:, None])
        self.prototypes = torch.stack(means).nanmean(0)


class FedDf(FedAvg):
    """The server has as many rows as a client."""

    def turn(self, client: int) -> None:
        super().turn(client)
        with torch.no_grad():
            self.logits += torch.cat([self.local(x) for x, _ in self.server_rows])

    def set_up(self) -> None:
        self.server_rows = all_rows(self.clients[0])

    def round(self) -> None:
        self.logits: Any = 0
        super().round()
        torch._foreach_copy_(self.y, self.x)
        targets = (self.logits / len(self.clients)).softmax(1).chunk(len(self.clients[0]))
        adam = torch.optim.Adam(self.weights, 0.001, fused=True)
        for (x, _), target in islice(cycle(zip(self.clients[0], targets, strict=True)), 100):
            adam.zero_grad()
            cross_entropy(self.local(x), target).backward()
            adam.step()
        self.x = clones(self.y)


class Groups(Evaluating):
    def mean_of(self, members: Any, start: Tensors) -> Tensors:
        self.x, total = start, [torch.zeros_like(t) for t in start]
        for client in members:
            self.turn(client)
            torch._foreach_add_(total, self.y, alpha=1 / len(members))
        return total


class Ifca(Groups):
    def set_up(self) -> None:
        super().set_up()
        self.models = [build_model(_SPEC, "lenet") for _ in range(2)]

    def round(self) -> None:
        everyone = range(len(self.clients))
        best = [min(self.models, key=lambda model: self.loss(model, c)) for c in everyone]
        for model in self.models:
            if members := [client for client in everyone if best[client] is model]:
                x = list(model.state_dict().values())
                torch._foreach_copy_(x, self.mean_of(members, x))


class HierFavg(Groups):
    def round(self) -> None:
        x, edges = self.x, (range(5), range(5, 10))
        ends = (self.mean_of(edge, self.mean_of(edge, x)) for edge in edges)
        self.x = list(torch._foreach_lerp(*ends, 0.5))


class Dsgd(FedAvg):
    def set_up(self) -> None:
        eye = torch.eye(len(self.clients))
        self.w = (eye + eye.roll(1, 0) + eye.roll(-1, 0)) / 3
        self.models = parameters_to_vector(self.x).repeat(len(eye), 1)
        self.c = torch.zeros_like(self.models)

    def round(self) -> None:
        trained = torch.empty_like(self.models)
        for client, row in enumerate(self.models):
            pieces = row.split([t.numel() for t in self.y])
            self.x = [piece.view_as(t) for piece, t in zip(pieces, self.y, strict=True)]
            self.turn(client)
            torch.cat([t.flatten() for t in self.y], out=trained[client])
        self.models = self.mix(trained)
        self.consensus = (self.models - self.models.mean(0)).square().sum(1).mean().item()

    def mix(self, trained: Tensor) -> Tensor:
        return self.w @ trained


class GradientTracking(Dsgd):
    def mix(self, trained: Tensor) -> Tensor:
        u, mixed = trained - self.models, self.w @ (trained + self.c)
        self.c = self.w @ (self.c + u) - u
        return mixed


class FedExp(Flattening):
    def combine(self, deltas: Tensor) -> Tensor:
        mean = deltas.mean(0)
        return mean * (deltas.square().sum(1).mean() / (2 * (mean @ mean + 0.001))).clamp(min=1)


class Qffl(Evaluating):
    def round(self) -> None:
        torch._foreach_copy_(self.y, self.x)
        self.losses = torch.tensor([self.loss(self.local, c) for c in range(len(self.clients))])
        super().round()

    def combine(self, deltas: Tensor) -> Tensor:
        return self.losses @ deltas / (deltas.square().sum() / LR + self.losses.sum())


def with_adapters(model: Any) -> nn.Module:
    """Return the `nn.Sequential` with LoRA on each hidden linear layer."""
    body = (Adapted(layer, 8) if isinstance(layer, nn.Linear) else layer for layer in model[:-1])
    return copy.deepcopy(nn.Sequential(*body, model[-1]))


class FedExLora(FedAvg):
    def set_up(self) -> None:
        self.sent = [p.data for p in self.weights if p.requires_grad]
        self.x, self.layers = clones(self.sent), [m for m in self.local if isinstance(m, Adapted)]

    @torch.no_grad()
    def add_products(self, factor: float) -> None:
        for gain, layer in zip(self.gains, self.layers, strict=True):
            gain.addmm_(layer.lora_B.default.weight, layer.lora_A.default.weight, alpha=factor)

    def turn(self, client: int) -> None:
        super().turn(client)
        self.add_products(1 / len(self.clients))

    def round(self) -> None:
        bases = [layer.base_layer.weight for layer in self.layers]
        self.gains = list(map(torch.zeros_like, bases))
        super().round()
        torch._foreach_copy_(self.sent, self.x)
        self.add_products(-1)
        torch._foreach_add_(bases, self.gains, alpha=2)


_SEVERAL = {"algorithm": "local", "model": None, "client_models": ["lenet", "mlp"]}
# As `METHODS` of `method_baselines`.
ROUND_METHODS: list[tuple[str, dict[str, Any], type[FedAvg]]] = [
    ("client_models", _SEVERAL, TwoModels),
    *(
        (name, {"algorithm": name}, loop)
        for name, loop in {
            "heterofl": HeteroFl,
            "fedproto": FedProto,
            "feddf": FedDf,
            "ifca": Ifca,
            "dsgd": Dsgd,
            "gradient_tracking": GradientTracking,
            "hierfavg": HierFavg,
            "fedexp": FedExp,
            "qffl": Qffl,
            "fedex_lora": FedExLora,
        }.items()
    ),
]
