"""The criteria by which results are ranked, as plain data that can be saved."""

from dataclasses import dataclass, field, replace

import numpy as np

from skfair_search._data.dataset import Dataset
from skfair_search._metrics.fairness.disparities import AtBaseRate
from skfair_search._metrics.metric import Metric, resolve_alias
from skfair_search._metrics.performance.dummy_scores import (
    Optimum,
    detect_degenerate_optimum,
)
from skfair_search._selection.constraints import (
    Constraint,
    Constraints,
    expand_constraints,
    resolve_constraints,
)
from skfair_search._thresholds.rules import DecisionRule


@dataclass(frozen=True)
class MetricInfo:
    """The properties of a metric that a saved search stores, without its code.

    `degenerate_optimum` is an `Optimum` as a plain string, so that it can be saved.
    Values above `ceiling` count as no better than `ceiling`.
    """

    greater_is_better: bool
    compares_groups: bool = False
    depends_on_cut: bool = True
    degenerate_optimum: str | None = None
    ceiling: float = np.inf

    @classmethod
    def from_metric(cls, metric: Metric, data: Dataset) -> MetricInfo:
        """Return the properties of `metric` on `data`."""
        optimum = detect_degenerate_optimum(metric, data)
        depends_on_cut = metric.depends_on_cut and optimum != Optimum.ANY
        return cls(
            metric.greater_is_better,
            metric.compares_groups,
            depends_on_cut,
            None if optimum is None else optimum.value,
            metric.ceiling,
        )

    @property
    def may_ignore_threshold(self) -> bool:
        return self.degenerate_optimum in (Optimum.ANY, Optimum.UNKNOWN)


