"""The configs of published experiments expand to their tables, and their settings train."""

import byzfl
import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import fedpipe
from fedpipe import DataSpec
from fedpipe.pipeline.config.check import check_config
from fedpipe.pipeline.config.file import read_config_file
from fedpipe.training import build_model, run
from tests.samples import ROOT
from tests.training.support import train


@pytest.mark.parametrize(
    "name, kind, splits, runs",
    [
        ("episodepp-snli", "pairs", 1, 20),
        ("episodepp-sent140", "sentence", 1, 20),
        ("niid-bench", "images", 6, 4),
        ("byzfl-mnist", "images", 3, 24),
        ("pfllib", "images", 1, 4),
        ("heterofl-mnist", "images", 1, 3),
    ],
)
def test_published_settings_train(tiny, name, kind, splits, runs):
    [experiment] = check_config(read_config_file(ROOT / f"config/{name}.yaml")).experiments
    assert (len(experiment.splits), len(experiment.runs)) == (splits, runs)
    flags = experiment.runs[0] | {"rounds": 1, "device": "cpu"}
    flags["clients_per_round"] = flags["clients_per_round"] and min(flags["clients_per_round"], 4)
    if "hidden" in (flags["model_args"] or ()):
        flags["model_args"] = {"hidden": 4}
    assert train(tiny(kind), **flags).metrics[0]["test_samples"] == 53


def test_the_backdoors_config_has_both_arms_and_the_published_network():
    [experiment] = check_config(read_config_file(ROOT / "config/backdoor-fashion.yaml")).experiments
    assert [run["aggregator_args"] for run in experiment.runs] == [None, {"threshold": 4}]
    model = build_model(DataSpec("images", (1, 28, 28), 10), experiment.runs[0]["model"])
    weights = 32 * 9 + 64 * 32 * 9 + 128 * 64 * 12 * 12 + 10 * 128
    assert sum(p.numel() for p in model.parameters()) == weights + 32 + 64 + 128 + 10
    assert [layer.p for layer in model if isinstance(layer, torch.nn.Dropout)] == [0.5, 0.5]


def test_byzfls_network_has_its_published_size():
    model = build_model(DataSpec("images", (1, 28, 28), 10), "cnn", channels=[20, 50], hidden=500)
    weights = 20 * 25 + 50 * 20 * 25 + 500 * 50 * 4 * 4 + 10 * 500
    assert sum(p.numel() for p in model.parameters()) == weights + 20 + 50 + 500 + 10


@pytest.mark.parametrize(
    "args, attack", [({"scale": 1}, byzfl.SignFlipping()), (None, byzfl.ALittleIsEnough(1.5))]
)
def test_byzfls_config_takes_the_steps_of_byzfls_own_attack_and_defences(tiny, args, attack):
    """On the same batches. ByzFL decays the weights outside the momentum, so neither does here."""
    [experiment] = check_config(read_config_file(ROOT / "config/byzfl-mnist.yaml")).experiments
    wanted = {"aggregator": "trimmed_mean", "attackers": 2}
    wanted |= {"attack_args": args} if args else {"attack": "alie"}
    [flags] = (one for one in experiment.runs if wanted.items() <= one.items())
    fed = fedpipe.load(tiny("images"))
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(784, 3))
    flags = flags | {"model": model, "model_args": None, "rounds": 6, "weight_decay": 0}
    ours = run(fed, progress=False, **flags | {"device": "cpu"}).model

    loader, x = fed.train_loader(batch_size=25), parameters_to_vector(model.parameters()).detach()
    momenta, longest = torch.zeros(fed.num_clients, len(x)), 0
    for number in range(1, 7):
        vector_to_parameters(x, model.parameters())
        for client, momentum in enumerate(momenta):
            loader.set_clients([client], round=number)
            images, labels = loader.next()
            g = torch.autograd.grad(cross_entropy(model(images), labels), [*model.parameters()])
            momentum.lerp_(torch.cat([piece.flatten() for piece in g]), 0.1)
        longest = max(longest, momenta.norm(dim=1).max())
        sent = torch.cat([momenta, attack(momenta).expand(2, -1)])
        x = x - 0.1 * byzfl.TrMean(2)(byzfl.NNM(2)(byzfl.Clipping(2.0)(sent)))
    assert longest > 2  # so the clipping has been compared too
    torch.testing.assert_close(parameters_to_vector(ours.parameters()), x, atol=1e-6, rtol=1e-4)
