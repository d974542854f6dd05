"""FedAvg, and its variants in which some parameters stay with their client."""

from fedpipe.training.api.algorithm import Algorithm


class FedAvg(Algorithm):
    """McMahan et al., arXiv:1602.05629. The hooks' defaults are this method."""


class FedPer(Algorithm):
    """Arivazhagan et al., arXiv:1912.00818."""

    personal_parameters = ("head",)


class FedBn(Algorithm):
    """Li et al., arXiv:2102.07623."""

    personal_parameters = ("norm",)


class LocalOnly(Algorithm):
    """Each client trains alone."""

    personal_parameters = ("all",)
