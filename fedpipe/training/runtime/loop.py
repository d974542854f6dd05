"""The loop over rounds, with evaluation, checkpoints, resuming and the ways a run can end."""

import logging
import math
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

from tqdm import tqdm

from fedpipe.errors import FedpipeError, Stopped
from fedpipe.store.run import RunFolder
from fedpipe.training.executor.distributed.group import Ranks
from fedpipe.training.executor.journal import OF_EVALUATION, joined
from fedpipe.training.executor.saved_state import is_per_client
from fedpipe.training.executor.server import Server
from fedpipe.training.executor.signals import Watchdog
from fedpipe.training.runtime.checkpoint import Checkpoint, read_checkpoint
from fedpipe.training.runtime.out_folder import divergence_error
from fedpipe.training.runtime.outcome import Outcome
from fedpipe.training.runtime.provenance import Provenance
from fedpipe.training.runtime.run_writer import RunWriter
from fedpipe.training.settings.flags import Settings

_log = logging.getLogger(__name__)

_UNMOVED = (
    "the server's model never changed, so its scores are the initial model's. `train_client` must "
    "train `client.model` itself, and `run_round` must call `round.step`."
)
# Without `checkpoint_every`, the time between checkpoints is at least this many seconds, and at
# least this many times as long as the last checkpoint took to write.
_CHECKPOINT_SECONDS, _TRAINING_TO_SAVING_RATIO = 60, 20


