"""The usual ways to run FedAvg. Each returns the seconds that each of its rounds took."""

import contextlib
import copy
import io
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

import fedpipe
from fedpipe.training.executor.engines.cuda_graphs.capture import CudaRecorder
from fedpipe.training.executor.engines.cuda_graphs.compare import StepState
from fedpipe.training.executor.engines.cuda_graphs.replay import StepGraphs

LR = 0.01

Batches = list[tuple[Any, Tensor]]


def resident_batches(fed: fedpipe.Federation, device: str, steps: int, size: int) -> list[Batches]:
    """Return each client's batches, already on the device, so that the loop pays for no loading."""
    loader, clients = fed.train_loader(size, device=device), []
    for client in range(fed.num_clients):
        loader.set_clients([client])
        batches = [loader.next() for _ in range(steps)]
        if fed.spec.kind == "text":  # packing wants its lengths on the host
            batches = [((words, [n.cpu() for n in lengths]), y) for (words, lengths), y in batches]
        clients.append(batches)
    return clients


class PerSample(Dataset):
    """Grey images, served as torchvision's MNIST serves them."""

    def __init__(self, images: np.ndarray, labels: np.ndarray) -> None:
        self.images, self.labels = torch.from_numpy(images), torch.from_numpy(labels)
        self.transform = transforms.Compose(
            [transforms.ToTensor(), transforms.Normalize(0.5, 0.25)]
        )

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.images[index].numpy())), int(self.labels[index])


def per_sample_loaders(fed: fedpipe.Federation, size: int) -> list[DataLoader]:
    part = fed.data.parts["train"]
    assert part.images is not None
    datasets = (PerSample(part.images[rows, 0], part.labels[rows]) for rows in fed.split.train)
    return [DataLoader(dataset, size, shuffle=True) for dataset in datasets]


def timed(round: Callable[[], object], rounds: int) -> list[float]:
    seconds = []
    for _ in range(rounds):
        start = time.perf_counter()
        round()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return seconds


def plain_loop(model: nn.Module, clients: Sequence[Iterable[Any]], rounds: int) -> list[float]:
    """Run FedAvg as most people write it: one client after another, with `torch.optim.SGD`."""
    server, local = copy.deepcopy(model), copy.deepcopy(model)
    for layer in local.modules():
        if isinstance(layer, nn.RNNBase):
            layer.flatten_parameters()
    optimizer = torch.optim.SGD(local.parameters(), LR)

    def round() -> None:
        total = [torch.zeros_like(p) for p in server.parameters()]
        for batches in clients:
            local.load_state_dict(server.state_dict())
            for x, y in batches:
                optimizer.zero_grad()
                cross_entropy(local(x), y).backward()
                optimizer.step()
            torch._foreach_add_(total, [p.detach() for p in local.parameters()])
        for parameter, summed in zip(server.parameters(), total, strict=True):
            parameter.data = summed / len(clients)

    return timed(round, rounds)


class Shuffled:
    """A client's rows as one normalised tensor. Each pass cuts batches from a new permutation."""

    def __init__(self, batches: Batches) -> None:
        self._x, self._y = map(torch.cat, zip(*batches, strict=True))
        self._size = len(batches[0][1])

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        for rows in torch.randperm(len(self._y)).split(self._size):
            yield self._x.index_select(0, rows), self._y.index_select(0, rows)


def batched_loop(x: Tensor, y: Tensor, steps: int, size: int, rounds: int) -> list[float]:
    """Run FedAvg on a linear model by hand, with all clients in each product.

    `x` is `(clients, rows, features)`, and `y` holds classes 0 and 1, `(clients, rows)`.
    """
    clients, rows, width = x.shape
    server, owner = [torch.zeros(width, 2), torch.zeros(1, 2)], torch.arange(clients)[:, None]

    def round() -> None:
        weights, biases = local = [
            p.expand(clients, -1, -1).clone().requires_grad_() for p in server
        ]
        for _ in range(steps):
            drawn = torch.randint(rows, (clients, size))
            scores = torch.baddbmm(biases, x[owner, drawn], weights).flatten(0, 1)
            gradients = torch.autograd.grad(
                clients * cross_entropy(scores, y[owner, drawn].flatten()), local
            )
            with torch.no_grad():
                for parameter, gradient in zip(local, gradients, strict=True):
                    parameter -= LR * gradient
        server[:] = (parameter.detach().mean(0) for parameter in local)

    return timed(round, rounds)


def one_model(
    model: nn.Module, clients: Sequence[Batches], rounds: int, graphs: StepGraphs | None = None
) -> list[float]:
    """Time the floor on a GPU: one model's gradients on the same samples, in a graph, no updates.

    If the graph fails its check, the times are of eager rounds, and `graphs.why_disabled` says why.
    """
    steps = [[*map(torch.cat, zip(*step, strict=True))] for step in zip(*clients, strict=True)]
    parameters, graphs = list(model.parameters()), graphs or StepGraphs(CudaRecorder())
    # The first layer's gradient depends on all the work, so it shows whether a replay does it.
    total = torch.zeros_like(parameters[0])

    def round() -> None:
        for x, y in steps:
            total.add_(torch.autograd.grad(cross_entropy(model(x), y), parameters)[0])

    # As the key, `round` also keeps alive the tensors that its graph reads.
    state = StepState([total], model, tolerance=1e-3)
    return timed(lambda: graphs.run(round, round, [], lambda: state), rounds)


def pfl_rounds(
    model: nn.Module,
    clients: Sequence[Batches],
    rounds: int,
    clip_and_noise: tuple[float, float] | None = None,
) -> list[float]:
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.callback.base import TrainingProcessCallback
    from pfl.data import FederatedDataset
    from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
    from pfl.metrics import Metrics
    from pfl.model.pytorch import PyTorchModel
    from pfl.privacy import CentrallyAppliedPrivacyMechanism, GaussianMechanism

    private = clip_and_noise and CentrallyAppliedPrivacyMechanism(
        GaussianMechanism(*clip_and_noise)
    )
    marks = [time.perf_counter()]

    class Clock(TrainingProcessCallback):
        def after_central_iteration(self, *_: Any, **__: Any) -> tuple[bool, Metrics]:
            marks.append(time.perf_counter())
            return False, Metrics()

    module: Any = copy.deepcopy(model).cpu()
    module.loss = lambda x, y, eval=False: cross_entropy(module(x), y)
    module.metrics = lambda x, y, eval=False: {}
    data = {c: [*map(torch.cat, zip(*one, strict=True))] for c, one in enumerate(clients)}
    users = FederatedDataset.from_slices(data, itertools.cycle(data).__next__)
    size = len(clients[0][0][1])
    with contextlib.redirect_stdout(io.StringIO()):
        FederatedAveraging().run(
            # It evaluates in its first round only, which is one of the warm-up.
            NNAlgorithmParams(rounds, rounds + 1, len(clients), val_cohort_size=0),
            SimulatedBackend(users, None, postprocessors=[private] if private else None),
            PyTorchModel(module, torch.optim.SGD, torch.optim.SGD(module.parameters(), 1)),
            NNTrainHyperParams(local_batch_size=size, local_num_epochs=1, local_learning_rate=LR),
            NNEvalHyperParams(size),
            callbacks=[Clock()],
        )
    return np.diff(marks).tolist()
