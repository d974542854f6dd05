"""Each method as a plain torch loop: one client after another, on batches that are in memory.

They use torch's fused list operations and reuse their modules, as a careful author would.
"""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, cross_entropy, pad
from torch.nn.utils import parameters_to_vector

from benchmarks.round_baselines import LR, Batches, timed

Tensors = list[Tensor]


class FedAvg:
    """`model` is an `nn.Sequential` that ends in its head."""

    def __init__(self, model: nn.Module, clients: Sequence[Batches]) -> None:
        self.local: Any = copy.deepcopy(model)
        self.clients, self.weights = clients, list(self.local.parameters())
        self.y = [t for t in self.local.state_dict().values() if t.is_floating_point()]
        personal = {t.data_ptr() for layer in self.personal() for t in layer.state_dict().values()}
        self.kept = [t for t in self.y if t.data_ptr() in personal]
        self.sent = [t for t in self.y if t.data_ptr() not in personal]
        self.x, self.own = clones(self.sent), [clones(self.kept) for _ in clients]
        self.optimizer: torch.optim.Optimizer = torch.optim.SGD(self.weights, LR)
        self.set_up()

    def set_up(self) -> None:
        pass

    def personal(self) -> list[nn.Module]:
        return []

    def rounds(self, count: int) -> list[float]:
        return timed(self.round, count)

    def round(self) -> None:
        total = [torch.zeros_like(t) for t in self.x]
        for client in range(len(self.clients)):
            self.turn(client)
            if total:
                torch._foreach_add_(total, self.sent, alpha=1 / len(self.clients))
        self.x = total

    def turn(self, client: int) -> None:
        torch._foreach_copy_([*self.sent, *self.kept], [*self.x, *self.own[client]])
        self.train(client)
        if self.kept:
            torch._foreach_copy_(self.own[client], self.kept)

    def train(self, client: int) -> None:
        for x, y in self.clients[client]:
            self.optimizer.zero_grad()
            self.backward(client, x, y)
            self.optimizer.step()

    def backward(self, client: int, x: Tensor, y: Tensor) -> None:
        cross_entropy(self.local(x), y).backward()

    @property
    def gradients(self) -> list[Any]:
        return [p.grad for p in self.weights]


class Adam(FedAvg):
    def train(self, client: int) -> None:
        self.optimizer = torch.optim.Adam(self.weights, LR)
        super().train(client)


class FedPer(FedAvg):
    def personal(self) -> list[nn.Module]:
        return [self.local[-1]]


class FedBn(FedAvg):
    def personal(self) -> list[nn.Module]:
        return [layer for layer in self.local if isinstance(layer, nn.BatchNorm2d)]


class Local(FedAvg):
    def personal(self) -> list[nn.Module]:
        return [self.local]


class FedRep(FedPer):
    def train(self, client: int) -> None:
        for head in (True, False):
            self.local.requires_grad_(not head)[-1].requires_grad_(head)
            super().train(client)


class FedDyn(FedAvg):
    def set_up(self) -> None:
        self.h = [[torch.zeros_like(t) for t in self.x] for _ in self.clients]
        self.mean_h = [torch.zeros_like(t) for t in self.x]

    def train(self, client: int) -> None:
        self.anchor = torch._foreach_sub(self.x, self.h[client])
        super().train(client)
        self.h[client] = list(torch._foreach_sub(self.y, self.anchor))

    def backward(self, client: int, x: Tensor, y: Tensor) -> None:
        super().backward(client, x, y)
        torch._foreach_add_(self.gradients, torch._foreach_sub(self.y, self.anchor), alpha=0.01)

    def round(self) -> None:
        before = self.x
        super().round()
        torch._foreach_add_(self.mean_h, torch._foreach_sub(self.x, before))
        torch._foreach_add_(self.x, self.mean_h)


class FedSam(FedAvg):
    def backward(self, client: int, x: Tensor, y: Tensor) -> None:
        g = torch.autograd.grad(cross_entropy(self.local(x), y), self.weights)
        scale = 0.05 / float(torch.stack(torch._foreach_norm(g)).norm())
        torch._foreach_add_(self.y, g, alpha=scale)
        super().backward(client, x, y)
        torch._foreach_add_(self.y, g, alpha=-scale)


class Moon(FedAvg):
    def set_up(self) -> None:
        self.body = self.local[:-1]
        self.received = copy.deepcopy(self.body).eval()
        self.last = [copy.deepcopy(self.received) for _ in self.clients]

    def train(self, client: int) -> None:
        self.received.load_state_dict(self.body.state_dict())
        super().train(client)
        self.last[client].load_state_dict(self.body.state_dict())

    def backward(self, client: int, x: Tensor, y: Tensor) -> None:
        with torch.no_grad():
            others = self.received(x), self.last[client](x)
        z = self.body(x)
        near = torch.stack([cosine_similarity(z, other) for other in others], 1) / 0.5
        (cross_entropy(self.local[-1](z), y) + cross_entropy(near, torch.zeros_like(y))).backward()


