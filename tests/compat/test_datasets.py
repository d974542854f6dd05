import json
import pickle

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Subset

from fedpipe.compat import (
    MultiClientLoader,
    Sent140Dataset,
    SNLIDataset,
    collate_pad,
    collate_pad_double,
    get_label_indices,
    get_num_classes,
)
from tests.compat.raw_files import GLOVE


@pytest.fixture(scope="module")
def glove(root):
    lines = (root / "sent140" / GLOVE).read_text(encoding="utf-8").splitlines()
    return {word: np.array(rest, np.float32) for word, *rest in (n.split(" ") for n in lines)}


def glove_vectors(text, glove):
    words = text.lower().split()  # the sample's vectors are uncased
    return np.array([glove[word] for word in words if word in glove]).reshape(-1, 50)


def test_snli_items_are_the_vectors_of_the_files_words(root, glove):
    dataset = SNLIDataset(root, "dev")
    names = ("s1.dev", "s2.dev", "labels.dev")
    columns = [(root / "snli_1.0/SNLI" / name).read_text().splitlines() for name in names]
    classes = ["entailment", "neutral", "contradiction"]
    assert dataset.targets.tolist() == [classes.index(label) for label in columns[2]]
    for index in range(0, len(dataset), 500):
        pair, label = dataset[index]
        assert label.shape == (1,) and label.item() == dataset.targets[index]
        for vectors, column in zip(pair, columns[:2], strict=True):
            assert np.array_equal(vectors[1:-1], glove_vectors(column[index], glove))
    assert (dataset.embed_dim, dataset.n_classes) == (50, 3)
    assert dataset.n_words == len(dataset.view.data.vocab)


def test_sent140_items_and_users_follow_the_json(root, glove):
    dataset = Sent140Dataset(root, "train")
    stored = json.loads((root / "sent140/train.json").read_bytes())
    users = [stored["user_data"][name] for name in stored["users"]]
    assert dataset.num_clients == len(users) == 647
    assert dataset.labels.tolist() == [int(y == "4") for user in users for y in user["y"]]
    ends = np.cumsum([len(user["y"]) for user in users])
    expected = [items.tolist() for items in np.split(np.arange(ends[-1]), ends[:-1])]
    assert sorted(dataset.user_items.values()) == expected
    vectors, label = dataset[0]
    assert np.array_equal(
        vectors[1:-1], glove_vectors(users[0]["x"][0][4], glove)
    ) and label.shape == (1,)


def test_a_datasets_own_folder_shares_what_the_dataroot_built(root):
    for kind, folder in (SNLIDataset, "snli_1.0"), (Sent140Dataset, "sent140"):
        assert kind(root / folder, "test").view.data.path == kind(root).view.data.path


def test_the_collate_functions_pad_with_zeros(root):
    tweets, pairs = Sent140Dataset(root, "test"), SNLIDataset(root, "test")
    items = [tweets[index] for index in range(9)]
    (vectors, lengths), y = collate_pad(items)
    assert isinstance(lengths, np.ndarray) and y.tolist() == tweets.labels[:9].tolist()
    for column, (sample, _) in enumerate(items):
        assert lengths[column] == len(sample) and torch.equal(
            vectors[: len(sample), column], sample
        )
        assert not vectors[len(sample) :, column].any()

    one_by_one = collate_pad_double([pairs[index] for index in range(9)])
    copy = pickle.loads(pickle.dumps(pairs))
    gathered = next(iter(DataLoader(copy, 9, collate_fn=collate_pad_double)))
    torch.testing.assert_close(gathered, one_by_one, rtol=0, atol=0)


def test_the_loader_takes_the_original_loaders_keywords(root):
    dataset = SNLIDataset(root, "train")
    options = {"collate_fn": collate_pad_double, "num_workers": 1, "pin_memory": False}
    loader = MultiClientLoader(dataset, [[0, 1, 2], [3, 4]], 4, [0, 1], **options)
    labels = torch.cat([y for _, y in loader])
    assert sorted(labels.tolist()) == sorted(dataset.targets[:5])


def test_label_indices_and_class_counts(root):
    subset = Subset(SNLIDataset(root, "train"), range(100, 130))
    expected = [[i for i in range(30) if subset[i][1] == label] for label in range(3)]
    assert get_label_indices("SNLI", subset, 3) == expected
    with pytest.raises(ValueError, match="num_labels"):
        get_label_indices("SNLI", subset, 2)
    assert [get_num_classes(name) for name in ("CIFAR100", "sent140", "SNLI")] == [100, 2, 3]
    with pytest.raises(NotImplementedError, match="Sent140"):
        get_num_classes("IMDB")
