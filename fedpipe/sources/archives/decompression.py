"""Turns damaged compressed data into a clear error, and limits its decompressed size."""

import io
import lzma
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import IO, Any

from fedpipe.errors import FedpipeError

# Compressed data may grow to the larger of these two limits. Real datasets stay under 30 times
# their compressed size, and decompression bombs reach 1,000 times.
ALWAYS_ALLOWED_BYTES = 1 << 30
MAX_INFLATION_RATIO = 300
# A zstd frame says how much memory its decoder needs. Only `zstd --long` asks for more than this.
_MAX_ZSTD_WINDOW_LOG = 27

_STEP_BYTES = 1 << 20
_READ_ERRORS = (
    *(EOFError, OSError, OverflowError, ValueError),
    *(lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error),
)


def _zstd() -> Any:
    return import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")


def open_zstd(stream: IO[bytes]) -> Any:
    limits = {_zstd().DecompressionParameter.window_log_max: _MAX_ZSTD_WINDOW_LOG}
    return _zstd().open(stream, options=limits)


@contextmanager
def explain_read_errors(label: str) -> Iterator[None]:
    """Turn errors of the system and of decompressors into a FedpipeError that names `label`."""
    try:
        yield
    except FedpipeError:
        raise
    except RuntimeError as error:  # zipfile's, for a password or a method such as Deflate64
        raise FedpipeError(
            f"cannot read {label}: {error}. Unpack it, and name the folder instead."
        ) from error
    except Exception as error:
        if not isinstance(error, _READ_ERRORS) and not isinstance(error, _zstd().ZstdError):
            raise
        if "too much memory" in str(error):
            raise FedpipeError(
                f"{label} needs a zstd window of more than the limit of "
                f"{1 << _MAX_ZSTD_WINDOW_LOG - 20} MiB. Unpack it with `zstd -d --long=31`, and "
                "name the result instead."
            ) from error
        if isinstance(error, OSError) and error.errno:
            raise FedpipeError(f"cannot read {label}: {error.strerror}.") from error
        cause = str(error).partition(":\n")[0]
        raise FedpipeError(
            f"{label} is cut short, damaged or not what its name says ({cause}). "
            "Copy or download it again."
        ) from error


def check_inflation(label: str, packed: int, inflated: int, least: int = 0, ratio: int = 0) -> None:
    """Raise if `packed` bytes grow to `inflated`, past the usual limits or those given."""
    limit = max(least or ALWAYS_ALLOWED_BYTES, (ratio or MAX_INFLATION_RATIO) * packed)
    if inflated > limit:
        raise FedpipeError(
            f"{label} inflates from {packed:,} bytes to more than the limit of {limit:,}. "
            "If you trust it, unpack it or save it as CSV, and name the result instead."
        )


class GuardedStream(io.RawIOBase):
    """Wraps a binary stream in `explain_read_errors` and `check_inflation`.

    `packed` is the stream's compressed size in bytes.
    """

    def __init__(self, stream: IO[bytes] | io.BufferedIOBase, label: str, packed: int) -> None:
        self._stream = stream
        self._label = label
        self._packed = packed

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with explain_read_errors(self._label):
            data = self._stream.read(min(len(buffer), _STEP_BYTES))
        check_inflation(self._label, self._packed, self.tell())
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with explain_read_errors(self._label):
            return self._stream.seek(offset, whence)

    def tell(self) -> int:
        return self._stream.tell()
