"""Reading packed bytes: damage becomes a message, and inflation has a limit."""

import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from fedpipe.errors import FedpipeError

# Packed data may grow to the larger of these. Real datasets stay under 30 times their size, and
# files made to fill a disk reach 1,000.
FREE_INFLATION = 1 << 30
MAX_INFLATION_RATIO = 300

_STEP_BYTES = 1 << 20
_DAMAGE = (
    *(EOFError, OSError, OverflowError, ValueError),
    *(lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error),
)


@contextmanager
def reading(label: str) -> Iterator[None]:
    """Turns what the system and the unpacking libraries raise into a message about `label`."""
    try:
        yield
    except FedpipeError:
        raise
    except RuntimeError as error:  # zipfile's, for a password or a method such as Deflate64
        raise FedpipeError(
            f"cannot read {label}: {error}. Unpack it, and name the folder instead."
        ) from error
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno:
            raise FedpipeError(f"cannot read {label}: {error.strerror}.") from error
        cause = str(error).partition(":\n")[0]
        raise FedpipeError(
            f"{label} is cut short, damaged or not what its name says ({cause}). "
            "Copy or download it again."
        ) from error


def check_inflation(label: str, packed: int, inflated: int) -> None:
    limit = max(FREE_INFLATION, MAX_INFLATION_RATIO * packed)
    if inflated > limit:
        raise FedpipeError(
            f"{label} inflates from {packed:,} bytes to more than the limit of {limit:,}. "
            "If you trust it, unpack it and name the result instead."
        )


class Guarded(io.RawIOBase):
    """`stream` under `reading`, and under the inflation limit of `packed` bytes."""

    def __init__(self, stream: IO[bytes] | io.BufferedIOBase, label: str, packed: int) -> None:
        self._stream = stream
        self._label = label
        self._packed = packed

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with reading(self._label):
            data = self._stream.read(min(len(buffer), _STEP_BYTES))
        check_inflation(self._label, self._packed, self.tell())
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with reading(self._label):
            return self._stream.seek(offset, whence)

    def tell(self) -> int:
        return self._stream.tell()
