"""The metrics that a report can show, and those of each task."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from fedpipe.errors import FedpipeError
from fedpipe.store.data import LABELLED_TASKS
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

    @property
    def val_name(self) -> str | None:
        """The key of the same metric on the validation rows, if runs write one."""
        if self.name.startswith(("personal_", "unseen_")):
            return f"val_{self.name}"
        kind, _, rest = self.name.partition("_")
        return f"val_{rest}" if kind in ("test", "val") else None

    @property
    def bare_title(self) -> str:
        """The title without the part that is scored, and without a unit."""
        return self.title.removeprefix("test ").removeprefix("validation ").replace(" (%)", "")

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


def _all_metrics() -> Iterator[Metric]:
    for metric in (*(one for of_task in METRICS.values() for one in of_task), PERPLEXITY, LOSS):
        yield from (metric, metric.of("val_{}", "validation {}"))
    for main, *_ in METRICS.values():
        yield from (main.personal(), main.of("unseen_{}", "{} of unseen clients"))
        yield from (*main.over_clients(personal=False), *main.over_clients(personal=True))
        yield replace(main.of("client_{}_std", "deviation of the clients' test {}"), sign=-1)
    yield from (LOSS.of("train_{}", "training {}"), *COSTS)


BY_NAME = {metric.name: metric for metric in _all_metrics()}
