"""Opens a workbook's zip, and refuses a part of it that would fill the memory when parsed."""

import zipfile
from contextlib import suppress
from typing import IO, Any, NoReturn
from xml.parsers import expat

from fedpipe.errors import FedpipeError
from fedpipe.sources.archives.members import Member

# Stricter than for other archives, since parsed XML takes several times its size.
ALWAYS_ALLOWED_BYTES = 32 << 20
MAX_INFLATION_RATIO = 100
MAX_DEPTH = 100
MAX_HELD_ELEMENTS = 2_000_000

_REMEDY = "Save the sheet as CSV UTF-8, and name that file in `source`."


class WorkbookZip(zipfile.ZipFile):
    """A zip that checks each part when it is first opened. Unread parts cost nothing."""

    def __init__(self, stream: IO[bytes], member: Member) -> None:
        super().__init__(stream)
        self._label = member.label
        self._checked: set[str] = set()
        inflated = sum(entry.file_size for entry in self.infolist())
        if inflated > (limit := max(ALWAYS_ALLOWED_BYTES, MAX_INFLATION_RATIO * member.size)):
            raise FedpipeError(
                f"{member.label} inflates from {member.size:,} bytes to more than the limit of "
                f"{limit:,}. {_REMEDY}"
            )

    def open(self, name: Any, *arguments: Any, **keywords: Any) -> IO[bytes]:
        if name not in self._checked:
            self._checked.add(name)
            # A part may be a picture. If it is broken XML, openpyxl stops at the same place.
            with super().open(name) as part, suppress(expat.ExpatError):
                _XmlCheck(f"{name} in {self._label}").run(part)
        return super().open(name, *arguments, **keywords)


class _XmlCheck:
    """Counts the elements that openpyxl holds at once. It empties each row and shared string."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._held = 0
        self._held_at_start: list[int] = []  # for each open element

    def run(self, part: IO[bytes]) -> None:
        parser = expat.ParserCreate()
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.EntityDeclHandler = lambda *_: self._refuse("declares XML entities")
        while block := part.read(1 << 20):
            parser.Parse(block)

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        self._held += 1
        self._held_at_start.append(self._held)
        if len(self._held_at_start) > MAX_DEPTH:
            self._refuse(f"has more than the limit of {MAX_DEPTH} nested levels")
        if self._held > MAX_HELD_ELEMENTS:
            self._refuse(f"has more than the limit of {MAX_HELD_ELEMENTS:,} rows, texts or styles")

    def _end(self, name: str) -> None:
        held = self._held_at_start.pop()
        if name in ("row", "si") or name.endswith((":row", ":si")):
            self._held = held

    def _refuse(self, problem: str) -> NoReturn:
        raise FedpipeError(f"{self._label} {problem}. {_REMEDY}")
