"""A format of `.txt` files in which each line is a label and then the row's features."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fedpipe.sources.formats.blocks import in_blocks
from fedpipe.sources.formats.text_file import TextFile
from fedpipe.sources.parts import find_files, group_by_part
from fedpipe.sources.raw import Format, Paths, RawDataset, Rows, never_text


def read_labelled_numbers(paths: Paths, options: Mapping[str, Any]) -> RawDataset:
    files = group_by_part(find_files(paths, lambda file: file.name.endswith(".txt"), ".txt file"))

    def blocks() -> Iterator[Rows]:
        for part, group in files.items():
            lines = filter(None, (one.split() for file in group for one in TextFile(file).lines()))
            for block in in_blocks(lines, len):
                features = np.array([cells[1:] for cells in block], np.float32)
                yield Rows(part, [cells[0] for cells in block], features=features)

    return RawDataset(blocks())


FORMAT = Format(read_labelled_numbers, {}, never_text)
