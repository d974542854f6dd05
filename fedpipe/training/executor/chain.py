"""A run's parts in the order of a round, and for each hook the parts that override it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedpipe.errors import FedpipeError
from fedpipe.randomness import derive_seed
from fedpipe.training.api.algorithm import Algorithm
from fedpipe.training.api.part import Part, is_built_in, overrides
from fedpipe.training.executor.user_errors import checked, mistake, names_in_code
from fedpipe.training.models.generators import seed_generators
from fedpipe.training.settings.combinations import STEP_HOOKS, Way, ruled_out
from fedpipe.training.settings.flags import Settings

_STAMPED_LEVELS = 8  # a limit, as a list may hold itself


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
        self.feature_layers = sorted({name for p in parts.values() for name in p.feature_layers})

        self.prepare, self.preparing = self._methods("prepare"), self.overriding("prepare")
        self.on_start, self.on_finish = self._methods("on_start"), self._methods("on_finish")[::-1]
        self.on_batch, self.on_scores, self.on_loss, self.on_gradient = step_hooks = [
            self._methods(hook) for hook in STEP_HOOKS
        ]
        self.has_step_hooks, self.conclude = any(step_hooks), self._methods("conclude")
        self.step_gradient = next(iter(self._methods("step_gradient")), None)
        self.submodels = next(iter(self._methods("submodels")), None)
        self.has_direction = overrides(self.algorithm, Algorithm, "direction")
        self.has_report, self.has_own_loop, self.has_predictor, self.has_personal_model = (
            overrides(self.algorithm, Algorithm, hook)
            for hook in ("report", "train_client", "predictor", "personal_model")
        )
        # The noise comes first, so that no other part sees the average without it.
        averaging = sorted(
            self.overriding("on_average"), key=lambda p: p is not parts.get("privacy")
        )
        self.on_average = [checked(part, "on_average") for part in averaging]
        self.on_evaluate, self.test_metrics = map(self._methods, ("on_evaluate", "test_metrics"))
        self.has_own_models = bool(self.on_evaluate or self.has_personal_model)
        self.is_personalised = bool(self.has_own_models or settings.finetune_epochs)
        # The algorithm and the further `parts`, as against the slots that act on what they send.
        slots = list(parts)
        self.method_parts = [parts[slot] for slot in slots[: slots.index("local_opt")]]
        # From the first part that needs the cohort on, all of them run on the server.
        senders = [parts[slot] for slot in _sending_order(parts)]
        first = next((i for i, part in enumerate(senders) if part.needs_cohort), len(senders))
        self.client_senders, self.cohort_senders = senders[:first], senders[first:]
        self.names_memory = any("memory" in names_in_code(part) for part in self.users_parts)
        self.attack, self.robust_rule = parts.get("attack"), parts.get("aggregator")
        self.ruled_out = ruled_out(vars(settings), self.attack)
        self._checked: dict[tuple[int, str], Callable[..., Any]] = {}

    def overriding(self, hook: str) -> list[Any]:
        return [part for part in self.parts.values() if overrides(part, Part, hook)]

    def hook(self, name: str, part: Part | None = None) -> Callable[..., Any]:
        """Return a hook of `part`, by default the algorithm's, checked if it is a user's."""
        part = part or self.algorithm
        if (key := (id(part), name)) not in self._checked:
            self._checked[key] = checked(part, name)
        return self._checked[key]

    def allow(self, way: Way, what: str, at: tuple[Part, str] | None = None) -> None:
        """Refuse `what`, which takes this `way` around the updates, if a slot cannot cover it.

        `at` is the part and the hook to point to, if no hook is running.
        """
        if way in self.ruled_out:
            message = f"{what} does not combine with {self.ruled_out[way]}."
            raise mistake(*at, message) if at else FedpipeError(message)

    @property
    def suspect(self) -> Part:
        """The part to point to for a mistake that any hook may have made."""
        is_users = not is_built_in(type(self.algorithm))
        return self.algorithm if is_users or not self.users_parts else self.users_parts[0]

    @property
    def users_step_hooks(self) -> list[str]:
        """The user's code that runs at every local step, in words."""
        found = [
            f"`{hook}` of {type(part).__name__}"
            for hook in STEP_HOOKS
            for part in self.overriding(hook)
            if not is_built_in(type(part))
        ]
        if self.has_direction and not is_built_in(type(self.algorithm)):
            found.append("the algorithm's `direction`")
        return found + ([] if is_built_in(type(self.local_optimizer)) else ["`local_opt`"])

    def seed_generators(
        self, device: torch.device, number: int, moment: str, turn: int = 0
    ) -> None:
        """Give a user's hooks on the server the same global generators on every rank."""
        if self.users_parts:
            keys = (number, turn) if turn else (number,)
            seed_generators(device, derive_seed(self.settings.seed, f"hooks: {moment}", *keys))

    def copy_states(self) -> dict[str, dict[str, Any]]:
        """Return the parts' states, safe from a hook that changes a value in place."""
        return {
            slot: dict(part.state) if is_built_in(type(part)) else copy_of_state(part.state)
            for slot, part in self.parts.items()
        }

    def state_stamps(self, nested: bool) -> list[Any]:
        """Return, for each of `users_parts`, what changes when a value of its `state` does."""
        return [_stamp(part.state, _STAMPED_LEVELS if nested else 0) for part in self.users_parts]

    def restore_states(self, states: Mapping[str, dict[str, Any]]) -> None:
        for slot, part in self.parts.items():
            part.state = states[slot]

    def _methods(self, hook: str) -> list[Callable[..., Any]]:
        return [checked(part, hook) for part in self.overriding(hook)]


def _sending_order(parts: Mapping[str, Part]) -> list[str]:
    """Return the slots with an `on_send`. A method's on the server gets only what arrives there."""
    on_the_way = "extra_attackers", "attack", "compress"
    slots = list(parts)
    before, after = slots[: (end := slots.index("local_opt") + 1)], slots[end:]
    order = [
        *(slot for slot in before if not parts[slot].needs_cohort),
        *(slot for slot in after if slot in on_the_way),
        *(slot for slot in before if parts[slot].needs_cohort),
        *(slot for slot in after if slot not in on_the_way),
    ]
    return [slot for slot in order if overrides(parts[slot], Part, "on_send")]


def _stamp(value: Any, levels: int) -> Any:
    if isinstance(value, Tensor):
        return id(value), value.is_inference() or value._version
    if levels >= 0 and isinstance(value, dict):
        return {key: _stamp(one, levels - 1) for key, one in value.items()}
    if levels >= 0 and isinstance(value, list | tuple | set):
        return [_stamp(one, levels - 1) for one in value]
    if levels >= 0 and isinstance(value, np.ndarray):
        return hash(value.tobytes())
    # By value, as a number that is counted up may get its old address back.
    return repr(value) if isinstance(value, int | float | np.generic) else id(value)


def copy_of_state(state: dict[str, Any]) -> dict[str, Any]:
    copy = dict(state)
    for key, value in state.items():
        # A checkpoint refuses what cannot be copied, and a run without `out` may keep anything.
        with suppress(TypeError, RuntimeError):
            # deepcopy refuses a tensor with a history, and would copy all of a view's storage.
            copy[key] = value.detach().clone() if isinstance(value, Tensor) else deepcopy(value)
    return copy
