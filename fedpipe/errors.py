"""`FedpipeError`, the only exception that users are meant to see, and helpers for its messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from signal import SIGTERM

# What other libraries call some keys. No spelling would lead from these to ours.
_OURS = {
    **dict.fromkeys(("learning_rate", "client_lr", "local_lr", "step_size"), "lr"),
    **dict.fromkeys(("optimizer", "optimiser", "optim", "client_optimizer"), "local_opt"),
    **dict.fromkeys(("strategy", "method"), "algorithm"),
    **dict.fromkeys(("cohort_size", "fraction_fit", "join_ratio"), "clients_per_round"),
    **{"epochs": "local_epochs", "num_rounds": "rounds", "global_rounds": "rounds"},
    **{"mu": "prox_mu", "epsilon": "dp_epsilon", "delta": "dp_delta", "wd": "weight_decay"},
    **{"noise_multiplier": "dp_noise", "server_learning_rate": "server_lr", "seeds": "seed"},
}


class FedpipeError(ValueError):
    """An error that the user can fix. Its message gives cause and remedy, without a traceback."""


class Stopped(FedpipeError):
    """A signal ended a run before its last round. The run has not failed, and can be resumed."""

    signal: int = SIGTERM


def unknown_name(what: str, name: object, allowed: Iterable[str]) -> FedpipeError:
    """Return the error for a `name` that is not `allowed`, which suggests the closest match."""
    names = list(allowed)
    nearest = nearest_name(name, names)
    hint = f" Did you mean {nearest!r}?" if nearest else ""
    return FedpipeError(f"unknown {what} {name!r}.{hint} Allowed: {', '.join(names)}.")


def nearest_name(name: object, allowed: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the one of `allowed` that `name` most likely stands for, or None."""

    def plain(word: object) -> str:
        return str(word).lower().lstrip("-").replace("-", "_")

    known, typed = {plain(word): word for word in allowed}, plain(name)
    if (ours := _OURS.get(typed)) in known:
        return known[ours]
    return next((known[word] for word in get_close_matches(typed, known, 1, cutoff)), None)


@contextmanager
def error_context(place: str) -> Iterator[None]:
    """Prefix `place` to the message of any FedpipeError that the block raises."""
    try:
        yield
    except FedpipeError as error:
        raise FedpipeError(f"{place}: {error}") from None
