"""The federated algorithms, one in each file. `api/algorithm.py` has the hooks to override.

To add an algorithm, write a file like `fedsam.py` and add a line to ALGORITHMS. Its fields are its
`algorithm_args`.

Planning a build imports these files to read these, and importing torch takes seconds. So an
algorithm's file imports torch only under TYPE_CHECKING, or inside the function that needs it.
"""

from fedpipe.registry import Registry
from fedpipe.training.api.algorithm import Algorithm

ALGORITHMS: Registry[type[Algorithm]] = Registry(
    __name__,
    {
        "fedavg": "fedavg:FedAvg",
        "central": "central:Central",
        "fedprox": "fedprox:FedProx",
        "scaffold": "scaffold:Scaffold",
        "fednova": "fednova:FedNova",
        "episode": "episode:Episode",
        "episodepp": "episode:EpisodePlusPlus",
        "minibatch": "minibatch:Minibatch",
        "feddyn": "feddyn:FedDyn",
        "fedsam": "fedsam:FedSam",
        "moon": "moon:Moon",
        "fedlc": "fedlc:FedLc",
        "dshb": "dshb:HeavyBall",
        "fedper": "fedavg:FedPer",
        "fedbn": "fedavg:FedBn",
        "local": "fedavg:LocalOnly",
        "fedrep": "fedrep:FedRep",
        "ditto": "ditto:Ditto",
        "heterofl": "heterofl:HeteroFl",
        "fedproto": "fedproto:FedProto",
        "feddf": "feddf:FedDf",
        "ifca": "ifca:Ifca",
        "dsgd": "decentralised:Dsgd",
        "gradient_tracking": "decentralised:GradientTracking",
        "hierfavg": "hierfavg:HierFavg",
        "fedexp": "fedexp:FedExp",
        "qffl": "qffl:Qffl",
        "fedex_lora": "fedex_lora:FedExLora",
        "fed3r": "closed_form:Fed3R",
        "fedncm": "closed_form:FedNcm",
    },
)
