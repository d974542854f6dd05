"""The search for the option value at which a partition reaches `target_hellinger`."""

import logging
from collections.abc import Callable

from fedpipe.errors import FedpipeError
from fedpipe.partition.method import SkewParameter

_log = logging.getLogger(__name__)

_STOP_ERROR = 0.002  # the search stops when it is this near to the target
_TOLERANCE = 0.01  # a result that is farther from the target gives a warning or an error
_MAX_STEPS = 24
_MIN_BRACKET = 1e-4
_MIN_SHRINK = 0.7  # unless a step multiplies the error by less than this, the next one bisects
_MAX_PROBES = 48
_PROBE_STEP = 0.002


def find_skew_value(
    parameter: SkewParameter, hellinger_at: Callable[[float], float], target: float
) -> float:
    """Return the value of `parameter`, to four digits, whose split comes nearest to `target`.

    `hellinger_at(value)` computes a split and returns its mean Hellinger distance.
    """
    distances: dict[float, float] = {}

    def distance_at(level: float) -> float:
        value = float(f"{parameter.value_at(min(max(level, 0), 1)):.4g}")
        if value not in distances:
            distances[value] = hellinger_at(value)
        return distances[value]

    def error_of(value: float) -> float:
        return abs(distances[value] - target)

    # Each evaluation computes a whole split, so secant steps are tried before bisection.
    low, high, level = 0.0, 1.0, 0.5
    previous: tuple[float, float] | None = None
    for _ in range(_MAX_STEPS):
        excess = distance_at(level) - target
        if abs(excess) <= _STOP_ERROR:
            return min(distances, key=error_of)
        low, high = (level, high) if excess < 0 else (low, level)
        if high - low < _MIN_BRACKET:
            break
        slope = (excess - previous[1]) / (level - previous[0]) if previous else parameter.slope
        improving = previous is None or (slope > 0 and abs(excess) < abs(previous[1]) * _MIN_SHRINK)
        previous = level, excess
        if not (improving and low < (level := level - excess / slope) < high):
            level = (low + high) / 2

    distance_at(0), distance_at(1)
    least, most = min(distances.values()), max(distances.values())
    if not least - _TOLERANCE <= target <= most + _TOLERANCE:
        raise FedpipeError(
            f"`target_hellinger` {target:g} is out of reach: with these rows and clients, "
            f"`{parameter.key}` gives {least:.3f} to {most:.3f}. Choose a target in that range."
        )
    # With few clients the skew jumps as the level changes, and the search can end at a jump.
    for probe in range(_MAX_PROBES):
        if min(map(error_of, distances)) <= _TOLERANCE / 2:
            break
        distance_at(level + (-1) ** probe * (probe // 2 + 1) * _PROBE_STEP)
    best = min(distances, key=error_of)
    if error_of(best) > _TOLERANCE:
        _log.warning(
            "The skew moves in steps here: the nearest to `target_hellinger` %g is %.3f.",
            target,
            distances[best],
        )
    return best
