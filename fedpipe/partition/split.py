"""A whole split of a dataset: validation rows, clients, their test sets, and what was counted."""

import functools
import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.partition.arrays import encode
from fedpipe.partition.clients import Clients
from fedpipe.partition.listing import Listing
from fedpipe.partition.method import SHARED, Method
from fedpipe.partition.methods import METHODS
from fedpipe.partition.statistics import mean_hellinger, size_skew, skew
from fedpipe.partition.target_skew import find_setting
from fedpipe.partition.test_sets import matching_test_sets, own_test_sets
from fedpipe.randomness import seeded_rng
from fedpipe.store.data import Part
from fedpipe.store.ragged import Ragged

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Split:
    train: Ragged
    test: Ragged
    val: np.ndarray
    val_part: str
    info: dict[str, Any]


def make_split(
    parts: Mapping[str, Part], settings: Mapping[str, Any], listing: Listing | None = None
) -> Split:
    """The split for settled `settings`. `listing` is what the `file` of that partition holds."""
    method, labelled = METHODS[settings["partition"]], len(parts["train"].labels) > 0
    if not labelled:
        if method.needs_labels(settings):
            raise FedpipeError(
                f"partition `{settings['partition']}` skews labels, and this dataset has none. "
                "Choose `iid`, `quantity`, `natural` or `file`."
            )
        parts = {name: replace(one, labels=np.zeros(len(one), int)) for name, one in parts.items()}
    train = parts["train"]
    users = train.users if method.whole_users else None
    held_out = _hold_out(parts, users, settings, listing)
    rows = np.flatnonzero(~held_out) if held_out.any() else slice(None)

    arguments = {key: settings[key] for key in (*SHARED, *method.options) if key in settings}
    if method.whole_users:
        arguments["users"] = None if users is None else users[rows]
    if listing:
        arguments["file"] = _without(listing.train, held_out)
    held, found = _divide(method, train.labels[rows], arguments, settings.get("target_hellinger"))
    clients = held if isinstance(rows, slice) else Ragged(rows[held.values], held.offsets)
    moved, left_out = held.moved, len(train) - int(held_out.sum()) - len(held.values)
    del rows, held, arguments  # each is as large as the data, and the statistics need the room

    test, test_rule, test_reason = _test_sets(parts, clients, method, settings["seed"], listing)
    test_left_out = len(parts["test"]) - len(test.values)
    info = {
        "skew": skew(train.labels, clients) if labelled else size_skew(clients.sizes),
        "found": found,
        "moved": moved,
        "dropped": {method.left_out: left_out} if left_out else {},
        "test_sets": test_rule if labelled else test_rule.replace("label", "size"),
        "test_dropped": {test_reason: test_left_out} if test_left_out else {},
    }
    if moved:
        _log.warning("%d row(s) moved to bring every client to `min_size`.", moved)
    if left_out:
        _log.warning("%d training row(s) left in no client (%s).", left_out, method.left_out)
    if "val" in parts:
        return Split(clients, test, np.arange(len(parts["val"])), "val", info)
    return Split(clients, test, np.flatnonzero(held_out), "train", info)


def _hold_out(
    parts: Mapping[str, Part],
    users: np.ndarray | None,
    settings: Mapping[str, Any],
    listing: Listing | None,
) -> np.ndarray:
    """Which rows of the train part are for validation: random rows, or whole `users`."""
    ratio, held_out = settings["val_ratio"], np.zeros(len(parts["train"]), bool)
    listed = listing.val if listing else None
    if "val" in parts or listed is not None:
        if ratio:
            _log.warning("`val_ratio` is not used: the validation rows are given already.")
        if listed is not None and "val" not in parts:
            held_out[listed] = True
        return held_out
    if ratio == 0:
        return held_out
    units = np.arange(len(held_out)) if users is None else encode(users, "users")
    count = int(units.max()) + 1
    chosen = seeded_rng(settings["seed"], "validation").permutation(count) < round(ratio * count)
    noun = "rows" if users is None else "users"
    if chosen.all():
        raise FedpipeError(f"`val_ratio` {ratio:g} holds out all {count:,} {noun}. Lower it.")
    if not chosen.any():
        _log.warning("`val_ratio` %g of %d %s rounds to none.", ratio, count, noun)
    return chosen[units]


def _without(listed: Ragged, held_out: np.ndarray) -> Ragged:
    """`listed` less the rows held out, renumbered to count only the others."""
    if not held_out.any():
        return listed
    stays = ~held_out[listed.values]
    sizes = np.bincount(listed.owners[stays], minlength=len(listed))
    return Ragged.from_sizes((np.cumsum(~held_out) - 1)[listed.values[stays]], sizes)


def _divide(
    method: Method, labels: np.ndarray, arguments: Mapping[str, Any], target: float | None
) -> tuple[Clients, dict[str, float]]:
    """The clients, and the setting that was found for a `target`."""
    if target is None or (dial := method.dial) is None:
        return method.split(labels, **arguments), {}

    @functools.lru_cache(maxsize=1)  # a search most often ends on its last trial
    def split_at(value: float) -> Clients:
        return method.split(labels, **arguments, **{dial.key: value})

    found = find_setting(dial, lambda value: mean_hellinger(labels, split_at(value)), target)
    return split_at(found), {dial.key: found}


def _test_sets(
    parts: Mapping[str, Part], clients: Ragged, method: Method, seed: int, listing: Listing | None
) -> tuple[Ragged, str, str]:
    """The sets, the rule that made them, and why a test row may be in none."""
    train, test = parts["train"], parts["test"]
    if listing and listing.test is not None:
        return listing.test, "from the file", method.left_out
    if (method.whole_users or listing) and train.users is not None and test.users is not None:
        own = own_test_sets(train.users, clients, test.users)
        if own is not None:
            return own, "by user", "user in no client"
    dealt = matching_test_sets(train.labels, clients, test.labels, seed=seed)
    return dealt, "by label", "label in no client"
