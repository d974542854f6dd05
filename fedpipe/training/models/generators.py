"""The global generators that a user's model may draw from: torch's, numpy's and Python's.

They are seeded and restored together with the thread's own.
"""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch

from fedpipe.training.models.thread_generator import (
    preserve_thread_generator,
    seed_thread,
    thread_state,
)


def seed_generators(device: torch.device, seed: int) -> None:
    seed_thread(seed)
    random.seed(seed)
    np.random.seed(divmod(seed, 2**32))
    # torch.manual_seed would also seed every other GPU, and takes far longer.
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


def generator_states(device: torch.device) -> dict[str, Any]:
    """Return the state of each generator, for comparing. torch's are keyed by device type."""
    on_gpu = {"cuda": torch.cuda.get_rng_state(device).tolist()} if device.type == "cuda" else {}
    # As bytes, which are quick enough to take after each stack of clients.
    _, key, *rest = np.random.get_state()
    on_host: dict[str, Any] = {
        "python": random.getstate(),
        "numpy": (np.asarray(key).tobytes(), *rest),
    }
    on_host["thread"] = thread_state()
    return {"cpu": torch.get_rng_state().numpy().tobytes(), **on_host, **on_gpu}


@contextmanager
def preserve_generators(device: torch.device) -> Iterator[None]:
    """Restore the state of every generator afterwards."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus, device_type="cuda"), ExitStack() as undo:
        undo.enter_context(preserve_thread_generator())
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        yield