@dataclass(eq=False)
class TrainingLoop:
    """Call `resume` and then `run`, on every rank. Without a `writer`, no file is written."""

    server: Server
    settings: Settings
    writer: RunWriter | None
    provenance: Provenance
    ranks: Ranks
    watchdog: Watchdog
    verbose: bool
    pause_after: int | None = None
    metrics: list[dict[str, Any]] = field(default_factory=list)  # a line for each finished round
    _saved_round: int = 0
    _next_checkpoint_time: float = 0

    def log(self, text: str) -> None:
        if self.verbose:
            tqdm.write(text, file=sys.stderr)

    def resume(self) -> None:
        """Load the folder's checkpoint, if any. Only rank 0 reads, so other hosts need no copy."""
        if (writer := self.writer) is None:
            return
        tensors: dict[str, Any] = {}
        damaged: list[Path] = []

        def read() -> Checkpoint | None:
            found, damaged[:] = read_checkpoint(writer.path)
            tensors.update(found.tensors if found else {})
            # The per-client vectors are large, and stay on rank 0.
            shared = {name: t for name, t in tensors.items() if not is_per_client(name)}
            return found and Checkpoint(found.metrics, shared)

        if found := self.ranks.run_on_rank_0(read):
            self.server.load_state_dict(found.tensors | tensors)
            self.metrics, self._saved_round = found.metrics, len(found.metrics)
            stored = self.ranks.run_on_rank_0(RunFolder(writer.path).record)
            self.provenance.resume(stored)
            done, last = self._saved_round, self.metrics[-1]
            if done % stored["settings"]["eval_every"] and not self._evaluates(done):
                # It was evaluated only because a shorter run ended there, or this one paused.
                self.metrics[-1] = _before_evaluation(last)
            for path in damaged:
                self.log(f"{path} is damaged, so the checkpoint before it is used")
            self.log(f"resuming after round {self._saved_round}")
        self._write(lambda writer: writer.start(self.metrics, damaged))

    def run(self) -> Outcome:
        """Run the remaining rounds, and write the final checkpoint and what the run ends with."""
        done, rounds = len(self.metrics), self._last_round
        if done > rounds:
            raise FedpipeError(f"`pause_after` is {rounds}, and the run has done {done} rounds.")
        self._next_checkpoint_time = time.monotonic() + _CHECKPOINT_SECONDS
        bar = tqdm(
            total=rounds,
            initial=done,
            unit="round",
            disable=not self.verbose,
            mininterval=0.1 if sys.stderr.isatty() else 30,
        )
        with self.watchdog.catching_signals(), bar:
            # A longer run had come this far, or a mistake in the evaluation ended the run.
            last = self.metrics[-1] if done and self._evaluates(done) else None
            if lacks_scores := last is not None and _before_evaluation(last) == last:
                self.metrics[-1] |= self.server.evaluate(done)
                self._write(lambda writer: writer.write_metrics(self.metrics))
            for number in range(done + 1, rounds + 1):
                line = self._run_and_record_round(number)
                if self.writer and number == done + 1:  # not only after hours of training
                    self.server.check_can_save()
                if self.verbose:
                    bar.set_postfix(_for_the_bar(line), refresh=False)
                    bar.update()
            if lacks_scores or done < rounds:
                self._save_checkpoint(is_last=True)
            if rounds < self.settings.rounds:
                outcome = Outcome(*self.server.outcome(rounds))
                if self.watchdog.signal:  # or the caller would go on with other work
                    raise self._stopped(rounds)
                return outcome
            if self.server.scores_only_first_model():
                self._warn(_UNMOVED)
            exploded = bool(self.writer) and self.server.has_exploded(
                self.metrics[-1]["train_loss"]
            )
            outcome = Outcome(*self.server.outcome(rounds))
            self._write(lambda writer: writer.complete(outcome, exploded))
        return outcome

    def _run_and_record_round(self, number: int) -> dict[str, Any]:
        """Run a round, evaluate and save if that is due, and return the round's metrics."""
        settings, start = self.settings, time.perf_counter()
        overdue = not settings.checkpoint_every and time.monotonic() > self._next_checkpoint_time
        try:
            trained, overdue = self.server.run_round(number, wants_checkpoint=overdue)
        except Stopped:
            if self._saved_round < len(self.metrics):
                self._save_checkpoint(is_last=True)
            raise self._stopped(number - 1) from None
        except Exception:
            self._save_after_error()
            raise
        line: dict[str, Any] = {"round": number, "seconds": time.perf_counter() - start, **trained}
        if self._evaluates(number):
            try:
                line = joined(line, self.server.evaluate(number))
            except Exception:
                if _is_finite(line):
                    self.metrics.append(line)
                    self._save_after_error()
                raise
        if not _is_finite(line):
            self._write(lambda writer: writer.write_status("diverged", diverged_in_round=number))
            raise divergence_error(number, vars(settings))
        self.metrics.append(line)
        if self.writer and self.ranks.rank == 0:
            self.writer.append_metrics(line)
        is_due = overdue or (settings.checkpoint_every and number % settings.checkpoint_every == 0)
        if is_due and number < self._last_round:
            self._save_checkpoint(is_last=False)
        return line

    def _stopped(self, done: int) -> Stopped:
        saved = " That is saved: the same command resumes." if self._saved_round else ""
        stopped = Stopped(f"a signal stopped the run after round {done}.{saved}")
        stopped.signal = self.watchdog.signal or stopped.signal
        return stopped

    def _save_after_error(self) -> None:
        # Other ranks may not have met the error, and would not join in a checkpoint.
        if self.ranks.world_size == 1 and self._saved_round < len(self.metrics):
            with suppress(Exception):
                self._save_checkpoint(is_last=True)

    def _warn(self, text: str) -> None:
        if self.ranks.rank == 0:
            _log.warning("%s", text)
        if self.writer:
            self.writer.record["warnings"] = [*self.writer.record.get("warnings", ()), text]

    def _evaluates(self, number: int) -> bool:
        return number % self.settings.eval_every == 0 or number == self._last_round

    @property
    def _last_round(self) -> int:
        return min(self.settings.rounds, self.pause_after or self.settings.rounds)

    def _save_checkpoint(self, is_last: bool) -> None:
        if self.writer is None:
            return
        start = time.monotonic()
        self.server.check_can_save()
        checkpoint = Checkpoint(self.metrics, self.server.state_dict())
        self._write(lambda writer: writer.save_checkpoint(checkpoint, is_last))
        self._saved_round, now = len(self.metrics), time.monotonic()
        wait = max(_CHECKPOINT_SECONDS, _TRAINING_TO_SAVING_RATIO * (now - start))
        self._next_checkpoint_time = now + wait

    def _write(self, function: Callable[[RunWriter], None]) -> None:
        """Update run.json's provenance, and call `function(writer)` on rank 0."""
        if writer := self.writer:
            writer.record |= self.provenance.collect()
            self.ranks.run_on_rank_0(lambda: function(writer))
        self.watchdog.heartbeat()


def _is_finite(line: dict[str, Any]) -> bool:
    return all(value is None or math.isfinite(value) for value in line.values())


def _before_evaluation(line: dict[str, Any]) -> dict[str, Any]:
    """Return a round's line without its evaluation, which comes last and starts with a part's."""
    return {key: line[key] for key in takewhile(lambda k: not k.startswith(OF_EVALUATION), line)}


def _for_the_bar(line: dict[str, Any]) -> dict[str, Any]:
    scores = (key for key in line if key.startswith("test_"))
    shown = "train_loss", *(key for key in scores if key not in ("test_loss", "test_samples"))
    return {key: line[key] for key in shown}
