import pickle
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_map
from torch.utils.data import ConcatDataset, DataLoader, Subset, TensorDataset

import fedpipe
from fedpipe import FedpipeError, MultiClientLoader
from fedpipe.data.dataset import RowDataset
from fedpipe.data.sampling.round_plan import plan_round
from fedpipe.store.ragged import Ragged
from tests.data.support import KINDS, assert_same, rows_of, stored
from tests.tiny import tiny_split

NUMBERS = TensorDataset(torch.arange(3000))
LISTS = [list(range(10)), list(range(10, 13)), [], list(range(8, 12)), list(range(13, 3000))]


def numbers(batches):
    return [batch[0].tolist() for batch in batches]


@pytest.mark.parametrize("kind", KINDS)
def test_a_plain_dataloader_gives_the_eval_loaders_batches(tiny, kind):
    fed = tiny(kind)
    expected = list(fed.eval_loader("test", 16))
    assert_same(list(DataLoader(fed.test, 16, collate_fn=fed.collate)), expected)
    # A ConcatDataset asks for samples one at a time.
    assert_same(list(DataLoader(ConcatDataset([fed.test]), 16, collate_fn=fed.collate)), expected)
    if not fed.spec.num_fields:
        assert_same(list(map(tuple, DataLoader(fed.test, 16))), expected)


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*use of fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_give_the_same_batches(tiny, method):
    images, pairs = tiny("color", 0.1), tiny("pairs")
    for dataset, collate in (images.client(3), None), (pairs.val, pairs.collate):
        expected = list(DataLoader(dataset, 4, collate_fn=collate))
        assert len(pickle.dumps(dataset)) < 3000
        workers = {"num_workers": 2 if method == "fork" else 1, "multiprocessing_context": method}
        assert_same(list(DataLoader(dataset, 4, collate_fn=collate, **workers)), expected)


def test_datasets_hold_their_rows(tiny):
    fed = tiny("features")
    features, labels = stored(fed, "train/features"), stored(fed, "train/labels")
    for dataset, rows in (fed.client(1), fed.split.train[1]), (fed.val, fed.split.val):
        assert np.array_equal([x for x, _ in dataset], features[rows])
        assert [y for _, y in dataset] == dataset.targets.tolist() == labels[rows].tolist()
    assert fed.train.rows.tolist() == sorted(fed.split.train.values)
    assert fed.client(2, "test").rows.tolist() == fed.split.test[2].tolist()
    assert len(list(fed.test)) == 53
    assert np.array_equal(fed.test[-1][0], stored(fed, "test/features")[52])
    for wrong in 53, -54:
        with pytest.raises(IndexError):
            fed.test[wrong]
    with pytest.raises(FedpipeError, match="no client 4: they are 0 to 3"):
        fed.client(4)


def test_a_users_collate_function_may_sort_the_samples(tiny):
    fed = tiny("sentence")

    def longest_first(samples):
        samples.sort(key=lambda sample: -len(sample[0]))
        return fed.collate(samples[:5])

    (_, lengths), _ = next(iter(DataLoader(fed.test, 20, collate_fn=longest_first)))
    sizes = np.diff(stored(fed, "test/text/0/offsets"))[:20]
    assert lengths.tolist() == sorted(sizes, reverse=True)[:5]
    loader = MultiClientLoader(fed.test, [range(20)], 20, [0], collate_fn=longest_first)
    assert_same(loader.next()[0][1], lengths)


def test_a_subclass_that_changes_samples_is_not_bypassed(tiny):
    class Relabelled(RowDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)[0], 9

    dataset = Relabelled(tiny("images").test.view)
    assert next(iter(DataLoader(dataset, 3)))[1].tolist() == [9] * 3
    assert MultiClientLoader(dataset, [[4, 5]], 8, [0]).next()[1].tolist() == [9] * 2


@pytest.mark.parametrize("part", ["train", "val", "test"])
@pytest.mark.parametrize("world_size", [1, 3, 16])
def test_the_ranks_cover_each_row_once(tiny, part, world_size):
    fed = tiny("features")
    loaders = [fed.eval_loader(part, 5, rank, world_size) for rank in range(world_size)]
    source = "test" if part == "test" else "train"
    rows = [row for loader in loaders for x, _ in loader for row in rows_of(fed, x, source)]
    expected = {"train": fed.split.train.values, "val": fed.split.val, "test": range(53)}
    assert sorted(rows) == sorted(expected[part])
    assert all(len(loader) == len(list(loader)) for loader in loaders)
    assert np.ptp([loader.samples for loader in loaders]) <= 1


