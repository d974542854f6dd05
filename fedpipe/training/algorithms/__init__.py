"""The federated algorithms, one in each file. `base.py` has FedAvg and the hooks to override.

To add an algorithm, write a file like `fedprox.py` and add a line to ALGORITHMS. The flags and
config keys of its hyperparameters follow from the class's `options`.

Planning a build imports these files to read their options, and importing torch takes seconds. So an
algorithm's file imports torch only under TYPE_CHECKING, or inside the function that needs it.
"""

ALGORITHMS = {
    "fedavg": f"{__name__}.base:Algorithm",
    "fedprox": f"{__name__}.fedprox:FedProx",
    "scaffold": f"{__name__}.scaffold:Scaffold",
    "fednova": f"{__name__}.fednova:FedNova",
    "episode": f"{__name__}.episode:Episode",
    "episodepp": f"{__name__}.episodepp:EpisodePlusPlus",
    "minibatch": f"{__name__}.minibatch:Minibatch",
}
