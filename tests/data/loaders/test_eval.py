from functools import partial

import numpy as np
import pytest
import torch

import fedpipe
from fedpipe import FedpipeError
from tests.data.support import rows_of
from tests.tiny import tiny_split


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
