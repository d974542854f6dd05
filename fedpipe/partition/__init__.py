"""Labels and users in, index lists out.

Each function takes labels as any one-dimensional array or list, of numbers or of names, and
returns the rows of each client. The result depends on the arguments alone.
"""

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
from fedpipe.partition.test_sets import matching_test_sets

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
