"""The cost of a backdoor, of its defences and of choosing clients, and of privacy beside Opacus.

Name `rounds` or `privacy` to run only those.
"""

import logging
import sys
import tempfile
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from opacus import PrivacyEngine
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, cross_entropy
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.measure import speedup
from benchmarks.method_baselines import FedAvg, Flattening
from benchmarks.round_baselines import Batches, resident_batches
from benchmarks.rounds import BATCH, STEPS, WARM_UP, compare, fedpipe_rounds, images
from fedpipe.training import build_model, run

_CLIENTS, _PRIVATE_CLIENTS, _SERVER_ROWS = 10, 4, 3 * BATCH


class Backdoor(FedAvg):
    """The two attackers' rows are stamped once, before any round."""

    def set_up(self) -> None:
        self.clients = [[(x.clone(), y.clone()) for x, y in own] for own in self.clients]
        for x, y in (*self.clients[0], *self.clients[1]):
            x[::2, :, :5, :5], y[::2] = 2, 0


class RobustLearningRate(Flattening):
    def combine(self, deltas: Tensor) -> Tensor:
        return deltas.mean(0) * torch.where(deltas.sign().sum(0).abs() < 4, -1, 1)


class FlTrust(Flattening):
    """The server trains last, as one more client."""

    def __init__(self, model: nn.Module, clients: Sequence[Batches]) -> None:
        super().__init__(model, [*clients, clients[0]])

    def combine(self, deltas: Tensor) -> Tensor:
        deltas, own = deltas[:-1], deltas[-1]
        trust = cosine_similarity(deltas, own).relu() + 1e-9
        return (trust * own.norm() / deltas.norm(dim=1)) @ deltas / trust.sum()


class Choosing(FedAvg):
    def set_up(self) -> None:
        self.everyone, self.generator = self.clients, torch.Generator().manual_seed(0)

    def cohort(self) -> Tensor:
        raise NotImplementedError

    def round(self) -> None:
        self.clients = [self.everyone[client] for client in self.cohort()]
        super().round()


class PowerOfChoice(Choosing):
    def set_up(self) -> None:
        super().set_up()
        self.rows = [[*map(torch.cat, zip(*own, strict=True))] for own in self.everyone]

    @torch.no_grad()
    def cohort(self) -> Tensor:
        torch._foreach_copy_(self.y, self.x)
        drawn = torch.ones(_CLIENTS).multinomial(8, generator=self.generator)
        losses = [cross_entropy(self.local(self.rows[c][0]), self.rows[c][1]) for c in drawn]
        return drawn[torch.stack(losses).topk(4).indices]


class Dropout(Choosing):
    """It takes the cohorts of fedpipe's run, so that both train as many clients."""

    sizes: Sequence[int]

    def rounds(self, count: int) -> list[float]:
        self._left = iter(self.sizes)
        return super().rounds(count)

    def cohort(self) -> Tensor:
        return torch.randperm(_CLIENTS, generator=self.generator)[: next(self._left)]


class Opacus(FedAvg):
    """All clients share one private module and its optimizer, and draw from tensors."""

    def __init__(self, model: nn.Module, clients: Sequence[Batches], mode: str) -> None:
        super().__init__(model, clients)
        sets = (TensorDataset(*map(torch.cat, zip(*own, strict=True))) for own in clients)
        self.rows = [one.tensors for one in sets]
        self.module, self.optimizer, *rest = PrivacyEngine(accountant="rdp").make_private(
            module=self.local,
            optimizer=self.optimizer,
            criterion=nn.CrossEntropyLoss(),
            data_loader=DataLoader(TensorDataset(*self.rows[0]), BATCH),
            noise_multiplier=1,
            max_grad_norm=1,
            grad_sample_mode=mode,
        )
        self.loss: Any = rest[0] if mode == "ghost" else cross_entropy

    def train(self, client: int) -> None:
        x, y = self.rows[client]
        for _ in range(STEPS):
            # Opacus's own loader would collate the rows one by one.
            drawn = (torch.rand(len(y)) < BATCH / len(y)).nonzero()[:, 0]
            self.optimizer.zero_grad()
            self.loss(self.module(x[drawn]), y[drawn]).backward()
            self.optimizer.step()


_SLOTS: dict[str, tuple[dict[str, Any], type[FedAvg]]] = {
    "backdoor": ({"attack": "backdoor", "attackers": 2}, Backdoor),
    "rlr": ({"aggregator": "rlr", "aggregator_args": {"threshold": 4}}, RobustLearningRate),
    "fltrust": ({"aggregator": "fltrust"}, FlTrust),
    "power_of_choice": ({"sampling": "power_of_choice", "clients_per_round": 4}, PowerOfChoice),
    "client_dropout": ({"client_dropout": 0.2}, Dropout),
}


def slot_rows(folder: Path) -> None:
    fed, rounds = images(folder, (1, 28, 28), _CLIENTS, _SERVER_ROWS), WARM_UP + 2
    model, tensors = build_model(fed.spec, "lenet"), resident_batches(fed, "cpu", STEPS, BATCH)
    for name, (flags, kind) in _SLOTS.items():
        loop = kind(model, tensors)
        if isinstance(loop, Dropout):
            quick = {"model": "linear", "local_steps": 1, "progress": False, "device": "cpu"}
            lines = run(fed, rounds=rounds, **quick, **flags).metrics
            loop.sizes = [_CLIENTS * line["bytes_up"] // line["bytes_down"] for line in lines]
        ours = partial(fedpipe_rounds, fed, model="lenet", device="cpu", **flags)
        seconds = compare({"ours": ours, "loop": loop.rounds}, rounds, repeats=3)
        speedup(f"Round of {name}", "plain loop", seconds["loop"], seconds["ours"], "1.3×")


def privacy_rows(folder: Path) -> None:
    fed = images(folder, (1, 28, 28), _PRIVATE_CLIENTS)
    flags = {"dp_level": "record", "dp_clip": 1, "dp_noise": 1, "device": "cpu"}
    for name in ("mlp", "lenet"):
        model, tensors = build_model(fed.spec, name), resident_batches(fed, "cpu", STEPS, BATCH)
        modes = {mode: Opacus(model, tensors, mode).rounds for mode in ("hooks", "ghost")}
        ours = partial(fedpipe_rounds, fed, model=name, **flags)
        seconds = compare({"ours": ours, **modes}, WARM_UP + 2, repeats=2)
        best = min(modes, key=seconds.__getitem__)
        work = f"Round of record-level privacy, {name}, {_PRIVATE_CLIENTS} clients"
        speedup(work, f"Opacus's faster mode, {best}", seconds[best], seconds["ours"], "1.3×")


SECTIONS = {"rounds": slot_rows, "privacy": privacy_rows}


def main() -> None:
    torch.set_num_threads(2)
    logging.disable(logging.WARNING)  # that the random data gives its clients no test rows
    warnings.simplefilter("ignore", UserWarning)  # Opacus's, on its hooks and its generator
    for name in sys.argv[1:] or SECTIONS:
        with tempfile.TemporaryDirectory() as scratch:
            SECTIONS[name](Path(scratch))


if __name__ == "__main__":
    main()
