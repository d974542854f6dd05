"""Rounds on torch's meta device, which stands for a GPU that computes nothing."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import fedpipe
from fedpipe.data.device import DeviceCache
from fedpipe.training.executor.client import setup, state
from fedpipe.training.executor.engines.select import EngineChoice
from fedpipe.training.runtime import factories
from fedpipe.training.settings.flags import Settings
from fedpipe.training.settings.resolve import resolve_settings, with_defaults
from tests.training.executor.engines.cuda_graphs.tape import tensors
from tests.training.support import server_for

META = torch.device("meta")
COPIES = torch.ops.aten._to_copy, torch.ops.aten.copy_
USERS = "benchmarks.gpu.user_code"
TINY = {"model_args": {"hidden": 3}}


class TwoDevices(TorchDispatchMode):
    """Refuses to mix devices, as CUDA does, and counts how often the host reads a result."""

    reads = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if op is torch.ops.aten._local_scalar_dense.default and args[0].is_meta:
            self.reads += 1
            return True
        if op.overloadpacket in COPIES and args[0].is_meta and kwargs.get("device", META) != META:
            self.reads += 1
            return torch.ones(args[0].shape, dtype=args[0].dtype)
        devices = {one.device for one in tensors((args, kwargs)) if one.ndim}
        assert len(devices) < 2 or op.overloadpacket in COPIES, f"{op} mixes devices"
        return op(*args, **kwargs)


@pytest.mark.parametrize(
    "kind, stacked, resident, flags",
    [
        ("color", True, True, {"model": "lenet", "algorithm": "fednova", "momentum": 0.5}),
        ("color", False, False, {"model": "lenet", "algorithm": "fedprox", "loss": "hinge"}),
        ("features", False, True, {"algorithm": "episode", "clip": 1, "server_opt": "yogi"}),
        ("features", True, False, {"algorithm": "minibatch", "clip": 1, "weight_decay": 0.1}),
        ("ids", True, False, {"algorithm": "episodepp", "init_corrections": True, **TINY}),
        ("features", False, True, {"algorithm": f"{USERS}:OwnLoop", "clip": 1, "momentum": 0.5}),
        ("features", True, True, {"attack": f"{USERS}:Stamp", "attackers": 3}),
        ("sentence", True, True, {"model": "birnn", "deterministic": True, **TINY}),
    ],
)
def test_a_round_stays_on_its_device_and_reads_back_only_at_its_end(
    tiny, monkeypatch, kind, stacked, resident, flags
):
    fed = fedpipe.load(tiny(kind))
    settings = Settings(**with_defaults(resolve_settings({"local_steps": 1, "rounds": 2, **flags})))
    choice = EngineChoice(stacked, "", stack_size=2 if stacked else 1)
    monkeypatch.setattr(setup, "choose_engine", lambda *_: choice)
    monkeypatch.setattr(DeviceCache, "fits", lambda *_: resident)
    monkeypatch.setattr(state, "memory_budget", lambda _: resident << 30)
    monkeypatch.setattr("torch.set_num_threads", lambda _: None)
    model = factories.build_model(fed.spec, settings.model, **settings.model_args or {}).to(META)
    server = server_for(fed, settings, model, [np.arange(2)] * 2)

    with TwoDevices() as watched:
        server.set_up()
        server.run_round(1)
        # Two reads: the round's loss, and whether the model is finite. Per-client state that is
        # kept on the host adds more.
        assert (watched.reads > 2) if settings.init_corrections else (watched.reads == 2)
        server.load_state_dict({name: tensor.cpu() for name, tensor in server.state_dict().items()})
        server.run_round(2)
        assert server.evaluate(2)["test_samples"] == 53
    assert server.model.parameters.is_meta
