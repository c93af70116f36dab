"""Operating-point thresholds and the grid of searched thresholds."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skfair_search._thresholds.threshold_grids import (
    compute_rate_curve,
    find_operating_threshold,
    make_threshold_grid,
)
from tests.metrics.test_fairness import make_random_samples, seeds


@given(seeds, st.sampled_from(["fpr", "tpr", "selection_rate"]), st.floats(0, 1))
def test_operating_threshold_is_the_nearest_that_satisfies_the_rate(seed, rate, value):
    y, _, _, weights = make_random_samples(seed)
    scores = np.random.default_rng(seed).integers(8, size=len(y)) / 7
    is_counted = {"fpr": y == 0, "tpr": y == 1, "selection_rate": y >= 0}[rate]
    counted_weights = None if weights is None else weights[is_counted]

    def compute_rate(threshold):
        return np.average(scores[is_counted] >= threshold, weights=counted_weights)

    options = np.array([compute_rate(threshold) for threshold in [*scores, 2]])
    best = (
        options[options >= value * (1 - 1e-9)].min()
        if rate == "tpr"
        else options[options <= value * (1 + 1e-9)].max()
    )
    assert compute_rate(
        find_operating_threshold(
            *compute_rate_curve(scores, is_counted, weights), value, rate == "tpr"
        )
    ) == pytest.approx(best, abs=1e-8)


def test_top_k_selects_exactly_k_samples():
    scores = np.random.default_rng(0).random(17677)
    threshold = find_operating_threshold(
        *compute_rate_curve(scores, True, None), 1000 / 17677, is_lower_bound=False
    )
    assert np.sum(scores >= threshold) == 1000


def test_searched_thresholds_cover_a_rare_class_whose_scores_lie_below_the_grid():
    scores = np.linspace(0, 0.05, 10_000)
    thresholds = make_threshold_grid(
        scores, scores > 0.0495, None, are_probabilities=True
    )
    selection_rates = (scores >= thresholds[:, None]).mean(axis=1)
    assert np.sum((selection_rates > 0.002) & (selection_rates < 0.03)) >= 8
