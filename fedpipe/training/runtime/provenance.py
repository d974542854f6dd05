"""What run.json says that is only learnt as the run goes."""

import logging
from collections.abc import Mapping
from typing import Any

from fedpipe.training.algorithms import ALGORITHMS
from fedpipe.training.algorithms.base import Algorithm
from fedpipe.training.distributed.group import Ranks
from fedpipe.training.server.round import Trainer
from fedpipe.training.settings import Settings
from fedpipe.user_code.modules import CodeHashes
from fedpipe.user_code.recording import edited_files, merge_hashes, recorded_hashes

_log = logging.getLogger(__name__)


class _Watched(Settings):
    """Notes a look at `rounds`. A run with a schedule over them is no start for a longer one."""

    rounds_read = False

    def __getattribute__(self, name: str) -> Any:
        if name in ("rounds", "__dict__"):
            object.__setattr__(self, "rounds_read", True)
        return super().__getattribute__(name)


class Provenance:
    def __init__(self, trainer: Trainer, algorithm: Algorithm, ranks: Ranks) -> None:
        self._trainer, self._ranks = trainer, ranks
        self._earlier_code: CodeHashes = {}
        self._read_earlier = False
        self._watched: _Watched | None = None
        if algorithm.settings.algorithm not in ALGORITHMS:
            algorithm.settings = self._watched = _Watched(**vars(algorithm.settings))

    def resume(self, stored: Mapping[str, Any]) -> None:
        """Adds what the run.json beside a checkpoint says of the rounds before it."""
        self._earlier_code = stored.get("code", {})
        self._read_earlier = stored.get("reads_rounds", True)
        for key in edited_files(merge_hashes(self._earlier_code, recorded_hashes())):
            _log.warning("%s was edited since this run began. It goes on with the new code.", key)

    def facts(self) -> dict[str, Any]:
        """Every rank must ask, since each imports for itself."""
        mine = recorded_hashes(), self._watched is not None and self._watched.rounds_read
        codes, reads = zip(*self._ranks.each(lambda: mine), strict=True)
        facts: dict[str, Any] = {"engine": self._trainer.describe_engine()}
        if code := merge_hashes(self._earlier_code, *codes):
            facts["code"] = code
        if self._watched:
            facts["reads_rounds"] = self._read_earlier or any(reads)
        return facts
