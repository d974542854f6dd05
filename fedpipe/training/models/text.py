"""Classifiers of a sentence or a pair, around an encoder of one sentence."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fedpipe.data.federation import DataSpec
from fedpipe.options import ListOf
from fedpipe.training.models.arguments import WIDTH, checked, require
from fedpipe.training.models.dense import Standardize, dense_layers


class TextClassifier(nn.Module):
    """`encoder` maps vectors T×B×D and lengths to B×E. `head` gets u, or [u, v, |u−v|, u·v]."""

    def __init__(self, words: nn.Module, encoder: nn.Module, head: Sequence[nn.Module]) -> None:
        super().__init__()
        self.words, self.encoder, self.head = words, encoder, nn.Sequential(*head)

    def forward(self, x: tuple[Any, Any]) -> Tensor:
        if isinstance(x[0], Tensor):
            return self.head(self._encode(*x))
        u, v = map(self._encode, *x)
        return self.head(torch.cat([u, v, (u - v).abs(), u * v], dim=1))

    def _encode(self, words: Tensor, lengths: Tensor) -> Tensor:
        return self.encoder(self.words(words), lengths)


class LearnedVectors(nn.Module):
    """An embedding for text without vectors.

    A word is in few batches, so at a rate that suits the dense layers its vector would hardly move.
    Stored at a tenth of its size, it learns a hundred times as fast.
    """

    GAIN = 10

    def __init__(self, words: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(words, width) * (0.1 / self.GAIN))

    def forward(self, ids: Tensor) -> Tensor:
        return nn.functional.embedding(ids, self.weight) * (self.GAIN * (ids > 0))[..., None]


class MeanVector(nn.Module):
    def forward(self, vectors: Tensor, lengths: Tensor) -> Tensor:
        mean = vectors.sum(0) / lengths.clamp(min=1)[:, None]
        # Files of vectors differ in scale, and a mean shrinks as its sentence grows.
        return mean * (mean.square().mean(1, keepdim=True) + 1e-6).rsqrt()


def word_vectors(
    spec: DataSpec, embed_dim: int, task: str = "classification"
) -> tuple[nn.Module, int]:
    """What turns a batch's words into vectors, and their width."""
    require(spec, "text", task=task)
    if spec.embed_dim:
        return nn.Identity(), spec.embed_dim
    width = checked("embed_dim", WIDTH, embed_dim)
    return LearnedVectors(spec.vocab_size, width), width


def head_width(spec: DataSpec, encoded: int) -> int:
    return encoded if spec.num_fields == 1 else 4 * encoded


def bow(
    spec: DataSpec, hidden: Sequence[int] = (200,), embed_dim: int = 64, dropout: float = 0
) -> nn.Module:
    words, width = word_vectors(spec, embed_dim)
    widths = [head_width(spec, width), *checked("hidden", ListOf(WIDTH), hidden), spec.num_classes]
    # Pretrained vectors share a large common part, which slows SGD down unless it is removed.
    scaling = [Standardize(widths[0])] if spec.embed_dim else []
    return TextClassifier(words, MeanVector(), [*scaling, *dense_layers(widths, dropout=dropout)])
