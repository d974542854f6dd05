"""The metrics that a report can show, and those of each task."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.options import normalize_name
from fedpipe.store.data import LABELLED_TASKS
from fedpipe.store.run import OF_TEST_ROWS
from fedpipe.training.tasks import TASKS

_IN_ANY_UNIT = "#.4g"


@dataclass(frozen=True)
class Metric:
    """A metric that a table can show. `name` is its key in a line of `Run.lines`."""

    name: str
    title: str
    scale: float
    sign: int  # 1 if higher is better, −1 if lower is better
    pattern: str = ".2f"
    is_logged: bool = False  # by `round.log`, which never sees a test row

    @property
    def val_name(self) -> str | None:
        """The key that is tuned on for this metric, if there is one."""
        if self.is_logged:
            return self.name
        if self.name.startswith(("personal_", "unseen_")):
            return f"val_{self.name}"
        kind, _, rest = self.name.partition("_")
        return f"val_{rest}" if kind in ("test", "val") else None

    @property
    def bare_title(self) -> str:
        """The title without the part that is scored, and without a unit."""
        return self.title.removeprefix("test ").removeprefix("validation ").replace(" (%)", "")

    @property
    def tuned_title(self) -> str:
        return self.title if self.is_logged else f"validation {self.bare_title}"

    def value_in(self, line: Mapping[str, Any], part: str = "test") -> float | None:
        """Return the scaled metric of `part` in one round's line, or None."""
        name = self.name if part == "test" else self.val_name or ""
        if name not in line and not line.get("personalised"):  # all use the server's model
            name = name.replace("personal_", "test_" if part == "test" else "")
        value = line.get(name)
        return None if value is None else value * self.scale

    def text(self, value: float | None, like: float | None = None) -> str:
        """Format a value. A standard deviation gets the decimals of its mean, `like`."""
        if value is None:
            return "–"
        if like is not None and "e" not in (mean := self.text(like)):
            return f"{value:.{len(mean.partition('.')[2])}f}"
        if self.pattern == _IN_ANY_UNIT and 999.95 <= abs(value) < 1e12:
            return f"{value:.0f}"
        return format(value, self.pattern)

    def of(self, name: str, title: str) -> "Metric":
        """Return this test metric of other rows or models. `{}` stands for its own words."""
        key, words = self.name.removeprefix("test_"), self.title.removeprefix("test ")
        return replace(self, name=name.format(key), title=title.format(words))

    def personal(self) -> "Metric":
        return self.of("personal_{}", "personal {}")

    def over_clients(self, personal: bool) -> tuple["Metric", "Metric"]:
        """Return the mean over clients, and that over their worst tenth."""
        name, kind = ("personal", "personal") if personal else ("client", "test")
        return (
            self.of(f"{name}_{{}}_mean", f"mean {kind} {{}} of the clients"),
            self.of(f"{name}_{{}}_worst_tenth", f"{kind} {{}} of the worst tenth of clients"),
        )


LOSS = Metric("test_loss", "test loss", 1, -1, _IN_ANY_UNIT)
PERPLEXITY = Metric("test_perplexity", "test perplexity", 1, -1)
_OF_TASKS = {
    "accuracy": Metric("test_accuracy", "test accuracy (%)", 100, 1),
    "f1_macro": Metric("test_f1_macro", "test macro F1 (%)", 100, 1),
    "auc": Metric("test_auc", "test AUC", 1, 1, ".3f"),
    "rmse": Metric("test_rmse", "test RMSE", 1, -1, _IN_ANY_UNIT),
    "mae": Metric("test_mae", "test MAE", 1, -1, _IN_ANY_UNIT),
    "r2": Metric("test_r2", "test R²", 1, 1, ".3f"),
    "f1_micro": Metric("test_f1_micro", "test micro F1 (%)", 100, 1),
    "map": Metric("test_map", "test mean average precision (%)", 100, 1),
    "cindex": Metric("test_cindex", "test c-index", 1, 1, ".3f"),
    "dice": Metric("test_dice", "test Dice (%)", 100, 1),
    "iou": Metric("test_iou", "test IoU (%)", 100, 1),
}
# By the data's task. The first fills the main table, and the swept flags are tuned on it.
METRICS = {task: tuple(_OF_TASKS[name] for name in TASKS[task].shown) for task in LABELLED_TASKS}

