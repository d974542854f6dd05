"""The sum that does not depend on the order of its terms."""

import math

import numpy as np
import pytest
import torch

from fedpipe.training.executor.distributed.group import Ranks
from fedpipe.training.executor.distributed.reduce import Reducer


def test_exact_sums_ignore_order_where_plain_ones_do_not():
    rng = np.random.RandomState(0)
    terms = torch.tensor(rng.normal(size=(300, 40)) * 10.0 ** rng.randint(-9, 5, (300, 40)))

    def total(exact, order):
        reducer = Reducer(exact, like=terms)
        for index in order:
            reducer.add({"a": terms[index]})
        return reducer.all_reduce(Ranks(torch.device("cpu")))["a"].tolist()

    orders = range(300), rng.permutation(300)
    assert total(False, orders[0]) != total(False, orders[1])
    assert total(True, orders[0]) == total(True, orders[1])
    truth = [math.fsum(column) for column in terms.T.tolist()]
    assert total(True, orders[0]) == pytest.approx(truth, rel=1e-15, abs=1e-13)
