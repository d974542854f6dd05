"""The GPU's path. All but the last test run it on the CPU, with a tape in place of graphs."""

from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from benchmarks.gpu import inputs
from fedpipe.data.device import DeviceCache
from fedpipe.training import Algorithm, Direction
from fedpipe.training.executor.client import setup
from fedpipe.training.executor.engines import select
from tests.training.executor.engines.cuda_graphs.tape import TapeRecorder
from tests.training.support import Scaled, assert_same_model, batch_norm_model, read_record, train

TINY = {"model_args": {"hidden": 5}}
SCHEDULE = {"rounds": 4, "batch_size": 8, "milestones": [2], "decay": 0.5, "clients_per_round": 3}
CASES = [
    ("color", {"model": "lenet", "momentum": 0.5, "weight_decay": 0.01, "lr": 0.01}),
    ("features", {"algorithm": "fedprox", "prox_mu": 1, "loss": "hinge", **TINY}),
    ("features", {"algorithm": "episodepp", "clip": 0.02, "stack_size": 2, **TINY}),
    ("features", {"algorithm": "episode", "clip": 0.02, **TINY}),
    ("features", {"algorithm": "fedrep", "local_opt": "adamw", "weight_decay": 0.1, **TINY}),
    ("features", {"algorithm": "ditto", "attack": "label_flip", "attackers": 2, **TINY}),
    ("ids", {"algorithm": "moon", **TINY}),
    ("features", {"algorithm": "minibatch", **TINY}),
    ("ids", {"algorithm": "scaffold", "init_corrections": True, **TINY}),
    ("pairs", {"model": "birnn", "local_steps": 2, **TINY}),
    ("sentence", {"model": "bilstm", "local_steps": 2, **TINY}),
    ("color", {"model": batch_norm_model, "lr": 0.01}),
]


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    def switch(resident=True):
        monkeypatch.setattr(DeviceCache, "fits", lambda *_: resident)
        monkeypatch.setattr(setup, "choose_engine", partial(select.choose_engine, as_on_gpu=True))
        monkeypatch.setattr(setup, "CudaRecorder", TapeRecorder)
        monkeypatch.setattr(TapeRecorder, "replays", 0)

    return switch


