"""The algorithms with a round of their own, against plain float64 loops."""

import copy
from itertools import cycle, islice

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import fedpipe
from fedpipe.errors import FedpipeError
from fedpipe.pipeline.config.check import check_config
from fedpipe.training import Algorithm, Part, build_model, load_personal_model
from fedpipe.training.methods.narrowing import narrowed
from fedpipe.training.runtime.conformance import check_all
from fedpipe.training.settings.resolve import resolve_settings
from tests.tasks import task_split
from tests.training.methods.algorithms.small_models import adapted, deep, named, normed, thin
from tests.training.methods.plain import Net, assert_close, batches, step_with
from tests.training.methods.test_own_round import FIRST, averaged, module, trained
from tests.training.support import train

SIZES = np.array([40, 25, 2, 32, 18, 9, 21])
P = torch.tensor(SIZES / SIZES.sum())
BYTES = 4 * len(FIRST)


def first_model(fed, **flags):
    idle = type("Idle", (Algorithm,), {"run_round": lambda *_: None})
    return train(fed, algorithm=idle, rounds=1, **flags).model


def rows(fed, client):
    return fed.gatherer("train")(fed.split.train[client])


def loss_at(fed, x, client):
    data, y = rows(fed, client)
    return F.cross_entropy(module(x)(data), y).item()


def fit(model, fed, client, number, extra=lambda x, y: 0, **options):
    optimizer = torch.optim.SGD(model.train().parameters(), 0.05, **options)
    for x, y in batches(fed, client, number):
        step_with(optimizer, F.cross_entropy(model(x), y) + extra(x, y))
    return model.eval()


def assert_scored_with(result, fed, predict):
    for row in result.clients:
        [(x, y)] = fed.eval_loader("test", client=row["client"])
        right = predict(row["client"], x).argmax(1) == y
        assert row["personal_accuracy"] == right.double().mean().item()


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    return fedpipe.load(task_split(folder, "classification", outputs=3, server_rows=24))


def test_heterofl_averages_each_entry_over_its_holders(fed):
    whole, widths = deep(), {1: (7, 8), 0.5: (4, 4), 0.25: (2, 2)}
    flags = {"algorithm_args": {"widths": [1, 0.5, 0.25]}, "momentum": 0.5, "weight_decay": 0.1}
    cohorts = [[0, 1, 2, 4], [1, 2, 5]]  # in the second, nobody holds the outer entries
    result = train(fed, model=whole, algorithm="heterofl", cohorts=cohorts, **flags)
    for number, cohort in enumerate(cohorts, 1):
        weights = [p.detach() for p in whole.parameters()]
        sums, held, sent = [0 * w for w in weights], [0 * w for w in weights], 0
        for client in cohort:
            share, (a, b) = list(widths.items())[client % 3]
            corners = [np.s_[:a], np.s_[:a], np.s_[:a], np.s_[:a], np.s_[:b, :a], np.s_[:b]]
            corners += [np.s_[:, :b], np.s_[:]]
            own = [w[c].clone().requires_grad_() for w, c in zip(weights, corners, strict=True)]
            optimizer = torch.optim.SGD(own, 0.05, momentum=0.5, weight_decay=0.1)
            for x, y in batches(fed, client, number):
                z = F.layer_norm(F.linear(x.double(), *own[:2]) / share, [a], *own[2:4]).tanh()
                z = (F.linear(z, *own[4:6]) / share).tanh()
                step_with(optimizer, F.cross_entropy(F.linear(z, *own[6:]), y))
            for total, count, corner, tensor in zip(sums, held, corners, own, strict=True):
                total[corner] += SIZES[client] * tensor.detach()
                count[corner] += SIZES[client]
                sent += 4 * tensor.numel()
        for weight, total, count in zip(weights, sums, held, strict=True):
            weight.copy_(torch.where(count > 0, total / count, weight))
    assert_close(result.model, whole)
    assert result.metrics[-1]["bytes_up"] == result.metrics[-1]["bytes_down"] == sent


