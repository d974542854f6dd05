"""Metrics that need all rows at once. Each equals scikit-learn's, with 0 for a division by 0."""

import numpy as np


def ratio(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    return numerators / np.where(denominators > 0, denominators, 1)


def f1_macro_of_classes(predicted: np.ndarray, y: np.ndarray) -> float:
    """Return the mean F1 of the classes that occur among the predictions or the labels."""
    occurrences = np.bincount(np.concatenate([predicted, y]))
    hits = np.bincount(y[predicted == y], minlength=len(occurrences))
    return float(ratio(2 * hits, occurrences)[occurrences > 0].mean())


def f1_macro_of_labels(predicted: np.ndarray, y: np.ndarray) -> float:
    """Return the mean F1 of all labels. Both arguments are bool `(labels, rows)`."""
    return float(ratio(2 * (predicted & y).sum(1), predicted.sum(1) + y.sum(1)).mean())


def area_under_roc(scores: np.ndarray, y: np.ndarray) -> float:
    """Return the chance that a positive row outscores a negative one, with a tie as a half."""
    negatives, positives = np.sort(scores[~y]), np.sort(scores[y])
    beaten = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
    return float(beaten.mean() / (2 * len(negatives)))


def average_precision(scores: np.ndarray, y: np.ndarray) -> float:
    """Return the mean, over the positive rows, of the precision at that row's score."""
    if not len(positives := np.sort(scores[y])):
        return 0.0
    found = len(positives) - positives.searchsorted(positives)
    return float((found / (len(scores) - np.sort(scores).searchsorted(positives))).mean())


def r_squared(mean_squared_errors: np.ndarray, y: np.ndarray) -> float:
    """Return the mean R² of the targets `y`, `(rows, targets)`.

    A constant target scores 1 if it is predicted exactly, and otherwise 0.
    """
    variances = y.var(0, dtype=np.float64)
    explained = 1 - ratio(mean_squared_errors, variances)
    return float(np.where(variances > 0, explained, mean_squared_errors == 0).mean())
