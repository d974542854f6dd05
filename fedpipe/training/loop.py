"""Round after round: metrics, checkpoints, and the ways a run can end."""

import math
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tqdm import tqdm

from fedpipe.training.distributed.group import Ranks
from fedpipe.training.runtime.checkpoint import Checkpoint, read_checkpoint
from fedpipe.training.runtime.provenance import Provenance
from fedpipe.training.runtime.run_writer import Output, diverged
from fedpipe.training.runtime.signals import Stopped, Watchdog
from fedpipe.training.server.round import Trainer
from fedpipe.training.settings import Settings

# The keys of a line of metrics, in a round without evaluation.
UNSCORED = ("round", "seconds", "train_loss")

_CHECKPOINT_SECONDS = 60
# Saving by time waits at least this many times as long as the last save took.
_WORK_PER_SAVE = 20


@dataclass(eq=False)
class Loop:
    trainer: Trainer
    settings: Settings
    output: Output | None
    provenance: Provenance
    ranks: Ranks
    pulse: Watchdog
    talks: bool
    metrics: list[dict[str, Any]] = field(default_factory=list)
    _saved: int = 0
    _due: float = 0

    def say(self, text: str) -> None:
        if self.talks:
            tqdm.write(text, file=sys.stderr)

    def resume(self) -> None:
        """Only rank 0 reads the folder, so other hosts need not see it."""
        if (output := self.output) is None:
            return
        tensors: dict[str, Any] = {}
        damaged: list[Path] = []

        def read() -> Checkpoint | None:
            found, damaged[:] = read_checkpoint(output.path)
            tensors.update(found.tensors if found else {})
            shared = {name: t for name, t in tensors.items() if name != "memory/values"}
            return found and Checkpoint(found.metrics, shared)

        if found := self.ranks.first(read):
            self.trainer.restore(found.tensors | tensors)
            self.metrics, self._saved = found.metrics, len(found.metrics)
            self.provenance.resume(self.ranks.first(output.stored))
            for path in damaged:
                self.say(f"{path} is damaged, so the checkpoint before it is used")
            self.say(f"resuming after round {self._saved}")
        self._write(lambda output: output.begin(self.metrics, damaged))

    def run(self) -> None:
        done, rounds = len(self.metrics), self.settings.rounds
        self._due = time.monotonic() + _CHECKPOINT_SECONDS
        bar = tqdm(
            total=rounds,
            initial=done,
            unit="round",
            disable=not self.talks,
            mininterval=0.1 if sys.stderr.isatty() else 30,
        )
        with self.pulse.catching_signals(), bar:
            for number in range(done + 1, rounds + 1):
                line = self._round(number)
                shown = ("train_loss", "test_accuracy", "test_perplexity")
                bar.set_postfix({key: line[key] for key in shown if key in line}, refresh=False)
                bar.update()
            self._save()
            model = self.trainer.model()
            self._write(lambda output: output.complete(model))

    def _round(self, number: int) -> dict[str, Any]:
        settings, start = self.settings, time.perf_counter()
        overdue = not settings.checkpoint_every and time.monotonic() > self._due
        try:
            loss, overdue = self.trainer.train(number, vote=overdue)
        except Stopped:
            self._save()
            saved = " That is saved: the same command resumes." if self._saved else ""
            stopped = Stopped(f"a signal stopped the run after round {number - 1}.{saved}")
            stopped.signal = self.pulse.signal or stopped.signal
            raise stopped from None
        seconds = time.perf_counter() - start
        line: dict[str, Any] = dict(zip(UNSCORED, (number, seconds, loss), strict=True))
        if number % settings.eval_every == 0 or number == settings.rounds:
            line |= self.trainer.evaluate()
        if not all(value is None or math.isfinite(value) for value in line.values()):
            self._write(lambda output: output.end("diverged", diverged_in_round=number))
            raise diverged(number)
        self.metrics.append(line)
        if self.output and self.ranks.rank == 0:
            self.output.append(line)
        if overdue or (settings.checkpoint_every and number % settings.checkpoint_every == 0):
            self._save()
        return line

    def _save(self) -> None:
        if self.output is None or self._saved == len(self.metrics):
            return
        start = time.monotonic()
        checkpoint = Checkpoint(self.metrics, self.trainer.state())
        self._write(lambda output: output.save(checkpoint))
        self._saved, now = len(self.metrics), time.monotonic()
        self._due = now + max(_CHECKPOINT_SECONDS, _WORK_PER_SAVE * (now - start))

    def _write(self, work: Callable[[Output], None]) -> None:
        if output := self.output:
            output.record |= self.provenance.facts()
            self.ranks.first(lambda: work(output))
        self.pulse.beat()
