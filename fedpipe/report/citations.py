"""The papers to cite for the datasets, vectors, partitions and algorithms of a build."""

from collections.abc import Collection, Iterator

from fedpipe.report.manifest_entries import ManifestEntry
from fedpipe.sources.catalog import DATASETS, VECTORS
from fedpipe.training.settings.combinations import privacy_level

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
_YIN = (
    "Yin et al. (2018), Byzantine-Robust Distributed Learning: Towards Optimal Statistical Rates, "
    "arXiv:1803.01498"
)

_NAMING_KEYS = (
    *("partition", "sizes", "sampling", "algorithm", "server_opt"),
    *("aggregator", "attack", "compress"),
)
_SWITCHES = "lora_rank", "buffer", "long_tail"
# By the value of one of the naming keys, or by a switch that is set.
_PAPERS = {
    "heterogeneity": _SCAFFOLD,
    "dirichlet": _NIID_BENCH,
    "equal": "Hsu et al. (2019), Measuring the Effects of Non-Identical Data Distribution for "
    "Federated Visual Classification, arXiv:1909.06335",
    "labels": _NIID_BENCH,
    "quantity": _NIID_BENCH,
    "shards": _MCMAHAN,
    "long_tail": "Cui et al. (2019), Class-Balanced Loss Based on Effective Number of Samples, "
    "arXiv:1901.05555",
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
    "feddyn": "Acar et al. (2021), Federated Learning Based on Dynamic Regularization, "
    "arXiv:2111.04263",
    "fedsam": "Qu et al. (2022), Generalized Federated Learning via Sharpness Aware Minimization, "
    "arXiv:2206.02618",
    "moon": "Li et al. (2021), Model-Contrastive Federated Learning, arXiv:2103.16257",
    "fedlc": "Zhang et al. (2022), Federated Learning with Label Distribution Skew via Logits "
    "Calibration, arXiv:2209.00189",
    "dshb": "Allouah et al. (2023), Fixing by Mixing: A Recipe for Optimal Byzantine ML under "
    "Heterogeneity, arXiv:2302.01772",
    "fedper": "Arivazhagan et al. (2019), Federated Learning with Personalization Layers, "
    "arXiv:1912.00818",
    "fedbn": "Li et al. (2021), FedBN: Federated Learning on Non-IID Features via Local Batch "
    "Normalization, arXiv:2102.07623",
    "fedrep": "Collins et al. (2021), Exploiting Shared Representations for Personalized "
    "Federated Learning, arXiv:2102.07078",
    "ditto": "Li et al. (2021), Ditto: Fair and Robust Federated Learning Through "
    "Personalization, arXiv:2012.04221",
    "heterofl": "Diao et al. (2021), HeteroFL: Computation and Communication Efficient Federated "
    "Learning for Heterogeneous Clients, arXiv:2010.01264",
    "fedproto": "Tan et al. (2022), FedProto: Federated Prototype Learning across Heterogeneous "
    "Clients, arXiv:2105.00243",
    "feddf": "Lin et al. (2020), Ensemble Distillation for Robust Model Fusion in Federated "
    "Learning, arXiv:2006.07242",
    "ifca": "Ghosh et al. (2020), An Efficient Framework for Clustered Federated Learning, "
    "arXiv:2006.04088",
    "dsgd": "Lian et al. (2017), Can Decentralized Algorithms Outperform Centralized Algorithms? A "
    "Case Study for Decentralized Parallel Stochastic Gradient Descent, arXiv:1705.09056",
    "gradient_tracking": "Liu et al. (2024), Decentralized Gradient Tracking with Local Steps, "
    "arXiv:2301.01313",
    "hierfavg": "Liu et al. (2020), Client-Edge-Cloud Hierarchical Federated Learning, "
    "arXiv:1905.06641",
    "fedexp": "Jhunjhunwala et al. (2023), FedExP: Speeding Up Federated Averaging via "
    "Extrapolation, arXiv:2301.09604",
    "qffl": "Li et al. (2020), Fair Resource Allocation in Federated Learning, arXiv:1905.10497",
    "fedex_lora": "Singhal et al. (2025), FedEx-LoRA: Exact Aggregation for Federated and "
    "Efficient Fine-Tuning of Foundation Models, arXiv:2410.09432",
    "fed3r": "Fanì et al. (2024), Accelerating Heterogeneous Federated Learning with Closed-form "
    "Classifiers, arXiv:2406.01116",
    "fedncm": "Legate et al. (2023), Guiding The Last Layer in Federated Learning with Pre-Trained "
    "Models, arXiv:2306.03937",
    "lora_rank": "Hu et al. (2022), LoRA: Low-Rank Adaptation of Large Language Models, "
    "arXiv:2106.09685",
    "median": _YIN,
    "trimmed_mean": _YIN,
    "krum": "Blanchard et al. (2017), Machine Learning with Adversaries: Byzantine Tolerant "
    "Gradient Descent",
    "geometric_median": "Pillutla et al. (2022), Robust Aggregation for Federated Learning, "
    "arXiv:1912.13445",
    "centered_clipping": "Karimireddy et al. (2021), Learning from History for Byzantine Robust "
    "Optimization, arXiv:2012.10333",
    "ipm": "Xie et al. (2019), Fall of Empires: Breaking Byzantine-tolerant SGD by Inner Product "
    "Manipulation, arXiv:1903.03936",
    "alie": "Baruch et al. (2019), A Little Is Enough: Circumventing Defenses For Distributed "
    "Learning, arXiv:1902.06156",
    "topk": "Stich et al. (2018), Sparsified SGD with Memory, arXiv:1809.07599",
    "qsgd": "Alistarh et al. (2017), QSGD: Communication-Efficient SGD via Gradient Quantization "
    "and Encoding, arXiv:1610.02132",
    "backdoor": "Gu et al. (2017), BadNets: Identifying Vulnerabilities in the Machine Learning "
    "Model Supply Chain, arXiv:1708.06733; Bagdasaryan et al. (2020), How To Backdoor Federated "
    "Learning, arXiv:1807.00459",
    "rlr": "Ozdayi et al. (2021), Defending against Backdoors in Federated Learning with Robust "
    "Learning Rate, arXiv:2007.03767",
    "fltrust": "Cao et al. (2021), FLTrust: Byzantine-robust Federated Learning via Trust "
    "Bootstrapping, arXiv:2012.13995",
    "power_of_choice": "Cho et al. (2020), Client Selection in Federated Learning: Convergence "
    "Analysis and Power-of-Choice Selection Strategies, arXiv:2010.01243",
    "record": "Abadi et al. (2016), Deep Learning with Differential Privacy, arXiv:1607.00133",
    "client": "McMahan et al. (2018), Learning Differentially Private Recurrent Language Models, "
    "arXiv:1710.06963",
    "survival": "Cox (1972), Regression Models and Life-Tables, Journal of the Royal Statistical "
    "Society B 34(2)",
    "unet": "Ronneberger et al. (2015), U-Net: Convolutional Networks for Biomedical Image "
    "Segmentation, arXiv:1505.04597",
    "buffer": "Nguyen et al. (2022), Federated Learning with Buffered Asynchronous Aggregation, "
    "arXiv:2106.06639",
    "adam": _REDDI,
    "yogi": _REDDI,
}


def citations(entries: Collection[ManifestEntry]) -> list[str]:
    """Return the sorted citations, without repeats, for a manifest's entries."""
    tasks = {e.get("dataset"): e["params"].get("task") for e in entries if e["stage"] == "data"}
    cited = (text for one in entries for text in _cited_by(one, tasks.get(one.get("dataset"))))
    return sorted({text.rstrip(".") for text in cited})


def _cited_by(entry: ManifestEntry, task: str | None) -> Iterator[str]:
    params = entry["params"]
    if entry["stage"] == "data":
        if params.get("base") in DATASETS:
            yield DATASETS[params["base"]].citation
        vectors = params.get("vectors") or {}
        for known in VECTORS.values():
            if known.archive == vectors.get("name") or known.member == vectors.get("member"):
                yield known.citation
    elif entry["stage"] in ("split", "run"):
        used = [*map(params.get, _NAMING_KEYS), *filter(params.get, _SWITCHES)]
        used.append(privacy_level(params))
        if entry["stage"] == "run":  # whose params leave out what its data's task gives by default
            used.append(params.get("task") or task)
            used.append(params.get("model") or ("unet" if task == "segmentation" else None))
        yield from (_PAPERS[name] for name in used if name in _PAPERS)
