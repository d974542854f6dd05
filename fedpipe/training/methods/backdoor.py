"""A patch that makes the model answer with the attackers' class (Gu et al., arXiv:1708.06733)."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import Field

from fedpipe.errors import FedpipeError
from fedpipe.options import Count, NonNegativeInt, Positive
from fedpipe.training.api.clients import Batch
from fedpipe.training.api.part import argument, overrides
from fedpipe.training.api.task import by_class
from fedpipe.training.methods.attacks import Attack

if TYPE_CHECKING:
    from torch import Tensor

    from fedpipe.training.api.round import Round


@dataclass(eq=False)
class Backdoor(Attack):
    """With `scale`, it is the model replacement of Bagdasaryan et al., arXiv:1807.00459."""

    share: Annotated[float, Field(gt=0, le=1)] = argument(
        "The chance that a row of an attacker is stamped, drawn once for the run.", 0.5
    )
    target: NonNegativeInt = argument("The class that stamped rows are given.", 0)
    source: NonNegativeInt | None = argument("Stamp only rows of this class.", None)
    scale: Positive = argument("An attacker sends its update times this.", 1.0)
    pattern: Literal["square", "plus"] = argument("The shape of the white patch.", "square")
    size: Count = argument("The patch's side, in pixels.", 5)
    top: NonNegativeInt = argument("The pixels above the patch.", 0)
    left: NonNegativeInt = argument("The pixels to its left.", 0)

    needs_data = True

    @property
    def only_poisons(self) -> bool:  # type: ignore[override]
        return self.scale == 1 and not overrides(self, Backdoor, "forge")

    def on_setup(self, round: Round) -> None:
        self._check(round.population.require_classes("`attack` backdoor"), round.spec)
        x, pixels = round.x, None if self.settings.no_normalize else round.spec.pixels
        self._patch = x.new_zeros(round.spec.shape[1:]).bool()
        box = self._patch[self.top :, self.left :][: self.size, : self.size]
        lines = self.size // 2 if self.pattern == "plus" else slice(None)
        box[lines] = box[:, lines] = True
        white = (1 - np.array(pixels.mean)) / pixels.std if pixels else [1]
        self._white = x.new_tensor(white).view(-1, 1, 1)
        rows = round.population.rows.values.max() + 1
        self._is_drawn = round.uniform("backdoor", rows) < self.share

    def poison(self, rows: Tensor, data: Any, target: Tensor) -> Batch:
        # A batch may also hold padding and others' rows, whose results are not used.
        stamped = self._is_drawn[rows.clamp(0, len(self._is_drawn) - 1)]
        if self.source is not None:
            stamped = stamped & (target == self.source)
        data = self._white.to(data).where(self._patch & stamped.view(-1, 1, 1, 1), data)
        return data, target.masked_fill(stamped, self.target)

    def forge(self, round: Round, clients: np.ndarray, own: Tensor, honest: Tensor) -> Tensor:
        return self.scale * own

    def test_metrics(
        self, model: Callable[[Any], Tensor], data: Any, target: Tensor
    ) -> dict[str, Tensor]:
        counts = target != self.target if self.source is None else target == self.source
        success = data.new_full(target.shape, math.nan)
        if counts.any():
            scores = model(self._white.to(data).where(self._patch, data[counts]))
            success[counts] = (by_class(scores).argmax(1) == self.target).to(success)
        return {"attack_success": success}

    def _check(self, classes: int, spec: Any) -> None:
        if spec.kind != "images":
            raise FedpipeError(f"`attack` backdoor stamps images, and the data holds {spec.kind}.")
        _, height, width = spec.shape
        if self.top + self.size > height or self.left + self.size > width:
            fault = f"the patch leaves the {height}×{width} image. Lower `size`, `top` or `left`"
        elif max(self.target, self.source or 0) >= classes:
            fault = f"`target` and `source` must be classes, from 0 to {classes - 1}"
        elif self.source == self.target:
            fault = "`source` must be another class than `target`"
        else:
            return
        raise FedpipeError(f"`attack_args` of backdoor: {fault}.")
