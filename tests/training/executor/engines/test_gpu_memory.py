"""How a GPU's memory is divided, with the CPU's tensors and the meta device standing in."""

import weakref

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import fedpipe
from fedpipe.data import device as data_device
from fedpipe.training import Aggregator
from fedpipe.training.executor.batches import ClientBatches
from fedpipe.training.executor.client import setup, state
from fedpipe.training.executor.engines.base import Wiring
from fedpipe.training.executor.engines.select import EngineChoice, choose_engine
from fedpipe.training.executor.engines.sequential import SequentialEngine
from fedpipe.training.models.parameters import read_parameters
from fedpipe.training.runtime import factories
from fedpipe.training.settings.flags import Settings
from fedpipe.training.settings.resolve import resolve_settings, with_defaults
from tests.training.executor.engines.cuda_graphs.tape import tensors
from tests.training.support import objective_for, server_for, train

CPU, META = torch.device("cpu"), torch.device("meta")


class Peak(TorchDispatchMode):
    """The most bytes that operations' new tensors hold at one time."""

    def __init__(self):
        super().__init__()
        self.bytes, self._live = 0, {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **kwargs or {})
        inputs = {one.untyped_storage().data_ptr() for one in tensors((args, kwargs))}
        for storage in (one.untyped_storage() for one in tensors(result)):
            if (place := storage.data_ptr()) not in inputs and place not in self._live:
                self._live[place] = storage.nbytes()
                weakref.finalize(storage, self._live.pop, place, None)
        self.bytes = max(self.bytes, sum(self._live.values()))
        return result


def build_run(fed, device, **flags):
    settings = Settings(**resolve_settings(flags))
    model = factories.build_model(fed.spec, settings.model).to(device)
    return settings, model, objective_for(fed, device, settings.loss)


@pytest.mark.parametrize(
    "kind, name, precision",
    [("pairs", "bilstm", "bf16"), ("pairs", "bilstm", "fp32"), ("color", "resnet20", "fp32")],
)
def test_client_bytes_cover_a_captured_step_and_an_eager_one(tiny, kind, name, precision):
    fed = fedpipe.load(tiny(kind))
    settings, model, objective = build_run(fed, CPU, model=name, precision=precision, batch_size=8)
    batches = ClientBatches(fed, settings, CPU)
    choice = choose_engine(fed, model, objective, batches, settings, as_on_gpu=True)
    engine = choice.build_engine(model, objective, precision)
    y = read_parameters(model).repeat(2, 1)
    plan = batches.plan(np.array([0, 3]), 1, "batches", pooled=False)
    shape = next(batches.step_shapes(plan, bucketed=True))
    with Peak() as peak:
        batch = batches.gather(plan.rows[0], None, shape.lengths)
        engine.gradient(y, *batch, torch.from_numpy(plan.rows[0] >= 0))
    steps = 2 * peak.bytes / len(y)
    assert steps < choice.client_bytes < 10 * steps


@pytest.mark.parametrize("stack_share, place", [(0.1, "meta"), (0.5, "cpu")])
def test_per_client_state_takes_only_the_memory_that_the_stack_leaves(
    tiny, monkeypatch, stack_share, place
):
    fed = fedpipe.load(tiny("features"))
    settings, model, _ = build_run(fed, META, model="mlp", algorithm="scaffold")
    # The vectors may come to 40% of what is free.
    free = int(3 * fed.num_clients * read_parameters(model).nbytes / 0.4)
    choice = EngineChoice(True, "", stack_size=2, client_bytes=int(stack_share * free / 2))
    monkeypatch.setattr(setup, "choose_engine", lambda *_: choice)
    monkeypatch.setattr(state, "memory_budget", lambda _: free // 2)
    monkeypatch.setattr("torch.set_num_threads", lambda _: None)
    server = server_for(fed, settings, model)
    server.trainer.chain.algorithm.memory.write([0], torch.zeros(server.model.parameters.shape))
    assert server.state_dict()["memory/values"].device.type == place


def test_memory_that_an_earlier_run_left_in_torchs_cache_counts_as_free(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (20, 100))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 70)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 10)
    assert data_device.memory_budget(torch.device("cuda", 0)) == 40


def test_gathered_updates_have_their_room_before_stacks_are_sized(tiny, monkeypatch):
    def free_memory_is_read(*_):
        held.append(peak.bytes)
        return EngineChoice(False, "")

    fed, held = fedpipe.load(tiny("features")), []
    monkeypatch.setattr(setup, "choose_engine", free_memory_is_read)
    monkeypatch.setattr(state, "memory_budget", lambda _: 0)
    monkeypatch.setattr("torch.set_num_threads", lambda _: None)
    model = torch.nn.Linear(*fed.spec.shape, 3, device=META)
    for rule in ("mean", "median"):
        settings = Settings(**with_defaults(resolve_settings({"aggregator": rule})))
        with (peak := Largest()):
            server_for(fed, settings, model)
    assert held[0] < fed.num_clients * read_parameters(model).nbytes <= held[1]


class Largest(TorchDispatchMode):
    """The bytes of the largest tensor on the device so far."""

    bytes = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **kwargs or {})
        self.bytes = max([self.bytes, *(one.nbytes for one in tensors(result) if one.is_meta)])
        return result


def test_the_advice_for_a_full_gpu_names_what_shrinks_the_gathered_updates(tiny):
    class Full(Aggregator):
        def combine(self, round, deltas, p, f):
            raise torch.OutOfMemoryError

    with pytest.raises(fedpipe.FedpipeError, match="--clients-per-round"):
        train(tiny("features"), aggregator=Full)


def test_a_plain_step_keeps_no_graph_alive_through_hooked_features(tiny):
    fed = fedpipe.load(tiny("features"))
    model, wiring = factories.build_model(fed.spec, "mlp"), Wiring(feature_layers={"head": "5"})
    objective = objective_for(fed, CPU)
    engine, seen = SequentialEngine(model, objective, "fp32", wiring=wiring), []
    engine.model[5].register_forward_pre_hook(lambda _, x: seen.append(weakref.ref(x[0])))
    engine.gradient(read_parameters(model)[None], *fed.gatherer("train")(np.arange(4)), None)
    assert [features() for features in seen] == [None]
