"""Telling a user what is wrong with a hook that would otherwise fail obscurely, or do nothing."""

from collections.abc import Callable, Iterator
from difflib import get_close_matches
from typing import Any

from torch import Tensor

from fedpipe.errors import FedpipeError
from fedpipe.training.algorithms.base import Algorithm

_HOOKS = [name for name in dir(Algorithm) if name.startswith("on_")]
# For each hook that returns a new value of its last argument: what that is.
_RETURNS = {
    "on_scores": "the scores",
    "on_loss": "a loss for each client, as `step.mean` gives it",
    "on_gradient": "the gradients",
    "on_average": "the move",
}


def checked(part: Any, hook: str) -> Callable[..., Any]:
    """Return the hook of a user's `part`, with a check of what it returns."""
    method, where = getattr(part, hook), f"`{hook}` of {type(part).__name__}"

    def returning(context: Any, value: Tensor) -> Tensor:
        result = method(context, value)
        # A loss may want other scores than the model's, but for the same clients.
        axes = 1 if hook == "on_scores" else None
        if not isinstance(result, Tensor) or result.shape[:axes] != value.shape[:axes]:
            found = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
            wanted = f"{_RETURNS[hook]}, shaped {tuple(value.shape)}"
            raise FedpipeError(f"{where} must return {wanted}, not {found}.")
        return result

    def in_place(context: Any, *arguments: Any) -> None:
        if isinstance(method(context, *arguments), Tensor):
            raise FedpipeError(
                f"{where} returned a tensor, which has no effect. Assign it to a field of the "
                "hook's last argument, such as `updates.delta` or `stack.y`."
            )

    if hook in _RETURNS:
        return returning
    return in_place if hook.startswith("on_") else method


def misspelt_hooks(part: Any) -> Iterator[str]:
    """Yield a warning for each method of `part` that looks like a hook, and is never called."""
    for name in dir(type(part)):
        is_unknown = name.startswith("on_") and name not in _HOOKS
        for near in get_close_matches(name, _HOOKS, n=1) if is_unknown else ():
            yield f"{type(part).__name__}.{name} is no hook, and never runs. Did you mean `{near}`?"
