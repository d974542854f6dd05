"""What a private run lets out: neither its noise nor statistics of the clients' rows."""

import shutil

import numpy as np
import pytest
import scipy.stats
import torch
from torch.nn.utils import parameters_to_vector

import fedpipe
from fedpipe.errors import FedpipeError
from fedpipe.training import Part
from fedpipe.training.api import noise
from fedpipe.training.executor.saved_state import decode
from fedpipe.training.runtime.checkpoint import read_checkpoint
from fedpipe.training.settings.resolve import resolve_settings, with_defaults
from tests.pipeline.configs import config
from tests.sources import building
from tests.tiny import tiny_split
from tests.training.support import assert_same_run, read_record, train

PRIVATE = {"dp_clip": 1e-3, "dp_noise": 1e3, "public_statistics": True, "rounds": 1}


def weights(fed, **flags):
    """The noise is a thousand times the updates, so this is nearly the first model plus noise."""
    model = train(fed, **PRIVATE | {"model": "mlp"} | flags).model
    return parameters_to_vector(model.parameters()).detach()


def shared_noise(fed, one, other):
    first = weights(fed, dp_noise=0)
    return np.corrcoef(weights(fed, **one) - first, weights(fed, **other) - first)[0, 1]


@pytest.mark.parametrize(
    "one, other",
    [
        ({}, {}),
        ({"dp_seed": 0}, {"dp_seed": 1}),
        ({"dp_seed": 0}, {"dp_seed": 0, "dp_noise": 2e3}),
        ({"dp_seed": 0}, {"dp_seed": 0, "lr": 0.1}),
    ],
    ids=str,
)
def test_two_runs_share_no_noise(fed, one, other):
    assert abs(shared_noise(fed, one, other)) < 0.03


def test_dp_seed_repeats_a_run_whatever_a_resume_may_change(fed):
    other = {"dp_seed": 0, "engine": "sequential", "eval_every": 3, "label": "again"}
    assert shared_noise(fed, {"dp_seed": 0}, other) > 0.9999


def test_the_seed_does_not_tell_the_cohorts(fed):
    def cohorts(**flags):
        class Watching(Part):
            def prepare(self, round):
                seen.append(round.cohort.tolist())

        seen = []
        train(fed, **PRIVATE | {"rounds": 9, "clients_per_round": 3} | flags, parts=[Watching()])
        return seen

    assert cohorts() != cohorts()
    assert cohorts(dp_noise=0) == cohorts(dp_noise=0)


def test_the_secret_is_in_the_checkpoint_alone_and_a_resume_goes_on_with_it(fed, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    flags = PRIVATE | {"clients_per_round": 3, "deterministic": True}
    train(fed, first, **flags)
    stored = read_checkpoint(first)[0].tensors["state of privacy/<other values>"]
    secret = decode(stored, torch.device("cpu"))["secret"].encode()
    [holder] = (file for file in first.iterdir() if secret in file.read_bytes())
    assert (holder.name, holder.stat().st_mode & 0o777) == ("checkpoint.pt", 0o600)

    shutil.copytree(first, second)
    train(fed, first, **flags | {"rounds": 4})
    for rounds in (2, 4):
        train(fed, second, **flags | {"rounds": rounds})
    assert_same_run(first, second)


def test_secret_noise_is_normal_and_its_blocks_are_independent():
    values = noise.secret_normal(b"key", 1 << 17, torch.zeros(0))
    assert scipy.stats.kstest(values, "norm").pvalue > 0.001
    assert abs(np.corrcoef(values.view(2, -1))[0, 1]) < 0.02


@pytest.mark.parametrize("clients, delta", [(100, 1e-5), (250_000, 4e-7)])
def test_delta_is_well_below_one_in_the_clients(clients, delta):
    settings = resolve_settings({"dp_clip": 1, "dp_noise": 1})
    assert with_defaults(settings, clients)["dp_delta"] == pytest.approx(delta)


def input_in_testing(fed, out=None, **flags):
    def model(spec):
        layers = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.LazyLinear(spec.num_classes))
        layers.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].clone()))
        return layers

    seen = []
    train(fed, out, model=model, rounds=1, engine="sequential", batch_size=999, **flags)
    return next(x for x in seen if len(x) == len(fed.test))


def test_measured_pixel_scales_give_way_to_constants(tmp_path):
    fed, private = fedpipe.load(tiny_split(tmp_path)), {"dp_clip": 1, "dp_noise": 1}
    unscaled = input_in_testing(fed, no_normalize=True)
    torch.testing.assert_close(input_in_testing(fed, **private), 2 * unscaled - 1)
    torch.testing.assert_close(
        input_in_testing(fed, **private, public_statistics=True), input_in_testing(fed)
    )

    out = fed.data.path.parent / "runs/iid/private/seed-0"
    input_in_testing(fed, out, **private)
    assert read_record(out)["pixels"]["mean"] == [0.5]
    [(x, _)] = fedpipe.load(out).eval_loader("test", 99)
    torch.testing.assert_close(x, 2 * unscaled - 1)


def test_published_pixel_scales_are_constants(tmp_path):
    fed = fedpipe.load(*fedpipe.build_splits(config("fashion", results=tmp_path)))
    torch.testing.assert_close(input_in_testing(fed, dp_clip=1, dp_noise=1), input_in_testing(fed))


@pytest.mark.parametrize(
    "kind, way_out",
    [("features", "no_normalize"), ("sentence", "no_normalize"), ("ids", "vocab_file")],
)
def test_other_statistics_need_the_users_word(tiny, kind, way_out):
    with pytest.raises(FedpipeError, match=f"public_statistics: true.*{way_out}"):
        train(tiny(kind), dp_clip=1, dp_noise=1)
    assert train(tiny(kind), dp_clip=1, dp_noise=1, public_statistics=True).metrics


def test_public_statistics_give_the_baselines_scaling_and_no_normalize_none(fed):
    def scales(**flags):
        return train(fed, **flags).model[0].std

    assert torch.equal(scales(dp_clip=1, dp_noise=1, public_statistics=True), scales())
    assert (scales(dp_clip=1, dp_noise=1, no_normalize=True) == 1).all() and (scales() != 1).all()


@pytest.mark.parametrize(
    "gap, task, words", [("", None, "missing values"), ("1.5", "regression", "the targets")]
)
def test_no_normalize_does_not_cover_targets_or_missing_values(tmp_path, gap, task, words):
    rows = [(gap if n % 5 == 0 else n / 7, n % 2) for n in range(40)]
    building.built(tmp_path, building.csv_text(("x", "label"), *rows), features="x", task=task)
    with pytest.raises(FedpipeError, match=f"{words}.*public_statistics"):
        train(tmp_path / "out", dp_clip=1, dp_noise=1, no_normalize=True)


def test_no_normalize_does_not_cover_categories(tmp_path):
    rows = [(("flu", "gout", "mumps")[n % 3], n / 7, n % 2) for n in range(40)]
    building.built(tmp_path, building.csv_text(("illness", "x", "label"), *rows), features="*")
    private = {"dp_clip": 1, "dp_noise": 1, "no_normalize": True}
    with pytest.raises(FedpipeError, match=r"the categories.*public_statistics"):
        train(tmp_path / "out", **private)
    assert train(tmp_path / "out", **private, public_statistics=True).metrics
    building.built(tmp_path, {}, features="x")
    assert train(tmp_path / "out", **private).metrics
