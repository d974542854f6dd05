from collections import Counter, defaultdict, deque, namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.data import TensorDataset

from fedpipe import MultiClientLoader, batch_get, batch_set
from tests.data.support import assert_same

Named = namedtuple("Named", "a b c")


@pytest.mark.parametrize(
    ("make", "keys"),
    [
        (list, [0, 1, -1]),
        (tuple, [0, 1, 2]),
        (deque, [0, 1, 2]),
        (Named._make, [0, "b", "c"]),
        (lambda values: dict(zip(["a", 5, "keys"], values, strict=True)), ["a", 5, "keys"]),
        (lambda values: SimpleNamespace(**Named(*values)._asdict()), ["a", "b", "c"]),
        (np.array, [0, 1, 2]),
        (torch.tensor, [0, 1, 2]),
    ],
)
def test_one_key_and_several(make, keys):
    batch = make([1, 2, 3])
    assert batch_get(batch, keys[1]) == 2 and list(batch_get(batch, keys[::-1])) == [3, 2, 1]
    values = torch.tensor([7, 9]) if isinstance(batch, torch.Tensor) else [7, 9]
    changed = batch_set(batch_set(batch, keys[1], 8), keys[::2], values)
    assert type(changed) is type(batch) and list(batch_get(changed, keys)) == [7, 8, 9]
    assert (changed is batch) != isinstance(batch, tuple)


def test_slices_and_multidimensional_array_indices():
    assert batch_get((1, 2, 3), [slice(2), 2]) == ((1, 2), 3)
    assert batch_set(Named(1, 2, 3), slice(1, None), [5, 6]) == Named(1, 5, 6)
    for grid in np.arange(6).reshape(2, 3), torch.arange(6).reshape(2, 3):
        assert batch_get(grid, (1, 2)) == 5
        assert [row.tolist() for row in batch_get(grid, (1, 0, 1))] == grid[[1, 0, 1]].tolist()
        assert batch_set(grid, (slice(None), 0), 9).tolist() == [[9, 1, 2], [9, 4, 5]]
    assert batch_set({(0, 1): "a"}, (0, 1), "b") == {(0, 1): "b"}


def test_callables():
    getter, setter = (lambda batch: batch[0][1]), (lambda batch, v: ((batch[0][0], v), batch[1]))
    for get, put in (getter, setter), ((getter, setter),) * 2:
        assert batch_get(((1, 2), 3), get) == 2 and batch_set(((1, 2), 3), put, 5) == ((1, 5), 3)
    for wrong in [getter], (getter, setter, setter), [getter, 0]:
        with pytest.raises(ValueError, match="pair"):
            batch_get([1], wrong)
        with pytest.raises(ValueError, match="pair"):
            batch_set([1], wrong, 0)


def test_no_key_is_created_and_an_error_changes_nothing():
    for batch, key, error in [
        ({"a": 1}, "b", KeyError),
        (SimpleNamespace(a=1), "b", AttributeError),
        (Named(1, 2, 3), "d", AttributeError),
        ([1], 1, IndexError),
    ]:
        with pytest.raises(error):
            batch_set(batch, key, 0)
    assert batch_set(defaultdict(list), "a", 1) == batch_set(Counter(), "a", 1) == {"a": 1}
    batch = [1, 2]
    for key in [0, 1], slice(2):
        for value in 5, "ab", torch.tensor(5), [5], [5, 6, 7]:
            with pytest.raises(ValueError, match="names 2 parts"):
                batch_set(batch, key, value)
    with pytest.raises(IndexError):
        batch_set(batch, [0, 2], [5, 6])
    assert batch == [1, 2]


def test_every_loader_transforms_the_named_part(tiny):
    fed = tiny("features")

    def first_batches(**options):
        train = fed.train_loader(**options)
        train.set_clients([0], round=0)
        loaders = train, fed.eval_loader(**options), fed.central_loader(**options)
        return [
            *(next(iter(loader)) for loader in loaders),
            *fed.episode_loader(**options).next()[0][1:],
        ]

    plain = first_batches()
    assert_same(first_batches(transform=torch.neg), [(-x, y) for x, y in plain])
    assert_same(first_batches(transform=torch.neg, transform_key=1), [(x, -y) for x, y in plain])


def test_a_dict_batch_of_another_dataset_is_transformed_by_key():
    options = {"transform": torch.neg, "transform_key": "value"}
    records = [{"value": 3, "other": 4}]
    batch = MultiClientLoader(records, [[0]], 1, [0], **options).next()
    assert (batch["value"], batch["other"]) == (-3, 4)
    with pytest.raises(ValueError, match="getter, setter"):
        MultiClientLoader(TensorDataset(torch.ones(1)), [[0]], 1, transform_key=len)


@pytest.mark.filterwarnings("error")
def test_a_list_of_slices_indexes_a_tensors_axes():
    grid, key = torch.arange(6).reshape(2, 3), [slice(1), slice(1, None)]
    assert batch_get(grid, key).tolist() == [[1, 2]]
    assert batch_set(grid, key, 9).tolist() == [[0, 9, 9], [3, 4, 5]]
    assert batch_get(grid, [1, 0]).tolist() == [[3, 4, 5], [0, 9, 9]]
