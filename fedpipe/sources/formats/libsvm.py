"""The `libsvm` format, through scikit-learn: a label and then index:value pairs on each line."""

import io
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.options import Options
from fedpipe.sources.archives.memory import capped
from fedpipe.sources.file_users import users_of
from fedpipe.sources.formats.blocks import rows_per_block
from fedpipe.sources.formats.gaps import GAP_OPTIONS, usable_rows
from fedpipe.sources.formats.text_file import READING_OPTIONS, TextFile, warn_of_dropped
from fedpipe.sources.names import name_of
from fedpipe.sources.parts import find_files, group_by_part, part_in_name
from fedpipe.sources.raw import Format, Paths, RawDataset, Rows, never_text

OPTIONS: Options = {**GAP_OPTIONS, "encoding": READING_OPTIONS["encoding"]}

# Features are stored dense, so a few bytes of a sparse file can ask for terabytes.
MAX_VALUES = 1 << 32
MAX_FEATURES = 1 << 22

_NO_DATA = re.compile(r"(readme|licen[sc]e).*|.*\.(md|names)")
_REMEDY = "Each line must be like `1 3:0.5 8:1`. For `1,4 3:0.5`, set `task: multilabel`."


def read_libsvm(paths: Paths, options: Mapping[str, Any]) -> RawDataset:
    found = find_files(paths, lambda file: not _NO_DATA.fullmatch(file.basename), "LibSVM file")
    names = {file.basename for group in found.values() for file in group}

    def part(name: str) -> str | None:  # as LibSVM's own collection names them: a9a and a9a.t
        base = name.rpartition("/")[2].lower()
        if ending := re.search(r"\.(t|tr)(\.\w+)?$", base):
            return "test" if ending[1] == "t" else "train"
        is_tested = {f"{base}.t", f"{base.rpartition('.')[0]}.t"} & names
        return "train" if is_tested else part_in_name(name)

    dropped: Counter[str] = Counter()
    parts = group_by_part(found, part)
    files = [(at, TextFile(one, options, dropped, "row")) for at in parts for one in parts[at]]
    return RawDataset(_blocks(files, options, dropped), dropped=dropped)


def _blocks(
    files: list[tuple[str, TextFile]], options: Mapping[str, Any], dropped: Counter[str]
) -> Iterator[Rows]:
    from sklearn.datasets import load_svmlight_file

    is_multilabel, loaded = options["task"] == "multilabel", []
    for _, file in files:
        with capped(file.member, "LibSVM", _REMEDY):
            text = io.BytesIO("".join(file.chunks(0)).replace("\r", "\n").encode())
            loaded.append(load_svmlight_file(text, multilabel=is_multilabel, zero_based=True))
    # A file need not hold the first feature or the last, so all files decide these together.
    first = min(x.indices.min(initial=1) for x, _ in loaded)
    end, count = max(x.shape[1] for x, _ in loaded), sum(x.shape[0] for x, _ in loaded)
    if not 0 < end - first <= MAX_FEATURES or count * (end - first) > MAX_VALUES:
        raise FedpipeError(
            f"{files[0][1].member.label} has {count:,} rows × {end - first:,} features. The limits "
            f"are 1 to {MAX_FEATURES:,} features, and {MAX_VALUES:,} values. Check `source`."
        )
    users = users_of(((part, file.member) for part, file in files), options["user_from"])
    for (part, file), (x, y) in zip(files, loaded, strict=True):
        x.resize(x.shape[0], end)
        user, step = users.get(file.member.label), rows_per_block(8 * end)
        for start in range(0, len(y), step):
            with np.errstate(over="ignore"):
                features = x[start : start + step].toarray()[:, first:].astype(np.float32)
            own = y[start : start + step]
            labels = list(map(list, own) if is_multilabel else map(name_of, own.tolist()))
            rows = Rows(part, labels, [user] * len(own) if user else None, features=features)
            yield usable_rows(file, rows, start + 1)
    warn_of_dropped(dropped)


LIBSVM = Format(read_libsvm, OPTIONS, never_text)
