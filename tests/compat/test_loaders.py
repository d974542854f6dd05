import logging
import multiprocessing
import shutil

import numpy as np
import pytest
import torch
from torchvision import datasets, transforms

import fedpipe
from fedpipe.compat import MultiClientLoader, data_loader, get_label_indices
from fedpipe.pipeline import local
from tests.compat.raw_files import GLOVE, lay_out_cifar, lay_out_idx, lay_out_text
from tests.samples import fashion_mnist, sample


def loaders(name, root, *, batch=32, val=0.1, clients=4, world=1, rank=0, **more):
    return data_loader(name, str(root), batch, val, clients, world, rank, None, **more)


def count(loader):
    return sum(len(y) for _, y in loader)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "source", "moments"),
    [
        ("MNIST", lambda: sample("mnist"), (0.1307, 0.3081)),
        ("FashionMNIST", fashion_mnist, (0.2860, 0.3530)),
    ],
)
def test_torchvisions_folders_give_torchvisions_images(tmp_path, name, source, moments):
    lay_out_idx(tmp_path, name, source())
    train, val, test, extra = loaders(name, tmp_path, val=0, clients=10, heterogeneity=1)
    prepare = transforms.Compose([transforms.ToTensor(), transforms.Normalize(*moments)])
    theirs = getattr(datasets, name)(tmp_path, train=False, transform=prepare)
    x, y = next(iter(test))
    torch.testing.assert_close(x, torch.stack([theirs[i][0] for i in range(32)]))
    assert torch.equal(y, theirs.targets[:32])
    assert (count(test), count(val), len(train.train_set), extra) == (10_000, 0, 60_000, None)
    assert get_label_indices(name, theirs, 10) == get_label_indices(name, test.dataset, 10)
    train.set_clients([9])
    assert train.next()[1].float().mean() > 8.8


@pytest.mark.parametrize(
    ("name", "train_rows", "test_rows"),
    [("CIFAR10", 1000, 500), ("CIFAR100", 2000, 500), ("Sent140", 1871, 745)],
)
def test_ranks_agree_on_the_split_and_lose_no_row(root, name, train_rows, test_rows):
    ranks = [loaders(name, root, world=3, rank=rank, heterogeneity=0.5) for rank in range(3)]
    lists = [[rows.tolist() for rows in train.client_subidxs] for train, *_ in ranks]
    assert lists[0] == lists[1] == lists[2] and len(lists[0]) == 4
    val_rows = np.concatenate([val.dataset.rows for _, val, _, _ in ranks])
    assert sorted([*val_rows, *np.concatenate(lists[0])]) == list(range(train_rows))
    assert sum(count(val) for _, val, _, _ in ranks) == len(val_rows) > 0
    assert sum(count(test) for _, _, test, _ in ranks) == test_rows


def test_snli_batches_have_the_shapes_of_the_original_loader(root):
    train, val, test, _ = loaders("snli", root, heterogeneity=0.7)
    train.set_clients([0, 1])
    for ((first, second), lengths), y in train.next(), next(iter(val)), next(iter(test)):
        assert all(isinstance(field, np.ndarray) for field in lengths)
        assert first.shape == (lengths[0].max(), 32, 50) and first.dtype == torch.float32
        assert second.shape == (lengths[1].max(), 32, 50)
        assert y.shape == (32,) and y.dtype == torch.int64
    assert (count(val), count(test)) == (9842, 9824)


def test_sent140_keeps_users_whole(root):
    train, *_ = loaders("Sent140", root, heterogeneity=0.9)
    owner = {row: c for c, rows in enumerate(train.client_subidxs) for row in rows.tolist()}
    assert all(
        len({owner.get(i) for i in items}) == 1 for items in train.train_set.user_items.values()
    )
    train.set_clients([2])
    (vectors, lengths), _ = train.next()
    assert isinstance(lengths, np.ndarray) and vectors.shape == (lengths.max(), 32, 50)


def test_the_extra_loader_has_its_own_size_and_order(root):
    train, _, _, extra = loaders("CIFAR10", root, extra_bs=96)
    assert isinstance(extra, MultiClientLoader) and extra.num_clients == 4
    for loader in train, extra:
        loader.set_clients([1])
    (x, y), (_, more) = train.next(), extra.next()
    assert x.shape == (32, 3, 32, 32) and len(more) == 96 and not torch.equal(y, more[:32])


def test_small_keeps_a_hundredth_and_at_least_one(root):
    train, val, test, _ = loaders("CIFAR100", root, val=0.01, small=True)
    assert [len(rows) for rows in train.client_subidxs] == [4] * 4
    assert (count(val), count(test)) == (1, 5)


