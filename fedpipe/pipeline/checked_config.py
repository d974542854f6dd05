"""What a checked config holds. `config/` makes these objects, and the stages plan from them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

from fedpipe.options import Options

# Images or numbers as they are; words with a vocabulary; a pretrained tokenizer; an encoder.
Route = Literal["dense", "words", "tokenizer", "encoder"]

AUTO = "auto"  # in place of a run's `lr`, which a search then chooses


@dataclass(frozen=True)
class SourceFiles:
    """Files to fetch: the user's `locations` by part, or else the catalog's entry `name`."""

    name: str
    locations: Mapping[str, list[str]] | None = None
    sha256: tuple[str, ...] = ()
    member: str | None = None  # the file to read, where an archive holds several
    subset: str | None = None  # of a dataset on the Hub


@dataclass(frozen=True)
class DatasetConfig:
    """One dataset's keys, checked, with what it inherits from its `base` and the catalog."""

    name: str
    base: str | None  # the catalog entry that it descends from
    format: str
    source: SourceFiles
    options: Mapping[str, Any]  # a value for each key of the format, the hold-out and the stages
    route: Route
    vectors: SourceFiles | None

    def values(self, options: Options) -> dict[str, Any]:
        """Return this dataset's value for each key of `options`."""
        return {key: self.options[key] for key in options}


class Datasets(Protocol):
    def __getitem__(self, typed: str) -> DatasetConfig:
        """Return the dataset that an experiment means by this name, in any spelling."""


@dataclass(frozen=True)
class Experiment:
    """Each of `runs` is trained on each of `splits` of each of `datasets`."""

    datasets: list[str]
    splits: list[dict[str, Any]]
    runs: list[dict[str, Any]]
    resources: dict[str, Any]
    tables: list[str]  # [""] without `table`
    given: list[dict[str, Any]]  # for each of `runs`, the keys that the config sets
    search: str = "grid"
    tuned_from: str | None = None

    @property
    def jobs(self) -> int:
        return len(self.datasets) * len(self.splits) * (1 + len(self.runs))


@dataclass(frozen=True)
class Config:
    results: Path
    downloads: Path
    mirrors: list[str]
    offline: bool
    datasets: Datasets
    experiments: list[Experiment]
    report: Mapping[str, Any]  # the keys of `report` that are not at their defaults