@pytest.mark.parametrize("resident", [True, False], ids=["resident", "streamed"])
@pytest.mark.parametrize("kind, flags", CASES)
def test_replayed_steps_equal_eager_ones(tiny, as_on_a_gpu, kind, flags, resident):
    flags = SCHEDULE | flags | {"engine": "stacked", "eval_every": 2}
    eager = train(tiny(kind), **flags)
    as_on_a_gpu(resident)
    replayed = train(tiny(kind), **flags)
    assert TapeRecorder.replays >= 5
    assert_same_model(eager.model, replayed.model, 1e-4)
    losses = [[line["train_loss"] for line in one.metrics] for one in (eager, replayed)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


def test_an_algorithm_that_branches_on_a_tensor_is_not_recorded(tiny, tmp_path, as_on_a_gpu):
    class Branching(Algorithm):
        def direction(self, d, y, given):
            return Direction(d if d.sum() > 0 else d / 2)

    as_on_a_gpu()
    train(tiny("features"), tmp_path, algorithm=Branching, engine="stacked", batch_size=4)
    engine = read_record(tmp_path)["engine"]
    assert TapeRecorder.replays == 0 and not engine["captured"]
    assert engine["why"].startswith("it was asked for; no CUDA graph from round 1, as aten.")


def test_a_step_hook_that_branches_on_a_tensor_is_not_recorded(tiny, tmp_path, as_on_a_gpu):
    class Branching(Algorithm):
        def on_loss(self, step, losses):
            return losses if losses.sum() > 2 else 2 * losses

    flags = SCHEDULE | {"algorithm": Branching, "engine": "stacked", "stack_size": 1}
    eager = train(tiny("features"), **flags)
    as_on_a_gpu()
    assert_same_model(train(tiny("features"), tmp_path, **flags).model, eager.model, 1e-4)
    assert "`on_loss` of Branching" in read_record(tmp_path)["engine"]["why"]


def test_a_correct_capture_is_kept_and_described(tiny, tmp_path, as_on_a_gpu, caplog):
    as_on_a_gpu()
    train(tiny("features"), tmp_path, batch_size=4)
    assert TapeRecorder.replays >= 5 and not caplog.records
    assert read_record(tmp_path)["engine"] == {
        "name": "stacked",
        "stacked": True,
        "why": "one client alone would leave the GPU idle; steps replay as CUDA graphs",
        "stack_size": 4,
        "random": False,
        "channels_last": False,
        "captured": True,
    }


def refusing(record, work):
    """Fail to capture as torch does: with changed weights and generator, and a hidden cause."""
    work()
    try:
        raise RuntimeError("operation not permitted when stream is capturing\nSearch for ...")
    finally:
        raise RuntimeError("operation failed due to a previous error during capture")


def out_of_memory(record, work):
    raise torch.OutOfMemoryError("CUDA out of memory")


def empty(record, work):
    return lambda: None


def twice(record, work):
    replay = record(work)
    return lambda: (replay(), replay())


def drawing_more(record, work):
    replay = record(work)
    return lambda: (replay(), torch.rand(1))


@pytest.mark.parametrize("good_graphs", [0, 1], ids=["first graph", "second graph"])
@pytest.mark.parametrize("kind, model", [("features", "mlp"), ("color", batch_norm_model)])
@pytest.mark.parametrize(
    "fault, reason",
    [
        (refusing, "could not be captured (operation not permitted when stream is capturing)"),
        (out_of_memory, "could not be captured (CUDA out of memory)"),
        (empty, "a replayed step"),
        (twice, "a replayed step"),
        (drawing_more, "drew other random numbers"),
    ],
)
def test_a_faulty_graph_changes_no_bit(
    tiny, tmp_path, as_on_a_gpu, monkeypatch, caplog, fault, reason, kind, model, good_graphs
):
    flags = SCHEDULE | {"model": model, "algorithm": "scaffold", "momentum": 0.5, "lr": 0.01}
    flags["algorithm_args"] = {"corrections": "weighted"}
    as_on_a_gpu()
    uninterrupted = train(tiny(kind), **flags)
    assert TapeRecorder.replays >= 5 and not caplog.records

    tape, recorded = TapeRecorder().record, []

    def faulty(self, work):
        recorded.append(work)
        return tape(work) if len(recorded) <= good_graphs else fault(tape, work)

    monkeypatch.setattr(TapeRecorder, "record", faulty)
    assert_same_model(train(tiny(kind), tmp_path, **flags).model, uninterrupted.model, 0)
    engine, [warning] = read_record(tmp_path)["engine"], caplog.records
    assert len(recorded) == good_graphs + 1 and not engine["captured"]
    assert reason in engine["why"] and "replay as" not in engine["why"]
    assert reason in warning.message and warning.name.startswith("fedpipe.")


def test_a_model_with_state_in_python_trains_as_if_never_recorded(tiny, tmp_path, as_on_a_gpu):
    class Fading(nn.Linear):
        calls = 0

        def forward(self, x):
            self.calls += self.training
            return super().forward(nn.functional.dropout(x, 0.1, self.training)) / (1 + self.calls)

    model = Fading(6, 3)
    plain = train(tiny("features"), model=model, engine="sequential")
    as_on_a_gpu()
    assert_same_model(train(tiny("features"), tmp_path, model=model).model, plain.model)
    assert "gave another result" in read_record(tmp_path)["engine"]["why"]


def test_a_language_model_is_captured(tmp_path, as_on_a_gpu):
    fed = inputs.federation(tmp_path, "stream")
    flags = {"model_args": {"hidden": 5, "embed_dim": 4}, "bptt": 7, "batch_size": 4, "lr": 0.5}
    eager = train(fed, **flags)
    as_on_a_gpu()
    assert_same_model(train(fed, tmp_path, **flags).model, eager.model)
    engine = read_record(tmp_path)["engine"]
    assert engine["captured"] and TapeRecorder.replays >= 5
    assert engine["why"].startswith("vmap cannot run the model")


def test_a_model_that_draws_on_the_host_is_not_recorded(tiny, tmp_path, as_on_a_gpu):
    as_on_a_gpu(resident=True)
    train(tiny("features"), tmp_path, model=Scaled(np.random.rand))
    assert TapeRecorder.replays == 0 and "on the host" in read_record(tmp_path)["engine"]["why"]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("kind, flags", CASES)
def test_graphs_on_a_gpu_equal_eager_steps(tiny, tmp_path, kind, flags):
    flags = SCHEDULE | flags | {"device": "cuda"}
    replayed = train(tiny(kind), tmp_path, **flags)
    assert read_record(tmp_path)["engine"]["captured"]
    eager = train(tiny(kind), **flags | {"engine": "sequential", "stack_size": None})
    assert_same_model(eager.model, replayed.model, 1e-3)
