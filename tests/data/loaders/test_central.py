import pytest
import torch

from fedpipe import FedpipeError
from tests.data.support import assert_same, rows_of


def test_global_batches_are_the_same_at_any_world_size_and_after_a_resume(tiny):
    fed = tiny("color", 0.1)
    single_rank = fed.central_loader(16)
    whole = [*single_rank, *single_rank]
    assert len(whole) == 2 * 7
    state = None
    for world_size, expected in (3, whole[:4]), (2, whole[4:7]), (5, whole[7:]):
        ranks = [fed.central_loader(16, rank, world_size) for rank in range(world_size)]
        for loader in ranks if state else ():
            loader.load_state_dict(state)
        for batch, shards in zip(expected, zip(*ranks, strict=True), strict=False):
            assert_same(tuple(map(torch.cat, zip(*shards, strict=True))), batch)
        state = ranks[-1].state_dict()


def test_the_central_loader_reads_the_indexers_rows_and_no_validation_row(tiny):
    fed = tiny("features")
    rows = [row for x, _ in fed.central_loader(20) for row in rows_of(fed, x)]
    assert sorted(rows) == sorted(fed.split.train.values)
    x, _ = fed.central_loader(4, method="by_list", start=1).next()
    assert rows_of(fed, x) == fed.train.rows[[1, 26, 51, 76]].tolist()
    with pytest.raises(FedpipeError, match="fewer ranks"):
        fed.central_loader(2, 0, 3)
