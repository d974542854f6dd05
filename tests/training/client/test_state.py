"""The per-client vectors that an algorithm keeps between rounds."""

import numpy as np
import torch

from fedpipe.training.client.state import ClientMemory
from fedpipe.training.distributed.group import Ranks


def test_memory_holds_only_clients_that_took_part():
    memory = ClientMemory(torch.zeros(1000), 10**9, Ranks(torch.device("cpu")))
    for client in (7, 10**8, 7, 3):
        memory.redistribute([[client]])
        memory.write(np.array([client]), memory.read(np.array([client])) + 1)
        memory.commit()
    state = memory.state_dict()
    assert state["clients"].tolist() == [7, 10**8, 3]
    assert state["values"][:, 0].tolist() == [2, 1, 1]
    assert state["values"].untyped_storage().nbytes() <= 2 * state["values"].nbytes
