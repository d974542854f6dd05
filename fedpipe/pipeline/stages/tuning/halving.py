"""Successive halving (Jamieson and Talwalkar, arXiv:1502.07943), and the ladder of `lr: auto`."""

import math
import statistics
from collections.abc import Callable, Sequence
from fractions import Fraction
from itertools import pairwise

from fedpipe.pipeline.checked_config import AUTO
from fedpipe.pipeline.job import Params
from fedpipe.pipeline.stages.train.planning import FINALISTS
from fedpipe.training.settings.resolve import default_lr

PAUSES = Fraction(1, 9), Fraction(1, 3), Fraction(1)  # as shares of a run's rounds
LOST = (-math.inf,)  # the rank of a candidate that has diverged
_FIRST_LADDER = range(-4, 5)  # powers of 2, times the optimizer's default rate
_FURTHEST = 2**16


def pause_round(rounds: int, share: Fraction) -> int:
    return max(1, round(rounds * share))


def with_ladders(runs: Sequence[Params]) -> list[Params]:
    """Return the candidates that a search starts with."""
    found: list[Params] = []
    for flags in runs:
        rates = (default_lr(flags["local_opt"]) * 2**power for power in _FIRST_LADDER)
        found += [{**flags, "lr": rate} for rate in rates] if flags["lr"] == AUTO else [flags]
    return list({repr(sorted({**one, "lr": _rate(one)}.items())): one for one in found}.values())


def _rate(flags: Params) -> float:
    return flags["lr"] or default_lr(flags["local_opt"])


def kept(candidates: int) -> tuple[int, ...]:
    """Return how many go on after each pause. The first is too early to tell few apart."""
    return min(candidates, max(4, candidates * 4 // 9)), FINALISTS, FINALISTS


def length(candidates: int) -> float:
    """Return the rounds of a search, in those of one full run."""
    stretches = zip((candidates, *kept(candidates)), pairwise((Fraction(0), *PAUSES)), strict=False)
    return float(sum(count * (end - start) for count, (start, end) in stretches))


def finalists(
    runs: Sequence[Params], rank: Callable[[Params, Fraction], tuple[float, ...]]
) -> list[Params]:
    """Return the two candidates that end best, the leader first. A higher `rank` is better."""
    tried, dropped = with_ladders(runs), list[Params]()
    alive, grows = list(tried), any(flags["lr"] == AUTO for flags in runs)
    for share, count in zip(PAUSES, kept(len(tried)), strict=True):
        while True:
            # A tie goes to the lower rate, so that a ladder on which all diverge grows downwards.
            alive.sort(key=lambda flags: (rank(flags, share), -_rate(flags)), reverse=True)
            # Either finalist may win in the end, so neither is to be at an end of the ladder.
            beyond = (_beyond(flags, tried) for flags in alive[:FINALISTS] if grows)
            # At the end one is enough, as another would cost a whole run.
            if dropped and rank(alive[0 if share == 1 else FINALISTS - 1], share) == LOST:
                alive.append(dropped.pop(0))
            elif new := next(filter(None, beyond), None):
                tried.append(new)
                alive.append(new)
            else:
                break
        alive, dropped = alive[:count], alive[count:] + dropped
    return alive


def is_open(leader: Sequence[float | None], gap: float | None) -> bool:
    """Return whether the runner-up could still win, and so is to train on every seed.

    `leader` has the leader's score on each seed, and `gap` is its lead on the first. None stands
    for a run that diverged.
    """
    scores = [score for score in leader if score is not None]
    if len(scores) < max(2, len(leader)):
        return True
    return gap is not None and gap <= statistics.stdev(scores)


def _beyond(flags: Params, tried: Sequence[Params]) -> Params | None:
    """Return the candidate with the next rate, if this one's is at an end of its ladder."""
    rates = [_rate(other) for other in tried if {**other, "lr": 0} == {**flags, "lr": 0}]
    for end, factor in ((min(rates), 0.5), (max(rates), 2)):
        distance = end * factor / default_lr(flags["local_opt"])
        if _rate(flags) == end and 1 / _FURTHEST <= distance <= _FURTHEST:
            return {**flags, "lr": end * factor}
    return None
