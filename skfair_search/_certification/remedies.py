"""The `advice` of a certificate: what would make its failed tests pass."""

from typing import Any

import numpy as np
from sklearn.utils import Bunch

from skfair_search._estimators.pipelines import get_final_step
from skfair_search._metrics.metric import Metric
from skfair_search._metrics.performance.count_scores import NAMED_RATES, RateScore
from skfair_search._selection.constraints import SEARCH_SPACE_ADVICE
from skfair_search._thresholds.decision_rule_classifier import DecisionRuleClassifier

_RETEST = "Then certify on other samples."


def suggest_remedies(
    tests: list[tuple[Metric, Bunch]], n_samples: int, deployed_model: Any
) -> list[str]:
    """Return one line for each kind of failure among `tests`; refusals have their own.

    `deployed_model` is None during a search, which deploys no model that fails.
    """
    failed = [(m, test) for m, test in tests if not (test.passed or test.refusal)]
    violated = [(m, test) for m, test in failed if not _compute_slack(test) > 0]
    if not failed:
        return []
    if not violated:
        return _suggest_more_samples([test for _, test in failed], n_samples)
    if deployed_model is None:
        return [SEARCH_SPACE_ADVICE]
    remedies = [
        _suggest_threshold(metric, test, deployed_model, len(violated))
        or _suggest_other_model(test)
        for metric, test in violated
    ]
    return list(dict.fromkeys(remedies))


def _compute_slack(test: Bunch, value: float | None = None) -> float:
    """Return how far `value`, by default the estimate, is inside the test's limit."""
    difference = (test.estimate if value is None else value) - test.limit
    return difference if test.greater_is_better else -difference


def _suggest_more_samples(tests: list[Bunch], n_samples: int) -> list[str]:
    """Estimate the sample size at which the bounds of `tests` meet their limits."""
    # The width of a bound shrinks with the square root of the sample size.
    growth_factor = max(
        ((test.estimate - test.bound) / _compute_slack(test)) ** 2 for test in tests
    )
    n_required = float(f"{n_samples * growth_factor:.2g}")
    amount = f"about {n_required:,.0f}" if np.isfinite(n_required) else "a larger set"
    lines = [f"More samples are needed: these estimates would pass on {amount}."]
    if any(test.compares_groups for test in tests):
        lines.append("The smallest compared group matters most; see min_group_size.")
    return lines


def _suggest_threshold(
    metric: Metric, test: Bunch, model: Any, n_violated: int
) -> str | None:
    """Return how to move the threshold, if that is the remedy for a violated test."""
    rate = None if test.is_gain else _get_operating_rate(metric)
    if rate is None:
        return None
    final_step = get_final_step(model)
    has_rule = isinstance(final_step, DecisionRuleClassifier)
    if has_rule and isinstance(final_step.threshold, dict):
        if rate not in final_step.threshold:
            # Moving the threshold would give up the rate that it holds.
            return None
        value = final_step.threshold[rate]
        if _compute_slack(test, value) > 0:
            return (
                f"{rate} has drifted from its operating point of {value:g}: call "
                f"fit_threshold on recent samples, which trains nothing. {_RETEST}"
            )
    elif n_violated > 1:
        # The threshold that satisfies one constraint can worsen the others.
        return None
    threshold = f"threshold={{{rate!r}: ...}}"
    steps = f"call set_params({threshold}) and fit_threshold"
    if not has_rule:
        steps = f"fit DecisionRuleClassifier(FrozenEstimator(model), {threshold})"
    return (
        f"Move the threshold to a rate inside the limit: {steps} on recent samples. "
        f"{_RETEST}"
    )


def _get_operating_rate(metric: Metric) -> str | None:
    """Return the name of the operating point that sets `metric`; None if none does."""
    if not (isinstance(metric, RateScore) and isinstance(metric.average, int)):
        return None
    names = (name for name, rate in NAMED_RATES.items() if rate == metric.rate)
    return next(names, None)


def _suggest_other_model(test: Bunch) -> str:
    """Return the remedy for a violated test that no threshold would satisfy."""
    if test.is_gain:
        return "Keep the baseline: the model does not compare with it as required."
    if test.compares_groups:
        return "Search for a fairer model, as with mitigate, or relax the constraint."
    return "Retrain on recent samples, search other models, or relax the constraint."
