"""The interface of EPISODE++'s `data_loader.py`: code for it runs by changing its import."""

from fedpipe.compat.datasets import (
    Sent140Dataset,
    SNLIDataset,
    collate_pad,
    collate_pad_double,
    get_label_indices,
    get_num_classes,
)
from fedpipe.compat.loaders import data_loader
from fedpipe.data.loaders.client import MultiClientLoader

__all__ = [
    "MultiClientLoader",
    "SNLIDataset",
    "Sent140Dataset",
    "collate_pad",
    "collate_pad_double",
    "data_loader",
    "get_label_indices",
    "get_num_classes",
]
