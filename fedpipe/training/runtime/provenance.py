"""The entries of run.json that become known only while the run goes on."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fedpipe.training.api.part import Part
from fedpipe.training.executor.distributed.group import Ranks
from fedpipe.training.runtime.staleness import reads_rounds
from fedpipe.training.settings.flags import Settings
from fedpipe.user_code.modules import CodeHashes
from fedpipe.user_code.recording import ImportRecorder, merge_hashes


class _WatchedSettings(Settings):
    """Settings that record whether a user's part has read `rounds`.

    Such a part may have a schedule over the rounds, so a longer run must not start from its
    checkpoint.
    """

    rounds_read = False

    def __getattribute__(self, name: str) -> Any:
        if name in ("rounds", "__dict__"):
            object.__setattr__(self, "rounds_read", True)
        return super().__getattribute__(name)


class Provenance:
    """Tracks the engine in use, the hashes of the user's code, and any reading of `rounds`."""

    def __init__(
        self,
        describe_engine: Callable[[], dict[str, Any]],
        users_parts: Sequence[Part],
        recorder: ImportRecorder,
        ranks: Ranks,
        names_rounds: bool,
    ) -> None:
        self._describe_engine, self._recorder, self._ranks = describe_engine, recorder, ranks
        self._earlier_code: CodeHashes = {}
        self._read_earlier = names_rounds
        self._watched: _WatchedSettings | None = None
        for part in users_parts:
            part.settings = self._watched = self._watched or _WatchedSettings(**vars(part.settings))

    def resume(self, stored: Mapping[str, Any]) -> None:
        """Take over what the stored run.json says about the rounds before the checkpoint."""
        self._earlier_code = stored.get("code", {})
        self._read_earlier |= reads_rounds(stored)

    def collect(self) -> dict[str, Any]:
        """Return the entries. Every rank must call this, as each may import different user code."""
        local = self._recorder.code, self._watched is not None and self._watched.rounds_read
        codes, reads = zip(*self._ranks.run_on_all(lambda: local), strict=True)
        entries: dict[str, Any] = {"engine": self._describe_engine()}
        if code := merge_hashes(self._earlier_code, *codes):
            entries["code"] = code
        return entries | {"reads_rounds": self._read_earlier or any(reads)}
