"""Training clients in parallel threads."""

from functools import partial

import pytest
import torch

from fedpipe.training import Part
from tests.training.support import assert_same_model, train


def test_parallel_threads_give_the_same_bits(tiny):
    before, results = torch.get_num_threads(), []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        results.append(train(tiny("color"), algorithm="scaffold", deterministic=True))
        assert torch.get_num_threads() == threads
    torch.set_num_threads(before)
    assert_same_model(results[0].model, results[1].model, 0)


@pytest.mark.parametrize("deterministic, within", [(False, 3), (True, 1)])
def test_the_server_may_borrow_the_clients_threads(tiny, request, deterministic, within):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(3)

    class Borrows(Part):
        def prepare(self, round):
            with round.all_threads():
                round.log(within=torch.get_num_threads())
            round.log(after=torch.get_num_threads())

    lines = train(tiny("color"), parts=[Borrows], deterministic=deterministic).metrics
    assert {(line["within"], line["after"]) for line in lines} == {(within, 1)}
