"""Choosing the engine that all ranks use, and building this rank's trainers on it."""

from dataclasses import replace
from functools import partial

import torch
from torch import nn

from fedpipe.data.federation import Federation
from fedpipe.pretrained.names import is_pretrained
from fedpipe.training.executor.batches import ClientBatches
from fedpipe.training.executor.chain import Chain
from fedpipe.training.executor.client.local_steps import LocalTrainer
from fedpipe.training.executor.client.own_module import OwnModule
from fedpipe.training.executor.client.threads import ClientThreads
from fedpipe.training.executor.distributed.group import Ranks
from fedpipe.training.executor.engines.base import Wiring
from fedpipe.training.executor.engines.cuda_graphs.capture import CudaRecorder
from fedpipe.training.executor.engines.cuda_graphs.replay import StepGraphs
from fedpipe.training.executor.engines.select import EngineChoice, choose_engine, choose_for_rows
from fedpipe.training.executor.layout import ModelLayout
from fedpipe.training.executor.objective import Objective
from fedpipe.training.executor.submodels import Submodels
from fedpipe.training.models import MODELS
from fedpipe.training.models.freezing import changing_frozen
from fedpipe.training.settings.combinations import model_names


def build_threads(
    fed: Federation,
    model: nn.Module,
    objective: Objective,
    chain: Chain,
    layout: ModelLayout,
    submodels: Submodels,
    batches: ClientBatches,
    ranks: Ranks,
    cohort_size: int,
    cores: int,
) -> tuple[ClientThreads, EngineChoice]:
    """Return the trainers for cohorts of `cohort_size`. This divides torch's threads among them."""
    settings = chain.settings
    # Each rank must be able to compute the others' stacks, so all ranks adopt one choice.
    choose = partial(choose_engine, fed, model, objective, batches, settings, chain.has_own_loop)
    if chain.step_gradient:
        choose = partial(choose_for_rows, fed, model, objective, batches, settings)
    choices = ranks.run_on_all(choose)
    choice = min(choices, key=lambda choice: choice.stack_size)
    choice = replace(choice, stack_size=min(choice.stack_size, cohort_size))
    if submodels and choice.stacked:
        why = "the clients' models differ"
        choice = replace(choice, stacked=False, stack_size=1, why=why)
        if choice.captured and batches.gather.lengths_vary:
            choice = choice.without_graphs("the length of the text varies")
    # In another layout, each engine would have its own copy of such a weight.
    if any(tensor.ndim == 4 for tensor in changing_frozen(model).values()):
        choice = replace(choice, channels_last=False)

    # Threads share torch's generator, so a model that draws from it gets one thread.
    draws_globally = choice.random and not choice.draws_by_thread
    serial = next(model.parameters()).is_cuda or choice.stacked or draws_globally
    parallel = 1 if serial else min(cores, -(-cohort_size // ranks.world_size))
    torch.set_num_threads(1 if settings.deterministic else cores // parallel)

    names = model_names(vars(settings))
    is_users = any(name not in MODELS and not is_pretrained(name) for name in names)

    def trainer(module: nn.Module, layout: ModelLayout, trains: bool = True) -> LocalTrainer:
        layers = {name: layout.layer(name) for name in chain.feature_layers if trains}
        wiring = Wiring(layout.names, layers, changes_weights=is_users)
        build = partial(choice.build_engine, module, objective, settings.precision, wiring)
        graphs = StepGraphs(CudaRecorder()) if choice.captured and trains else None
        plain = partial(OwnModule, module, objective, settings.precision, layout)
        return LocalTrainer(build, plain, choice, chain, layout, batches, graphs)

    trainers = [trainer(model, layout, trains=not submodels) for _ in range(parallel)]
    for of_thread in trainers:
        of_thread.of_submodels = [trainer(one.module, one.layout) for one in submodels]
    return ClientThreads(trainers), choice
