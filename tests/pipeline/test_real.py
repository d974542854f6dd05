"""The six real datasets, from their archives to a model trained on two ranks."""

import json
import shutil
import tarfile

import h5py
import numpy as np
import pytest
from torchvision import datasets
from torchvision.datasets.utils import extract_archive

from tests.commands import snakemake
from tests.samples import fashion_mnist, sample

pytestmark = [pytest.mark.slow, pytest.mark.long]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    fashion_mnist()
    text = {
        "vectors": {"source": str(sample("glove.6B.zip")), "member": "glove.6B.50d.txt"},
        "lowercase": True,
    }
    folder = tmp_path_factory.mktemp("real")
    # The sample has 1,000 training pairs, too few to learn from, and all of dev.
    for name, part in (("train", "dev"), ("dev", "train"), ("test", "test")):
        for column in ("s1", "s2", "labels"):
            (folder / "swapped").mkdir(exist_ok=True)
            original = sample(f"snli-infersent/{column}.{part}")
            shutil.copy(original, folder / f"swapped/{column}.{name}")
    two_ranks = {"clients": 5, "heterogeneity": 0.3, "resources": {"processes": 2}}
    config = {
        "mirrors": [str(sample("mnist"))],
        "offline": True,
        "datasets": {
            "CIFAR10": {"source": str(sample("cifar-10-python.tar.gz"))},
            "CIFAR100": {"source": str(sample("cifar-100-binary.tar.gz"))},
            "SNLI": {"source": str(sample("snli_1.0.zip")), **text},
            "snli-dev": {"base": "SNLI", "source": "swapped"},
            "Sent140": {"source": str(sample("trainingandtestdata.zip")), **text},
            "sent140-all": {"base": "Sent140", "min_user_samples": 1},
        },
        "experiments": [
            {
                "dataset": ["FashionMNIST", "CIFAR10", "CIFAR100", "SNLI", "Sent140"],
                "partition": ["heterogeneity", "iid"],
                "clients": 8,
            },
            {"dataset": "MNIST", "train": {"model": "lenet", "rounds": 2}, **two_ranks},
            {
                "dataset": ["snli-dev", "sent140-all"],
                "train": {"model": "bow", "rounds": 10},
                **two_ranks,
            },
        ],
    }
    snakemake(folder, config)
    return folder / "results"


def assert_same_images(path, part, reference):
    images = np.asarray(reference.data)
    images = images[:, None] if images.ndim == 3 else images.transpose(0, 3, 1, 2)
    with h5py.File(path) as file:
        np.testing.assert_array_equal(file[f"{part}/images"], images)
        np.testing.assert_array_equal(file[f"{part}/labels"], reference.targets)


@pytest.mark.parametrize("name", ["MNIST", "FashionMNIST"])
def test_idx_pixels_are_torchvisions(results, tmp_path, name):
    raw = tmp_path / name / "raw"
    raw.mkdir(parents=True)
    for archive in (sample("mnist") if name == "MNIST" else fashion_mnist()).glob("*.gz"):
        extract_archive(archive, raw)
    for part in ("train", "test"):
        reference = getattr(datasets, name)(tmp_path, train=part == "train")
        assert_same_images(results / name / "data.h5", part, reference)


@pytest.mark.parametrize("classes", [10, 100])
def test_cifar_pixels_are_torchvisions(results, tmp_path, monkeypatch, classes):
    with tarfile.open(sample(f"cifar-{classes}-python.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    # The samples are cut down, so they lack the checksums that torchvision knows.
    monkeypatch.setattr(datasets.cifar, "check_integrity", lambda *_: True)
    for part in ("train", "test"):
        reference = getattr(datasets, f"CIFAR{classes}")(tmp_path, train=part == "train")
        assert_same_images(results / f"CIFAR{classes}/data.h5", part, reference)


@pytest.mark.parametrize(
    ("name", "at_least"), [("MNIST", 0.95), ("snli-dev", 0.42), ("sent140-all", 0.6)]
)
def test_two_ranks_learn(results, name, at_least):
    (metrics,) = results.glob(f"{name}/runs/*/*/*/metrics.jsonl")
    last = json.loads(metrics.read_text().splitlines()[-1])
    with h5py.File(results / name / "data.h5") as file:
        assert last["test_samples"] == len(file["test/labels"])
    assert last["test_accuracy"] > at_least
