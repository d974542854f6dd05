"""What a reader is given, and what it hands back."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fedpipe.options import Options
from fedpipe.store.data import Marks, Pixels, Task

# Files, archives or folders by part ("train", "val", "test"), or under WHOLE for a source that
# names no parts.
Paths = Mapping[str, Sequence[Path]]
WHOLE = "all"


@dataclass(frozen=True)
class Rows:
    """Some consecutive rows of one part. Exactly one of `images`, `features`, `texts` is set."""

    part: str  # "train", "val", "test", or WHOLE where the test rows are still to be held out
    # Names; or integers, which index `RawDataset.classes`; or empty for data without labels.
    labels: Sequence[str] | np.ndarray
    users: Sequence[str] | None = None
    images: np.ndarray | None = None  # uint8, N×C×H×W
    features: np.ndarray | None = None  # float32, N×F
    texts: tuple[Sequence[str], ...] = ()  # a sequence of N strings for each text field
    # For dialogues, each row's speakers, turn by turn. `texts[0]` then has a string for each turn.
    speakers: Sequence[Sequence[str]] | None = None
    # Which rows are pieces of the whole row before them, and are dropped if that is held out.
    fragments: Sequence[bool] | None = None

    def __len__(self) -> int:
        return len(self.speakers or (self.texts[0] if self.texts else self.labels))


@dataclass
class RawDataset:
    """A source as a stream of blocks, so that it never has to fit in memory."""

    blocks: Iterable[Rows]
    classes: Sequence[str] | None = None  # None: the label names that occur, sorted
    pixels: Pixels | None = None  # None: measured on the train part, and no augmentation
    tokenizer: str = "whitespace"  # the one that suits these texts; a key of text.TOKENIZERS
    # Rows left out, by reason. Complete once `blocks` is exhausted.
    dropped: Counter[str] = field(default_factory=Counter)
    # For WHOLE rows: None holds out `test_ratio` at random. A function takes the rows' user ids
    # and gives each row's place in ("train", "val", "test"), or -1, and counts those in `dropped`.
    assign_parts: Callable[[np.ndarray], np.ndarray] | None = None


@dataclass(frozen=True)
class Format:
    """A reader and its config keys. `read` and `is_text` get a checked value for each key."""

    read: Callable[[Paths, Mapping[str, Any]], RawDataset]
    options: Options
    is_text: Callable[[Mapping[str, Any]], bool]
    task: Task = "classification"
    marks: Marks | None = None  # the default; None: both with vectors, and else none


def always_text(options: Mapping[str, Any]) -> bool:
    """The `is_text` of a format whose rows are text under any config."""
    return True


def never_text(options: Mapping[str, Any]) -> bool:
    """The `is_text` of a format whose rows are images or features under any config."""
    return False
