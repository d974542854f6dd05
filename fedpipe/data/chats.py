"""Dialogues that went through a chat template, as rows that a language model trains on."""

from copy import copy
from typing import Any

import numpy as np

from fedpipe.data.batch.gather import Gatherer
from fedpipe.data.batch.next_token import NextTokenGatherer
from fedpipe.data.device import DeviceLike
from fedpipe.data.federation import Federation
from fedpipe.errors import FedpipeError
from fedpipe.store.data import ASSISTANT, Part
from fedpipe.store.ragged import Ragged


class ChatFederation(Federation):
    """`fed` as language-model data: a row is a dialogue, and the assistant's tokens are targets."""

    def __init__(self, fed: Federation) -> None:
        assistant = (fed.data.speaker_names or []).index(ASSISTANT)
        data = copy(fed.data)
        data.attributes = data.attributes | {"task": "language_model"}
        data.parts = {name: _marked(part, assistant) for name, part in fed.data.parts.items()}
        for name, part in data.parts.items():
            if part.text[0].values.max() < 0:
                raise FedpipeError(
                    f"no dialogue in the {name} part of {data.path} has an answer by the "
                    "assistant. Check the speakers, and that `fixed_length` leaves room for one."
                )
        # Clients are scored by rows that are right, which means nothing for a language model.
        split = copy(fed.split)
        split.arrays = split.arrays | {
            "test/indices": np.arange(0),
            "test/offsets": 0 * split.arrays["test/offsets"],
        }
        super().__init__(split, data)

    def gatherer(self, part: str, device: DeviceLike = "cpu", **options: Any) -> Gatherer:
        return NextTokenGatherer(self._view(part), device, **options)


def _marked(part: Part, assistant: int) -> Part:
    """Return the part with the prompts' tokens marked as `NextTokenGatherer` expects."""
    assert part.turns
    ids = part.text[0]
    is_answer = (part.turns.speakers.values == assistant).repeat(np.diff(part.turns.offsets))
    tokens = np.where(is_answer, ids.values, -1 - ids.values)
    return Part(part.labels, part.users, text=(Ragged(tokens, ids.offsets),))
