"""A run's parts in the order of a round, and for each hook the parts that override it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from fedpipe.randomness import derive_seed
from fedpipe.training.algorithms.base import Algorithm
from fedpipe.training.hook_checks import checked
from fedpipe.training.parts.base import Part, overrides
from fedpipe.training.runtime.rng import seed_generators
from fedpipe.training.settings import Settings
from fedpipe.training.slots import is_built_in

_STEP_HOOKS = "on_batch", "on_scores", "on_loss", "on_gradient"


class Chain:
    """`parts` is keyed by slot. Each attribute named after a hook lists its bound methods."""

    def __init__(self, parts: Mapping[str, Any], settings: Settings) -> None:
        self.parts, self.settings = parts, settings
        self.algorithm: Algorithm = parts["algorithm"]
        self.sampler, self.local_optimizer = parts["sampling"], parts["local_opt"]
        self.server_optimizer = parts["server_opt"]
        for part in parts.values():
            part.settings, part.state = settings, {}
        self.users_parts = [part for part in parts.values() if not is_built_in(type(part))]
        self.uses_memory = bool(self.users_parts) or any(p.needs_memory for p in parts.values())
        self.feature_layers = sorted({name for p in parts.values() for name in p.feature_layers})

        self.on_setup, self.prepare = self._methods("on_setup"), self._methods("prepare")
        self.on_start, self.on_finish = self._methods("on_start"), self._methods("on_finish")[::-1]
        self.on_batch, self.on_scores, self.on_loss, self.on_gradient = step_hooks = [
            self._methods(hook) for hook in _STEP_HOOKS
        ]
        self.has_step_hooks = any(step_hooks)
        self.has_direction = overrides(self.algorithm, Algorithm, "direction")
        self.has_report = overrides(self.algorithm, Algorithm, "report")
        self.on_average, self.on_evaluate = map(self._methods, ("on_average", "on_evaluate"))
        self.is_personalised = bool(self.on_evaluate or settings.finetune_epochs)
        # From the first part that needs the cohort on, all of them run on the server.
        senders = self.overriding("on_send")
        first = next((i for i, part in enumerate(senders) if part.needs_cohort), len(senders))
        self.on_send = [self.method(part, "on_send") for part in senders[:first]]
        self.cohort_senders = senders[first:]

    def overriding(self, hook: str) -> list[Any]:
        return [part for part in self.parts.values() if overrides(part, Part, hook)]

    def method(self, part: Part, hook: str) -> Callable[..., Any]:
        return getattr(part, hook) if is_built_in(type(part)) else checked(part, hook)

    @property
    def users_step_hooks(self) -> list[str]:
        """The user's code that runs at every local step, in words."""
        found = [
            f"`{hook}` of {type(part).__name__}"
            for hook in _STEP_HOOKS
            for part in self.overriding(hook)
            if not is_built_in(type(part))
        ]
        if self.has_direction and not is_built_in(type(self.algorithm)):
            found.append("the algorithm's `direction`")
        return found + ([] if is_built_in(type(self.local_optimizer)) else ["`local_opt`"])

    def seed_generators(self, device: torch.device, number: int, moment: str) -> None:
        """Give a user's hooks on the server the same global generators on every rank."""
        if self.users_parts:
            seed_generators(device, derive_seed(self.settings.seed, f"hooks: {moment}", number))

    def copy_states(self) -> dict[str, dict[str, Any]]:
        """Return the parts' states, safe from a hook that changes a value in place."""
        return {
            slot: dict(part.state) if is_built_in(type(part)) else _deep_copy(part.state)
            for slot, part in self.parts.items()
        }

    def state_stamps(self) -> list[dict[str, Any]]:
        """Return, for each of `users_parts`, what changes when a value of its `state` does."""
        return [
            {key: (id(value), getattr(value, "_version", 0)) for key, value in part.state.items()}
            for part in self.users_parts
        ]

    def restore_states(self, states: Mapping[str, dict[str, Any]]) -> None:
        for slot, part in self.parts.items():
            part.state = states[slot]

    def _methods(self, hook: str) -> list[Callable[..., Any]]:
        return [self.method(part, hook) for part in self.overriding(hook)]


def _deep_copy(state: dict[str, Any]) -> dict[str, Any]:
    copy = dict(state)
    for key, value in state.items():
        # A checkpoint refuses what cannot be copied, and a run without `out` may keep anything.
        with suppress(TypeError, RuntimeError):
            # deepcopy refuses a tensor with a history, and would copy all of a view's storage.
            copy[key] = value.detach().clone() if isinstance(value, Tensor) else deepcopy(value)
    return copy
