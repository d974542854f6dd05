"""Classifiers of a sentence or a pair of sentences, and the parts that text models share."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fedpipe.data.federation import DataSpec
from fedpipe.options import Count
from fedpipe.training.models.arguments import parse_model_arg, require_data
from fedpipe.training.models.dense import Standardize, dense_layers, pair_features


class TextClassifier(nn.Module):
    """Maps `(words, lengths)` to scores `(batch, classes)`. For pairs, each is a tuple of two.

    `encoder` maps vectors `(time, batch, embed_dim)` and lengths `(batch,)` to u, which is
    `(batch, width)`. `head` receives u or, for a pair, the concatenation [u, v, |u−v|, u·v].
    """

    def __init__(self, words: nn.Module, encoder: nn.Module, head: Sequence[nn.Module]) -> None:
        super().__init__()
        self.words, self.encoder, self.head = words, encoder, nn.Sequential(*head)

    def forward(self, x: tuple[Any, Any]) -> Tensor:
        if isinstance(x[0], Tensor):
            return self.head(self._encode(*x))
        return self.head(pair_features(*map(self._encode, *x)))

    def _encode(self, words: Tensor, lengths: Tensor) -> Tensor:
        return self.encoder(self.words(words), lengths)


class LearnedVectors(nn.Module):
    """A trained embedding from ids `(time, batch)` to vectors `(time, batch, width)`.

    A word occurs in few batches, so at a learning rate that suits the dense layers its vector would
    hardly move. The weights are stored at a tenth of their size, and so learn a hundred times as
    fast.
    """

    GAIN = 10

    def __init__(self, words: int, width: int, padding_id: int = 0) -> None:
        super().__init__()
        self.padding_id = padding_id
        self.weight = nn.Parameter(torch.randn(words, width) * (0.1 / self.GAIN))

    def forward(self, ids: Tensor) -> Tensor:
        gains = self.GAIN * (ids != self.padding_id)
        return nn.functional.embedding(ids, self.weight) * gains[..., None]


class MeanVector(nn.Module):
    """Averages word vectors `(time, batch, width)` to `(batch, width)`, scaled to a fixed norm."""

    def forward(self, vectors: Tensor, lengths: Tensor) -> Tensor:
        mean = vectors.sum(0) / lengths.clamp(min=1)[:, None]
        # Files of vectors differ in scale, and a mean shrinks as its sentence grows.
        return mean * (mean.square().mean(1, keepdim=True) + 1e-6).rsqrt()


def build_embedding(
    spec: DataSpec, embed_dim: int, task: str = "classification"
) -> tuple[nn.Module, int]:
    """Return the module that turns a batch's words into vectors, and the vectors' width."""
    require_data(spec, "text", task=task)
    if spec.embed_dim:
        return nn.Identity(), spec.embed_dim
    width = parse_model_arg("embed_dim", Count, embed_dim)
    return LearnedVectors(spec.vocab_size, width, spec.padding_id), width


def head_width(spec: DataSpec, encoded: int) -> int:
    """Return the input width of a `TextClassifier`'s head, for an encoder of width `encoded`."""
    return encoded if spec.num_fields == 1 else 4 * encoded


def bow(
    spec: DataSpec, hidden: Sequence[int] = (200,), embed_dim: int = 64, dropout: float = 0
) -> nn.Module:
    """Return a bag-of-words classifier: the mean word vector, followed by an MLP."""
    words, width = build_embedding(spec, embed_dim)
    hidden = parse_model_arg("hidden", list[Count], hidden)
    widths = [head_width(spec, width), *hidden, spec.num_classes]
    # Pretrained vectors share a large common part, which slows SGD down unless it is removed.
    scaling = [Standardize(widths[0])] if spec.embed_dim else []
    return TextClassifier(words, MeanVector(), [*scaling, *dense_layers(widths, dropout=dropout)])
