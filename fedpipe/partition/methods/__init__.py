"""The table of partitions: the values that the config key `partition` can have.

To add a partition, write a module that defines a `Method` (shards.py is a short example), and add
one line to `METHODS`. A paper for the report to cite goes in fedpipe/report/citations.py.
"""

from fedpipe.partition.method import Method
from fedpipe.registry import Registry

METHODS: Registry[Method] = Registry(
    __name__,
    {
        "heterogeneity": "heterogeneity:METHOD",  # shuffled and sorted rows, as in SCAFFOLD
        "iid": "iid:METHOD",  # random rows
        "dirichlet": "dirichlet:METHOD",  # label skew from Dirichlet draws
        "labels": "labels:METHOD",  # a fixed number of labels for each client
        "shards": "shards:METHOD",  # shards of the rows sorted by label, as in McMahan et al.
        "quantity": "quantity:METHOD",  # random rows, in unequal amounts
        "natural": "natural:METHOD",  # a client for each user of the dataset
        "file": "file:METHOD",  # the clients that a JSON or CSV file lists
    },
)
