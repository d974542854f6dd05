"""Splits a batch into samples and collates samples into a batch, for a plain DataLoader."""

from collections import UserList
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fedpipe.data.batch.gather import Batch


class Dialogue(NamedTuple):
    """One dialogue: a sentence tensor for each turn, and int64 speaker ids `(turns,)`."""

    turns: list[Tensor]
    speakers: Tensor


class LazySamples(UserList[Any]):
    """A list of samples that were gathered as one batch, and are split only when accessed.

    If nothing has accessed the samples, `collate` returns the gathered batch as it is.
    """

    def __init__(self, items: Iterable[Any] = (), *, batch: Batch | None = None) -> None:
        self._batch = batch
        if batch is None:
            self.data = list(items)

    @cached_property
    def data(self) -> list[Any]:  # type: ignore[override]
        assert self._batch is not None
        (x, y), self._batch = self._batch, None
        if isinstance(x, tuple) and len(x) == 4:
            return list(map(_unpad_dialogue, *x, y))
        if y is None:
            return [(sample, None) for sample in _unbind_inputs(x)]
        return list(zip(_unbind_inputs(x), self._labels(y), strict=True))

    @staticmethod
    def _labels(y: Tensor) -> Sequence[Any]:
        return y.unbind() if y.ndim > 1 else y.tolist()


def collate(samples: Sequence[Any], padding_id: int = 0) -> Batch:
    """Collate the samples of a `RowDataset` into a batch `(x, y)`, shaped as `Federation` lists.

    Sentences and dialogues are padded with `padding_id`. Images and features are stacked.
    """
    if isinstance(samples, LazySamples) and samples._batch is not None:
        return samples._batch
    inputs, labels = zip(*samples, strict=True)
    if isinstance(inputs[0], Dialogue):
        return _pad_dialogues(inputs, padding_id), pad_sequence(list(labels), batch_first=True)
    y = None if labels[0] is None else _join_labels(labels)
    if not isinstance(inputs[0], Tensor):
        fields = (_pad(field, padding_id) for field in zip(*inputs, strict=True))
        return tuple(zip(*fields, strict=True)), y
    # Only word vectors have two axes (features have one, images three), and only ids are integers.
    is_sentence = inputs[0].ndim == 2 or not inputs[0].is_floating_point()
    return (_pad(inputs, padding_id) if is_sentence else torch.stack(inputs)), y


def _join_labels(labels: Sequence[Any]) -> Tensor:
    first = labels[0]
    if isinstance(first, Tensor) and first.ndim and (first.is_floating_point() or first.ndim > 1):
        return torch.stack(list(labels))
    return torch.tensor([int(label) for label in labels])


def _pad(sentences: Sequence[Tensor], padding_id: int) -> tuple[Tensor, Tensor]:
    padded = pad_sequence(list(sentences), padding_value=padding_id)
    return padded, torch.tensor([len(words) for words in sentences])


def _pad_dialogues(dialogues: Sequence[Dialogue], padding_id: int) -> tuple[Tensor, ...]:
    counts = [len(dialogue.turns) for dialogue in dialogues]
    words, lengths = _pad([turn for dialogue in dialogues for turn in dialogue.turns], padding_id)
    return (
        pad_sequence(list(words.transpose(0, 1).split(counts)), True, padding_id),
        torch.tensor(counts),
        pad_sequence(list(lengths.split(counts)), batch_first=True),
        pad_sequence(
            [dialogue.speakers for dialogue in dialogues], batch_first=True, padding_value=-1
        ),
    )


def _unpad_dialogue(
    words: Tensor, count: Tensor, lengths: Tensor, speakers: Tensor, targets: Tensor
) -> tuple[Dialogue, Tensor]:
    turns = [words[turn, :length] for turn, length in enumerate(lengths[:count].tolist())]
    return Dialogue(turns, speakers[:count]), targets[:count]


def _unbind_inputs(x: Any) -> Iterable[Any]:
    """Return each sample's input from a batch's `x`, with the padding of sentences removed."""
    if isinstance(x, Tensor):
        return x.unbind()
    words, lengths = x
    if isinstance(words, Tensor):
        return [words[:length, i] for i, length in enumerate(lengths.tolist())]
    return zip(*map(_unbind_inputs, zip(words, lengths, strict=True)), strict=True)
