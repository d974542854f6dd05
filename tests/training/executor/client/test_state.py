"""The per-client vectors that an algorithm keeps between rounds."""

import numpy as np
import torch

from fedpipe.training.executor.client.state import ClientMemory, ClientStore
from fedpipe.training.executor.distributed.group import Ranks


def test_memory_holds_only_clients_that_took_part():
    store = ClientStore(torch.zeros(1000), 10**9, Ranks(torch.device("cpu")))
    memory = ClientMemory(store, "memory", lambda *_: None)
    for client in (7, 10**8, 7, 3):
        memory.write(np.array([client]), memory.read(np.array([client])) + 1)
    state = store.state_dict()
    assert state["memory/clients"].tolist() == [7, 10**8, 3]
    assert state["memory/values"][:, 0].tolist() == [2, 1, 1]
    assert state["memory/values"].untyped_storage().nbytes() <= 2 * state["memory/values"].nbytes
