"""What a partition returns."""

from dataclasses import dataclass

from fedpipe.store.ragged import Ragged


@dataclass(frozen=True, eq=False)
class Clients(Ragged):
    """`clients[c]` holds the row numbers of client c. `moved` rows were needed for `min_size`."""

    moved: int = 0
