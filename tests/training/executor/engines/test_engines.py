"""Both engines train alike, and a model that cannot be stacked falls back to the sequential one."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

import fedpipe
from fedpipe.training import build_model
from fedpipe.training.executor.engines.dense import is_dense
from fedpipe.training.executor.engines.select import prefers_stacking
from tests.training.support import assert_same_model, read_record, train

SMALL = {"hidden": 6}


@pytest.mark.parametrize(
    "kind, model, arguments",
    [
        ("images", "linear", None),
        ("features", "mlp", SMALL),
        ("color", "lenet", None),
        ("images", "cnn", None),
        ("sentence", "bow", None),
        ("ids", "bow", None),
        ("pairs", "birnn", SMALL),
        ("ids", "birnn", SMALL),
        ("sentence", "bilstm", SMALL),
    ],
)
def test_engines_agree(tiny, tmp_path, kind, model, arguments):
    flags = {"model": model, "model_args": arguments, "rounds": 1, "momentum": 0.5, "lr": 0.02}
    one = train(tiny(kind), engine="sequential", **flags)
    other = train(tiny(kind), tmp_path, engine="stacked", stack_size=3, **flags)
    assert read_record(tmp_path)["engine"]["name"] == "stacked"
    assert_same_model(one.model, other.model, 1e-4)
    assert one.metrics[0]["train_loss"] == pytest.approx(other.metrics[0]["train_loss"], rel=1e-4)


class Branching(nn.Linear):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)


class Centred(nn.Linear):
    def forward(self, x):
        return super().forward(x - x.mean(0))


class PaddedMean(nn.Linear):
    def forward(self, x):
        return super().forward(x[0].mean(0))


class Viewing(nn.Module):
    """Frozen and unused weights, an infinite buffer, and a `view` that channels-last refuses."""

    def __init__(self):
        super().__init__()
        self.convolution, self.out = nn.Conv2d(3, 2, 8, stride=8), nn.Linear(32, 3)
        self.convolution.bias.requires_grad_(False)
        self.unused = nn.Linear(2, 2)
        self.register_buffer("floor", torch.tensor(-torch.inf))

    def forward(self, x):
        return self.out(self.convolution(x).view(len(x), -1).maximum(self.floor))


def with_batch_norm():
    return nn.Sequential(nn.Linear(6, 4), nn.BatchNorm1d(4), nn.Linear(4, 3))


class FrozenNorm(nn.Sequential):
    def __init__(self):
        super().__init__(*with_batch_norm())

    def train(self, mode=True):
        super().train(mode)
        self[1].eval()
        return self


@pytest.mark.parametrize(
    "kind, make, engine, why",
    [
        ("features", lambda: Branching(6, 3), "stacked", "vmap cannot"),
        ("features", lambda: Centred(6, 3), "stacked", "padding"),
        ("sentence", lambda: PaddedMean(8, 3), "stacked", "padding"),
        ("features", with_batch_norm, "stacked", "running statistics"),
        ("features", lambda: FrozenNorm().train(), "sequential", "asked for"),
        ("color", Viewing, "auto", "convolutions"),
    ],
)
def test_models_that_do_not_stack_train_as_in_a_plain_loop(tiny, tmp_path, kind, make, engine, why):
    torch.manual_seed(0)
    fed, model = fedpipe.load(tiny(kind)), make()
    result = train(fed, tmp_path, model=model, engine=engine, rounds=1, momentum=0.9)
    assert why in read_record(tmp_path)["engine"]["why"]

    loader, mean = fed.train_loader(16), dict.fromkeys(model.state_dict(), 0)
    for client in range(4):
        local = copy.deepcopy(model)
        optimizer = torch.optim.SGD(local.parameters(), 0.05, momentum=0.9)
        loader.set_clients([client], round=1)
        for _ in range(len(loader)):
            x, y = loader.next()
            optimizer.zero_grad()
            cross_entropy(local(x), y).backward()
            optimizer.step()
        for name, value in local.state_dict().items():
            mean[name] += value.double() * len(fed.client(client)) / 100
    for name, value in result.model.state_dict().items():
        wanted = mean[name] if value.is_floating_point() else mean[name].round()
        torch.testing.assert_close(value, wanted.to(value.dtype))


def test_batch_norm_takes_an_epoch_that_ends_in_one_row(tiny):
    result = train(tiny("features"), model=with_batch_norm(), batch_size=3, rounds=4)
    assert result.metrics[-1]["test_accuracy"] > 0.6


def test_dropout_follows_the_seed_and_leaves_the_global_generator(tiny):
    def trained(seed):
        model = nn.Sequential(nn.Dropout(0.5), copy.deepcopy(layer))
        # One batch holds all of a client's rows, so only dropout can tell seeds apart.
        return train(tiny("features"), model=model, batch_size=64, seed=seed).model[1].weight

    layer = nn.Linear(6, 3)
    state, first = torch.get_rng_state(), trained(0)
    assert torch.equal(state, torch.get_rng_state())
    torch.rand(5)
    assert torch.equal(first, trained(0))
    assert not torch.allclose(first, trained(1), atol=1e-4)


@pytest.mark.parametrize("engine", ["sequential", "stacked"])
@pytest.mark.parametrize("kind, model", [("features", "mlp"), ("sentence", "birnn")])
def test_bf16_is_close_to_fp32_and_not_equal(tiny, engine, kind, model):
    flags = {"engine": engine, "model": model, "model_args": SMALL, "rounds": 1}
    exact, bf16 = (train(tiny(kind), precision=one, **flags) for one in ("fp32", "bf16"))
    assert_same_model(exact.model, bf16.model, 1e-2)
    assert exact.metrics[0]["train_loss"] != bf16.metrics[0]["train_loss"]


def test_auto_stacks_on_a_gpu_all_but_large_convolutional_models():
    assert prefers_stacking("auto", True, True, 62_006)[0]
    assert prefers_stacking("auto", True, False, 18_000_000)[0]
    assert not prefers_stacking("auto", True, True, 11_181_642)[0]


@pytest.mark.parametrize("kind", ["features", "images"])
def test_a_series_of_linear_layers_gets_vmaps_bits_without_it(tiny, kind):
    def hooked(spec):
        model = build_model(spec, "mlp", hidden=[5])
        model[-1].register_forward_hook(lambda *_: calls.append(1))
        return model

    calls, flags = [], {"engine": "stacked", "local_steps": 2}
    dense = train(tiny(kind), model="mlp", model_args={"hidden": [5]}, **flags)
    assert_same_model(dense.model, train(tiny(kind), model=hooked, **flags).model, 0)
    assert is_dense(dense.model) and len(calls) > 4
