"""Models and algorithms that provoke what a check looks for."""

import os
import signal

import numpy as np
import torch
from torch import Tensor, nn

from fedpipe import DataSpec
from fedpipe.training import Algorithm, Attack, Client, Round, Stack, Step, Task
from fedpipe.training.methods.algorithms.scaffold import Scaffold

KILL_IN_ROUND = "FEDPIPE_CHECK_KILL_IN_ROUND"


def normed(spec: DataSpec) -> nn.Module:
    """Return a model whose batch norm rules out stacking, so clients are captured one at a time."""
    first = nn.Linear(spec.shape[0], 32)
    return nn.Sequential(first, nn.BatchNorm1d(32), nn.Tanh(), nn.Linear(32, spec.num_classes))


def layer_normed(spec: DataSpec) -> nn.Module:
    """Return a model that stacks, and has a norm layer for FedBN."""
    first = nn.Linear(spec.shape[0], 32)
    return nn.Sequential(first, nn.LayerNorm(32), nn.Tanh(), nn.Linear(32, spec.num_classes))


def seeded(spec: DataSpec) -> nn.Module:
    """Return `normed`. It and any `client_models` after it start alike wherever they are built."""
    torch.manual_seed(0)
    return normed(spec)


class Adapted(nn.Module):
    """A linear layer with LoRA, under peft's names. Importing peft takes ten seconds."""

    def __init__(self, base: nn.Linear, rank: int = 2) -> None:
        super().__init__()
        self.base_layer, self.scaling = base.requires_grad_(False), {"default": 2}
        self.lora_A = nn.ModuleDict({"default": nn.Linear(base.in_features, rank, bias=False)})
        self.lora_B = nn.ModuleDict({"default": nn.Linear(rank, base.out_features, bias=False)})

    def forward(self, x: Tensor) -> Tensor:
        change = self.lora_B["default"](self.lora_A["default"](x))
        return self.base_layer(x) + self.scaling["default"] * change


def adapted(spec: DataSpec) -> nn.Module:
    first = Adapted(nn.Linear(spec.shape[0], 32))
    return nn.Sequential(first, nn.Tanh(), nn.Linear(32, spec.num_classes))


class EveryStepHook(Algorithm):
    """Uses each step hook, and a value that differs by client and round."""

    feature_layers = ("head",)

    def on_start(self, round: Round, stack: Stack) -> None:
        stack.given |= {"x": round.x, "scale": 1 + round.uniform("scale", 1, stack.clients)}

    def on_batch(self, step: Step) -> None:
        step.data = step.data * step.given["scale"][:, None]

    def on_scores(self, step: Step, scores: Tensor) -> Tensor:
        return scores - step.outputs(step.given["x"]).scores / 2

    def on_loss(self, step: Step, losses: Tensor) -> Tensor:
        distance = (step.y - step.given["x"]).square().sum(1)
        return losses + distance + step.mean(step.features["head"].square().mean(2))

    def on_gradient(self, step: Step, g: Tensor) -> Tensor:
        return (g + step.gradient_at(step.y - g / 10)) / 2


class OwnLoop(Algorithm):
    def train_client(self, round: Round, client: Client) -> dict[str, Tensor] | None:
        optimizer = client.optimizer()
        for x, y in client.batches():
            optimizer.zero_grad()
            client.loss(client.model(x), y).backward()
            optimizer.step()
        return None


class KeepingLoop(OwnLoop):
    """Uses all that a `Client` offers, and sends a further tensor."""

    def train_client(self, round: Round, client: Client) -> dict[str, Tensor]:
        super().train_client(round, client)
        counts = client.state["counts"] = client.state.get("counts", 0) + client.label_counts
        return {"counts": counts}

    def aggregate(self, round: Round, sums: dict[str, Tensor]) -> Tensor:  # type: ignore[override]
        return sums["move"] * (1 + sums["counts"][0] / sums["counts"].sum())

    def personal_model(self, round: Round, client: Client) -> None:
        OwnLoop.train_client(self, round, client)


class EveryCall(Algorithm):
    """A round with each of `Round`'s calls."""

    def run_round(self, round: Round) -> None:
        losses = torch.stack(round.ask(self._loss, round.cohort))
        x = round.x - round.train(round.cohort[:2])["move"] * losses.mean()
        starts = x + round.normal("starts", len(x), round.cohort) / 100
        moves = round.train(np.flip(round.cohort), start=starts, each=True)["move"]
        optimizer = torch.optim.SGD((model := round.module(x - moves.mean(0))).parameters(), 0.1)
        for data, y in round.server_batches():
            round.loss(model(data), y).backward()
        optimizer.step()
        round.step(round.x - round.vector(model))

    def _loss(self, client: Client) -> Tensor:
        x, y = next(client.rows())
        return client.loss(client.model.eval()(x), y)


class Stamp(Attack):
    def poison(self, rows: Tensor, data: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        return data + rows[:, None] % 2, target * (rows % 2)


class Brier(Task):
    minimize = ("brier",)

    def loss(self, scores: Tensor, targets: Tensor) -> Tensor:
        wanted = targets[:, None] == torch.arange(scores.shape[1], device=scores.device)
        return (scores.softmax(1) - wanted.float()).square().sum(1).mean()

    def metrics(self, scores: Tensor, targets: Tensor) -> dict[str, float]:
        return {"brier": self.loss(scores, targets).item()}


class _Stateful(nn.Module):
    """A model that counts its steps in Python. Its dropout shows whether the generator works."""

    def __init__(self, spec: DataSpec) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Dropout(0.3), nn.Linear(spec.shape[0], spec.num_classes))
        self.steps = 0

    def forward(self, x: Tensor) -> Tensor:
        self.steps += self.training
        return self.layers(x)


class Unrecordable(_Stateful):
    """A model that reads a result during capture, which CUDA forbids and no trial step shows."""

    def forward(self, x: Tensor) -> Tensor:
        scores = super().forward(x)
        # A tape records the third step.
        if torch.cuda.is_current_stream_capturing() if x.is_cuda else self.steps == 3:
            scores.sum().item()
        return scores


class Counting(_Stateful):
    """A model whose scores depend on its step count, which a replay would not advance."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) / (1 + self.steps)


class KilledInRound(Scaffold):
    """Kills its process in the round that the environment names."""

    def prepare(self, round: Round) -> None:
        if os.environ.get(KILL_IN_ROUND) == str(round.number):
            os.kill(os.getpid(), signal.SIGKILL)
        super().prepare(round)
