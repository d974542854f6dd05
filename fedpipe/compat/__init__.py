"""The interface of EPISODE++'s `data_loader.py`, so that its users need only change imports.

- loaders: `data_loader`, which returns one rank's four loaders
- datasets: the SNLI and Sent140 datasets, the collate functions and the label helpers
- dataroot: finds or builds the data.h5 and the split for a `dataroot`
"""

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
