import numpy as np
import pytest
import torch
from torch.utils.data import Subset, TensorDataset

from fedpipe import FedpipeError, MultiClientLoader
from fedpipe.data.sampling.round_plan import plan_round
from fedpipe.store.ragged import Ragged
from tests.data.support import assert_same

NUMBERS = TensorDataset(torch.arange(3000))
CLIENT_ROWS = [list(range(10)), list(range(10, 13)), [], list(range(8, 12)), list(range(13, 3000))]


def numbers(batches):
    return [batch[0].tolist() for batch in batches]


def test_any_dataset_gets_the_planned_order_over_chunks_and_passes():
    plan = plan_round(
        Ragged.from_lists(CLIENT_ROWS), [4], seed=2, round=9, batch_size=100, epochs=2
    )
    loader = MultiClientLoader(NUMBERS, CLIENT_ROWS, 100, seed=2)
    loader.set_clients([4], round=9)
    assert numbers([*loader, *loader]) == [rows[rows >= 0].tolist() for rows in plan.rows[:, 0]]


@pytest.mark.parametrize("consumed", [0, 3, 399, 401])
def test_a_long_pass_is_the_planned_order_from_any_batch_on(consumed):
    client_rows = [np.arange(40_050)]
    plan = plan_round(
        Ragged.from_lists(client_rows), [0], seed=2, round=9, batch_size=100, epochs=1
    )
    first, resumed = (MultiClientLoader(client_rows[0], client_rows, 100, seed=2) for _ in range(2))
    first.set_clients([0], round=9)
    found = [first.next() for _ in range(consumed)]
    resumed.load_state_dict(first.state_dict())
    found += [resumed.next(cycle=False) for _ in range(401 - consumed)]
    assert [b.tolist() for b in found] == [rows[rows >= 0].tolist() for rows in plan.rows[:, 0]]


def test_fedpipes_datasets_are_indexed_like_any_other(tiny):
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
    loader = MultiClientLoader(NUMBERS, CLIENT_ROWS, 5, current_clients=[0, 1, 2, 3, 0])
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

    used, new = (MultiClientLoader(NUMBERS, CLIENT_ROWS, 5) for _ in range(2))
    state = torch.get_rng_state()
    first = order(used)
    assert first != order(used)
    assert first == order(new)
    assert order(used, round=3) == order(new, round=3) != order(new, round=4)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_dataloader_keywords_apply():
    options = {"num_workers": 1, "persistent_workers": True, "drop_last": True}
    loader = MultiClientLoader(NUMBERS, CLIENT_ROWS, 3, [0], collate_fn=len, **options)
    assert list(loader) == [3, 3, 3]
    loader.set_clients([1])
    assert list(loader) == [3]
    with pytest.raises(TypeError, match="num_worker"):
        MultiClientLoader(NUMBERS, CLIENT_ROWS, 3, num_worker=1)


def test_misuse_is_a_value_error():
    loader = MultiClientLoader(NUMBERS, CLIENT_ROWS, 5)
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
    with pytest.raises(ValueError, match="samples are used unchanged"):
        MultiClientLoader(NUMBERS, CLIENT_ROWS, 5, ids=True)


@pytest.mark.parametrize(
    "ids", [1, {1}, (1,), range(1, 2), np.array([1]), torch.tensor([1]), [torch.tensor(1)]]
)
def test_clients_can_be_named_in_any_usual_way(ids):
    assert sorted(MultiClientLoader(NUMBERS, CLIENT_ROWS, 5, ids).next()[0]) == [10, 11, 12]


def test_clients_may_be_any_iterable_and_shuffle_may_be_given():
    def first_batch(ids, **keywords):
        loader = MultiClientLoader(range(6), [[0, 1], [2, 3], [4, 5]], 9, ids, **keywords)
        return loader.next().tolist()

    expected = first_batch([0, 2])
    assert sorted(expected) == [0, 1, 4, 5]
    assert (
        first_batch({0: "a", 2: "b"}.keys()) == first_batch(iter([2, 0]), shuffle=True) == expected
    )
    for keywords, message in ({"shuffle": False}, "always shuffles"), ({"device": "gpu"}, "'cuda'"):
        with pytest.raises(FedpipeError, match=message):
            first_batch([0], **keywords)
