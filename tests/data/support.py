import h5py
import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_structure

KINDS = ["images", "color", "features", "sentence", "pairs", "ids"]


def assert_same(left, right, **tolerance):
    """Two batches have one structure, types and shapes, and equal values."""
    assert tree_structure(left) == tree_structure(right)
    for one, other in zip(tree_leaves(left), tree_leaves(right), strict=True):
        torch.testing.assert_close(one, other, **(tolerance or {"rtol": 0, "atol": 0}))


def stored(fed, name):
    """An array of data.h5, read by h5py and not through the map."""
    with h5py.File(fed.data.path) as file:
        return file[name][()]


def rows_of(fed, x, part="train"):
    """The row numbers of a batch of features, found by their values."""
    features = stored(fed, f"{part}/features")
    return [int(np.flatnonzero((features == row).all(1)).item()) for row in x.numpy()]
