"""Making a whole split of a dataset: validation rows, clients, test sets and statistics."""

import functools
import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.partition.arrays import to_codes
from fedpipe.partition.client_test_sets import matching_test_sets, user_test_sets
from fedpipe.partition.clients import Clients
from fedpipe.partition.label_changes import beyond_tail
from fedpipe.partition.listing import Listing
from fedpipe.partition.method import SHARED_OPTIONS, Method
from fedpipe.partition.methods import METHODS
from fedpipe.partition.statistics import mean_hellinger, size_skew, skew
from fedpipe.partition.target_skew import find_skew_value
from fedpipe.randomness import seeded_rng
from fedpipe.sources.windows import ends_and_gaps
from fedpipe.store.data import Part
from fedpipe.store.ragged import Ragged
from fedpipe.store.split import Strata

_log = logging.getLogger(__name__)

OVERLAPS_VALIDATION = "its text overlaps a validation row's"


@dataclass(frozen=True)
class Split:
    """A split in memory, before it is written to a file."""

    train: Ragged  # for each client, its rows of the train part
    test: Ragged  # for each client, its rows of the test part
    val: np.ndarray  # the validation rows, which belong to no client
    val_part: str  # the part that `val` indexes: "val" or "train"
    info: dict[str, Any]  # the measured skew, and the counts of moved and dropped rows
    server: np.ndarray  # the rows of the train part that are set aside for the server


def make_split(
    parts: Mapping[str, Part],
    settings: Mapping[str, Any],
    listing: Listing | None = None,
    strata: Strata | None = None,
    overlap: int = 0,
) -> Split:
    """Hold out the validation and server rows, divide the others among clients, and measure skew.

    `settings` comes from `resolve_settings`. `listing` holds the contents of the user's file if the
    partition is `file`. `strata` take the place of the labels. `overlap` is with how many of the
    next rows a training row shares text.
    """
    classes, tail = parts["train"].labels, np.arange(0)
    if strata:
        parts = {name: replace(part, labels=strata.rows[name]) for name, part in parts.items()}
    method, labelled = METHODS[settings["partition"]], len(parts["train"].labels) > 0
    if not labelled:
        if method.needs_labels(settings):
            raise FedpipeError(
                f"partition `{settings['partition']}` skews labels, and this dataset has none. "
                "Choose `iid`, `quantity`, `natural` or `file`."
            )
        parts = {
            name: replace(part, labels=np.zeros(len(part), int)) for name, part in parts.items()
        }
    train = parts["train"]
    users = train.users if method.keeps_users_whole else None
    val_by = settings.get("val_by") or _as_the_test_set(users, parts["test"].users)
    whole_users = users if val_by == "users" else None
    held_out, apart = _validation_masks(parts, whole_users, settings, listing, overlap)
    gaps = int(apart.sum() - held_out.sum())
    apart = apart.copy()
    if ratio := settings.get("long_tail"):
        apart[tail := beyond_tail(classes, apart, ratio, settings["seed"])] = True
    apart[server := _server_rows(train.labels, apart, settings)] = True
    rows = np.flatnonzero(~apart) if apart.any() else slice(None)

    arguments = {
        key: settings[key] for key in (*SHARED_OPTIONS, *method.options) if key in settings
    }
    if method.keeps_users_whole:
        arguments["users"] = None if users is None else users[rows]
    if listing:
        arguments["file"] = _remove_held_out(listing.train, apart)
    divided, found = _run_partition(
        method, train.labels[rows], arguments, settings.get("target_hellinger")
    )
    clients = divided if isinstance(rows, slice) else Ragged(rows[divided.values], divided.offsets)
    moved, dropped = divided.moved, len(train) - int(apart.sum()) - len(divided.values)
    del rows, divided, arguments  # each is as large as the data; the statistics need the memory

    test, test_rule, test_reason = _test_sets(parts, clients, method, settings["seed"], listing)
    test_dropped = len(parts["test"]) - len(test.values)
    info: dict[str, Any] = {
        "skew": skew(train.labels, clients) if labelled else size_skew(clients.sizes),
        "found": found,
        "moved": moved,
        "dropped": {method.drop_reason: dropped} if dropped else {},
        "test_sets": test_rule if labelled else test_rule.replace("label", "size"),
        "test_dropped": {test_reason: test_dropped} if test_dropped else {},
    }
    if gaps:
        info["dropped"][OVERLAPS_VALIDATION] = gaps
    if len(tail):
        info["dropped"]["cut by long_tail"] = len(tail)
    if users is not None and held_out.any():
        info["val_by"] = val_by
    if strata and test_rule == "by label":
        info["test_sets"] = f"by {strata.title}"
    if moved:
        _log.warning("%d row(s) moved to bring every client to `min_size`.", moved)
    if dropped:
        _log.warning("%d training row(s) left in no client (%s).", dropped, method.drop_reason)
    if "val" in parts:
        return Split(clients, test, np.arange(len(parts["val"])), "val", info, server)
    return Split(clients, test, np.flatnonzero(held_out), "train", info, server)


