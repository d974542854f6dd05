"""Telling a user what is wrong with a method or a task, and in which line of which file."""

import inspect
import pkgutil
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fedpipe.errors import FedpipeError, Stopped
from fedpipe.training.api.algorithm import Direction
from fedpipe.training.api.part import is_built_in
from fedpipe.training.api.round import Round, Updates
from fedpipe.user_code.bytecode import nested_code
from fedpipe.user_code.modules import FEDPIPE, is_user_file, user_location


class Mistake(FedpipeError):
    """An error whose message names its place in the user's code already."""


def mistake(owner: Any, method: str, message: str | FedpipeError) -> FedpipeError:
    """Return an error that points to `method` of `owner`, or to its class if it only inherits."""
    if isinstance(message, Mistake | Stopped):
        return message
    cls, place = type(owner), ""
    named, *others = _user_lines([getattr(owner, method, None), *vars(cls).values()])
    if not named and not is_built_in(cls):
        with suppress(OSError, TypeError):  # a class that `type` made has no source
            named = f"{inspect.getfile(cls)}:{inspect.getsourcelines(cls)[1]}"
    if line := named or next(filter(None, others), None):
        place = f"at {line}: "
    return Mistake(f"{place}{message}")


def _user_lines(functions: Iterable[Any]) -> Iterator[str | None]:
    for code in (getattr(function, "__code__", None) for function in functions):
        is_users = code and is_user_file(code.co_filename)
        yield f"{code.co_filename}:{code.co_firstlineno}" if code and is_users else None


def shape_of(value: Any) -> Any:
    return tuple(value.shape) if isinstance(value, Tensor) else type(value).__name__


def checked(part: Any, hook: str) -> Callable[..., Any]:
    """Return a hook of `part`. A user's is wrapped, so that a mistake shows where it was made."""
    method, where = getattr(part, hook), f"`{hook}` of {type(part).__name__}"
    if is_built_in(type(part)):
        return method
    check = _CHECKS.get(hook, _in_place if hook.startswith("on_") else lambda *_: None)

    def wrapped(*arguments: Any) -> Any:
        try:
            result = method(*arguments)
        except (Mistake, Stopped, torch.OutOfMemoryError):
            raise
        except FedpipeError as error:
            if place := user_location(error):
                raise Mistake(f"{place.lstrip()}: {error}") from error
            if hook == "run_round":  # whose default runs all the other parts too
                raise
            raise mistake(part, hook, str(error)) from error
        except Exception as error:
            if user_location(error) or hook == "run_round":
                raise  # its traceback has the line, and a program may want to catch it
            raise mistake(part, hook, f"{where} failed: {type(error).__name__}: {error}") from error
        if fault := check(result, *arguments):
            raise mistake(part, hook, f"{where} {fault}.")
        return result

    return wrapped


def _like_last_argument(what: str, axes: int | None = None) -> Callable[..., str | None]:
    def check(result: Any, *arguments: Any) -> str | None:
        wanted = arguments[-1].shape
        if isinstance(result, Tensor) and result.shape[:axes] == wanted[:axes]:
            return None
        return f"must return {what}, shaped {tuple(wanted)}, not {shape_of(result)}"

    return check


def _in_place(result: Any, *_: Any) -> str | None:
    if not isinstance(result, Tensor):
        return None
    return (
        "returned a tensor, which has no effect. Assign it to a field of the hook's last "
        "argument, such as `updates.delta` or `stack.y`"
    )


def _sent(result: Any, round: Round, updates: Updates) -> str | None:
    if shape_of(updates.delta) == (wanted := (len(updates.clients), len(round.x))):
        return _in_place(result)
    return f"must leave `updates.delta` shaped {wanted}, not {shape_of(updates.delta)}"


def _like_whole_model(result: Any, round: Round, *_: Any) -> str | None:
    if shape_of(result) == (wanted := shape_of(round.model.parameters)):
        return None
    return f"must return a gradient shaped {wanted}, not {shape_of(result)}"


def _direction(result: Any, d: Tensor, *_: Any) -> str | None:
    if not isinstance(result, tuple) or len(result) != len(Direction._fields):
        return f"must return a `Direction`, not {shape_of(result)}"
    for tensor in (result[0], *(one for one in result[1:2] if one is not None)):
        if shape_of(tensor) not in (d.shape, d.shape[1:], (1, *d.shape[1:])):
            return f"must return a `Direction` shaped {tuple(d.shape)}, not {shape_of(tensor)}"
    return None