def test_the_seed_decides_the_split(root):
    first, again, other = (
        loaders("CIFAR10", root, **seed)[0].client_subidxs[0].tolist()
        for seed in ({}, {"seed": 1234}, {"seed": 1})
    )
    assert first == again != other


def test_a_results_folder_is_used_and_gains_missing_splits(root, tmp_path):
    expected = loaders("CIFAR10", root)[0].client_subidxs.values
    shutil.copytree(root / "fedpipe/CIFAR10", tmp_path / "CIFAR10")
    before = set(tmp_path.rglob("*.h5"))
    assert np.array_equal(loaders("CIFAR10", tmp_path)[0].client_subidxs.values, expected)
    assert set(tmp_path.rglob("*.h5")) == before
    assert loaders("CIFAR10", tmp_path, clients=7)[0].num_clients == 7
    assert fedpipe.load(tmp_path, clients=7).num_clients == 7


def test_archives_and_the_binary_layout_give_the_same_data(root, tmp_path):
    lay_out_cifar(tmp_path / "binary/cifar10", "cifar-10-binary.tar.gz")
    (tmp_path / "packed").mkdir()
    shutil.copy(sample("cifar-10-python.tar.gz"), tmp_path / "packed")
    dataroots = root, tmp_path / "binary", tmp_path / "packed"
    assert len({loaders("CIFAR10", at)[0].train_set.view.data.digest for at in dataroots}) == 1


def test_a_word_that_gains_a_vector_is_not_lost_to_a_stale_cache(tmp_path):
    lay_out_text(tmp_path)
    vectors = tmp_path / "sent140" / GLOVE
    before = loaders("Sent140", tmp_path)[0].train_set.view.data.vocab
    vectors.write_bytes(vectors.read_bytes() + b"lol" + b" 0.5" * 50 + b"\n")
    after = loaders("Sent140", tmp_path)[0].train_set.view.data.vocab
    assert set(map(str.lower, set(after) - set(before))) == {"lol"}


def test_a_read_only_dataroot_builds_in_the_cache(tmp_path, monkeypatch):
    shared = lay_out_cifar(tmp_path / "shared", "cifar-10-python.tar.gz")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("os.access", lambda path, mode: not str(path).startswith(str(shared)))
    assert count(loaders("CIFAR10", shared)[2]) == 500
    assert not list(shared.rglob("*.h5")) and list((tmp_path / "cache").rglob("data.h5"))


def test_missing_raw_files_are_named(tmp_path, caplog):
    with caplog.at_level(logging.WARNING), pytest.raises(fedpipe.FedpipeError, match="offline"):
        loaders("CIFAR10", tmp_path)
    assert "cifar-10-batches-py is not there" in caplog.text


def _rank(root, rank, barrier, answers):
    built, execute = [], local.execute
    local.execute = lambda job, *rest: (built.append(job.output), execute(job, *rest))
    barrier.wait()
    train, *_ = loaders("Sent140", root, world=3, rank=rank)
    answers.put((built, train.client_subidxs.values.tolist()))


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_ranks_that_ask_at_once_build_once(tmp_path):
    lay_out_text(tmp_path)
    context = multiprocessing.get_context("fork")
    barrier, answers = context.Barrier(3), context.Queue()
    ranks = [context.Process(target=_rank, args=(tmp_path, r, barrier, answers)) for r in range(3)]
    for process in ranks:
        process.start()
    built, rows = zip(*(answers.get(timeout=120) for _ in ranks), strict=True)
    for process in ranks:
        process.join()
    outputs = [output for rank_outputs in built for output in rank_outputs]
    assert len(outputs) == len(set(outputs)) and tmp_path / "fedpipe/Sent140/data.h5" in outputs
    assert rows[0] == rows[1] == rows[2]


@pytest.mark.parametrize(
    ("wrong", "named"),
    [
        ({"val": -0.1}, "val_ratio"),
        ({"val": 1.5}, "val_ratio"),
        ({"heterogeneity": 1.1}, "heterogeneity"),
        ({"heterogeneity": -1}, "heterogeneity"),
        ({"clients": 1, "heterogeneity": 0.5}, "one client"),
        ({"world": 2, "rank": 2}, "rank"),
        ({"rank": -1}, "rank"),
        ({"extra_bs": 0}, "extra_bs"),
    ],
)
def test_bad_arguments_are_value_errors_before_any_build(tmp_path, wrong, named):
    with pytest.raises(ValueError, match=named):
        loaders("CIFAR10", tmp_path, **wrong)
    assert not list(tmp_path.iterdir())


def test_an_unknown_dataset_lists_the_names(tmp_path):
    with pytest.raises(NotImplementedError, match="MNIST, FashionMNIST, CIFAR10, CIFAR100, SNLI"):
        loaders("ImageNet", tmp_path)
