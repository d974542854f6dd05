"""`Clients`, the result of every partition."""

from dataclasses import dataclass

from fedpipe.store.ragged import Ragged


@dataclass(frozen=True, eq=False)
class Clients(Ragged):
    """The training rows of every client: `clients[c]` holds the row numbers of client c.

    `moved` is the number of rows that were moved between clients to satisfy `min_size`.
    """

    moved: int = 0
