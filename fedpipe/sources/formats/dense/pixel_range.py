"""Brings pixels of more than 8 bits to 8, without losing the detail of those in a narrow range."""

from collections.abc import Iterable

import numpy as np

_SAMPLE_PIXELS = 1 << 20
_OUTLIERS = 0.001


class PixelRange:
    """The values of all of a source's images of one type. `white` is that type's usual maximum."""

    def __init__(self, white: int, images: Iterable[np.ndarray] = ()) -> None:
        self._white, self._low, self._high = white, np.inf, -np.inf
        self._sample, self._step = [np.empty(0, np.float32)], 1
        self._is_8_bit = True  # whether each value is one of 256 levels of the usual range
        self._ends: tuple[float, float] | None = None
        for values in images:
            self.add(values)

    def add(self, values: np.ndarray) -> None:
        flat = values.ravel()
        self._low = min(self._low, float(flat.min()))
        self._high = max(self._high, float(flat.max()))
        levels = flat[:: max(1, len(flat) >> 12) | 1] * np.float32(255 / self._white)
        self._is_8_bit &= bool(np.abs(levels - np.rint(levels)).max() < 0.07)
        self._sample.append(flat[:: self._step].astype(np.float32))
        if len(self._sample) > 256 or len(self._sample[-1]) > _SAMPLE_PIXELS:
            self._sample = [np.concatenate(self._sample)]
            while len(self._sample[0]) > _SAMPLE_PIXELS:
                self._sample, self._step = [self._sample[0][::3].copy()], 3 * self._step

    def to_8_bits(self, values: np.ndarray) -> np.ndarray:
        """Call this once all values have been added."""
        low, high = self._ends = self._ends or self._black_and_white()
        levels = (values.astype(np.float32) - np.float32(low)) * np.float32(255 / (high - low))
        return np.rint(levels).clip(0, 255).astype(np.uint8)

    def _black_and_white(self) -> tuple[float, float]:
        low, high = self._low, self._high
        inner = np.quantile(np.concatenate(self._sample), [_OUTLIERS, 1 - _OUTLIERS]).tolist()
        if 0 < inner[1] - inner[0] < (high - low) / 16:  # a few hot or dead pixels
            low, high = inner
        fits = self._low >= -1e-3 and self._high <= self._white + 1e-3
        if fits and (
            high - low >= self._white / 2 or (self._is_8_bit and high > self._white / 255)
        ):
            return 0, self._white
        return (low, high) if high > low else (min(low, 0), max(high, self._white))