def _as_the_test_set(users: np.ndarray | None, test_users: np.ndarray | None) -> str:
    """Return the default of `val_by`: whole users only if the test set's users are new."""
    if users is None or test_users is None:
        return "users"
    return "rows" if np.isin(test_users, users).any() else "users"


def _validation_masks(
    parts: Mapping[str, Part],
    users: np.ndarray | None,
    settings: Mapping[str, Any],
    listing: Listing | None,
    overlap: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return masks, shape `(train rows,)`, of the validation rows and of all that no client gets.

    The validation rows are whole `users`, or random rows, or if rows overlap each user's last.
    """
    ratio, held_out = settings["val_ratio"], np.zeros(len(parts["train"]), bool)
    listed = listing.val if listing else None
    if "val" in parts or listed is not None:
        if ratio:
            _log.warning("`val_ratio` is not used: the validation rows are given already.")
        if listed is not None and "val" not in parts:
            held_out[listed] = True
        return held_out, held_out
    if ratio == 0:
        return held_out, held_out
    if overlap and users is None:
        owners = held_out.astype(int) if parts["train"].users is None else parts["train"].users
        held_out, gaps = ends_and_gaps(owners, overlap, ratio)
        if not held_out.any():
            raise FedpipeError(
                f"each row shares text with the next {overlap}, and no user has enough rows to "
                f"keep `val_ratio` {ratio:g} of them apart. Lower it, or set `val_by: users`."
            )
        return held_out, held_out | gaps
    units = np.arange(len(held_out)) if users is None else to_codes(users, "users")
    count = int(units.max()) + 1
    chosen = seeded_rng(settings["seed"], "validation").permutation(count) < round(ratio * count)
    noun = "rows" if users is None else "users"
    if chosen.all():
        raise FedpipeError(f"`val_ratio` {ratio:g} holds out all {count:,} {noun}. Lower it.")
    if not chosen.any():
        raise FedpipeError(f"`val_ratio` {ratio:g} of {count:,} {noun} rounds to none. Raise it.")
    return chosen[units], chosen[units]


def _server_rows(labels: np.ndarray, taken: np.ndarray, settings: Mapping[str, Any]) -> np.ndarray:
    """Return `server_rows` sorted rows that are not `taken`, in the mix of those rows' labels."""
    if not (count := settings.get("server_rows")):
        return np.arange(0)
    if count >= len(free := np.flatnonzero(~taken)):
        raise FedpipeError(
            f"`server_rows` {count:,} leaves the clients none of {len(free):,} rows. Lower it."
        )
    rng = seeded_rng(settings["seed"], "server's rows")
    shuffled = rng.permutation(free)
    by_label = shuffled[np.argsort(labels[shuffled], kind="stable")]
    # Evenly spaced among the rows by label, so each label gets its share, rounded up or down.
    return np.sort(by_label[(np.arange(count) * len(free) + rng.randint(len(free))) // count])


def _remove_held_out(listed: Ragged, held_out: np.ndarray) -> Ragged:
    """Return `listed` without the held-out rows, renumbered as positions among the other rows."""
    if not held_out.any():
        return listed
    kept = ~held_out[listed.values]
    sizes = np.bincount(listed.owners[kept], minlength=len(listed))
    return Ragged.from_sizes((np.cumsum(~held_out) - 1)[listed.values[kept]], sizes)


def _run_partition(
    method: Method, labels: np.ndarray, arguments: Mapping[str, Any], target: float | None
) -> tuple[Clients, dict[str, float]]:
    """Return the clients, and the option value that was found if there is a `target` distance."""
    if target is None or (parameter := method.skew_parameter) is None:
        return method.split(labels, **arguments), {}

    @functools.lru_cache(maxsize=1)  # the best value is most often the last one tried
    def split_at(value: float) -> Clients:
        return method.split(labels, **arguments, **{parameter.key: value})

    found = find_skew_value(
        parameter, lambda value: mean_hellinger(labels, split_at(value)), target
    )
    return split_at(found), {parameter.key: found}


def _test_sets(
    parts: Mapping[str, Part], clients: Ragged, method: Method, seed: int, listing: Listing | None
) -> tuple[Ragged, str, str]:
    """Return each client's test rows, the rule that chose them, and the reason to drop the rest."""
    train, test = parts["train"], parts["test"]
    if listing and listing.test is not None:
        return listing.test, "from the file", method.drop_reason
    if (method.keeps_users_whole or listing) and train.users is not None and test.users is not None:
        by_user = user_test_sets(train.users, clients, test.users)
        if by_user is not None:
            return by_user, "by user", "user in no client"
    by_label = matching_test_sets(train.labels, clients, test.labels, seed=seed)
    return by_label, "by label", "label in no client"
