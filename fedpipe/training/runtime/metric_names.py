"""The keys of metrics.jsonl that fedpipe itself writes."""

_OF_TRAINING = ("round", "seconds", "train_loss", "bytes_up", "bytes_down", "clock", "staleness")
_OF_EVALUATION = (
    "test_",
    "val_",
    *(
        f"{whose}_{metric}"
        for whose in ("client", "personal", "unseen")
        for metric in ("accuracy", "rmse", "f1_micro")
    ),
)


def is_of_evaluation(name: str) -> bool:
    """Return whether only the lines of evaluated rounds have this key."""
    return name.startswith(_OF_EVALUATION)


def is_reserved(name: str) -> bool:
    return name in _OF_TRAINING or is_of_evaluation(name)
