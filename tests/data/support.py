import h5py
import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_structure

KINDS = ["images", "color", "features", "sentence", "pairs", "ids"]


def assert_same(left, right, **tolerance):
    """Assert that two batches have the same structure, dtypes, shapes and values."""
    assert tree_structure(left) == tree_structure(right)
    for left_leaf, right_leaf in zip(tree_leaves(left), tree_leaves(right), strict=True):
        torch.testing.assert_close(left_leaf, right_leaf, **(tolerance or {"rtol": 0, "atol": 0}))


def stored(fed, name):
    """Return an array of data.h5, read by h5py and not through fedpipe's memory map."""
    with h5py.File(fed.data.path) as file:
        return file[name][()]


def rows_of(fed, x, part="train"):
    """Return the row numbers of a batch of features, found by comparing values."""
    features = stored(fed, f"{part}/features")
    return [int(np.flatnonzero((features == row).all(1)).item()) for row in x.numpy()]
