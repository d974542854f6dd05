"""A user's module trains as in a plain torch loop, under either engine, on every client."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations

import fedpipe
from fedpipe.errors import FedpipeError
from tests.tiny import tiny_split
from tests.training.methods.plain import assert_close, batches, step_with
from tests.training.support import read_record, train

WIDTH, TOKENS = 4, 8


class Zoo(nn.Module):
    """Turns a row's six features into six tokens, and passes their vectors through `layer`."""

    def __init__(self, layer=None, embedding=None, head=None):
        super().__init__()
        self.embedding = embedding or nn.Embedding(TOKENS, WIDTH)
        self.layer, self.head = layer or nn.Identity(), head or nn.Linear(WIDTH, 3)

    def forward(self, x):
        out = self.layer(self.embedding((2 * x).abs().long() % TOKENS))
        out = out[0] if isinstance(out, tuple) else out
        return self.head(out.tanh().mean(1))


class Flat(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return self.layer(x.transpose(1, 2)).transpose(1, 2)


class Lookup(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.randn(TOKENS, WIDTH))

    def forward(self, ids):
        return F.embedding(ids, self.table, -TOKENS + 1)


class Bag(nn.EmbeddingBag):
    def forward(self, ids):
        return super().forward(ids)[:, None]


class Constrained(nn.Linear):
    """A max-norm constraint, as EEGNet's is usually written."""

    def forward(self, x):
        self.weight.data = self.weight.data.renorm(2, 0, 0.4)
        return super().forward(x)


class Clamped(nn.Linear):
    def forward(self, x):
        with torch.no_grad():
            self.weight.clamp_(-0.2, 0.2)
        return super().forward(x)


class Tracking(nn.Module):
    def __init__(self, in_place):
        super().__init__()
        self.in_place = in_place
        self.register_buffer("level", torch.zeros(WIDTH))

    def forward(self, x):
        if self.training and self.in_place:
            self.level.lerp_(x.detach().mean((0, 1)), 0.3)
        elif self.training:
            self.level = self.level.lerp(x.detach().mean((0, 1)), 0.3)
        return x - self.level


class KeepsFrozen(nn.Sequential):
    def train(self, mode=True):
        return super().train(False)


class Attention(nn.MultiheadAttention):
    def forward(self, x):
        return super().forward(x, x, x)


def frozen(layer):
    return layer.requires_grad_(False)


def trained_norm():
    norm = nn.BatchNorm1d(WIDTH)
    norm.running_mean.fill_(0.3), norm.running_var.fill_(2)
    return Flat(norm)


def tied():
    model = Zoo(head=nn.Linear(WIDTH, TOKENS), embedding=nn.Embedding(TOKENS, WIDTH, 0))
    model.head.weight = model.embedding.weight
    return model


def embedding(**options):
    return Zoo(embedding=nn.Embedding(TOKENS, WIDTH, **options))


def linear():
    return nn.Linear(WIDTH, WIDTH)


# Each model, and whether it can be stacked.
ZOO = {
    "embedding": (embedding, True),
    "padding_idx": (lambda: embedding(padding_idx=0), True),
    "functional padding_idx": (lambda: Zoo(embedding=Lookup()), True),
    "max_norm": (lambda: embedding(max_norm=1), False),
    "a max_norm not yet reached": (lambda: embedding(max_norm=9), False),
    "scale_grad_by_freq": (lambda: embedding(scale_grad_by_freq=True), False),
    "bag": (lambda: Zoo(embedding=Bag(TOKENS, WIDTH, padding_idx=1, max_norm=1.5)), False),
    "frozen embedding": (lambda: Zoo(embedding=frozen(nn.Embedding(TOKENS, WIDTH, 0))), True),
    "tied weights": (tied, True),
    "a layer used twice": (lambda: Zoo(nn.Sequential(*[linear()] * 2)), True),
    "batch norm": (lambda: Zoo(trained_norm()), False),
    "batch norm in eval": (lambda: Zoo(trained_norm().eval()), True),
    "frozen batch norm in eval": (lambda: Zoo(frozen(trained_norm()).eval()), True),
    "batch norm that train() skips": (lambda: Zoo(KeepsFrozen(trained_norm())), True),
    "batch norm without statistics": (
        lambda: Zoo(Flat(nn.BatchNorm1d(WIDTH, track_running_stats=False))),
        False,
    ),
    "instance norm": (lambda: Zoo(Flat(nn.InstanceNorm1d(WIDTH, affine=True))), True),
    "instance norm with statistics": (
        lambda: Zoo(Flat(nn.InstanceNorm1d(WIDTH, track_running_stats=True))),
        False,
    ),
    "group norm": (lambda: Zoo(Flat(nn.GroupNorm(2, WIDTH))), True),
    "layer and RMS norm": (
        lambda: Zoo(nn.Sequential(nn.LayerNorm(WIDTH), nn.RMSNorm(WIDTH))),
        True,
    ),
    "dropout in eval": (lambda: Zoo(nn.Dropout(0.5).eval()), True),
    "weight norm": (lambda: Zoo(parametrizations.weight_norm(linear())), None),
    "spectral norm": (lambda: Zoo(parametrizations.spectral_norm(linear())), None),
    "orthogonal": (lambda: Zoo(parametrizations.orthogonal(linear())), None),
    "weights replaced in forward": (lambda: Zoo(Constrained(WIDTH, WIDTH)), False),
    "weights clamped in forward": (lambda: Zoo(Clamped(WIDTH, WIDTH)), False),
    "a buffer changed in place": (lambda: Zoo(Tracking(in_place=True)), False),
    "a buffer replaced": (lambda: Zoo(Tracking(in_place=False)), False),
    "lstm": (lambda: Zoo(nn.LSTM(WIDTH, WIDTH, 2, batch_first=True)), None),
    "gru": (lambda: Zoo(nn.GRU(WIDTH, WIDTH // 2, batch_first=True, bidirectional=True)), None),
    "attention": (lambda: Zoo(Attention(WIDTH, 2, batch_first=True)), True),
    "transformer": (
        lambda: Zoo(nn.TransformerEncoderLayer(WIDTH, 2, 8, 0, batch_first=True)),
        None,
    ),
    "convolution and PReLU": (
        lambda: Zoo(Flat(nn.Sequential(nn.Conv1d(WIDTH, WIDTH, 3), nn.PReLU(WIDTH)))),
        True,
    ),
}


@pytest.fixture(scope="module")
def fed(tmp_path_factory):
    return fedpipe.load(tiny_split(tmp_path_factory.mktemp("zoo"), "features", (40, 25, 3, 32)))


def build(factory):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return factory().double()


def plain_fedavg(fed, model):
    server, sizes = copy.deepcopy(model), fed.split.train.sizes
    for layer in server.modules():
        if isinstance(layer, KeepsFrozen):
            layer.train()
    for number in (1, 2):
        states = []
        for client in range(fed.num_clients):
            local = copy.deepcopy(server)
            optimizer = torch.optim.SGD(local.parameters(), 0.3, momentum=0.5, weight_decay=0.01)
            for x, y in batches(fed, client, number):
                step_with(optimizer, F.cross_entropy(local(x), y))
            states.append(local.state_dict())
        shares = list(zip(sizes / sizes.sum(), states, strict=True))
        server.load_state_dict({key: sum(p * s[key] for p, s in shares) for key in states[0]})
    return server


@pytest.mark.parametrize("engine", ["sequential", "stacked"])
@pytest.mark.parametrize("name", ZOO)
def test_a_module_trains_as_in_a_plain_loop(fed, tmp_path, name, engine):
    factory, stacks = ZOO[name]
    model = build(factory)
    flags = {"lr": 0.3, "momentum": 0.5, "weight_decay": 0.01, "engine": engine}
    assert_close(train(fed, tmp_path, model=model, **flags).model, plain_fedavg(fed, model), 1e-9)
    if engine == "stacked" and stacks is not None:
        assert read_record(tmp_path)["engine"]["stacked"] == stacks


@pytest.mark.parametrize("engine", ["sequential", "stacked"])
def test_a_hook_on_a_gradient_holds(fed, engine):
    model, mask = build(Zoo), torch.arange(WIDTH) % 2
    model.head.weight.register_hook(lambda g: g * mask)
    moved = train(fed, model=model, engine=engine).model.head.weight != model.head.weight
    assert torch.equal(moved, mask.bool().expand(3, -1))


def test_a_module_that_is_all_in_eval_mode_trains_in_train_mode(fed):
    model = build(lambda: Zoo(trained_norm()))
    assert_close(
        train(fed, model=copy.deepcopy(model).eval()).model, train(fed, model=model).model, 0
    )


def test_batch_norm_without_statistics_on_one_row_gets_a_message(fed):
    model = nn.Sequential(nn.BatchNorm1d(6, track_running_stats=False), nn.Linear(6, 3))
    with pytest.raises(FedpipeError, match=r"batch norm '0' .* one row"):
        train(fed, model=model, batch_size=12)


def test_other_frozen_weights_are_refused(fed, tmp_path, monkeypatch):
    def factory(spec):
        model = Zoo(embedding=frozen(nn.Embedding(TOKENS, WIDTH)))
        nn.init.constant_(model.embedding.weight, torch.pi)
        return model

    train(fed, tmp_path, model=factory)
    assert len(train(fed, tmp_path, model=factory, rounds=3).metrics) == 3
    monkeypatch.setattr(torch, "pi", 3)  # as if a file of pretrained weights were replaced
    for rounds in (3, 4):
        with pytest.raises(FedpipeError, match="frozen weights have changed"):
            train(fed, tmp_path, model=factory, rounds=rounds)
