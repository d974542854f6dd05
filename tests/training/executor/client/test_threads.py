"""Training clients in parallel threads."""

import torch

from tests.training.support import assert_same_model, train


def test_parallel_threads_give_the_same_bits(tiny):
    before, results = torch.get_num_threads(), []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        results.append(train(tiny("color"), algorithm="scaffold", deterministic=True))
        assert torch.get_num_threads() == threads
    torch.set_num_threads(before)
    assert_same_model(results[0].model, results[1].model, 0)
