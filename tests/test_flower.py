"""`SplitPartitioner`, tested against the real Flower Datasets."""

import os

import numpy as np
import pytest
from PIL import Image

from fedpipe.errors import FedpipeError
from fedpipe.store.data import Part
from tests.partition.support import build, lists, numbered, split_of, write_corpus, write_parts
from tests.tasks import task_split


@pytest.fixture(scope="module")
def flower():
    """Import Flower late: the import is slow, and reads these environment variables."""
    os.environ.update(FLWR_TELEMETRY_ENABLED="0", HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1")
    pytest.importorskip("flwr_datasets")
    import datasets

    import fedpipe.flower

    datasets.config.HF_HUB_OFFLINE = True  # a test of the Hub may have imported it first
    return fedpipe.flower


def assigned(flower, split, columns, part="train", **keys):
    partitioner = flower.SplitPartitioner(split.path, part, **keys)
    partitioner.dataset = flower.Dataset.from_dict(columns)
    return partitioner


def column(load, name, clients):
    return [list(load(client)[name]) for client in range(clients)]


@pytest.mark.filterwarnings("ignore:The currently tested dataset")
@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("files", [("train", "test"), ("train",)])
def test_federated_dataset_gives_each_client_the_splits_rows(flower, tmp_path, shuffle, files):
    from flwr_datasets import FederatedDataset

    (source := tmp_path / "source").mkdir()
    for at, name in enumerate(files):
        lines = [f"{1000 * at + row},{'cab'[row * row // 5 % 3]}\n" for row in range(200)]
        (source / f"{name}.csv").write_text("".join(["id,label\n", *lines]))
    entry = {"format": "table", "features": ["id"], "label": "label", "source": str(source)}
    split = build(tmp_path, entry, partition="dirichlet", alpha=0.5, clients=5, val_ratio=0.1)

    for part, theirs in zip(("train", "test"), (files[0], files[-1]), strict=True):
        federated = FederatedDataset(
            dataset=str(source),
            partitioners={theirs: flower.SplitPartitioner(split.path, part)},
            shuffle=shuffle,
            cache_dir=str(tmp_path / "cache"),
        )
        ids = split.open_data().parts[part].features[:, 0]
        expected = [ids[rows].tolist() for rows in getattr(split, part)]
        assert column(federated.load_partition, "id", 5) == expected


@pytest.fixture
def split(tmp_path):
    write_parts(tmp_path, train=numbered(90), test=numbered(20))
    return split_of(tmp_path, clients=3, heterogeneity=0.5)


def test_flowers_label_counts_equal_the_splits(flower, split):
    from flwr_datasets.metrics import compute_counts

    labels = numbered(90).labels
    counts = compute_counts(assigned(flower, split, {"label": labels}), "label")
    expected = [[(labels[rows] == k).sum() for k in counts.columns] for rows in split.train]
    assert counts.to_numpy().tolist() == expected


def test_rows_without_a_label_are_skipped(flower, split):
    columns = {"row": [-1, *range(90)], "gold": [None, *map(str, numbered(90).labels)]}
    partitioner = assigned(flower, split, columns, label="gold")
    assert column(partitioner.load_partition, "row", 3) == lists(split.train)


def test_images_in_another_order_are_found_by_their_pixels(flower, tmp_path):
    images = np.random.RandomState(0).randint(256, size=(40, 3, 4, 4), dtype=np.uint8)
    labels = np.arange(40) // 10
    write_parts(tmp_path, train=Part(labels, images=images), test=Part(labels, images=images))
    split = split_of(tmp_path, clients=3)
    order = np.arange(40).reshape(4, 10)[:, ::-1].ravel()  # the labels alone would not tell
    photos = [Image.fromarray(image.transpose(1, 2, 0)) for image in images[order]]
    partitioner = assigned(flower, split, {"img": photos, "label": labels[order], "row": order})
    assert column(partitioner.load_partition, "row", 3) == lists(split.train)


@pytest.mark.parametrize("rows", [slice(None, None, -1), slice(89)])
def test_another_dataset_is_refused(flower, split, rows):
    partitioner = assigned(flower, split, {"label": numbered(90).labels[rows]})
    with pytest.raises(FedpipeError, match="cannot find the 90 rows"):
        partitioner.load_partition(0)


def test_mistakes_are_named(flower, split, tmp_path):
    partitioner = assigned(flower, split, {"fine_label": numbered(90).labels})
    with pytest.raises(FedpipeError, match="no client 3"):
        partitioner.load_partition(3)
    with pytest.raises(FedpipeError, match="Allowed: fine_label"):
        partitioner.load_partition(0)
    with pytest.raises(FedpipeError, match="feature_noise"):
        flower.SplitPartitioner(split_of(tmp_path, clients=2, feature_noise=1).path)
    write_corpus(tmp_path)
    with pytest.raises(FedpipeError, match="has no labels"):
        flower.SplitPartitioner(split_of(tmp_path, clients=2).path)
    with pytest.raises(FedpipeError, match="task is regression"):
        flower.SplitPartitioner(task_split(tmp_path, "regression"))
    with pytest.raises(FedpipeError, match="`rotation`"):
        flower.SplitPartitioner(task_split(tmp_path, "classification", "images", rotation=5))
