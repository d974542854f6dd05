"""The table of partitions: the values that the config key `partition` can have.

Each name is a module of this folder that defines `METHOD`, a `fedpipe.partition.method.Method`.
To add a partition, write such a module (shards.py is a short example) and add its name below.
Its paper, if the report should cite one, goes in fedpipe/report/citations.py.
"""

from importlib import import_module

from fedpipe.partition.method import Method

METHODS: dict[str, Method] = {
    name: import_module(f"{__name__}.{name}").METHOD
    for name in (
        "heterogeneity",  # a mix of shuffled rows and rows sorted by label, as in SCAFFOLD
        "iid",  # random rows
        "dirichlet",  # label skew from Dirichlet draws
        "labels",  # a fixed number of labels for each client
        "shards",  # shards of the rows sorted by label, as in McMahan et al.
        "quantity",  # random rows, in unequal amounts
        "natural",  # a client for each user of the dataset
        "file",  # the clients that a JSON or CSV file lists
    )
}