# What a run has spent by the end of a round.
ROUND = Metric("round", "rounds", 1, -1, ".1f")
BYTES = Metric("total_bytes", "MB sent (up and down)", 1e-6, -1, _IN_ANY_UNIT)
BYTES_UP = Metric("total_bytes_up", "MB sent up", 1e-6, -1, _IN_ANY_UNIT)
BYTES_DOWN = Metric("total_bytes_down", "MB sent down", 1e-6, -1, _IN_ANY_UNIT)
CLOCK = Metric("clock", "simulated time (steps)", 1, -1, _IN_ANY_UNIT)
EPSILON = Metric("epsilon", "privacy spent (ε)", 1, -1, _IN_ANY_UNIT)
COSTS = ROUND, BYTES, BYTES_UP, BYTES_DOWN, CLOCK, EPSILON
# It is measured on test rows, and so has no `val_name` to be tuned on.
ATTACK_SUCCESS = Metric("attack_success", "attack's success (%)", 100, -1)


def own_metric(name: str, direction: str, usual: Iterable[Metric]) -> Metric:
    """Return a metric of a user's task. One of its data's `usual` ones is shown as always."""
    sign = -1 if direction == "min" else 1
    known = (one for one in (*usual, LOSS) if (one.name, one.sign) == (f"test_{name}", sign))
    return next(known, None) or Metric(f"test_{name}", f"test {name}", 1, sign, _IN_ANY_UNIT)


def check_target(metric: Metric, target: float) -> None:
    if metric.scale == 100 and target > 1:
        raise FedpipeError(
            f"`report.target` is {target:g}, but {metric.name} is a fraction, at most 1. For "
            f"{target:g}%, write {target / 100:g}."
        )


def variants(of_task: Sequence[Metric]) -> Iterator[Metric]:
    """Yield a task's metrics on each set of rows. Clients are scored by the first."""
    for metric in of_task:
        yield from (metric, metric.of("val_{}", "validation {}"))
    main = of_task[0]
    yield from (main.personal(), main.of("unseen_{}", "{} of unseen clients"))
    yield from (*main.over_clients(personal=False), *main.over_clients(personal=True))
    yield replace(main.of("client_{}_std", "deviation of the clients' test {}"), sign=-1)


def logged_metric(name: str, minimize: Collection[str]) -> Metric:
    """Return a metric of a user's `round.log`, or of the hook `test_metrics`."""
    sign = -1 if any(find_metric(written, [name]) for written in minimize) else 1
    return Metric(name, name, 1, sign, _IN_ANY_UNIT, is_logged=not name.startswith(OF_TEST_ROWS))


def find_metric(written: str, known: Collection[str]) -> str | None:
    """Return the one of the `known` names that a user means, in any spelling."""
    # One round's traffic is no result, so `bytes_up` means the total.
    names = {normalize_name(name): name for name in known}
    tried = (normalize_name(prefix + written) for prefix in ("total_", "", "test_"))
    return next((names[name] for name in tried if name in names), None)


_OTHERS = [
    *(one for m in (PERPLEXITY, LOSS) for one in (m, m.of("val_{}", "validation {}"))),
    LOSS.of("train_{}", "training {}"),
    Metric("staleness", "staleness (steps of the server)", 1, -1, _IN_ANY_UNIT),
    Metric("noise_multiplier", "noise multiplier", 1, -1, _IN_ANY_UNIT),
    Metric("consensus", "mean squared distance from the mean model", 1, -1, _IN_ANY_UNIT, True),
    Metric("server_rate", "server's rate", 1, 1, _IN_ANY_UNIT),
    Metric("server_bytes", "MB to and from the server in a round", 1e-6, -1, _IN_ANY_UNIT),
    Metric("clusters_in_use", "clusters in use", 1, 1, ".1f"),
    ATTACK_SUCCESS,
    *COSTS,
]
# All that fedpipe's own tasks and methods record.
BY_NAME = {m.name: m for m in (*chain.from_iterable(map(variants, METRICS.values())), *_OTHERS)}
