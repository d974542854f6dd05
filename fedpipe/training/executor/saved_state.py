"""The `state` of each of a run's parts as named tensors, which is all that a checkpoint holds."""

import io
import pickle
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedpipe.errors import FedpipeError
from fedpipe.training.executor.chain import Chain

_OTHER_VALUES = "<other values>"
_UNPICKLING = threading.Lock()  # the classes that torch may unpickle are the whole process's

# What torch's restricted unpickler needs for numpy's arrays and scalars. None of it runs code.
_NUMPY: list[Any] = [
    np.ndarray,
    np.dtype,
    np.zeros(1).__reduce__()[0],
    np.float64().__reduce__()[0],
    *{type(np.dtype(code)) for code in "?bhilqBHILQefdFDU"},
]


def memory_key(slot: str) -> str:
    return "memory" if slot == "algorithm" else f"memory of {slot}"


def is_per_client(name: str) -> bool:
    """Return whether this tensor of a checkpoint has clients' vectors, which only rank 0 needs."""
    return name.startswith("memory") and name.endswith(("/values", "/encoded"))


def save_states(chain: Chain) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for slot, part in chain.parts.items():
        plain = {
            k: v for k, v in part.state.items() if isinstance(k, str) and isinstance(v, Tensor)
        }
        if others := {key: value for key, value in part.state.items() if key not in plain}:
            plain[_OTHER_VALUES] = encode(others)
        tensors |= {_prefix(slot) + key: tensor for key, tensor in plain.items()}
    return tensors


def check_can_save(chain: Chain) -> None:
    """Raise an error if a `state` holds something that a checkpoint could not give back."""
    for part in chain.users_parts:
        for key, value in part.state.items():
            if not isinstance(value, Tensor):
                encode_checked(value, f"`state[{key!r}]` of {type(part).__name__}")


def encode_checked(value: Any, what: str) -> Tensor:
    """Return `value` as bytes, having made sure that it comes back from them."""
    try:
        decode(encoded := encode(value), torch.device("cpu"))
    except (pickle.PickleError, TypeError, AttributeError) as error:
        raise FedpipeError(
            f"a checkpoint cannot hold {what}. Keep only tensors, arrays, numbers and strings "
            "there, in any lists, tuples, sets and dicts, such as a `state_dict()`."
        ) from error
    return encoded


def load_states(chain: Chain, tensors: Mapping[str, Tensor], device: torch.device) -> None:
    for slot, part in chain.parts.items():
        own = tensors_under(_prefix(slot), tensors, device)
        others = decode(own.pop(_OTHER_VALUES), device) if _OTHER_VALUES in own else {}
        part.state = own | others


def tensors_under(
    prefix: str, tensors: Mapping[str, Tensor], device: torch.device
) -> dict[str, Tensor]:
    keys = (key for key in tensors if key.startswith(prefix))
    return {key.removeprefix(prefix): tensors[key].to(device) for key in keys}


def _prefix(slot: str) -> str:
    return f"state of {slot}/"


def encode(value: Any) -> Tensor:
    torch.save(value, stream := io.BytesIO())
    return torch.frombuffer(bytearray(stream.getbuffer()), dtype=torch.uint8)


def decode(encoded: Tensor, device: torch.device) -> Any:
    def place(storage: Any, saved_on: str) -> Any:
        return storage if saved_on == "cpu" else storage.to(device=device)

    with _UNPICKLING, torch.serialization.safe_globals(_NUMPY):
        stream = io.BytesIO(encoded.cpu().numpy().tobytes())
        return torch.load(stream, map_location=place, weights_only=True)
