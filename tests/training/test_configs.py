"""The configs of published experiments expand to their tables, and their settings train."""

import pytest
import yaml

from fedpipe.pipeline.config.experiments import read_experiment
from tests.samples import ROOT
from tests.training.support import train


@pytest.mark.parametrize(
    "name, kind, splits, runs",
    [
        ("episodepp-snli", "pairs", 1, 20),
        ("episodepp-sent140", "sentence", 1, 20),
        ("niid-bench", "images", 6, 4),
    ],
)
def test_published_settings_train(tiny, name, kind, splits, runs):
    [entry] = yaml.safe_load((ROOT / f"config/{name}.yaml").read_text())["experiments"]
    experiment = read_experiment(entry)
    assert (len(experiment.splits), len(experiment.runs)) == (splits, runs)
    flags = experiment.runs[0] | {"rounds": 1, "device": "cpu"}
    flags["model_args"] = flags["model_args"] and {"hidden": 4}
    assert train(tiny(kind), **flags).metrics[0]["test_samples"] == 53
