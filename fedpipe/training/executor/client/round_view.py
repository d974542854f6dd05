"""The `Round` outside `prepare` and `run_round`, where it cannot reach out to clients."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from fedpipe.errors import FedpipeError
from fedpipe.randomness import derive_seed, keyed_bits
from fedpipe.training.api import noise
from fedpipe.training.api.clients import Batch
from fedpipe.training.api.round import Model, Round, WeightsOf
from fedpipe.training.executor.batches import ClientBatches
from fedpipe.training.executor.guards import Guards
from fedpipe.training.executor.journal import Journal, current_stack
from fedpipe.training.executor.layout import ModelLayout
from fedpipe.training.executor.objective import Objective
from fedpipe.training.executor.population import SplitPopulation
from fedpipe.training.executor.submodels import Submodel, Submodels
from fedpipe.training.executor.user_errors import shape_of
from fedpipe.training.models.generators import preserve_generators, seed_generators
from fedpipe.training.models.parameters import clone
from fedpipe.training.settings.flags import Settings


@dataclass(frozen=True)
class Run:
    """What stays the same from round to round."""

    settings: Settings
    module: nn.Module
    objective: Objective
    layout: ModelLayout
    population: SplitPopulation
    batches: ClientBatches
    guards: Guards
    lr_in: Callable[[int], float]  # from a round's number
    frozen: dict[str, Tensor]  # those that the server may change, which all modules share
    submodels: Submodels
    new_module: Callable[[int], nn.Module] | None  # from a seed, if a function builds the model
    server_threads: int | None  # for `all_threads`, unless they must stay as they are


class RoundView(Round):
    layout: ModelLayout
    population: SplitPopulation

    def __init__(self, run: Run, number: int, model: Model, first: Model) -> None:
        self.run, self.layout, self.population = run, run.layout, run.population
        self.number, self.lr, self.model, self.first = number, run.lr_in(number), model, first
        self.num_clients, self.frozen = len(run.batches.rows_by_client), run.frozen
        self.cohort, self.journal = np.arange(0), Journal()
        self.weights, self.spec = _no_weights, run.objective.task.spec
        self.num_failed = 0  # clients that download what the cohort does, and send nothing
        self.repeat = 0  # how often its clients have started in this round before
        # If each client starts from a model of its own: from their ids to these.
        self.starts_of: Callable[[np.ndarray], Tensor] | None = None
        self.train_on_server: Callable[[RoundView], Tensor] | None = None  # during a round
        self._passes = count()

    def view(self, **changes: Any) -> "RoundView":
        """Return this round for the hooks of clients, with other values of some fields."""
        view = RoundView.__new__(RoundView)
        vars(view).update(vars(self), **changes)
        return view

    def narrowed(self, held: Submodel) -> "RoundView":
        """Return this round as if `held` were the run's model."""
        run = replace(self.run, module=held.module, layout=held.layout, submodels=Submodels())
        model, first = held.of(self.model), held.of(self.first)
        return self.view(run=run, layout=held.layout, model=model, first=first, starts_of=None)

    @property
    def x(self) -> Tensor:
        whole, shared = self.model.parameters, self.layout.shared
        return whole if whole.shape[0] == shared else whole[:shared]

    @x.setter
    def x(self, _: Tensor) -> None:
        raise FedpipeError("`round.x` cannot be assigned. Call `round.step(round.x - new)`.")

    def weights_among(self, clients: np.ndarray, draws: np.ndarray | None = None) -> WeightsOf:
        """Return the function that gives some of `clients` their weights pᵢ.

        If clients were sampled with replacement, `draws` has each once for each draw.
        """
        sizes, by_samples = self.population.sizes, self.run.settings.weighting == "samples"

        def raw(some: np.ndarray) -> np.ndarray:
            if draws is not None:
                return np.maximum(draws.searchsorted(some, "right") - draws.searchsorted(some), 1)
            return sizes(some) if by_samples else np.ones(len(some))

        total = raw(clients).sum()
        return lambda some: raw(np.asarray(some)) / total

    def with_x(self, x: Tensor, what: str) -> Model:
        """Return the round's model with other shared parameters."""
        if shape_of(x) != (wanted := shape_of(self.x)):
            raise FedpipeError(f"{what} must be shaped like x, {wanted}, not {shape_of(x)}.")
        whole = self.model.parameters.clone()
        whole[: len(x)] = x.detach()
        return Model(whole, self.model.buffers)

    def module(self, x: Tensor | None = None) -> nn.Module:
        model = self.model if x is None else self.with_x(x, "the weights of `round.module`")
        if (stack := current_stack.get()) and stack.model:
            own = stack.model()  # under `ask`, it may be one of `submodels`
            model = self._with_personal(model, own) if len(own[0]) == len(model[0]) else model
        self.layout.load(module := clone(self.run.module), model)
        return module.eval()

    def vector(self, module: nn.Module) -> Tensor:
        return self.layout.read(module).parameters[: self.layout.shared]

    def new_x(self, purpose: str) -> Tensor:
        seed = derive_seed(self.run.settings.seed, f"model: {purpose}")
        with preserve_generators(self.x.device):
            if self.run.new_module:
                return self.vector(self.run.new_module(seed))
            seed_generators(self.x.device, seed)
            # A copy in full, as frozen parameters are reset too.
            for layer in (module := deepcopy(self.run.module)).modules():
                getattr(layer, "reset_parameters", lambda: None)()
        return self.vector(module)

    def server_batches(self, batch_size: int | None = None) -> Iterator[Batch]:
        batches, stack = self.run.batches, current_stack.get()
        if not len(batches.server_rows):
            raise FedpipeError("the server has no rows. Give the experiment `server_rows`.")
        # A stack's passes are counted apart, since other stacks may be on other ranks.
        keys = (
            (next(stack.passes), self.repeat, *stack.clients[:1]) if stack else [next(self._passes)]
        )
        return batches.server_batches(batch_size or batches.batch_size, self.number, *keys)

    def server_update(self) -> Tensor:
        if current_stack.get() or not self.train_on_server:
            _refuse("server_update")
        self.server_batches()  # which refuses a split without such rows
        return self.train_on_server(self)

    @contextmanager
    def all_threads(self) -> Iterator[None]:
        if current_stack.get():
            _refuse("all_threads")
        before = torch.get_num_threads()
        torch.set_num_threads(self.run.server_threads or before)
        try:
            yield
        finally:
            torch.set_num_threads(before)

    def rows_of(self, clients: np.ndarray) -> Iterator[Batch]:
        return self.run.guards.rows_of(clients)

    def loss(self, scores: Tensor, targets: Tensor) -> Tensor:
        return self.run.objective.batch_loss(scores, targets)

    def normal(self, purpose: str, size: int, clients: np.ndarray | None = None) -> Tensor:
        return noise.normal(self._noise_keys(purpose, clients), size, self.x)

    def uniform(self, purpose: str, size: int, clients: np.ndarray | None = None) -> Tensor:
        return noise.uniform(self._noise_keys(purpose, clients), size, self.x)

    def log(self, **values: Any) -> None:
        self.journal.log(values)

    def count_bytes(self, up: int | None = None, down: int = 0, clients: int | None = None) -> None:
        self.journal.count_bytes(up or 0, down, len(self.cohort) if clients is None else clients)
        self.journal.count_bytes(0, down, self.num_failed if clients is None else 0)
        self.journal.upload_counts += up is not None

    def train(self, *_: Any, **__: Any) -> Any:
        _refuse("train")

    def step(self, move: Tensor) -> None:
        _refuse("step")

    def drop(self, *_: Any, **__: Any) -> None:
        _refuse("drop")

    def ask(self, *_: Any, **__: Any) -> Any:
        _refuse("ask")

    def measure(self, *_: Any, **__: Any) -> Any:
        _refuse("measure")

    def _with_personal(self, model: Model, own: Model) -> Model:
        shared, columns = self.layout.shared, self.layout.personal_buffers
        parameters = torch.cat([model.parameters[:shared], own.parameters[shared:]])
        return Model(parameters, model.buffers.index_copy(0, columns, own.buffers[columns]))

    def _noise_keys(self, purpose: str, clients: np.ndarray | None) -> np.ndarray:
        base = derive_seed(self.run.settings.seed, f"noise: {purpose}", self.number, self.repeat)
        return np.array(base, np.uint64) if clients is None else keyed_bits(base, clients)


def _no_weights(clients: np.ndarray) -> NoReturn:
    raise FedpipeError("`round.weights` is only known during a round.")


def _refuse(call: str) -> NoReturn:
    raise FedpipeError(f"`round.{call}` belongs in `run_round`, `prepare` or `aggregate`.")
