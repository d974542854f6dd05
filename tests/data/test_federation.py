import tracemalloc

import numpy as np
import pytest
from torch.utils._pytree import tree_map

import fedpipe
from fedpipe import DataSpec
from fedpipe.store.data import Part, write_data
from fedpipe.store.ragged import Ragged
from fedpipe.store.split import write_split
from tests.data.support import assert_same


@pytest.mark.parametrize("kind", ["color", "features"])
def test_cohort_batches_equal_each_clients_loader_batches(tiny, kind):
    fed, cohort = tiny(kind, 0.1), [3, 2, 0]
    steps = list(fed.cohort_batches(cohort, 16, round=5, steps=7, seed=3))
    loader = fed.train_loader(16, seed=3)
    assert len(steps) == 7
    for position, client in enumerate(cohort):
        loader.set_clients([client], round=5)
        for x, y, mask in steps:
            assert_same((x[position][mask[position]], y[position][mask[position]]), loader.next())


def test_a_cohort_of_pairs_has_a_leading_client_axis(tiny):
    fed = tiny("pairs")
    steps = list(fed.cohort_batches([2, 1], 16, round=0))
    assert [mask.sum(1).tolist() for *_, mask in steps] == [[3, 16], [0, 9]]
    (vectors, lengths), y, _ = steps[0]
    loader = fed.train_loader(16)
    loader.set_clients([1], round=0)
    (words, loader_lengths), loader_y = loader.next()
    assert_same(tree_map(lambda t: t[1], (lengths, y)), (loader_lengths, loader_y))
    assert_same([vectors[k][1, : len(words[k])] for k in range(2)], list(words))


@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        ("color", DataSpec("images", (3, 32, 32), 3)),
        ("features", DataSpec("features", (6,), 3)),
        ("pairs", DataSpec("text", (), 3, num_fields=2, vocab_size=31, embed_dim=8)),
        ("ids", DataSpec("text", (), 3, num_fields=1, vocab_size=31)),
    ],
)
def test_the_spec_describes_the_data(tiny, kind, spec):
    assert tiny(kind).spec == spec


def test_nothing_is_allocated_in_proportion_to_rows_or_clients(tmp_path):
    """Half a million clients of one row, and one client of half a million."""
    rows, sizes = 1_000_000, np.r_[500_000, np.ones(500_000, int)]
    part = Part(np.zeros(rows, int), features=np.zeros((rows, 1)))
    digest = write_data(tmp_path / "data.h5", {"train": part}, ["a"], params={}, info={})
    nothing = np.arange(0)
    write_split(
        tmp_path / "seed-0.h5",
        train=Ragged.from_sizes(np.arange(rows), sizes),
        test=Ragged.from_sizes(nothing, 0 * sizes),
        val=nothing,
        val_part="train",
        data_digest=digest,
        params={},
        info={},
    )
    load = fedpipe.load
    tracemalloc.start()
    try:
        fed = load(tmp_path / "seed-0.h5")
        loader = fed.train_loader()
        loader.set_clients([0])
        loader.next()
        list(fed.cohort_batches([0, 400_000], round=0, steps=3))
        next(iter(fed.eval_loader("train")))
        assert fed.client(0)[5] and fed.spec.shape == (1,)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 400_000
    assert len(fed.test) == len(fed.client(3, "test")) == len(fed.eval_loader("test")) == 0
