"""From a batch to its samples and back: what a plain DataLoader needs."""

from collections import UserList
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fedpipe.data.batch.gather import Batch


class Dialogue(NamedTuple):
    turns: list[Tensor]
    speakers: Tensor


class LazySamples(UserList[Any]):
    """A list of samples that were gathered as one batch, and are cut apart only if looked at."""

    def __init__(self, items: Iterable[Any] = (), *, batch: Batch | None = None) -> None:
        self._batch = batch
        if batch is None:
            self.data = list(items)

    @cached_property
    def data(self) -> list[Any]:  # type: ignore[override]
        assert self._batch is not None
        (x, y), self._batch = self._batch, None
        if isinstance(x, tuple) and len(x) == 4:
            return list(map(_dialogue, *x, y))
        if y is None:
            return [(one, None) for one in _inputs(x)]
        return list(zip(_inputs(x), self._labels(y), strict=True))

    @staticmethod
    def _labels(y: Tensor) -> Sequence[Any]:
        return y.tolist()


def collate(samples: Sequence[Any]) -> Batch:
    """A batch from samples of fedpipe's datasets. It pads sentences, and stacks anything else."""
    if isinstance(samples, LazySamples) and samples._batch is not None:
        return samples._batch
    inputs, labels = zip(*samples, strict=True)
    if isinstance(inputs[0], Dialogue):
        return _pad_dialogues(inputs), pad_sequence(list(labels), batch_first=True)
    y = None if labels[0] is None else torch.tensor([int(label) for label in labels])
    if not isinstance(inputs[0], Tensor):
        return tuple(zip(*map(_pad, zip(*inputs, strict=True)), strict=True)), y
    # Vectors are T×D and ids are integers, where features are F and images C×H×W.
    is_sentence = inputs[0].ndim == 2 or not inputs[0].is_floating_point()
    return (_pad(inputs) if is_sentence else torch.stack(inputs)), y


def _pad(sentences: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    return pad_sequence(list(sentences)), torch.tensor([len(words) for words in sentences])


def _pad_dialogues(dialogues: Sequence[Dialogue]) -> tuple[Tensor, ...]:
    counts = [len(dialogue.turns) for dialogue in dialogues]
    words, lengths = _pad([turn for dialogue in dialogues for turn in dialogue.turns])
    return (
        pad_sequence(list(words.transpose(0, 1).split(counts)), batch_first=True),
        torch.tensor(counts),
        pad_sequence(list(lengths.split(counts)), batch_first=True),
        pad_sequence([one.speakers for one in dialogues], batch_first=True, padding_value=-1),
    )


def _dialogue(
    words: Tensor, count: Tensor, lengths: Tensor, speakers: Tensor, targets: Tensor
) -> tuple[Dialogue, Tensor]:
    turns = [words[turn, :length] for turn, length in enumerate(lengths[:count].tolist())]
    return Dialogue(turns, speakers[:count]), targets[:count]


def _inputs(x: Any) -> Iterable[Any]:
    if isinstance(x, Tensor):
        return x.unbind()
    words, lengths = x
    if isinstance(words, Tensor):
        return [words[:length, i] for i, length in enumerate(lengths.tolist())]
    return zip(*map(_inputs, zip(words, lengths, strict=True)), strict=True)
