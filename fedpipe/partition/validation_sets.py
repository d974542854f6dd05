"""The owners of a split's validation rows, which the split's file does not store."""

from fedpipe.partition.client_test_sets import matching_test_sets, user_test_sets
from fedpipe.partition.strata import strata_of
from fedpipe.store.data import DataFile
from fedpipe.store.ragged import Ragged
from fedpipe.store.split import SplitFile


def validation_sets(split: SplitFile, data: DataFile) -> Ragged:
    """Return each client's positions in `split.val`, by the rule that divided the test rows."""
    train, val = data.parts["train"], data.parts[split.val_part]
    by_user = split.info.get("test_sets") == "by user"
    if by_user and train.users is not None and val.users is not None:
        owned = user_test_sets(train.users, split.train, val.users[split.val])
        if owned is not None:
            return owned
    strata, seed = strata_of(split, data).rows, split.params.get("seed", 0)
    of_val = strata[split.val_part][split.val]
    return matching_test_sets(strata["train"], split.train, of_val, seed=seed)
