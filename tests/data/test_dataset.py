import pickle

import numpy as np
import pytest
from torch.utils.data import ConcatDataset, DataLoader

from fedpipe import FedpipeError, MultiClientLoader
from fedpipe.data.dataset import RowDataset
from fedpipe.store.data import Pixels
from tests.data.support import KINDS, assert_same, stored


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


def test_a_spawned_worker_keeps_the_normalisation_of_a_run(tiny):
    fed = tiny("color")
    dataset = fed.with_pixels(Pixels([0.1] * 3, [2.0] * 3)).test
    image = pickle.loads(pickle.dumps(dataset))[0][0]
    assert image.equal(dataset[0][0]) and not image.equal(fed.test[0][0])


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
    with pytest.raises(FedpipeError, match="no client 4: the ids are 0 to 3"):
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
