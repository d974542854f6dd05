"""The interface of a format's reader: the paths that it takes and the rows that it returns."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fedpipe.options import Options
from fedpipe.store.data import Marks, Pixels, Task

if TYPE_CHECKING:
    from fedpipe.sources.archives.members import Member

# Files, archives or folders by part ("train", "val", "test"), or under WHOLE for a source that
# names no parts.
Paths = Mapping[str, Sequence[Path]]
WHOLE = "all"


@dataclass(frozen=True)
class Rows:
    """A block of N consecutive rows of one part.

    Exactly one of `images`, `features` and `texts` is set.
    """

    part: str  # "train", "val", "test", or WHOLE where the test rows are still to be held out
    # N class names; or an (N,) array of indices into `RawDataset.classes`; or empty if unlabelled.
    labels: Sequence[str] | np.ndarray
    users: Sequence[str] | None = None  # N user names, for the natural partition
    images: np.ndarray | None = None  # uint8, (N, channels, height, width)
    features: np.ndarray | None = None  # float32, (N, features)
    texts: tuple[Sequence[str], ...] = ()  # a sequence of N strings for each text field
    # For dialogues, each row's speakers, turn by turn. `texts[0]` then has a string for each turn.
    speakers: Sequence[Sequence[str]] | None = None
    # True for a row that is a piece (a subtree) of the last whole row before it. A piece is
    # dropped if its whole row is held out, so that no test text is trained on.
    fragments: Sequence[bool] | None = None
    # The files that `images` were decoded from, for an encoder that has a resolution of its own.
    files: Sequence["Member"] | None = None

    def __len__(self) -> int:
        """Return N, the number of rows."""
        return len(self.speakers or (self.texts[0] if self.texts else self.labels))


@dataclass
class RawDataset:
    """What a reader returns. Rows come in blocks, so the dataset never has to fit in memory."""

    blocks: Iterable[Rows]
    classes: Sequence[str] | None = None  # None: the label names that occur, sorted
    pixels: Pixels | None = None  # None: measured on the train part, and no augmentation
    tokenizer: str = "whitespace"  # the default for these texts; a key of text.TOKENIZERS
    # The number of rows left out, by reason. Complete once `blocks` is exhausted.
    dropped: Counter[str] = field(default_factory=Counter)
    # How WHOLE rows are divided. With None, `test_ratio` of them is held out at random. A function
    # takes the (N,) user ids and returns each row's index into ("train", "val", "test"), or -1 for
    # a row that it drops and counts in `dropped`.
    assign_parts: Callable[[np.ndarray], np.ndarray] | None = None


@dataclass(frozen=True)
class Format:
    """A format's reader and its config keys.

    `read(paths, options)` returns the dataset. `is_text(options)` says whether its rows are text;
    it is called when the config is checked, and may raise FedpipeError. In both, `options` has a
    validated value for each of the format's keys.
    """

    read: Callable[[Paths, Mapping[str, Any]], RawDataset]
    options: Options
    is_text: Callable[[Mapping[str, Any]], bool]
    task: Task = "classification"
    # The default of the key `marks`. None means "both" with word vectors, and "none" without.
    marks: Marks | None = None


def always_text(options: Mapping[str, Any]) -> bool:
    """The `is_text` of a format whose rows are text under any config."""
    return True


def never_text(options: Mapping[str, Any]) -> bool:
    """The `is_text` of a format whose rows are images or features under any config."""
    return False
