"""`normalize_by: client`: each client standardises its features by its own training rows."""

from copy import copy
from dataclasses import replace

import numpy as np

from fedpipe.data.federation import Federation
from fedpipe.errors import FedpipeError
from fedpipe.partition.own_rows import own_rows


def scaled_by_client(fed: Federation) -> Federation:
    """Return `fed` with standardised features, which are copies in memory.

    The test and validation rows are scaled by all clients' training rows, and in `as_clients` by
    their own client's. The server's rows are scaled by themselves.
    """
    if fed.data.modality != "features":
        raise FedpipeError(
            f"`normalize_by: client` standardises features, and this dataset holds "
            f"{fed.data.modality}. Leave it out."
        )
    split, every = fed.split, fed.data.parts.items()
    # With any feature noise, which a client cannot tell from its data.
    seen = {name: fed.gatherer(name)(np.arange(len(part)))[0].numpy() for name, part in every}
    train, owned = seen["train"], own_rows(split, fed.data)
    mean, std = _moments(train[split.train.values])
    pooled = {name: (features - mean) / std for name, features in seen.items()}
    holders = [(k, rows) for k, rows in enumerate([*split.train, split.server]) if len(rows)]
    moments = {k: _moments(train[rows]) for k, rows in holders}
    for k, rows in holders:
        pooled["train"][rows] = (train[rows] - moments[k][0]) / moments[k][1]

    own = dict(pooled)
    for role, positions in owned.items():
        name = split.val_part if role == "val" else role
        own[name] = own[name].copy()
        for k in moments.keys() - {fed.num_clients}:
            rows = split.val[positions[k]] if role == "val" else positions[k]
            own[name][rows] = (seen[name][rows] - moments[k][0]) / moments[k][1]
    scaled = _with_features(fed, pooled)
    scaled.as_clients = _with_features(fed, own)
    return scaled


def _moments(rows: np.ndarray) -> np.ndarray:
    """Return the means and deviations `(2, features)`. A constant feature is only centred."""
    std = np.where((rows != rows[0]).any(0), rows.std(0, dtype=np.float64), 1)
    return np.array([rows.mean(0, dtype=np.float64), std], np.float32)


def _with_features(fed: Federation, features: dict[str, np.ndarray]) -> Federation:
    split, data = copy(fed.split), copy(fed.data)
    split.attributes.pop("feature_noise", None)
    data.parts = {name: replace(data.parts[name], features=features[name]) for name in features}
    return Federation(split, data)
