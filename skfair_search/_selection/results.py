"""The results of several evaluations, as one table."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from skfair_search._evaluation.model_spec import ModelSpec
from skfair_search._evaluation.trials import Evaluation
from skfair_search._metrics.confusion.rates import SELECTION_RATE
from skfair_search._selection.criteria import Criteria
from skfair_search._stats.arrays import compute_nanmean, safe_divide


class Results:
    """A table with one result for each entry of `cv_results_`.

    An evaluation has one result for each number of boosting rounds and threshold that
    it scored. `source` maps each result to the index of its evaluation. Columns are
    concatenated on first use.
    """

    def __init__(self, evaluations: Sequence[Evaluation], criteria: Criteria) -> None:
        self.evaluations = evaluations
        self.criteria = criteria
        self.evaluation_indices = np.repeat(
            np.arange(len(evaluations)), list(map(len, evaluations))
        )
        self.candidate = self.repeat_per_result(
            [e.trial.candidate for e in evaluations]
        )
        self.n_resources = self.repeat_per_result(
            [e.trial.spec.n_resources for e in evaluations]
        )
        self.failed = self.repeat_per_result([e.failed for e in evaluations])
        self.n_skipped = self.repeat_per_result([e.n_skipped for e in evaluations])
        self.pruned = self.n_skipped > 0
        self.is_baseline = self.repeat_per_result(
            [e.trial.spec.is_baseline for e in evaluations]
        )
        self.columns: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.evaluation_indices)

    @property
    def recorded_metrics(self) -> list[tuple[str, str]]:
        """The pairs of "test" or "train" and a metric name that have a column."""
        keys = dict.fromkeys(key for e in self.evaluations for key in e.columns)
        parts = (key.partition("_") for key in keys)
        return [(side, name) for side, _, name in parts if side in ("test", "train")]

    @property
    def baseline_index(self) -> int | None:
        """The index of the baseline's result, or None."""
        return int(self.is_baseline.argmax()) if self.is_baseline.any() else None

    @property
    def is_mitigated(self) -> np.ndarray:
        """Whether each result's trial has a mitigation, as a boolean mask."""
        return self.repeat_per_result(
            [e.trial.spec.mitigation is not None for e in self.evaluations]
        )

    @property
    def has_undeclared(self) -> bool:
        """Whether a callable scorer returned a dict of scores."""
        return any(
            name not in self.criteria.metrics for _, name in self.recorded_metrics
        )

    def repeat_per_result(self, per_evaluation: Sequence) -> np.ndarray:
        """Repeat each evaluation's value once for each of its results."""
        return np.asarray(per_evaluation)[self.evaluation_indices]

    def get_column(self, key: str) -> np.ndarray:
        """Return a column of all evaluations, with NaN for those that lack it."""
        if key not in self.columns:
            parts = [
                e.columns[key] if key in e.columns else e.columns["fit_time"] * np.nan
                for e in self.evaluations
            ]
            self.columns[key] = np.concatenate(parts)
        return self.columns[key]

    def get_optional_column(self, key: str, reference_index: int) -> np.ndarray | None:
        """Return a column of any shape, or None if the reference result lacks it.

        Other results that lack the column get NaN.
        """
        reference = self.evaluations[
            self.evaluation_indices.item(reference_index)
        ].columns.get(key)
        if reference is None:
            return None
        parts = [
            e.columns.get(key, np.full((len(e), *reference.shape[1:]), np.nan))
            for e in self.evaluations
        ]
        return np.concatenate(parts)

    def get_fold_values(self, name: str, side: str = "test") -> np.ndarray:
        """Return a metric's values, of shape (n_results, n_folds).

        The name "fairness" gives the fairness metric normalized to [0, 1].
        """
        if name == "fairness":
            return self.criteria.normalize_fairness(
                self.get_column(f"{side}_{self.criteria.fairness}")
            )
        return self.get_column(f"{side}_{name}")

    def average_folds(self, name: str, per_fold: np.ndarray) -> np.ndarray:
        """Return the mean over folds. For a fairness metric, NaN folds are ignored."""
        info = self.criteria.metrics.get(name)
        is_disparity = name == "fairness" or (info is not None and info.compares_groups)
        return compute_nanmean(per_fold) if is_disparity else per_fold.mean(axis=1)

    def compute_mean(self, name: str) -> np.ndarray:
        """Return each result's mean validation value of the metric `name`."""
        return self.average_folds(name, self.get_fold_values(name))

    def compute_gain(self, name: str) -> np.ndarray:
        """Return the mean validation values, oriented so that greater is better."""
        return self.criteria.to_gains(name, self.compute_mean(name))

    @cached_property
    def params(self) -> list[dict[str, Any]]:
        """Each result's parameters, with the number of rounds that it was scored at."""
        params = []
        for evaluation in self.evaluations:
            for n_rounds in evaluation.columns["rounds"].tolist():
                result_params = dict(evaluation.trial.spec.params)
                if evaluation.rounds_param and n_rounds != evaluation.requested_rounds:
                    result_params[evaluation.rounds_param] = n_rounds
                params.append(result_params)
        return params

    def make_spec(self, index: int, positive: int) -> ModelSpec:
        """Return the `ModelSpec` that refits the result at `index`.

        A searched threshold records the selection rates of the class code `positive`.
        """
        source = self.evaluation_indices.item(index)
        evaluation = self.evaluations[source]
        offset = index - self.evaluation_indices.searchsorted(source)
        spec = evaluation.trial.spec
        selection_rates = []
        if spec.rule.is_searched:
            for counts in evaluation.columns["counts"][offset]:
                terms = SELECTION_RATE.compute_terms(counts.sum(axis=0))
                selection_rates.append(float(safe_divide(*terms)[positive]))
        threshold = evaluation.columns["cut"][offset, -1]
        rule = spec.rule.from_results(threshold, tuple(selection_rates))
        return replace(spec, params=self.params[index], rule=rule)
