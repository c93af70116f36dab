"""Several attributes, reference groups and estimated groups, against references."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as fairlearn
from scipy.stats import ks_2samp
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import recall_score

from skfair_search import Attribute, FairRandomSearchCV, certify, make_fairness_metric
from skfair_search._metrics.fairness.definitions import FAIRNESS_NAMES, QUANTITIES
from skfair_search._stats.binomial import compute_ratio_lower_bound
from tests.support import RACES, make_people_data

seeds = pytest.mark.parametrize("seed", range(4))
AIR, SMD = "adverse_impact_ratio", "standardized_mean_difference"
DISTRIBUTION = "prediction_distribution_difference"


class Case:
    def __init__(self, seed, regression=False):
        self.X, self.y, self.people = make_people_data(500, seed)
        rng = np.random.default_rng(seed)
        self.weights = rng.integers(1, 4, 500) if seed % 2 else None
        model = LinearRegression() if regression else LogisticRegression()
        self.model = model.fit(self.X, self.y)
        self.predicted = self.model.predict(self.X)

    def certify_constraints(self, compare, *names, **settings):
        return certify(
            self.model,
            self.X,
            self.y,
            sensitive_features=self.people,
            sample_weight=self.weights,
            constraints=dict.fromkeys(names, 0.5),
            compare=compare,
            **{"confidence": 0.5, "min_group_size": 0, **settings},
        ).constraints

    def compute_value(self, compare, name, **settings):
        return self.certify_constraints(compare, name, **settings)[name].estimate

    def compute_group_means(self, values, column):
        weights = pd.Series(np.ones(500) if self.weights is None else self.weights)
        groups = self.people[column]
        return (weights * values).groupby(groups).sum() / weights.groupby(groups).sum()


@seeds
def test_each_attribute_is_compared_as_fairlearn_compares_it_alone(seed):
    case, name = Case(seed), "equalized_odds_difference"
    columns = {"sex": "sex", "race": "race", "sex & age": ["sex", "age"]}
    results = case.certify_constraints(
        list(columns.values()), name, *(f"{name}[{label}]" for label in columns)
    )
    expected = {
        f"{name}[{label}]": fairlearn.equalized_odds_difference(
            case.y,
            case.predicted,
            sensitive_features=case.people[column],
            sample_weight=case.weights,
        )
        for label, column in columns.items()
    }
    expected[name] = max(expected.values())
    assert {k: r.estimate for k, r in results.items()} == pytest.approx(expected)
    assert results[name].bound == max(result.bound for result in results.values())


@seeds
@pytest.mark.parametrize("reference", RACES)
@pytest.mark.slow
def test_disparities_to_a_reference(seed, reference):
    case, compare = Case(seed), [Attribute("race", reference=reference)]
    recall = fairlearn.MetricFrame(
        metrics=recall_score,
        y_true=case.y,
        y_pred=case.predicted,
        sensitive_features=case.people["race"],
        sample_params={"sample_weight": case.weights},
    ).by_group
    ratios = recall / recall[reference]
    assert case.compute_value(compare, "true_positive_rate_ratio") == pytest.approx(
        min(ratios.min(), 1 / ratios.max())
    )
    assert case.compute_value(
        compare, "true_positive_rate_difference"
    ) == pytest.approx((recall - recall[reference]).abs().max())
    for label in (0, 1):
        rates = case.compute_group_means(case.predicted == label, "race")
        assert case.compute_value(compare, AIR, favorable_label=label) == pytest.approx(
            rates.drop(reference).min() / rates[reference]
        )
        assert case.compute_value(
            ["race"], AIR, favorable_label=label
        ) == pytest.approx(rates.min() / rates.max())


def test_a_bound_covers_only_the_pairs_with_the_reference():
    case = Case(0)
    counts = pd.crosstab(case.people["race"], case.predicted)

    def compute_pair_bound(low, high):
        pair = counts.loc[[low, high]]
        pair_mask = np.array([[False, True], [False, False]])
        return compute_ratio_lower_bound(
            pair[1], pair.sum(axis=1), 0.9, pair_mask=pair_mask
        )

    compare = [Attribute("race", reference="hispanic")]
    results = case.certify_constraints(
        compare, AIR, "selection_rate_ratio", favorable_label=1, confidence=0.9
    )
    below = [compute_pair_bound(race, "hispanic") for race in ("white", "black")]
    above = [compute_pair_bound("hispanic", race) for race in ("white", "black")]
    assert results[AIR].bound == pytest.approx(min(below), abs=1e-6)
    assert results["selection_rate_ratio"].bound == pytest.approx(
        min(below + above), abs=1e-6
    )
    lowest = [Attribute("race", reference="white")]
    assert case.certify_constraints(lowest, AIR, favorable_label=1)[AIR].bound == 1


@seeds
@pytest.mark.parametrize("regression", [False, True])
def test_standardized_mean_difference(seed, regression):
    case = Case(seed, regression)
    scores = case.predicted if regression else case.model.predict_proba(case.X)[:, 1]
    std = np.sqrt(np.cov(scores, fweights=case.weights, ddof=0))
    means = case.compute_group_means(scores, "race") / std
    assert case.compute_value(["race"], SMD) == pytest.approx(np.ptp(means))
    assert case.compute_value(
        [Attribute("race", reference="hispanic")], SMD
    ) == pytest.approx((means - means["hispanic"]).abs().max())


@seeds
@pytest.mark.parametrize("regression", [False, True])
def test_prediction_distribution_difference(seed, regression):
    case = Case(seed, regression)
    scores = case.predicted if regression else case.model.predict_proba(case.X)[:, 1]
    repeats = 1 if case.weights is None else case.weights
    races = np.repeat(case.people["race"].to_numpy(), repeats)
    scores = np.repeat(scores, repeats)
    distances = {
        pair: ks_2samp(*(scores[races == race] for race in pair)).statistic
        for pair in combinations(RACES, 2)
    }
    value = case.compute_value(["race"], DISTRIBUTION)
    assert value == pytest.approx(max(distances.values()))
    value = case.compute_value([Attribute("race", reference="hispanic")], DISTRIBUTION)
    expected = max(d for pair, d in distances.items() if "hispanic" in pair)
    assert value == pytest.approx(expected)


@seeds
@pytest.mark.slow
def test_the_two_estimates_are_a_weighted_mean_and_least_squares(seed):
    case = Case(seed)
    case.people.loc[:20, RACES] = np.nan
    probabilities, approved = (
        case.people[RACES][21:].to_numpy(),
        case.predicted[21:] == 0,
    )
    weights = np.ones(479) if case.weights is None else case.weights[21:]
    line = LinearRegression(fit_intercept=False).fit(probabilities, approved, weights)
    rates = {
        "weighted": (weights * approved) @ probabilities / (weights @ probabilities),
        "linear": line.coef_,
    }
    expected = {f"{AIR}[r, {k}]": v[1:].min() / v[0] for k, v in rates.items()}
    expected[f"{AIR}[r]"] = min(expected.values())
    compare = [Attribute("r", probabilities=RACES, reference="white")]
    with pytest.warns(UserWarning, match="r is missing in 21 samples"):
        results = case.certify_constraints(compare, *expected, favorable_label=0)
    assert {k: r.estimate for k, r in results.items()} == pytest.approx(expected)
    assert all("calibrated" in result.assumptions[0] for result in results.values())


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("regression", [False, True])
def test_one_hot_probabilities_give_the_values_of_known_groups(seed, regression):
    case, reference = Case(seed, regression), [None, "hispanic"][seed]
    case.people[RACES] = pd.get_dummies(case.people["race"])[RACES] * 100
    names = [
        name
        for name in FAIRNESS_NAMES
        if name in (SMD, DISTRIBUTION)
        or bool(QUANTITIES[name.rpartition("_")[0]].target_power) == regression
    ]

    def compute_values(**attribute_params):
        search = FairRandomSearchCV(
            case.model,
            {},
            n_iter=1,
            fairness=names,
            compare=[Attribute("race", reference=reference, **attribute_params)],
            favorable_label=None if regression else 0,
            cv=[(np.arange(500), np.arange(500))],
            refit=False,
        )
        search.fit(
            case.X, case.y, sensitive_features=case.people, sample_weight=case.weights
        )
        return {name: search.cv_results_[f"mean_test_{name}"][0] for name in names}

    assert compute_values(probabilities=RACES) == pytest.approx(compute_values())


def test_a_custom_metric_gets_one_attribute_at_a_time():
    def count_groups(y, predicted, *, sensitive_features):
        assert set(sensitive_features) in ({"f", "m"}, set(RACES))
        return len(set(sensitive_features))

    metric = make_fairness_metric(count_groups, greater_is_better=False)
    names = "count_groups", "count_groups[sex]"
    results = Case(0).certify_constraints(["sex", "race"], *names, metrics=metric)
    assert [results[name].estimate for name in names] == [3, 2]