def test_bad_evaluation_arguments_are_named(tiny):
    with pytest.raises(FedpipeError, match="`rank` must be 0 to 1"):
        tiny("images").eval_loader("test", rank=2, world_size=2)
    with pytest.raises(FedpipeError, match="Did you mean 'val'"):
        tiny("images").eval_loader("valid")


@pytest.mark.parametrize("kind", ["color", "features"])
def test_cohort_batches_are_each_clients_own(tiny, kind):
    fed, cohort = tiny(kind, 0.1), [3, 2, 0]
    steps = list(fed.cohort_batches(cohort, 16, round=5, steps=7, seed=3))
    loader = fed.train_loader(16, seed=3)
    assert len(steps) == 7
    for place, client in enumerate(cohort):
        loader.set_clients([client], round=5)
        for x, y, mask in steps:
            assert_same((x[place][mask[place]], y[place][mask[place]]), loader.next())


def test_a_cohort_of_pairs_has_a_leading_client_axis(tiny):
    fed = tiny("pairs")
    steps = list(fed.cohort_batches([2, 1], 16, round=0))
    assert [mask.sum(1).tolist() for *_, mask in steps] == [[3, 16], [0, 9]]
    (vectors, lengths), y, _ = steps[0]
    loader = fed.train_loader(16)
    loader.set_clients([1], round=0)
    (own, own_lengths), own_y = loader.next()
    assert_same(tree_map(lambda t: t[1], (lengths, y)), (own_lengths, own_y))
    assert_same([vectors[k][1, : len(own[k])] for k in range(2)], list(own))


def test_any_dataset_gets_the_planned_order_over_blocks_and_passes():
    plan = plan_round(Ragged.from_lists(LISTS), [4], seed=2, round=9, batch_size=100, epochs=2)
    loader = MultiClientLoader(NUMBERS, LISTS, 100, seed=2)
    loader.set_clients([4], round=9)
    assert numbers([*loader, *loader]) == [rows[rows >= 0].tolist() for rows in plan.rows[:, 0]]


@pytest.mark.parametrize("served", [0, 3, 399, 401])
def test_a_long_pass_is_the_planned_order_from_any_batch_on(served):
    lists = [np.arange(40_050)]
    plan = plan_round(Ragged.from_lists(lists), [0], seed=2, round=9, batch_size=100, epochs=1)
    first, resumed = (MultiClientLoader(lists[0], lists, 100, seed=2) for _ in range(2))
    first.set_clients([0], round=9)
    found = [first.next() for _ in range(served)]
    resumed.load_state_dict(first.state_dict())
    found += [resumed.next(cycle=False) for _ in range(401 - served)]
    assert [b.tolist() for b in found] == [rows[rows >= 0].tolist() for rows in plan.rows[:, 0]]


def test_our_datasets_are_indexed_like_any_other(tiny):
    fed, lists = tiny("features"), {0: [0, 4, 9], 1: np.array([30, 31, 2, 1])}
    for dataset in fed.train, fed.client(0):
        fast = MultiClientLoader(dataset, lists, 3, [0, 1])
        plain = MultiClientLoader(Subset(dataset, range(32)), lists, 3, [0, 1])
        assert_same(list(fast), list(map(tuple, plain)))


def test_only_training_batches_are_augmented(tiny):
    fed = tiny("color")
    plain = next(iter(fed.eval_loader("train", client=0)))[0].flatten(1)

    def unchanged(**options):
        loader = fed.train_loader(40, **options)
        loader.set_clients([0])
        return int((loader.next()[0].flatten(1)[:, None] == plain).all(2).sum())

    assert unchanged() < 4 and unchanged(augment=False) == 40
    assert_same(MultiClientLoader(fed.test, [[7]], 1, [0]).next()[0][0], fed.test[7][0])


