"""Partitions: functions that divide the rows of a dataset among clients.

A partition takes labels of shape `(rows,)`, as an array or list of numbers or of names, and returns
the row numbers of each client. The result depends on the arguments alone.

    methods/             the table of partitions, and a file for each
    method.py            `Method`, which declares a partition and its config keys
    clients.py           `Clients`, which a partition returns
    settings.py          the config keys that decide a split, checked and completed
    split.py             a whole split: validation rows, clients, test sets and statistics
    label_changes.py     `long_tail` and `label_noise`
    min_size.py          moving rows to clients that are too small
    client_test_sets.py  each client's test rows
    own_rows.py          the test and validation rows that score a client
    strata.py            `skew_by`: what stands for the labels; clusters.py: k-means for it
    statistics.py        measures of label skew and size skew
    target_skew.py       the search for the setting that reaches `target_hellinger`
    listing/             reading a user's own JSON or CSV file of clients
    proportions.py       random proportions, and rounding proportions to rows
    arrays.py            fast grouping and counting
"""

from fedpipe.partition.client_test_sets import matching_test_sets
from fedpipe.partition.clients import Clients
from fedpipe.partition.methods.dirichlet import dirichlet
from fedpipe.partition.methods.file import from_file
from fedpipe.partition.methods.heterogeneity import heterogeneity
from fedpipe.partition.methods.iid import iid
from fedpipe.partition.methods.labels import labels
from fedpipe.partition.methods.natural import natural
from fedpipe.partition.methods.quantity import quantity
from fedpipe.partition.methods.shards import shards
from fedpipe.partition.statistics import skew

__all__ = [
    "Clients",
    "dirichlet",
    "from_file",
    "heterogeneity",
    "iid",
    "labels",
    "matching_test_sets",
    "natural",
    "quantity",
    "shards",
    "skew",
]
