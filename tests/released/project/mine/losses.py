from torch.nn import functional


def smoothed(scores, y):
    return functional.cross_entropy(scores, y, reduction="none", label_smoothing=0.1)
