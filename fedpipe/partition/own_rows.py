"""The test and validation rows on which single clients are scored."""

from fedpipe.partition.client_test_sets import matching_test_sets, user_test_sets
from fedpipe.partition.methods import METHODS
from fedpipe.partition.strata import strata_of
from fedpipe.store.data import DataFile
from fedpipe.store.ragged import Ragged
from fedpipe.store.split import SplitFile


def own_rows(split: SplitFile, data: DataFile, personal: bool = False) -> dict[str, Ragged]:
    """Return each client's positions among the rows of `test` and of `val`, where it has any.

    If clients consist of users, strangers' rows with similar labels score no `personal` model.
    """
    is_by_user = split.info.get("test_sets") == "by user"
    method = METHODS.get(split.params.get("partition", ""))
    are_users = method and method.keeps_users_whole and data.parts["train"].users is not None
    are_strangers = are_users and not is_by_user
    if not len(split.test.values) or (personal and are_strangers):
        return {}
    val = validation_sets(split, data) if len(split.val) else None
    return {"test": split.test} | ({} if val is None else {"val": val})


def validation_sets(split: SplitFile, data: DataFile) -> Ragged | None:
    """Divide the validation rows, which the split's file does not, as the test rows were.

    Return None if they are all of users that no client has.
    """
    train, val = data.parts["train"], data.parts[split.val_part]
    if split.info.get("test_sets") == "by user":
        if train.users is None or val.users is None:
            return None
        return user_test_sets(train.users, split.train, val.users[split.val])
    strata, seed = strata_of(split, data).rows, split.params.get("seed", 0)
    of_val = strata[split.val_part][split.val]
    return matching_test_sets(strata["train"], split.train, of_val, seed=seed)
