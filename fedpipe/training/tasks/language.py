"""Predicting the next token, of running text or of a chat's answers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.training.tasks.labelled import Classification

if TYPE_CHECKING:
    from torch import Tensor

    from fedpipe.data.federation import DataSpec, Federation

_BPTT = 35
_MAX_EXPONENT = 700  # math.exp overflows a little above this


class LanguageModel(Classification):
    """Scores are shaped `(time, batch, vocab)` and targets `(time, batch)`.

    `no_target` is ignored, and all other tokens have equal weight. `loss` gets them as rows.
    """

    data_tasks = "language_model", "dialogue"  # type: ignore[assignment]
    losses: ClassVar[Sequence[str]] = "cross_entropy", "hinge"
    minimize = ("perplexity",)

    def default_settings(self, spec: DataSpec) -> dict[str, Any]:
        windows = {"bptt": _BPTT} if spec.task == "language_model" else {}
        return {**super().default_settings(spec), "model": "lstm-lm", **windows}

    def prepare(self, fed: Federation, settings: Any) -> Federation:
        from fedpipe.data.chats import ChatFederation
        from fedpipe.data.lm_windows import WindowedFederation

        if not (settings.bptt or fed.data.tokenizer):
            raise FedpipeError(
                f"{fed.data.path} holds dialogue data. Use its loaders in a loop of your own, or "
                "give it a chat model's `tokenizer`."
            )
        self.no_target = fed.data.no_target
        return WindowedFederation(fed, settings.bptt) if settings.bptt else ChatFederation(fed)

    def row_statistics(self, scores: Tensor, targets: Tensor) -> Tensor:
        """Return each row's sums of cross-entropy, right predictions and targets."""
        import torch

        from fedpipe.training.tasks.losses import cross_entropy

        # Perplexity is defined by the cross-entropy, whichever loss the model was trained with.
        losses = cross_entropy(scores.flatten(0, 1), targets.flatten()).view(targets.shape)
        real = targets.ne(self.no_target or 0)
        return (torch.stack([losses, scores.argmax(-1) == targets, real]) * real).sum(1)

    def summary(self, stats: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        loss, correct, tokens = stats.sum(1, dtype=np.float64).tolist()
        return {
            "accuracy": correct / tokens,
            "loss": loss / tokens,
            "perplexity": math.exp(min(loss / tokens, _MAX_EXPONENT)),
            "samples": round(tokens),
        }

    def shape_of_scores(self, targets: Tensor) -> tuple[int, ...]:
        return *targets.shape, self.spec.vocab_size