@dataclass(frozen=True)
class Criteria:
    """The user's selection criteria, and the scales that normalize the metrics.

    `performance`, `fairness`, `additional_objectives` and `constraints` name keys of
    `metrics`. `dummy_score` and `perfect_score` are NaN if they are unknown for the
    scorer. `fairness_scale` is the value of the fairness metric that is normalized to
    1, or None for the largest observed value. `max_loss` replaces `alpha`.
    `baseline_score` is used for rankings that do not include the baseline's result.
    `predates_significance_test` marks a search saved before selection had that test.
    """

    metrics: dict[str, MetricInfo]
    performance: str
    fairness: str | None
    alpha: float | str
    min_skill: float
    is_classification: bool
    is_alpha_explicit: bool = False
    additional_objectives: tuple[str, ...] = ()
    constraints: Constraints = field(default_factory=dict)
    rule: DecisionRule = field(default_factory=DecisionRule)
    dummy_score: float = np.nan
    perfect_score: float = np.nan
    fairness_scale: float | None = 1.0
    max_loss: float | None = None
    baseline_score: float = np.inf
    validation_to_training_ratio: float = 0.25
    predates_significance_test: bool = False

    def get_sign(self, name: str) -> int:
        """Return 1 if greater is better for the metric `name`, and otherwise -1."""
        return 1 if self.metrics[name].greater_is_better else -1

    def to_gains(self, name: str, values: np.ndarray) -> np.ndarray:
        """Clip `values` at the metric's ceiling, and negate them if lower is better."""
        return self.get_sign(name) * np.minimum(values, self.metrics[name].ceiling)

    @property
    def bounds(self) -> list[Constraint]:
        """The `constraints` as one-sided bounds."""
        return list(expand_constraints(self.constraints, self.metrics))

    @property
    def min_gains(self) -> dict[str, float]:
        """The minimum gain over the baseline that `max_loss` requires, by metric."""
        if self.max_loss is None or self.fairness is None:
            return {}
        return {self.performance: -self.max_loss, self.fairness: 0.0}

    @property
    def weighs_fairness(self) -> bool:
        return self.fairness is not None and self.alpha != 1

    @property
    def requires_significance(self) -> bool:
        """Whether a fairness gain must be significant, as with default criteria."""
        has_preferences = (
            self.is_alpha_explicit
            or bool(self.constraints)
            or self.max_loss is not None
        )
        is_exempt = has_preferences or self.predates_significance_test
        return self.weighs_fairness and not is_exempt

    @property
    def objectives(self) -> tuple[str, ...]:
        """The metrics of the Pareto front. With `alpha=1`, fairness is excluded."""
        fairness = [self.fairness] if self.fairness and self.weighs_fairness else []
        return tuple(
            dict.fromkeys([self.performance, *fairness, *self.additional_objectives])
        )

    @property
    def at_base_rate(self) -> str | None:
        """The name of the fairness metric at the base rate, if that is measured."""
        name = AtBaseRate.make_name(self.fairness)
        return name if name in self.metrics else None

    @property
    def judged_metrics(self) -> tuple[str, ...]:
        """The names of the objectives and of the constrained metrics."""
        return tuple(dict.fromkeys([*self.objectives, *self.constraints]))

    @property
    def optimizes_fairness(self) -> bool:
        return any(self.metrics[name].compares_groups for name in self.judged_metrics)

    @property
    def has_tradeoff(self) -> bool:
        return len(self.judged_metrics) > 1

    @property
    def depends_on_threshold(self) -> bool:
        """Whether the threshold affects any objective or constrained metric."""
        return self.is_classification and any(
            self.metrics[name].depends_on_cut for name in self.judged_metrics
        )

    @property
    def scorer_may_ignore_threshold(self) -> bool:
        return self.metrics[self.performance].may_ignore_threshold

    @property
    def has_unconstrained_threshold(self) -> bool:
        """Whether nothing penalizes a threshold that predicts only one class."""
        scorer_optimum = self.metrics[self.performance].degenerate_optimum
        if scorer_optimum in (None, Optimum.NON_DEGENERATE, Optimum.UNKNOWN):
            return False
        for name, bound in self.constraints.items():
            optimum = self.metrics[name].degenerate_optimum
            opposes_scorer = optimum not in (None, Optimum.ANY, scorer_optimum)
            if opposes_scorer or isinstance(bound, tuple):
                return False
        return not self.rule.operating_point

    @property
    def is_one_sided(self) -> bool:
        """Whether the scorer rewards a degenerate threshold that nothing constrains."""
        return self.has_unconstrained_threshold and not self.scorer_may_ignore_threshold

    def resolve_metric_name(self, name: str) -> str:
        """Resolve the aliases "score" and "fairness" to a metric name."""
        if name == "fairness" and self.fairness is None:
            raise ValueError("'fairness' compares groups. Pass sensitive_features=...")
        return resolve_alias(name, self.performance, self.fairness, self.metrics)

    def with_constraints(self, constraints: Constraints) -> Criteria:
        """Return a copy with `constraints`, whose metrics must all be in `metrics`."""
        resolved = resolve_constraints(
            constraints,
            self.metrics,
            self.performance,
            self.fairness,
            self.fairness_scale,
        )
        return replace(self, constraints=resolved)

    def with_max_loss(self, max_loss: float | None) -> Criteria:
        """Return a copy with `max_loss` set, or `self` if `max_loss` is None."""
        if max_loss is None:
            return self
        if self.is_alpha_explicit:
            raise ValueError("max_loss takes the place of alpha. Set only one of them.")
        if self.fairness is None:
            raise ValueError(
                "max_loss selects the fairest model, so it needs sensitive_features."
            )
        return replace(self, max_loss=float(max_loss), alpha=0.5)

    def normalize_performance(self, scores: np.ndarray) -> np.ndarray:
        """Map scores to [0, 1].

        Scores that lie in [0, 1] by definition are unchanged. Others are rescaled from
        `dummy_score` to `perfect_score` or, if those are unknown, by their range.
        """
        low, high = self.dummy_score, self.perfect_score
        is_at_most_one = np.isclose(high, 1) or (
            self.is_classification and 0 < high <= 1
        )
        if is_at_most_one and low > -1e-9:
            low, high = 0, 1
        elif not low < high:
            finite = scores[np.isfinite(scores)]
            in_unit_interval = np.all((finite >= 0) & (finite <= 1))
            low, high = (0, 1) if in_unit_interval else (finite.min(), finite.max())
        return np.clip((scores - low) / (high - low or 1), 0, 1)

    def normalize_fairness(self, values: np.ndarray) -> np.ndarray:
        """Map the fairness metric to [0, 1], where 1 is parity."""
        assert self.fairness is not None
        is_ratio = self.get_sign(self.fairness) > 0
        min_scale = 1.0 if self.is_classification or is_ratio else 0.0
        scale = self.fairness_scale or np.max(
            values, where=np.isfinite(values), initial=min_scale
        )
        scaled = np.clip(values / (scale or 1), 0, 1)
        return scaled if is_ratio else 1 - scaled
