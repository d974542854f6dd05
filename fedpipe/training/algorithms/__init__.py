"""The federated algorithms, one in each file. `base.py` has FedAvg and the hooks to override.

To add an algorithm, write a file like `fedprox.py` and add a line to ALGORITHMS. The flags and
config keys of its hyperparameters follow from the class's `options`.

Planning a build imports these files to read their options, and importing torch takes seconds. So an
algorithm's file imports torch only under TYPE_CHECKING, or inside the function that needs it.
"""

from fedpipe.registry import Registry
from fedpipe.training.algorithms.base import Algorithm

ALGORITHMS: Registry[type[Algorithm]] = Registry(
    __name__,
    {
        "fedavg": "base:Algorithm",
        "fedprox": "fedprox:FedProx",
        "scaffold": "scaffold:Scaffold",
        "fednova": "fednova:FedNova",
        "episode": "episode:Episode",
        "episodepp": "episodepp:EpisodePlusPlus",
        "minibatch": "minibatch:Minibatch",
    },
)