class FedLc(FedAvg):
    def set_up(self) -> None:
        counts = [torch.cat([y for _, y in own]).bincount(minlength=10) for own in self.clients]
        self.margins = [count.float().clamp(min=1e-8) ** -0.25 for count in counts]

    def backward(self, client: int, x: Tensor, y: Tensor) -> None:
        cross_entropy(self.local(x) - self.margins[client], y).backward()


class HeavyBall(FedAvg):
    def set_up(self) -> None:
        self.m = [[torch.zeros_like(t) for t in self.x] for _ in self.clients]

    def train(self, client: int) -> None:
        x, y = self.clients[client][0]
        g = torch.autograd.grad(cross_entropy(self.local(x), y), self.weights)
        torch._foreach_lerp_(self.m[client], g, 0.1)
        torch._foreach_add_(self.y, self.m[client], alpha=-LR)


class Ditto(FedAvg):
    def set_up(self) -> None:
        self.v, self.is_own = [clones(self.y) for _ in self.clients], False

    def turn(self, client: int) -> None:
        torch._foreach_copy_(self.y, self.v[client])
        self.is_own = True
        self.train(client)
        torch._foreach_copy_(self.v[client], self.y)
        self.is_own = False
        super().turn(client)

    def backward(self, client: int, x: Tensor, y: Tensor) -> None:
        super().backward(client, x, y)
        if self.is_own:
            torch._foreach_add_(self.gradients, torch._foreach_sub(self.y, self.x))


class Flattening(FedAvg):
    """The base of the methods that work on the updates as vectors."""

    def combine(self, deltas: Tensor) -> Tensor:
        raise NotImplementedError

    def round(self) -> None:
        x, models = parameters_to_vector(self.x), []
        for client in range(len(self.clients)):
            self.turn(client)
            models.append(parameters_to_vector(self.y))
        pieces = (x + self.combine(torch.stack(models) - x)).split([t.numel() for t in self.x])
        self.x = [piece.view_as(t) for piece, t in zip(pieces, self.x, strict=True)]


class TopK(Flattening):
    error: Any = 0

    def combine(self, deltas: Tensor) -> Tensor:
        total = deltas + self.error
        largest = total.abs().topk(math.ceil(0.01 * total.shape[1]), sorted=False).indices
        self.error = total.scatter(1, largest, 0)
        return (total - self.error).mean(0)


class Qsgd(Flattening):
    def combine(self, deltas: Tensor) -> Tensor:
        size = deltas.shape[1]
        buckets = pad(deltas, (0, -size % 512)).view(len(deltas), -1, 512)
        unit = buckets.norm(dim=2, keepdim=True).clamp(min=1e-30) / 255
        return ((buckets / unit + torch.rand_like(buckets)).floor() * unit).mean(0).view(-1)[:size]


class MedianUnderAlie(Flattening):
    def combine(self, deltas: Tensor) -> Tensor:
        deltas[:2] = deltas[2:].mean(0) + 1.5 * deltas[2:].std(0)
        return deltas.sort(0).values[4:6].mean(0)


def clones(tensors: Tensors) -> Tensors:
    return [tensor.clone() for tensor in tensors]


def with_batch_norm(model: Any) -> nn.Module:
    """Return the `nn.Sequential` with a batch norm after each convolution."""
    layers = []
    for layer in model:
        layers += (
            [layer, nn.BatchNorm2d(layer.out_channels)] if isinstance(layer, nn.Conv2d) else [layer]
        )
    return nn.Sequential(*layers)


# Each row's name, fedpipe's flags, and the plain loop. FedBuff's arithmetic is FedAvg's.
METHODS: list[tuple[str, dict[str, Any], Callable[..., FedAvg]]] = [
    *(
        (name, {"algorithm": name}, loop)
        for name, loop in {
            "feddyn": FedDyn,
            "fedsam": FedSam,
            "moon": Moon,
            "fedlc": FedLc,
            "fedper": FedPer,
            "fedbn": FedBn,
            "local": Local,
            "fedrep": FedRep,
            "ditto": Ditto,
        }.items()
    ),
    ("dshb", {"algorithm": "dshb", "local_steps": 1}, HeavyBall),
    ("adam", {"local_opt": "adam"}, Adam),
    ("topk", {"compress": "topk"}, TopK),
    ("qsgd", {"compress": "qsgd"}, Qsgd),
    (
        "median under alie",
        {"aggregator": "median", "attack": "alie", "attackers": 2},
        MedianUnderAlie,
    ),
    ("FedBuff", {"buffer": 10, "speed_sigma": 0.5}, FedAvg),
]
