"""Finding the operations that a CUDA graph cannot replay."""

import pytest
import torch
from torch import nn

from fedpipe.training.executor.engines.cuda_graphs.obstacles import _needs_host, obstacle_to_capture

CPU = torch.device("cpu")


@pytest.mark.parametrize("dropout, training", [(0, True), (0.5, False), (0.5, True)])
def test_only_its_dropout_keeps_cudnns_rnn_from_a_graph(dropout, training):
    x, op = torch.zeros(1), torch.ops.aten._cudnn_rnn.default
    args = x, [x], 4, x, x, x, 2, 5, 0, 2, False, dropout, training, False, [], None
    assert _needs_host(op, args, [x], CPU) == (dropout > 0 and training)


@pytest.mark.parametrize(
    "work, obstacle",
    [
        (lambda x: x[torch.arange(2)].relu().sum(), None),
        (lambda x: x.sum().item(), "_local_scalar_dense"),
        (lambda x: x[x > 0], "index"),
        (lambda x: x.unique(), "unique"),
        (lambda x: x + torch.tensor([1.0]), "lift_fresh"),
        (lambda x: x.to("meta"), "_to_copy"),
        (lambda x: nn.utils.rnn.pack_padded_sequence(x[:, None], torch.ones(1).long()), "pack"),
    ],
)
def test_what_needs_the_host_is_named(work, obstacle):
    x = torch.arange(4.0)
    found = obstacle_to_capture(lambda: work(x), CPU)
    assert found is None if obstacle is None else obstacle in found
