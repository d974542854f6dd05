"""Finding the setting at which a partition reaches a given skew."""

import logging
from collections.abc import Callable

from fedpipe.errors import FedpipeError
from fedpipe.partition.method import Dial

_log = logging.getLogger(__name__)

_AIM = 0.002
_TOLERANCE = 0.01
_STEPS = 24
_NARROWEST = 1e-4
_GAIN = 0.7
_PROBES = 48
_PROBE_STEP = 0.002


def find_setting(dial: Dial, hellinger_at: Callable[[float], float], target: float) -> float:
    """The value of the dial's key, to four digits, whose split comes nearest to `target`."""
    reached: dict[float, float] = {}

    def turn_to(turn: float) -> float:
        value = float(f"{dial.at(min(max(turn, 0), 1)):.4g}")
        if value not in reached:
            reached[value] = hellinger_at(value)
        return reached[value]

    def miss(value: float) -> float:
        return abs(reached[value] - target)

    # Each trial is a whole split, so secant steps are worth having. They stay inside a bracket.
    low, high, turn = 0.0, 1.0, 0.5
    before: tuple[float, float] | None = None
    for _ in range(_STEPS):
        excess = turn_to(turn) - target
        if abs(excess) <= _AIM:
            return min(reached, key=miss)
        low, high = (turn, high) if excess < 0 else (low, turn)
        if high - low < _NARROWEST:
            break
        slope = (excess - before[1]) / (turn - before[0]) if before else dial.slope
        gaining = before is None or (slope > 0 and abs(excess) < abs(before[1]) * _GAIN)
        before = turn, excess
        if not (gaining and low < (turn := turn - excess / slope) < high):
            turn = (low + high) / 2

    turn_to(0), turn_to(1)
    least, most = min(reached.values()), max(reached.values())
    if not least - _TOLERANCE <= target <= most + _TOLERANCE:
        raise FedpipeError(
            f"`target_hellinger` {target:g} is out of reach: with these rows and clients, "
            f"`{dial.key}` gives {least:.3f} to {most:.3f}. Choose a target in that range."
        )
    # With few clients the skew jumps as the dial turns, and the search can end at a jump.
    for probe in range(_PROBES):
        if min(map(miss, reached)) <= _TOLERANCE / 2:
            break
        turn_to(turn + (-1) ** probe * (probe // 2 + 1) * _PROBE_STEP)
    best = min(reached, key=miss)
    if miss(best) > _TOLERANCE:
        _log.warning(
            "The skew moves in steps here: the nearest to `target_hellinger` %g is %.3f.",
            target,
            reached[best],
        )
    return best
