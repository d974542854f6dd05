"""The metrics that a report shows, and those of each task."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Metric:
    """A metric that a table can show, such as accuracy."""

    key: str
    title: str
    scale: float
    sign: int  # 1 if higher is better, −1 if lower is better
    pattern: str = ".2f"

    def value_in(self, line: Mapping[str, Any], part: str = "test") -> float | None:
        """Return the scaled metric of `part` in one line of metrics.jsonl, or None."""
        value = line.get(f"{part}_{self.key}")
        if (plain := self.key.removeprefix("personal_")) != self.key:
            # The first release had no personal models, and wrote only the server's accuracy.
            key = self.key if part == "test" else f"{part}_{self.key}"
            value = line.get(key, line.get(f"{part}_{plain}"))
        return None if value is None else value * self.scale

    def text(self, value: float | None) -> str:
        if value is None:
            return "–"
        if self.pattern == _IN_ANY_UNIT and 999.95 <= abs(value) < 1e12:
            return f"{value:.0f}"
        return format(value, self.pattern)

    def personal(self) -> "Metric":
        """Return this metric of the clients' own models."""
        title = self.title.replace("test", "personal", 1)
        return replace(self, key=f"personal_{self.key}", title=title)


_IN_ANY_UNIT = "#.4g"
_F1_MACRO = Metric("f1_macro", "test macro F1 (%)", 100, 1)
ACCURACY = Metric("accuracy", "test accuracy (%)", 100, 1)
PERPLEXITY = Metric("perplexity", "test perplexity", 1, -1)

# By the `task` in run.json. The first fills the main table, and the swept flags are tuned on it.
METRICS = {
    "classification": (ACCURACY, _F1_MACRO, Metric("auc", "test AUC", 1, 1, ".3f")),
    "regression": (
        Metric("rmse", "test RMSE", 1, -1, _IN_ANY_UNIT),
        Metric("mae", "test MAE", 1, -1, _IN_ANY_UNIT),
        Metric("r2", "test R²", 1, 1, ".3f"),
    ),
    "multilabel": (
        Metric("f1_micro", "test micro F1 (%)", 100, 1),
        _F1_MACRO,
        Metric("map", "test mean average precision (%)", 100, 1),
    ),
}
