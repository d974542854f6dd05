"""What a run's settings require of its clients and its data. Imports no torch.

A build checks what its config tells while it plans, and each run checks again with its split.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from fedpipe.errors import FedpipeError, error_context
from fedpipe.training.methods import AGGREGATORS
from fedpipe.training.methods.aggregators import MAX_COMPARED, Aggregator
from fedpipe.training.settings.combinations import has_aggregator, privacy_level

Values = Mapping[str, Any]

_OF_CLIENTS = (
    *("clients_per_round", "sampling", "sampling_args", "sampling_param"),
    *("unseen_clients", "buffer"),
    *("attackers", "extra_attackers", "aggregator", "aggregator_args"),
)


def seen_clients(settings: Values, clients: int) -> int:
    """Return how many of a split's `clients` may train."""
    if not (share := settings.get("unseen_clients")):
        return clients
    if not 0 < (unseen := round(share * clients)) < clients:
        raise FedpipeError(
            f"`unseen_clients` {share:g} of {clients} clients rounds to "
            f"{'all' if unseen else 'none'} of them. {'Lower' if unseen else 'Raise'} it."
        )
    return clients - unseen


def check_clients(settings: Values, clients: int | None, rule: Aggregator | None = None) -> None:
    """Refuse settings that a split of so many `clients` cannot meet, if their number is known.

    `rule` is the run's aggregator, if that is not a built-in one's name.
    """
    get, seen = settings.get, clients and seen_clients(settings, clients)
    block = (get("sampling_param") or [None])[0]
    asked = {"clients_per_round": get("clients_per_round"), "sampling_param": block}
    if get("sampling") == "power_of_choice":
        asked["candidates"] = (get("sampling_args") or {}).get("candidates")
    for key, count in asked.items():
        if count and seen and count > seen:
            besides = " besides its `unseen_clients`" * (seen != clients)
            raise FedpipeError(
                f"`{key}` asks for {count} clients, and the split has {seen}{besides}. Lower it."
            )
    attackers = get("attackers") or 0
    if seen and not get("extra_attackers"):
        check_honest(attackers, seen)
    if has_aggregator(settings) and (name := settings["aggregator"]) in AGGREGATORS:
        rule = AGGREGATORS[name](**get("aggregator_args") or {})
    if rule:
        size = get("buffer") or get("clients_per_round") or block or seen
        extra = attackers if get("extra_attackers") else 0
        with error_context(f"`aggregator` {settings['aggregator']}"):
            # What the largest cohort does not allow, none does.
            rule.check_cohort(size + extra if size else MAX_COMPARED, attackers)


def client_needs(runs: Iterable[Values]) -> list[Values]:
    """Return the different settings that `check_clients` reads in these runs."""
    found = ({key: run[key] for key in _OF_CLIENTS if run.get(key)} for run in runs)
    return list({str(one): one for one in found}.values())


def check_honest(attackers: int, clients: int) -> None:
    if attackers >= clients:
        raise FedpipeError(
            f"`attackers` is {attackers}, and only {clients} clients train, so none would be "
            "honest. Lower it, or set `extra_attackers`."
        )


def check_server_rows(settings: Values, server_rows: int) -> None:
    for key, name in (("algorithm", "feddf"), ("aggregator", "fltrust")):
        if settings.get(key) == name and not server_rows:
            raise FedpipeError(
                f"`{key}: {name}` trains on the server's own rows. Give the experiment "
                "`server_rows`."
            )


def check_record_privacy(settings: Values, data_task: str) -> None:
    """A user's `task` has another loss, which the run tries on single rows."""
    if privacy_level(settings) == "record" and data_task == "survival" and not settings["task"]:
        raise FedpipeError(
            "`dp_level: record` does not combine with the task survival, as Cox's loss compares "
            "rows, and one row alone has no gradient. Use `dp_level: client`."
        )


def check_statistics(
    settings: Values,
    *,
    inputs: bool,
    targets: bool,
    vocabulary: bool,
    categories: bool,
    gaps: bool = False,
) -> None:
    """Refuse a private run that would use statistics of all clients' rows, which ε cannot cover.

    The arguments say whether its model scales its `inputs` by them, whether its `targets` are so
    scaled, whether its `vocabulary` or its one-hot `categories` were found on them, and whether
    their means fill `gaps`.
    """
    if not settings.get("dp_clip") or settings.get("public_statistics"):
        return
    uses = [
        (targets, "standardise the targets by the mean and deviation", ""),
        (vocabulary, "take its vocabulary from the words", "give the dataset a `vocab_file`"),
        (categories, "make one-hot features from the categories", "encode them in the source"),
        (gaps, "fill missing values with the means", "fill them in the source"),
        (
            # By client, the pooled test rows are still scaled by all clients' rows.
            (inputs or settings.get("normalize_by") == "client")
            and not settings.get("no_normalize"),
            "scale the features by the means and deviations",
            "set `no_normalize: true`, and give the features similar ranges yourself",
        ),
    ]
    for what, other_way in (use[1:] for use in uses if use[0]):
        raise FedpipeError(
            f"this run has `dp_clip`, and would {what} of all clients' rows, which ε does not "
            "cover. If these may be known, set `public_statistics: true`, and the run uses the "
            f"data as its baseline does{f'. Otherwise {other_way}' * bool(other_way)}."
        )
