"""The keyword arguments that every loader takes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

from fedpipe.data.arguments import positive_int
from fedpipe.data.batch.access import batch_get, batch_set, callables_of
from fedpipe.errors import FedpipeError, unknown_name
from fedpipe.store.data import DataFile

# Text options that decide which rows share a batch.
GROUPING_OPTIONS = ("bucket", "max_tokens", "longest_first", "bptt", "max_context")
# Text options that decide the shapes and contents of a batch's tensors.
FORMAT_OPTIONS = ("batch_first", "pad_first", "characters", "word_marks", "bptt", "target_speakers")


@dataclass(frozen=True)
class BatchOptions:
    """Which rows share a batch, and its format. docs/reference/batching.md lists the options."""

    normalize: bool = True
    augment: bool = True
    ids: bool = False

    bucket: bool = False
    max_tokens: int | None = None
    longest_first: bool = False

    batch_first: bool = False
    pad_first: bool = False
    characters: bool = False
    word_marks: bool = False

    bptt: int | None = None
    max_context: int | None = None
    target_speakers: str | Sequence[str] | None = None

    transform: Callable[[Any], Any] | None = None
    transform_key: Any = 0

    @classmethod
    def from_keywords(cls, options: Mapping[str, Any]) -> Self:
        """Return the options, with a spelling suggestion in the error for an unknown keyword."""
        if unknown := [key for key in options if key not in OPTION_NAMES]:
            raise unknown_name("keyword", unknown[0], OPTION_NAMES)
        return cls(**options)

    def __post_init__(self) -> None:
        for name in self.non_default("max_tokens", "bptt", "max_context"):
            positive_int(name, getattr(self, name))
        if self.word_marks and not self.characters:
            raise FedpipeError("`word_marks` surround a word's characters: add `characters=True`.")
        if self.bptt:
            others = "bucket", "max_tokens", "longest_first", "pad_first", "characters"
            self.reject(others, "BPTT windows")
        if not (self.transform is None or callable(self.transform)):
            raise FedpipeError(f"`transform` must be a function, not {self.transform!r}.")
        if len(callables_of(self.transform_key)) == 1:
            raise FedpipeError("`transform_key` both reads and writes: give (getter, setter).")

    def transformed(self, batch: Any) -> Any:
        """Return `batch` with any `transform` applied to its part `transform_key`."""
        if self.transform is None:
            return batch
        key = self.transform_key
        return batch_set(batch, key, self.transform(batch_get(batch, key)))

    def non_default(self, *names: str) -> list[str]:
        """Return the option `names` whose values differ from their defaults."""
        return [name for name in names if not _is_default(getattr(self, name), name)]

    def reject(self, names: Sequence[str], context: str) -> None:
        """Raise if any of the options `names` is set, since none of them applies to `context`."""
        if given := self.non_default(*names):
            raise FedpipeError(f"`{given[0]}` does not apply to {context}. Leave it out.")

    def check(self, data: DataFile) -> None:
        """Raise if an option is set that does not apply to this kind of `data`."""
        if data.modality != "text":
            self.reject(GROUPING_OPTIONS + FORMAT_OPTIONS, data.modality)
        task = f"{data.task.replace('_', '-')} data"
        if data.task != "language_model":
            self.reject(["bptt"], task)
        if data.task == "dialogue":
            self.reject(["characters"], task)
        else:
            self.reject(["max_context", "target_speakers"], task)
        if self.characters and not data.parts["train"].spellings:
            raise FedpipeError(
                f"{data.path} keeps no spellings. Set `characters: true` for the dataset in the "
                "config, and build again."
            )

    def max_rows(self, batch_size: int | None, default: int) -> int | None:
        """Return the row limit of a batch, or None if only `max_tokens` limits the batch."""
        if batch_size is None:
            return None if self.max_tokens else default
        return positive_int("batch_size", batch_size)


def _is_default(value: Any, name: str) -> bool:
    default = getattr(BatchOptions, name)
    return value is None if default is None else bool(value) == default


OPTION_NAMES = [field.name for field in fields(BatchOptions)]
