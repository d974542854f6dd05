"""The configs of published experiments expand to their tables, and their settings train."""

import pytest

from fedpipe import DataSpec
from fedpipe.pipeline.config.check import check_config
from fedpipe.pipeline.config.file import read_config_file
from fedpipe.training import build_model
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
    ],
)
def test_published_settings_train(tiny, name, kind, splits, runs):
    [experiment] = check_config(read_config_file(ROOT / f"config/{name}.yaml")).experiments
    assert (len(experiment.splits), len(experiment.runs)) == (splits, runs)
    flags = experiment.runs[0] | {"rounds": 1, "device": "cpu"}
    flags["model_args"] = flags["model_args"] and {"hidden": 4}
    assert train(tiny(kind), **flags).metrics[0]["test_samples"] == 53


def test_byzfls_network_has_its_published_size():
    model = build_model(DataSpec("images", (1, 28, 28), 10), "cnn", channels=[20, 50], hidden=500)
    weights = 20 * 25 + 50 * 20 * 25 + 500 * 50 * 4 * 4 + 10 * 500
    assert sum(p.numel() for p in model.parameters()) == weights + 20 + 50 + 500 + 10
