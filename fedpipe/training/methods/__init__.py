"""The built-in algorithms, and the parts that fill the slots around them. They use only `api/`.

sampling → [ personal → local steps → attack → compress → clip ] → aggregator → noise → server_opt

- algorithms/: FedAvg, SCAFFOLD and the rest
- lr_schedules.py, sampling.py, server_optimizers.py
- local_optimizers.py; torch_optimizers.py: for `train_client`
- topology.py: the graphs of clients without a server; narrowing.py: HeteroFL's narrow models
- personal.py: parameters that stay with their client
- attacks.py, backdoor.py, compression.py: what happens to an update on its way
- aggregators.py: robust aggregation; geometry.py: its distances and order statistics
- privacy.py: clipping and noise; accounting.py: the ε that they give

To add a part, write a class like its neighbours and add a line to its table below. Planning a build
imports these files, so they import torch only under TYPE_CHECKING or inside a function.
"""

from typing import Any

from fedpipe.registry import Registry

SAMPLERS: Registry[Any] = Registry(
    __name__,
    {
        "uniform": "sampling:Sampler",
        "size": "sampling:BySize",
        "periodic": "sampling:Periodic",
        "poisson": "sampling:Poisson",
        "power_of_choice": "sampling:PowerOfChoice",
    },
)
LOCAL_OPTIMIZERS: Registry[Any] = Registry(
    __name__,
    {
        "sgd": "local_optimizers:Sgd",
        "adam": "local_optimizers:Adam",
        "adamw": "local_optimizers:AdamW",
    },
)
ATTACKS: Registry[Any] = Registry(
    __name__,
    {
        "label_flip": "attacks:LabelFlip",
        "sign_flip": "attacks:SignFlip",
        "gaussian": "attacks:Gaussian",
        "ipm": "attacks:InnerProductManipulation",
        "alie": "attacks:ALittleIsEnough",
        "backdoor": "backdoor:Backdoor",
    },
)
COMPRESSORS: Registry[Any] = Registry(
    __name__,
    {
        "topk": "compression:TopK",
        "qsgd": "compression:Qsgd",
    },
)
AGGREGATORS: Registry[Any] = Registry(
    __name__,
    {
        "mean": "aggregators:Mean",
        "median": "aggregators:Median",
        "trimmed_mean": "aggregators:TrimmedMean",
        "krum": "aggregators:Krum",
        "geometric_median": "aggregators:GeometricMedian",
        "centered_clipping": "aggregators:CenteredClipping",
        "rlr": "aggregators:RobustLearningRate",
        "fltrust": "aggregators:FlTrust",
    },
)
SERVER_OPTIMIZERS: Registry[Any] = Registry(
    __name__,
    {
        "sgd": "server_optimizers:ServerOptimizer",
        "adam": "server_optimizers:FedAdam",
        "yogi": "server_optimizers:FedYogi",
    },
)
LR_SCHEDULES: Registry[Any] = Registry(
    __name__,
    {name: f"lr_schedules:{name}" for name in ("constant", "cosine", "linear", "inverse_sqrt")},
)
