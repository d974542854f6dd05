"""The built-in tasks. A dataset's `task` chooses one, unless a run's `task` names the user's.

- labelled.py: classification, regression and multi-label data; language.py: the next token
- survival.py: times to an event; segmentation.py: a class for each pixel
- losses.py: the values of the key `loss`; metrics.py: F1, AUC and their like

The report reads these classes, so they import torch only for its types, or inside a function.
"""

from typing import Any

from fedpipe.registry import Registry

TASKS: Registry[Any] = Registry(
    __name__,
    {
        "classification": "labelled:Classification",
        "regression": "labelled:Regression",
        "multilabel": "labelled:MultiLabel",
        "survival": "survival:Survival",
        "segmentation": "segmentation:Segmentation",
        "language_model": "language:LanguageModel",
        "dialogue": "language:LanguageModel",
    },
)
LOSSES: Registry[Any] = Registry(
    __name__,
    {
        name: f"losses:{name}"
        for name in ("cross_entropy", "hinge", "mse", "bce", "cross_entropy_dice")
    },
)