def _tensors(result: Any, *_: Any) -> str | None:
    if not isinstance(result, Mapping):
        return f"must return a dict of tensors, not {type(result).__name__}"
    for name, value in result.items():
        if not (isinstance(name, str) and isinstance(value, Tensor)):
            return f"must return tensors under names, not {type(value).__name__} under {name!r}"
    return None


def _row_values(result: Any, *arguments: Any) -> str | None:
    wanted = arguments[-1].shape[:1]
    if (fault := _tensors(result)) or {value.shape for value in result.values()} == {wanted}:
        return fault
    return f"must return a value for each row, shaped {tuple(wanted)}"


def _function(result: Any, *_: Any) -> str | None:
    return None if callable(result) else f"must return a module, not {shape_of(result)}"


def _nothing(result: Any, *_: Any) -> str | None:
    return None if result is None else "returned a value, which has no effect. Call `round.step`"


_CHECKS: dict[str, Callable[..., str | None]] = {
    # A loss may want other scores than the model's, but for the same clients.
    "on_scores": _like_last_argument("the scores", axes=1),
    "on_loss": _like_last_argument("a loss for each client, as `step.mean` gives it"),
    "on_gradient": _like_last_argument("the gradients"),
    "step_gradient": _like_whole_model,
    "on_average": _like_last_argument("the move"),
    "step": _like_last_argument("the next x"),
    "on_send": _sent,
    "direction": _direction,
    "inputs": _tensors,
    "report": _tensors,
    "test_metrics": _row_values,
    "train_client": lambda result, *_: _tensors({} if result is None else result),
    "on_train": lambda result, *_: _in_place(result) or _tensors(result or {}),
    "predictor": _function,
    "personal_model": lambda result, *_: None if result is None else _function(result),
    "run_round": _nothing,
}


@contextmanager
def explain_failure(action: str, function: Any = None) -> Iterator[None]:
    """Turn an exception in the user's code into a one-line error with its file and line.

    That is the first of `function` if the call itself fails, as with a wrong signature.
    """
    try:
        yield
    except FedpipeError:
        raise
    except Exception as error:
        libraries = (
            *(str(Path(lib.__file__ or "").parent) for lib in (torch, pkgutil)),
            str(FEDPIPE),
        )
        frames = traceback.extract_tb(error.__traceback__)[1:]
        user_frames = [f for f in frames if not f.filename.startswith((*libraries, "<frozen"))]
        fallback = f" at {user_frames[-1].filename}:{user_frames[-1].lineno}" if user_frames else ""
        first_line = next(_user_lines([function]))
        place = user_location(error) or (f" at {first_line}" if first_line else fallback)
        raise Mistake(f"{action} failed{place}: {type(error).__name__}: {error}") from error


def names_in_code(part: Any) -> set[str]:
    """Return the attributes and globals that the user's methods of `part` mention."""
    members = (member for cls in _users_classes(part) for member in vars(cls).values())
    # The function of a property, or of a static or class method.
    functions = (getattr(m, "fget", None) or getattr(m, "__func__", m) for m in members)
    codes = (code for f in functions if inspect.isfunction(f) for code in nested_code(f))
    return {name for code in codes for name in code.co_names}


def refuse_misspelt_hooks(part: Any) -> None:
    """Refuse a member that looks like one of its base's and that nothing uses."""
    base = next(cls for cls in type(part).__mro__ if is_built_in(cls))
    public = [name for name in dir(base) if name[0] != "_"]
    known, defined = names_in_code(part) | {*dir(base)}, set[str]()
    for cls in _users_classes(part):
        defined |= vars(cls).keys()  # not its bases' yet, whose hooks it may have meant to replace
        for name in (name for name in vars(cls) if name not in known and name[0] != "_"):
            is_method = inspect.isfunction(vars(cls)[name])
            alike = [one for one in public if callable(getattr(base, one)) == is_method]
            cutoff = 0.6 if name.startswith("on_") else 0.85
            for near in {*get_close_matches(name.casefold(), alike, 1, cutoff)} - defined:
                fault = "is no hook, and would never run" if is_method else "would have no effect"
                raise mistake(
                    part,
                    name,
                    f"{type(part).__name__}.{name} {fault}. Did you mean `{near}`? If it is a "
                    "helper, start its name with an underscore.",
                )


def _users_classes(part: Any) -> list[type]:
    return [cls for cls in type(part).__mro__[:-1] if not is_built_in(cls)]
