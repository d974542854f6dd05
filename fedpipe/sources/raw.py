"""The interface of a format's reader: the paths that it takes and the rows that it returns."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fedpipe.options import Options
from fedpipe.store.data import Marks, Pixels, Task

if TYPE_CHECKING:
    from fedpipe.sources.archives.members import Member
    from fedpipe.sources.encoding import Column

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
    # For another `task` also N lists, or an (N, targets) array: see labels.py.
    labels: Sequence[Any] | np.ndarray
    users: Sequence[str] | None = None  # N user names, for the natural partition
    images: np.ndarray | None = None  # uint8, (N, channels, height, width)
    features: np.ndarray | None = None  # float32, (N, features), with NaN for a gap
    texts: tuple[Sequence[str], ...] = ()  # a sequence of N strings for each text field
    # For dialogues, each row's speakers, turn by turn. `texts[0]` then has a string for each turn.
    speakers: Sequence[Sequence[str]] | None = None
    # True for a row that is a piece (a subtree) of the last whole row before it. A piece is
    # dropped if its whole row is held out, so that no test text is trained on.
    fragments: Sequence[bool] | None = None
    # The files that `images` were decoded from, for an encoder that has a resolution of its own.
    files: Sequence["Member | bytes"] | None = None
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)  # N values for each name

    def take(self, rows: Sequence[int]) -> Self:
        """Return the given rows, which are increasing. Not for dialogues."""

        def some(values: Any) -> Any:
            if values is None or isinstance(values, np.ndarray):
                return None if values is None else values[list(rows)]
            return [values[row] for row in rows]

        if len(rows) == len(self):
            return self
        columns = "labels", "users", "images", "features", "fragments", "files"
        return replace(
            self,
            **{name: some(getattr(self, name)) for name in columns},
            texts=tuple(map(some, self.texts)),
            groups={name: some(values) for name, values in self.groups.items()},
        )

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
    label_columns: Sequence[str] | None = None  # their names, if each target or label has a column
    target_shape: tuple[int, ...] = ()  # of a row's targets, if they were several axes
    # The files that rows name, found or not, which may lie outside the source. Like `dropped`.
    named_files: set[str] = field(default_factory=set)
    # What the features stand for, if they have names. Complete once `blocks` is exhausted.
    columns: Sequence["Column"] | None = None
    # Whether the labels and the users are text for certain. If not, they are numbers if all look
    # so, and then 1.0 is 1.
    labels_are_text: bool = False
    users_are_text: bool = True
    labels_are_paths: bool = False  # whether each is the name of a folder or a file
    classes_are_numbered: bool = False  # whether the file stores `classes` as 0, 1 and so on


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
