"""The estimator, folds and metrics that every fit of a search shares."""

from dataclasses import dataclass
from typing import Any

from skfair_search._data.dataset import Dataset
from skfair_search._data.splits.folds import Folds
from skfair_search._evaluation.jackknife import Jackknife
from skfair_search._metrics.metric import Metric
from skfair_search._thresholds.rules import DecisionRule


@dataclass(frozen=True)
class Problem:
    """What a worker needs to fit and score any candidate.

    `performance` and `fairness` name two of the `metrics`. `jackknife` is set if
    fairness improvements are tested for significance over samples.
    """

    estimator: Any
    folds: Folds
    fit_params: dict[str, Any]
    metrics: dict[str, Metric]
    performance: str
    fairness: str | None
    rule: DecisionRule
    round_fractions: tuple[float, ...]
    return_train_score: bool
    error_score: float | str
    jackknife: Jackknife | None = None

    @property
    def data(self) -> Dataset:
        return self.folds.data

    @property
    def additive_fairness(self) -> Any:
        """The primary fairness metric if its terms add up over folds, else None."""
        metric = self.metrics.get(self.fairness or "")
        return metric if metric and metric.is_additive else None

    def get_rounds_to_score(self, n_requested: int, n_fitted: int) -> set[int]:
        """Return `n_requested` and the smaller round counts from `round_fractions`.

        `n_fitted` is the number of rounds that the model has, after any early stopping.
        """
        n_available = min(n_requested, n_fitted)
        counts = {max(1, round(f * n_available)) for f in self.round_fractions}
        return {count for count in counts if count < n_available} | {n_requested}
