"""The `hf://` locations of datasets on the Hugging Face Hub."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

from fedpipe.errors import FedpipeError

_LOCATION = re.compile(
    r"hf://datasets/(?P<repository>[\w.-]+/[\w.-]+)"
    r"(@(?P<revision>refs/(convert|pr)/\w+|[^/]+))?(/(?P<path>.*))?",
    re.ASCII,
)


@dataclass(frozen=True)
class HubLocation:
    repository: str  # org/name
    revision: str | None
    path: str  # a file, folder, pattern or split; empty for the whole dataset

    @classmethod
    def parse(cls, location: str) -> Self:
        if not (match := _LOCATION.fullmatch(location.strip())):
            raise FedpipeError(
                f"{location} is not a dataset on the Hub. Write hf://datasets/org/name, and then "
                "@revision and /path if you need them."
            )
        revision = match["revision"] and unquote(match["revision"])
        return cls(match["repository"], revision, (match["path"] or "").strip("/"))


class HubPaths(dict[str, Sequence[Path]]):
    """The files of a source that names the Hub. Those from the Hub are already in their parts."""


def on_hub(source: Any) -> bool:
    """Return whether a location, or any in a list of them or in a mapping by part, is `hf://`."""
    if isinstance(source, Mapping):
        return any(map(on_hub, source.values()))
    places = source if isinstance(source, list | tuple) else [source]
    return any(isinstance(place, str) and place.strip().startswith("hf://") for place in places)
