"""A quick, seeded part of the coverage benchmark."""

import pytest
from scipy.stats import binom

from benchmarks.coverage import (
    HARD_CASES,
    measure_coverage,
    run_baseline_searches,
    run_constrained_searches,
    run_hard_case,
)


def has_nominal_coverage(record):
    return binom.sf(record["misses"] - 1, record["runs"], 0.05) > 0.005


@pytest.mark.parametrize("name", HARD_CASES)
@pytest.mark.slow
def test_a_model_that_barely_violates_its_constraint_rarely_passes(name):
    assert has_nominal_coverage(*run_hard_case(None, name, 0.95, 60))


@pytest.mark.parametrize("sampling", ["weighted", "clustered"])
@pytest.mark.parametrize(
    ("shape", "names"),
    [
        (
            "large groups",
            ("equalized_odds_ratio", "f1", "roc_auc", "matthews_corrcoef"),
        ),
        ("three classes", ("f1_macro", "recall_weighted")),
        ("regression", ("r2", "mean_absolute_error_ratio", "custom_error_gap")),
    ],
)
@pytest.mark.slow
def test_bounds_have_nominal_coverage_and_power(shape, names, sampling):
    for record in measure_coverage(shape, sampling, names, 0.95, 30, scale=50):
        assert has_nominal_coverage(record) and record["power at 10"] > 0.5, record


@pytest.mark.filterwarnings("ignore:No .* could be certified")
@pytest.mark.slow
def test_whole_searches_deploy_models_that_meet_the_constraint():
    (record,) = run_constrained_searches(None, "weighted", 0.95, 8)
    assert has_nominal_coverage(record) and record["deploys"] > 0.5


@pytest.mark.filterwarnings("ignore:The baseline stays")
@pytest.mark.parametrize("name", ["no fairer", "fairer, loses too much"])
@pytest.mark.slow
def test_noise_in_validation_rarely_replaces_the_baseline(name):
    (record,) = run_baseline_searches(None, name, "plain", 0.95, 12)
    assert has_nominal_coverage(record) and record["found in validation"] > 0.2
