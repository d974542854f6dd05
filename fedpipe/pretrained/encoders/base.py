"""The interface of a frozen encoder."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np


class Encoder(ABC):
    """Turns texts, or Pillow's RGB images, into vectors. A text's length counts its tokens."""

    limit: int | None = None  # longer texts are cut to this length
    tokens_at_once, images_at_once = 4096, 64  # the most that one call should get
    threads = 0  # how many calls may run side by side. With 0, the main thread makes them

    def lengths(self, texts: Sequence[str]) -> list[int]:
        """Return each text's length before any cut. Without a tokenizer, that is its words."""
        return [len(text.split()) for text in texts]

    @abstractmethod
    def __call__(self, batch: list[Any]) -> np.ndarray:
        """Return float32 `(batch, features)`."""