def test_a_pass_is_the_union_once_and_keeps_the_short_batch():
    loader = MultiClientLoader(NUMBERS, LISTS, 5, current_clients=[0, 1, 2, 3, 0])
    first = numbers(loader.next(cycle=False) for _ in range(len(loader)))
    assert list(map(len, first)) == [5, 5, 3]
    assert sorted(np.concatenate(first)) == list(range(13))
    with pytest.raises(StopIteration):
        loader.next(cycle=False)
    second = numbers(loader.next() for _ in range(3))
    assert second != first and sorted(np.concatenate(second)) == list(range(13))
    loader.next()
    loader.reset()
    assert sorted(np.concatenate(numbers(loader.next(False) for _ in range(3)))) == list(range(13))
    assert loader.num_clients == 5 and loader.train_set is NUMBERS


def test_the_order_depends_on_the_round_or_else_is_fresh():
    def order(loader, **round):
        loader.set_clients([0, 1], **round)
        return numbers(loader)

    used, new = (MultiClientLoader(NUMBERS, LISTS, 5) for _ in range(2))
    state = torch.get_rng_state()
    first = order(used)
    assert first != order(used)
    assert first == order(new)
    assert order(used, round=3) == order(new, round=3) != order(new, round=4)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_dataloader_keywords_apply():
    options = {"num_workers": 1, "persistent_workers": True, "drop_last": True}
    loader = MultiClientLoader(NUMBERS, LISTS, 3, [0], collate_fn=len, **options)
    assert list(loader) == [3, 3, 3]
    loader.set_clients([1])
    assert list(loader) == [3]
    with pytest.raises(TypeError, match="num_worker"):
        MultiClientLoader(NUMBERS, LISTS, 3, num_worker=1)


def test_misuse_is_a_value_error():
    loader = MultiClientLoader(NUMBERS, LISTS, 5)
    assert loader
    for call in loader.next, loader.reset, loader.__iter__:
        with pytest.raises(ValueError, match="set_clients"):
            call()
    for ids in [5], [-1], []:
        with pytest.raises(ValueError, match="client"):
            loader.set_clients(ids)
    loader.set_clients([2])
    assert list(loader) == []
    with pytest.raises(ValueError, match="0 rows"):
        loader.next()
    with pytest.raises(ValueError, match="served as it is"):
        MultiClientLoader(NUMBERS, LISTS, 5, ids=True)


@pytest.mark.parametrize(
    "ids", [1, {1}, (1,), range(1, 2), np.array([1]), torch.tensor([1]), [torch.tensor(1)]]
)
def test_clients_can_be_named_in_any_usual_way(ids):
    assert sorted(MultiClientLoader(NUMBERS, LISTS, 5, ids).next()[0]) == [10, 11, 12]


def test_clients_may_be_any_iterable_and_shuffle_may_be_given():
    def served(ids, **keywords):
        loader = MultiClientLoader(range(6), [[0, 1], [2, 3], [4, 5]], 9, ids, **keywords)
        return loader.next().tolist()

    wanted = served([0, 2])
    assert sorted(wanted) == [0, 1, 4, 5]
    assert served({0: "a", 2: "b"}.keys()) == served(iter([2, 0]), shuffle=True) == wanted
    for keywords, message in ({"shuffle": False}, "always shuffles"), ({"device": "gpu"}, "'cuda'"):
        with pytest.raises(FedpipeError, match=message):
            served([0], **keywords)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_long_pass_of_pairs_equals_a_look_up_word_by_word(tmp_path, threads, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(threads)
    # More batches than are padded at once, and a short one.
    fed = fedpipe.load(tiny_split(tmp_path, "pairs", test_rows=205))
    part, table = fed.data.parts["test"], fed.data.embeddings
    batches = list(fed.eval_loader("test", 3))
    assert len(batches) == 69
    for number, ((vectors, lengths), y) in enumerate(batches):
        rows = range(3 * number, min(3 * number + 3, 205))
        assert y.tolist() == [part.labels[row] for row in rows]
        for field, ours, sizes in zip(part.text, vectors, lengths, strict=True):
            words = [torch.tensor(table[field[row]]) for row in rows]
            assert sizes.tolist() == list(map(len, words))
            assert torch.equal(ours, torch.nn.utils.rnn.pad_sequence(words))
