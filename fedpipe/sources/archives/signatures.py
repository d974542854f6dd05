"""Recognises binary formats by their first bytes, so that a refusal can name the format."""

import re

from fedpipe.errors import FedpipeError
from fedpipe.sources.archives.members import Member

HEAD_BYTES = 128
# The last two cannot be decoded, but are images all the same, and are counted as such.
_SUFFIXES = "jpg jpeg jpe jfif png bmp gif tif tiff webp pbm pgm ppm pnm jp2 avif heic heif"
IMAGE_SUFFIXES = tuple(f".{suffix}" for suffix in _SUFFIXES.split())

_EXPORT = "Export the data as CSV or Parquet, or as arrays with np.savez"
_UNPACK = "Unpack it, and name the result in `source`"
_TABLE = "Read it with `format: table`"
_ARRAYS = "Read it with `format: arrays`"
_R = "an R data file (.RData or .rds)", "Export the data with write.csv or arrow::write_parquet"
_PICKLE = "a Python pickle, which could run code when opened", _EXPORT
_COMPRESSED = rb"\x1f\x8b\x08|BZh\d1AY&SY|\xfd7zXZ\x00|\x28\xb5\x2f\xfd"
_ZIP = rb"PK\x03\x04"

# The first bytes; the name's endings, where those bytes are only a wrapping; the format; a remedy.
# A name alone proves nothing: many programs call their tab-separated text .xls.
_FORMATS: list[tuple[bytes, tuple[str, ...], str, str]] = [
    (
        rb"\xd0\xcf\x11\xe0",
        (),
        "an Excel 97 workbook (.xls), or another Office file that is as old or has a password",
        "Save the sheet as .xlsx or CSV UTF-8, without a password",
    ),
    (
        _ZIP + rb".{26}mimetypeapplication/vnd\.oasis",
        (),
        "an OpenDocument file (.ods or .odt)",
        "Save it as .xlsx, CSV or plain text",
    ),
    (_ZIP, (".ods",), "an OpenDocument spreadsheet (.ods)", "Save the sheet as .xlsx or CSV"),
    (_ZIP, (".xlsb",), "a binary Excel workbook (.xlsb)", "Save the sheet as .xlsx or CSV"),
    (_ZIP, (".numbers",), "a Numbers spreadsheet", "Export the sheet as .xlsx or CSV"),
    (_ZIP, (".xlsx", ".xlsm"), "an Excel workbook (.xlsx)", _TABLE),
    (_ZIP, (".docx",), "a Word document (.docx)", "Save it as plain text"),
    (_ZIP, (".pt", ".pth"), "a PyTorch file, which could run code when opened", _EXPORT),
    (_ZIP, (".npz",), "a file of numpy arrays (.npz)", _ARRAYS),
    (_ZIP, (), "a zip archive", f"{_UNPACK}, or let its name end in .zip"),
    (rb"\x00{12}\xc2\xea\x81\x60", (), "a SAS data set (.sas7bdat)", _EXPORT),
    (rb"HEADER RECORD\*{7}LIB", (), "a SAS transport file (.xpt)", _EXPORT),
    (rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01[\x00\x01]", (), "a Stata file (.dta)", _EXPORT),
    (rb"\$FL[23]@\(#\)", (), "an SPSS file (.sav)", _EXPORT),
    (rb"RD[ABX][23]\n[ABX]\n|X\n\x00\x00\x00[\x02\x03]", (), *_R),
    (_COMPRESSED, (".rds", ".rda", ".rdata"), *_R),
    (rb"\x80[\x02-\x05]", (), *_PICKLE),
    (rb"\((dp|lp)\d\n|c[\w.]+\n\w+\np\d\n", (".pkl", ".pickle", ".p"), *_PICKLE),
    (rb"SQLite format 3\x00", (), "an SQLite database", _EXPORT),
    (rb".{8}DUCK.\x00\x00", (), "a DuckDB database", _EXPORT),
    (rb"\x00\x01\x00\x00Standard (Jet|ACE)", (), "an Access database", _EXPORT),
    (rb"MATLAB \d\.\d MAT-file", (), "a MATLAB file (.mat)", _ARRAYS),
    (rb"\x89HDF\r\n", (), "an HDF5 file", _EXPORT),
    (rb"CDF[\x01\x02\x05]", (), "a NetCDF file", _EXPORT),
    (rb"Obj\x01", (), "an Avro file", _EXPORT),
    (rb"ORC", (".orc",), "an ORC file", _EXPORT),
    (rb"\x93NUMPY", (), "a numpy array (.npy)", f"{_ARRAYS}, under a name that ends in .npy"),
    (rb"PAR1\x15", (), "a Parquet file", _TABLE),
    (rb"ARROW1\x00|FEA1\x00|\xff{4}..\x00\x00", (), "an Arrow or Feather file", _TABLE),
    (rb"%PDF-\d\.\d", (), "a PDF document", "Copy its data into a text or CSV file"),
    (rb"\x89PNG\r\n|\xff\xd8\xff", (), "an image", "Read its folder with `format: images`"),
    (rb"7z\xbc\xaf\x27\x1c", (), "a 7z archive", _UNPACK),
    (rb"Rar!\x1a\x07", (), "a RAR archive", _UNPACK),
    (rb"\x04\x22\x4d\x18", (), "an LZ4 file", _UNPACK),
    (_COMPRESSED, (), "compressed", f"{_UNPACK}, or let its name end in .gz, .bz2, .xz or .zst"),
]
_ANY = re.compile(b"|".join(start for start, *_ in _FORMATS), re.DOTALL)


def first_bytes(member: Member) -> bytes:
    with member.open() as stream:
        return stream.read(HEAD_BYTES)


def refuse_other_format(member: Member, head: bytes, expected: str) -> None:
    """Raise if `head`, the file's first bytes, shows a known binary format.

    The caller has ruled out the formats that it reads, which `expected` describes.
    """
    if not _ANY.match(head):
        return
    for start, endings, name, remedy in _FORMATS:
        if re.match(start, head, re.DOTALL) and (not endings or member.basename.endswith(endings)):
            raise FedpipeError(f"{member.label} is {name}, and not {expected}. {remedy}.")
