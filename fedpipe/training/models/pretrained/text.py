"""transformers' text models, on fedpipe's batches `(ids, lengths)` with ids `(time, batch)`."""

from contextlib import nullcontext
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedpipe.errors import FedpipeError
from fedpipe.training.models.pretrained.base import PretrainedModel
from fedpipe.training.models.pretrained.dropout import ThreadDropout
from fedpipe.training.models.thread_generator import thread_is_seeded

# On a CPU, one more call of a model costs about as much as this many tokens.
_TOKENS_PER_CALL = 48


class TextModel(PretrainedModel):
    limit: int  # the most tokens that the model takes
    under_vmap = False

    def prepare_for_vmap(self) -> None:
        """torch's fused attention has no rule for vmap, and transformers' masks branch on data."""
        self.model.set_attn_implementation("eager")
        self.under_vmap = True

    def _logits(self, **inputs: Tensor) -> Tensor:
        own_dropout = self.training and inputs["input_ids"].is_cpu and thread_is_seeded()
        with ThreadDropout() if own_dropout and not self.under_vmap else nullcontext():
            return self.model(**inputs).logits


class TextClassifier(TextModel):
    """Returns scores `(batch, classes)`.

    Most of a random batch is padding. So on a CPU the batch is sorted by length, and run in a few
    pieces that are each padded less.
    """

    separator_id: int | None = None

    def forward(self, x: tuple[Tensor, Tensor]) -> Tensor:
        ids, lengths = x[0].T, x[1]
        if self.under_vmap or not ids.is_cpu or self._has_hooks():
            return self._scores(ids, lengths)
        lengths, order = lengths.sort(stable=True)
        pieces = [
            self._scores(ids[order[start:end], : lengths[end - 1]], lengths[start:end])
            for start, end in pairwise(cheapest_cuts(lengths.numpy()))
        ]
        return torch.cat(pieces)[order.argsort()]

    def _has_hooks(self) -> bool:
        """A hook, such as MOON's, must see the whole batch in its order."""
        return any(layer._forward_pre_hooks or layer._forward_hooks for layer in self.modules())

    def _scores(self, ids: Tensor, lengths: Tensor) -> Tensor:
        mask = torch.arange(ids.shape[1], device=ids.device) < lengths[:, None]
        inputs: dict[str, Any] = {"input_ids": ids, "attention_mask": mask.long()}
        if self.separator_id is not None:
            is_separator = (ids == self.separator_id).long()
            inputs["token_type_ids"] = ((is_separator.cumsum(1) > is_separator) & mask).long()
        if self.under_vmap and self._takes_a_whole_mask():
            lowest = torch.finfo(torch.bfloat16).min  # which float32 holds too
            inputs["attention_mask"] = ~mask[:, None, None] * lowest
        return self._logits(**inputs)

    def _takes_a_whole_mask(self) -> bool:
        """A mask with four axes replaces the model's own, so that must be no more than padding."""
        is_causal = any(getattr(layer, "is_causal", False) for layer in self.modules())
        windows = "sliding_window", "local_attention", "attention_window"
        return not is_causal and not any(getattr(self.model.config, key, None) for key in windows)


class CausalLanguageModel(TextModel):
    """Returns scores `(time, batch, vocab)`. No token sees the padding, which comes after it."""

    def forward(self, x: tuple[Tensor, Tensor]) -> Tensor:
        ids = x[0].T
        if ids.shape[1] > self.limit:
            raise FedpipeError(f"{self._name} takes at most {self.limit} tokens. Lower `bptt`.")
        # Without a mask, some models search the ids for padding, which waits for a GPU.
        return self._logits(input_ids=ids, attention_mask=torch.ones_like(ids)).transpose(0, 1)


def cheapest_cuts(lengths: np.ndarray) -> list[int]:
    """Return the bounds of the pieces of sorted `lengths` that cost the fewest tokens and calls."""
    bounds = np.flatnonzero(np.diff(lengths, prepend=-1, append=-1))
    costs, previous = np.zeros(len(bounds)), np.zeros(len(bounds), int)
    for k in range(1, len(bounds)):
        options = costs[:k] + (bounds[k] - bounds[:k]) * lengths[bounds[k] - 1] + _TOKENS_PER_CALL
        costs[k], previous[k] = options.min(), options.argmin()
    chosen = [len(bounds) - 1]
    while chosen[0]:
        chosen.insert(0, previous[chosen[0]])
    return bounds[chosen].tolist()
