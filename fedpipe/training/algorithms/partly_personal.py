"""FedAvg in which some parameters stay with their client."""

from fedpipe.training.algorithms.base import Algorithm


class FedPer(Algorithm):
    """Arivazhagan et al., arXiv:1912.00818."""

    personal_parameters = ("head",)


class FedBn(Algorithm):
    """Li et al., arXiv:2102.07623."""

    personal_parameters = ("norm",)


class LocalOnly(Algorithm):
    """Each client trains alone."""

    personal_parameters = ("all",)
