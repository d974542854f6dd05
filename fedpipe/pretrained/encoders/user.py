"""The user's own encoder: a function from a list of texts or images to their vectors."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from fedpipe.errors import FedpipeError
from fedpipe.pretrained.encoders.base import Encoder
from fedpipe.user_code.modules import user_location


class UserEncoder(Encoder):
    def __init__(self, name: str, function: Callable[[list[Any]], Any]) -> None:
        self._name, self._function = name, function

    def __call__(self, batch: list[Any]) -> np.ndarray:
        try:
            with torch.no_grad():
                result = self._function(batch)
        except Exception as error:
            raise FedpipeError(
                f"`encoder`: {self._name} failed ({type(error).__name__}: {error})"
                f"{user_location(error)}."
            ) from error
        try:
            if isinstance(result, torch.Tensor):
                result = result.detach().float().cpu().numpy()
            vectors = np.array(result, np.float32)
        except (TypeError, ValueError):
            vectors = None
        if vectors is None or vectors.ndim != 2 or len(vectors) != len(batch) or not vectors.size:
            found = repr(result)[:60] if vectors is None else f"the shape {vectors.shape}"
            raise FedpipeError(
                f"`encoder`: {self._name} gets a list of {len(batch)} inputs, and must return "
                f"numbers shaped ({len(batch)}, features), not {found}."
            )
        return vectors
