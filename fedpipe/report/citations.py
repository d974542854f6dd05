"""The papers to cite for the datasets, vectors, partitions and algorithms of a build."""

from collections.abc import Iterable, Iterator

from fedpipe.report.manifest_entries import ManifestEntry
from fedpipe.sources.catalog import DATASETS, VECTORS

_MCMAHAN = (
    "McMahan et al. (2017), Communication-Efficient Learning of Deep Networks from Decentralized "
    "Data, arXiv:1602.05629"
)
_SCAFFOLD = (
    "Karimireddy et al. (2020), SCAFFOLD: Stochastic Controlled Averaging for Federated Learning, "
    "arXiv:1910.06378"
)
_NIID_BENCH = (
    "Li et al. (2022), Federated Learning on Non-IID Data Silos: An Experimental Study, "
    "arXiv:2102.02079"
)
_REDDI = "Reddi et al. (2021), Adaptive Federated Optimization, arXiv:2003.00295"

# By the value of `partition`, `sizes`, `algorithm` or `server_opt`.
_PAPERS = {
    "heterogeneity": _SCAFFOLD,
    "dirichlet": _NIID_BENCH,
    "equal": "Hsu et al. (2019), Measuring the Effects of Non-Identical Data Distribution for "
    "Federated Visual Classification, arXiv:1909.06335",
    "labels": _NIID_BENCH,
    "quantity": _NIID_BENCH,
    "shards": _MCMAHAN,
    "fedavg": _MCMAHAN,
    "fedprox": "Li et al. (2020), Federated Optimization in Heterogeneous Networks, "
    "arXiv:1812.06127",
    "scaffold": _SCAFFOLD,
    "fednova": "Wang et al. (2020), Tackling the Objective Inconsistency Problem in Heterogeneous "
    "Federated Optimization, arXiv:2007.07481",
    "episode": "Crawshaw et al. (2023), EPISODE: Episodic Gradient Clipping with Periodic "
    "Resampled Corrections for Federated Learning with Heterogeneous Data",
    "episodepp": "Crawshaw et al. (2023), Federated Learning with Client Subsampling, Data "
    "Heterogeneity, and Unbounded Smoothness: A New Algorithm and Lower Bounds",
    "adam": _REDDI,
    "yogi": _REDDI,
}


def citations(entries: Iterable[ManifestEntry]) -> list[str]:
    """Return the sorted citations, without repeats, for a manifest's entries."""
    return sorted({text.rstrip(".") for entry in entries for text in _cited_by(entry)})


def _cited_by(entry: ManifestEntry) -> Iterator[str]:
    params = entry["params"]
    if entry["stage"] == "data":
        if params.get("base") in DATASETS:
            yield DATASETS[params["base"]].citation
        vectors = params.get("vectors") or {}
        for known in VECTORS.values():
            if known.archive == vectors.get("name") or known.member == vectors.get("member"):
                yield known.citation
    elif entry["stage"] in ("split", "run"):
        used = (params.get(key) for key in ("partition", "sizes", "algorithm", "server_opt"))
        yield from (_PAPERS[name] for name in used if name in _PAPERS)