@pytest.mark.parametrize(
    "name, shapes",
    [("lenet", {"3.weight": (8, 3, 5, 5), "7.weight": (60, 128)}), ("cnn4", {"1.bias": (32,)})],
)
def test_heterofl_slices_convolutions(name, shapes):
    data = torch.randn(4, 1, 28, 28)
    narrow = narrowed(build_model(fedpipe.DataSpec("images", (1, 28, 28), 10), name), 0.5, data)
    assert {key: narrow.get_parameter(key).shape for key in shapes} == shapes
    assert narrow(data).shape == (4, 10)


class Joined(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.out = nn.Linear(6, 4), nn.Linear(6, 4), nn.Linear(8, 3)

    def forward(self, x):
        return self.out(torch.cat([self.a(x), self.b(x)], 1))


@pytest.mark.parametrize(
    "model, words",
    [
        ("linear", "no hidden layer"),
        (Joined(), "leading units"),
        (nn.Sequential(nn.Linear(6, 4), nn.PReLU(4), nn.Linear(4, 3)), "'1', a PReLU"),
        (nn.Sequential(nn.Linear(6, 6), nn.GroupNorm(2, 6), nn.Linear(6, 3)), "assumes a width"),
        (normed, "running statistics such as '1.running_mean'"),
    ],
)
def test_heterofl_refuses_what_it_cannot_slice(fed, model, words):
    with pytest.raises(FedpipeError, match=f"heterofl cannot .*{words}"):
        train(fed, algorithm="heterofl", model=model)


def test_local_trains_and_saves_each_clients_own_architecture(fed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = {"client_models": named(thin, normed)}
    first = first_model(fed, **flags)
    own = [copy.deepcopy(first[client % 2]) for client in range(7)]
    result = train(fed, True, algorithm="local", weight_decay=0.1, **flags)
    for client, model in enumerate(own):
        for number in (1, 2):
            fit(model, fed, client, number, weight_decay=0.1)
        assert_close(result.personal_model(client), model)
    assert_scored_with(result, fed, lambda client, x: own[client](x))
    fresh = build_model(fed.spec, flags["client_models"])
    assert_close(load_personal_model(result.out, fresh, 3), own[3])


class Looping(Algorithm):
    def train_client(self, round, client):
        optimizer = client.optimizer()
        for x, y in client.batches():
            pull = (parameters_to_vector(client.model.parameters())[: len(round.x)] - round.x) ** 2
            step_with(optimizer, client.loss(client.model(x), y) + pull.sum())


class Stepping(Algorithm):
    def inputs(self, round, clients):
        return {"x": round.x}

    def on_loss(self, step, losses):
        return losses + (step.y[:, : len(step.given["x"])] - step.given["x"]).square().sum(1)


@pytest.mark.parametrize("algorithm", [Looping, Stepping])
def test_a_users_method_averages_within_each_architecture(fed, algorithm):
    flags = {"client_models": named(thin, normed), "personal": "head"}
    result, sent = train(fed, algorithm=algorithm, rounds=1, **flags), 0
    for kind, start in enumerate(first_model(fed, **flags)):
        body, sizes, models = parameters_to_vector(start[:-1].parameters()), SIZES[kind::2], []
        for client in range(kind, 7, 2):
            models.append(model := copy.deepcopy(start))

            def pull(x, y, model=model, body=body.detach()):  # noqa: B008
                return (parameters_to_vector(model[:-1].parameters()) - body).square().sum()

            assert_close(result.personal_model(client)[-1], fit(model, fed, client, 1, pull)[-1])
        for key, found in result.model[kind][:-1].state_dict().items():
            mean = sum(n * m.state_dict()[key] for n, m in zip(sizes, models, strict=True))
            if found.is_floating_point():
                torch.testing.assert_close(found, mean / sizes.sum(), rtol=0, atol=1e-10)
        sent += 4 * len(body) * len(sizes)
    assert result.metrics[0]["bytes_up"] == sent


@pytest.mark.parametrize(
    "flags", [{"model": deep, "engine": "stacked"}, {"client_models": named(thin, deep)}]
)
def test_fedproto(fed, flags):
    first, cohorts = first_model(fed, **flags), [[2], [0, 2, 3], [2, 5], [2]]
    kinds = list(first) if "client_models" in flags else [first]
    own, prototypes = [copy.deepcopy(kinds[client % len(kinds)]) for client in range(7)], {}
    width = min(kind[-1].in_features for kind in kinds)

    def z_of(client, x):
        return F.adaptive_avg_pool1d(own[client].features(x), width)

    for number, cohort in enumerate(cohorts, 1):
        sent, known = {}, len(prototypes)
        for client in cohort:

            def pull(x, y, client=client):
                z = z_of(client, x)
                wanted = [prototypes.get(c, row) for c, row in zip(y.tolist(), z, strict=True)]
                return 3 * F.mse_loss(z, torch.stack(wanted).detach())

            fit(own[client], fed, client, number, pull)
            x, y = rows(fed, client)
            for c in y.unique().tolist():
                sent.setdefault(c, []).append(z_of(client, x)[y == c].mean(0).detach())
        prototypes.update({c: sum(means) / len(means) for c, means in sent.items()})

    def nearest(client, x):
        return -(torch.cdist(z_of(client, x), torch.stack([prototypes[c] for c in range(3)])) ** 2)

    flags = {"algorithm_args": {"lam": 3}, "cohorts": cohorts, "rounds": 4, **flags}
    result = train(fed, algorithm="fedproto", **flags)
    assert_scored_with(result, fed, nearest)
    for client in range(7):
        x = rows(fed, client)[0]
        found = result.personal_model(client)(x).log_softmax(1)
        torch.testing.assert_close(found, nearest(client, x).log_softmax(1), rtol=0, atol=1e-10)
    line = result.metrics[-1]
    assert len(sent) < known == 3
    assert (line["bytes_up"], line["bytes_down"]) == (4 * (width + 1) * len(sent), 12 * (width + 1))


@pytest.mark.parametrize("flags", [{"model": deep}, {"client_models": named(thin, deep)}])
def test_feddf(served, flags):
    first, sizes = first_model(served, **flags), served.split.train.sizes
    students = list(first) if "client_models" in flags else [first]
    unlabelled = served.collate(list(served.server))[0]
    full = {"batch_size": "full", "local_steps": 2}
    assert sizes.max() >= len(unlabelled)
    for _ in range(2):
        teachers = [copy.deepcopy(students[client % len(students)]) for client in range(4)]
        for client, teacher in enumerate(teachers):
            optimizer = torch.optim.SGD(teacher.parameters(), 0.05)
            for x, y in islice(cycle([rows(served, client)]), 2):
                step_with(optimizer, F.cross_entropy(teacher(x), y))
        target = (sum(teacher(unlabelled) for teacher in teachers) / 4).softmax(1).detach()
        for kind, student in enumerate(students):
            own = range(kind, 4, len(students))
            mean = sum(sizes[c] * parameters_to_vector(teachers[c].parameters()) for c in own)
            vector_to_parameters(mean.detach() / sizes[own].sum(), student.parameters())
            optimizer = torch.optim.Adam(student.parameters(), 0.001)
            for _ in range(5):
                scores = student(unlabelled).log_softmax(1)
                step_with(optimizer, F.kl_div(scores, target, reduction="batchmean"))
    result = train(served, algorithm="feddf", algorithm_args={"steps": 5}, **full, **flags)
    assert_close(result.model, first, 1e-8)
    if "client_models" in flags:
        assert_scored_with(result, served, lambda client, x: students[client % 2](x))


class Padded(nn.Sequential):
    def forward(self, x):
        return F.pad(super().forward(x), (1, 0))


def test_one_logit_stands_for_two_classes(tmp_path):
    fed = fedpipe.load(task_split(tmp_path, "classification", server_rows=24))
    layers = nn.Linear(6, 4), nn.Tanh(), nn.Linear(4, 1)
    lone = {"model": nn.Sequential(*layers), "loss": "bce"}
    flags = {"algorithm": "feddf", "algorithm_args": {"steps": 9}, "rounds": 1}
    expected = train(fed, model=Padded(*layers), **flags).model
    assert_close(train(fed, **lone, **flags).model, expected, 1e-5)

    result, means = train(fed, algorithm="fedproto", rounds=1, **lone), {0: [], 1: []}
    for client in range(4):
        x, y = rows(fed, client)
        for c in y.unique().tolist():
            means[c].append(result.personal_model(client)[:-1](x[y == c]).mean(0))
    model = result.personal_model(3)
    first, second = ((model[:-1](x) - sum(m) / len(m)).square().sum(1) for m in means.values())
    torch.testing.assert_close(model(x)[:, 0], first - second)


def test_a_config_takes_widths_and_client_models_as_one_value():
    swept = {"algorithm": ["heterofl", "local"], "client_models": ["lenet", "mlp"]}
    swept["algorithm_args"] = {"widths": [1, 0.25]}
    config = {"experiments": [{"dataset": "MNIST", "clients": 4, "train": swept}]}
    narrow, local = check_config(config).experiments[0].runs
    assert narrow["algorithm_args"] == {"widths": [1, 0.25]} and "client_models" not in narrow
    assert local["client_models"] == ["lenet", "mlp"]


def test_ifca(fed, engine):
    class Starts(Algorithm):
        def on_setup(self, round):
            models.extend([round.x, round.new_x("cluster 1"), round.new_x("cluster 2")])

    def best(client):
        return np.argmin([loss_at(fed, x, client) for x in models])

    models = []
    train(fed, model=Net(), algorithm=Starts, rounds=1)
    assert len({x[0].item() for x in models}) == 3
    for number in (1, 2):
        members = [[client for client in range(7) if best(client) == k] for k in range(3)]
        assert sum(map(bool, members)) == 2  # so one stays
        pairs = zip(models, members, strict=True)
        models = [averaged(fed, x, own, number) if own else x for x, own in pairs]
    flags = {"algorithm_args": {"clusters": 3}, "engine": engine}
    result = train(fed, model=Net(), algorithm="ifca", **flags)
    assert_close(result.model, module(models[np.argmax([SIZES[own].sum() for own in members])]))
    for client in range(7):
        assert_close(result.personal_model(client), module(models[best(client)]))
    line = result.metrics[-1]
    assert (line["bytes_up"], line["bytes_down"]) == (7 * (BYTES + 4), 7 * 3 * BYTES)


@pytest.mark.parametrize("algorithm, copies", [("dsgd", 1), ("gradient_tracking", 2)])
def test_decentralised_training_on_a_graph(fed, engine, tmp_path, algorithm, copies):
    edges = [(0, 1), (0, 2), (0, 3), (3, 4), (4, 5), (5, 6), (6, 3), (2, 1)]
    np.savetxt(file := tmp_path / "edges.txt", edges)
    w, degrees = torch.zeros(7, 7).double(), np.bincount(np.ravel(edges))
    for i, j in edges:
        w[i, j] = w[j, i] = 1 / (1 + max(degrees[i], degrees[j]))
    w += torch.diag(1 - w.sum(1))
    y, c = FIRST.repeat(7, 1), 0
    for number in (1, 2, 3):
        u = torch.stack([trained(fed, y[i], i, number) for i in range(7)]) - y
        y, c = w @ (y + u + c), w @ (c + u) - u if copies == 2 else 0
    result = train(fed, model=Net(), algorithm=algorithm, topology=file, rounds=3, engine=engine)
    assert_close(result.model, module(y.mean(0)))
    line = result.metrics[-1]
    assert line["consensus"] == pytest.approx((y - y.mean(0)).square().sum(1).mean().item())
    assert line["bytes_up"] == line["bytes_down"] == copies * 2 * len(edges) * BYTES


def test_hierfavg(fed, engine):
    x, cohorts = FIRST, [range(7), [0, 2, 6]]
    for number, edges in enumerate([[[0, 1, 2], [3, 4], [5, 6]], [[0, 2], [6]]], 1):
        ends = [averaged(fed, averaged(fed, x, one, number), one, number, 1) for one in edges]
        weights = [SIZES[one].sum() for one in edges]
        x = sum(n * end for n, end in zip(weights, ends, strict=True)) / sum(weights)
    flags = {"algorithm_args": {"edges": 3}, "cohorts": cohorts, "engine": engine}
    result = train(fed, model=Net(), algorithm="hierfavg", **flags)
    assert_close(result.model, module(x))
    line = result.metrics[-1]
    assert line["bytes_up"] == line["bytes_down"] == (3 * 2 + 2) * BYTES
    assert line["server_bytes"] == 2 * 2 * BYTES


@pytest.mark.parametrize("eps, extrapolates", [(1e-6, True), (1, False)])
def test_fedexp(fed, engine, eps, extrapolates):
    x = FIRST
    for number in (1, 2, 3):
        deltas = torch.stack([trained(fed, x, i, number) - x for i in range(7)])
        mean = deltas.mean(0)
        rate = max(1, deltas.square().sum(1).mean().item() / (2 * (mean @ mean + eps).item()))
        before, x = x, x + rate * mean
    flags = {"algorithm_args": {"eps": eps}, "weighting": "uniform", "engine": engine}
    result = train(fed, model=Net(), algorithm="fedexp", rounds=3, **flags)
    assert_close(result.model, module((before + x) / 2))
    assert result.metrics[-1]["server_rate"] == pytest.approx(rate) and (rate > 1) == extrapolates
    assert result.metrics[-1]["bytes_up"] == 7 * BYTES


@pytest.mark.parametrize("q, weighting", [(2, "uniform"), (0.5, "samples")])
def test_qffl(fed, engine, q, weighting):
    x, p = FIRST, P if weighting == "samples" else torch.ones(7).double()
    for number in (1, 2):
        losses = x.new_tensor([loss_at(fed, x, i) for i in range(7)])
        g = torch.stack([x - trained(fed, x, i, number) for i in range(7)]) / 0.05
        h = q * losses ** (q - 1) * g.square().sum(1) + losses**q / 0.05
        x = x - (p * losses**q) @ g / (p @ h)
    flags = {"algorithm_args": {"q": q}, "weighting": weighting, "engine": engine}
    result = train(fed, model=Net(), algorithm="qffl", **flags)
    assert_close(result.model, module(x))
    line = result.metrics[-1]
    assert (line["bytes_up"], line["bytes_down"]) == (7 * (BYTES + 4), 7 * BYTES)


def test_fedex_lora(fed, engine):
    model = adapted()
    result = train(fed, model=model, algorithm="fedex_lora", engine=engine)
    for number in (1, 2):
        own = [fit(copy.deepcopy(model), fed, i, number).state_dict() for i in range(7)]
        mean = {key: sum(p * one[key] for p, one in zip(P, own, strict=True)) for key in own[0]}
        a, b = (f"0.lora_{key}.default.weight" for key in "AB")
        product = sum(p * one[b] @ one[a] for p, one in zip(P, own, strict=True))
        mean["0.base_layer.weight"] += (gain := 2 * (product - mean[b] @ mean[a]))
        model.load_state_dict(mean)
    assert gain.abs().max() > 1e-6
    assert_close(result.model, model)
    line = result.metrics[-1]
    assert line["bytes_down"] - line["bytes_up"] == 7 * 4 * 30


@pytest.mark.parametrize(
    "algorithm, flags, words",
    [
        ("heterofl", {"compress": "topk"}, "different models.*`compress: topk`"),
        ("heterofl", {"buffer": 2}, "different models.*`buffer: 2`"),
        ("heterofl", {"personal": "head"}, "`personal: head`"),
        ("heterofl", {"algorithm_args": {"widths": [0.5]}}, "one share must be 1"),
        (
            "feddf",
            {"client_models": "mlp,linear", "attack": "ipm", "attackers": 1},
            "`attack: ipm`",
        ),
        ("feddf", {"aggregator": "median"}, "`aggregator: median`"),
        ("fedproto", {"attack": "sign_flip", "attackers": 1}, "`attack: sign_flip`"),
        ("fedproto", {"dp_clip": 1, "dp_noise": 1}, "sends more than.*`dp_clip: 1"),
        ("fedproto", {"client_models": "mlp", "model": "mlp"}, "`model: mlp`"),
        ("fedproto", {"client_models": "mlp,lenat"}, "`client_models` must be"),
        ("fedavg", {"client_models": "mlp,lenet"}, "`client_models` has no effect"),
        ("fedavg", {"topology": "torus"}, "`topology` has no effect"),
        ("ifca", {"dp_clip": 1, "dp_noise": 1}, "`dp_clip: 1"),
        ("ifca", {"server_opt": "adam"}, "`server_opt: adam`"),
        ("dsgd", {"clients_per_round": 3}, "`clients_per_round: 3`"),
        ("dsgd", {"weighting": "samples"}, "`weighting` must be uniform"),
        ("dsgd", {"dp_clip": 1, "dp_noise": 1}, "`dp_clip: 1"),
        ("gradient_tracking", {"compress": "qsgd"}, "`compress: qsgd`"),
        ("hierfavg", {"buffer": 2}, "`buffer: 2`"),
        ("fedexp", {"server_lr": 2}, "`server_lr: 2"),
        ("qffl", {"dp_clip": 1, "dp_noise": 1}, "`dp_clip: 1"),
        ("fedex_lora", {}, "`lora_rank`"),
    ],
)
def test_refused_before_any_job(algorithm, flags, words):
    with pytest.raises(FedpipeError, match=words):
        resolve_settings({"algorithm": algorithm, **flags})


class Halves(Part):
    def submodels(self, model, data):
        return [model, narrowed(model, 0.5, data)]


@pytest.mark.parametrize(
    "algorithm, flags, words",
    [
        ("feddf", {}, "feddf.*`server_rows`"),
        ("ifca", {"model": normed}, "running statistics"),
        ("ifca", {"model": lambda spec: Net()}, "the same for any seed"),
        ("hierfavg", {"algorithm_args": {"edges": 8}}, "only 7 clients"),
        ("hierfavg", {"model": normed}, "running statistics"),
        ("fedavg", {"parts": [Halves()], "compress": "topk"}, "different models.*`compress"),
        ("heterofl", {"parts": [Halves()]}, "heterofl` gives the clients different models"),
        ("dsgd", {"cohorts": [[0], [1]]}, "must list everyone"),
        ("qffl", {"loss": lambda scores, y: F.cross_entropy(scores, y) - 9}, "negative"),
        ("fedex_lora", {"model": adapted, "freeze": "*lora_A*"}, "cannot correct '0'"),
    ],
)
def test_refused_before_training(fed, algorithm, flags, words):
    with pytest.raises(FedpipeError, match=words):
        train(fed, algorithm=algorithm, **flags)


SEVERAL, SOME = {"client_models": named(thin, normed)}, {"clients_per_round": 3}
CHECKED = {
    "heterofl": {"model_args": {"hidden": [8], "dropout": 0.2}, "server_momentum": 0.5, **SOME},
    "fedproto": SEVERAL | {"clients_per_round": 1},
    "feddf": {"client_models": named(thin, deep), "algorithm_args": {"steps": 3}, **SOME},
    "ifca": {"model": deep, "personal": "norm", "compress": "topk", **SOME},
    "dsgd": {"model": normed, "attack": "alie", "attackers": 1},
    "gradient_tracking": {"model": thin, "topology": "random"},
    "hierfavg": {"model": normed, "personal": "norm", "compress": "qsgd", **SOME},
    "fedexp": {"model": thin, **SOME},
    "qffl": {"model": thin, "server_opt": "adam", **SOME},
    "fedex_lora": {"model": adapted, **SOME},
}


@pytest.mark.slow
def test_all_give_the_same_bits_on_two_ranks_and_when_resumed(served):
    short = {"rounds": 3, "local_steps": 2, "eval_every": 3}
    runs = [(served.split.path, short | flags | {"algorithm": n}) for n, flags in CHECKED.items()]
    assert dict(zip(CHECKED, check_all(runs), strict=True)) == dict.fromkeys(CHECKED)
