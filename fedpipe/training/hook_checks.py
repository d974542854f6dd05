"""Telling a user what is wrong with a hook that would otherwise fail obscurely, or do nothing."""

from collections.abc import Callable
from difflib import get_close_matches
from inspect import isfunction
from typing import Any

from torch import Tensor

from fedpipe.errors import FedpipeError
from fedpipe.training.slots import is_built_in
from fedpipe.user_code.bytecode import nested_code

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


def refuse_misspelt_hooks(part: Any) -> None:
    """Refuse a method that looks like a hook and that nothing calls: the run would be FedAvg's."""
    own = [cls for cls in type(part).__mro__[:-1] if not is_built_in(cls)]
    base = next(cls for cls in type(part).__mro__ if is_built_in(cls))
    hooks = [name for name in dir(base) if name[0] != "_" and callable(getattr(base, name))]
    methods = {name: f for cls in own for name, f in vars(cls).items() if isfunction(f)}
    used = {name for f in methods.values() for code in nested_code(f) for name in code.co_names}
    for name in methods.keys() - used - {*dir(base)}:
        cutoff = 0.6 if name.startswith("on_") else 0.85
        for near in get_close_matches(name.casefold(), hooks, 1, cutoff) * (name[0] != "_"):
            if near not in methods:
                raise FedpipeError(
                    f"{type(part).__name__}.{name} is no hook, and would never run. Did you mean "
                    f"`{near}`? If it is a helper, start its name with an underscore."
                )
