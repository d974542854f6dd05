"""`label_noise`, `long_tail` and `rotation_groups`, from the split's file to a batch."""

import pickle
from itertools import combinations

import h5py
import numpy as np
import pytest
import torch

import fedpipe
from fedpipe.errors import FedpipeError
from fedpipe.pipeline.config.experiments import read_experiment
from fedpipe.report.export import export
from fedpipe.report.inspect import describe
from fedpipe.report.verify import check_split
from fedpipe.store.data import Part
from fedpipe.store.split import LabelNoise
from fedpipe.training import Algorithm
from tests.partition.support import lists, split_of, write_parts
from tests.tasks import write_task
from tests.training.support import train

IID = {"partition": "iid", "clients": 10}


@pytest.fixture
def labels(tmp_path):
    def part(rows):
        return Part(np.arange(rows) % 5, features=np.arange(rows)[:, None])

    write_parts(tmp_path, train=part(5000), test=part(100))
    return part(5000).labels


def version(split):
    with h5py.File(split.path) as file:
        return file.attrs["format_version"]


def test_noisy_clients_get_other_labels_and_all_other_rows_keep_theirs(tmp_path, labels):
    keys = IID | {"val_ratio": 0.1, "server_rows": 500}
    split = split_of(tmp_path, label_noise=0.5, noisy_clients=0.3, **keys)
    clean = split_of(tmp_path, "clean", label_noise=0, **keys)
    assert lists(split.train) == lists(clean.train) and lists(split.test) == lists(clean.test)
    assert (version(split), version(clean)) == (3, 2) and "label_noise" not in clean.params
    check_split(split)
    fed, shifts = fedpipe.load(split.path, verify=True), []
    for client in range(10):
        x, y = next(iter(fed.eval_loader("train", 400, client=client)))
        shifts.append((y.numpy() - labels[x[:, 0].int()]) % 5)
    assert sorted(np.count_nonzero(shifts, axis=1)) == [0] * 7 + [200] * 3
    assert np.bincount(np.ravel(shifts))[1:].min() > 110  # of 150 on average
    assert all(y == x % 5 for rows in (fed.val, fed.server, fed.test) for x, y in rows)
    assert (pickle.loads(pickle.dumps(fed.train)).targets == fed.train.targets).all()
    assert "600 training rows; clients: 3 (client" in describe(split.path)
    more = split_of(tmp_path, "more", label_noise=0.8, noisy_clients=0.5, **keys)
    assert set(split.label_noise.rows) < set(more.label_noise.rows)
    with pytest.raises(FedpipeError, match="has `label_noise`, which only fedpipe's loaders add"):
        export(split.path, tmp_path / "leaf", "leaf")


def test_clients_of_one_row_get_their_share_of_noise(tmp_path, labels):
    split = split_of(tmp_path, partition="iid", clients=5000, label_noise=0.2)
    assert len(split.label_noise.rows) == 1000


def test_training_sees_the_noisy_labels_and_is_scored_on_the_true_ones(tmp_path):
    write_task(tmp_path, "classification")
    split, counted = split_of(tmp_path, partition="iid", clients=2, label_noise=1), []

    class Counting(Algorithm):
        def on_setup(self, round):
            counted.append(round.population.label_counts(np.arange(2)))

    last = train(split.path, algorithm=Counting, model="linear", lr=0.5).metrics[-1]
    true = split.open_data().parts["train"].labels
    assert counted[0].tolist() == [np.bincount(1 - true[rows]).tolist() for rows in split.train]
    assert last["test_accuracy"] < 0.2


def test_verify_finds_noise_that_is_none_or_is_outside_the_clients(tmp_path, labels):
    split = split_of(tmp_path, label_noise=0.1, val_ratio=0.1, **IID)
    rows, new = split.label_noise.rows[:1], split.label_noise.labels[:1]
    for noise in LabelNoise(split.val[:1], new), LabelNoise(rows, labels[rows]):
        split.arrays |= {"label_noise/rows": noise.rows, "label_noise/labels": noise.labels}
        with pytest.raises(FedpipeError, match=r"no client has|not another class"):
            check_split(split)


@pytest.mark.parametrize("keys", [IID, {"partition": "dirichlet", "alpha": 0.5, "clients": 3}])
def test_a_long_tail_falls_exponentially_and_counts_the_rest(tmp_path, labels, keys):
    split = split_of(tmp_path, long_tail=100, **keys)
    check_split(split)
    assert np.bincount(labels[split.train.values]).tolist() == [1000, 316, 100, 31, 10]
    assert split.info["dropped"] == {"cut by long_tail": 3543} and len(split.test.values) == 100
    assert "'3' 31, '4' 10" in describe(split.path) and version(split) == 2
    validated = split_of(tmp_path, "val", long_tail=100, val_ratio=0.2, server_rows=50, **keys)
    check_split(validated)
    assert validated.val.tolist() == split_of(tmp_path, "even", val_ratio=0.2, **keys).val.tolist()


def test_the_clients_of_a_rotation_group_share_an_angle(tmp_path):
    images = np.random.RandomState(0).randint(256, size=(90, 1, 6, 6))
    part, turns = Part(np.arange(90) % 2, images=images), [0, 0, 0, 1, 1, 2, 2, 3, 3]
    write_parts(tmp_path, train=part, test=part)
    split = split_of(tmp_path, partition="iid", clients=9, rotation=270, rotation_groups=4)
    fed = fedpipe.load(split.path)
    for client, turn in enumerate(turns):
        for name, rows in ("train", split.train), ("test", split.test):
            x, _ = fed.gatherer(name, normalize=False)(rows[client])
            expected = torch.tensor(images[rows[client]]).rot90(turn, (2, 3))
            torch.testing.assert_close(x, expected / 255)
    gaps = [90 * min(b - a, 4 - b + a) for a, b in combinations(turns, 2)]
    assert split.info["skew"]["rotation_gap"] == pytest.approx(np.mean(gaps))
    assert "0° to 270° in 4 groups" in describe(split.path) and version(split) == 3
    alone = split_of(tmp_path, "alone", partition="iid", clients=9, rotation=270)
    assert (alone.attributes["rotation"], version(alone)) == ('{"degrees": 270.0}', 2)


@pytest.mark.parametrize(
    "task, keys, message",
    [
        ("regression", {"label_noise": 0.1}, "`label_noise` needs rows that each have one of"),
        ("multilabel", {"long_tail": 10}, "`long_tail` needs rows that each have one of"),
        ("classification", {"label_noise": 0.1, "noisy_clients": 0.01}, "rounds to no row"),
        ("classification", {"rotation": 90, "rotation_groups": 11}, "are 10 clients"),
    ],
)
def test_a_key_that_cannot_take_effect_is_refused(tmp_path, task, keys, message):
    write_task(tmp_path, task, "images")
    with pytest.raises(FedpipeError, match=message):
        split_of(tmp_path, **IID, **keys)


@pytest.mark.parametrize("keys", [{"noisy_clients": 0.5}, {"rotation_groups": 2}])
def test_a_key_without_the_one_that_it_refines_is_refused(keys):
    with pytest.raises(FedpipeError, match="applies to none of these"):
        read_experiment({"dataset": "MNIST", **IID, **keys})
