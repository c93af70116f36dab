"""`compare`, `favorable_label` and ranges, through whole searches."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

from skfair_search import (
    Attribute,
    DecisionRuleClassifier,
    FairRandomSearchCV,
    ReweighingClassifier,
    certify,
    make_fairness_metric,
)
from skfair_search._data.dataset import check_dataset
from skfair_search._estimators.training.cost_training import GroupCosts
from tests.support import (
    RACES,
    assert_same_results,
    every_search,
    make_people_data,
    make_small_search,
)

AIR = "adverse_impact_ratio"
ESTIMATED = Attribute("race", probabilities=RACES, reference="white")
COMPARE = [Attribute("sex", reference="m"), "age", ESTIMATED]
X, y, PEOPLE = make_people_data()


def fit_search(search_class=FairRandomSearchCV, people=PEOPLE, **params):
    params = {"fairness": AIR, "favorable_label": 0, "compare": COMPARE, **params}
    return make_small_search(search_class, **params).fit(
        X, y, sensitive_features=people
    )


@every_search
def test_an_unqualified_metric_name_is_the_worst_attribute(search_class):
    search = fit_search(search_class, threshold="search")
    results = search.cv_results_
    parts = ["sex", "age", "race, weighted", "race, linear"]
    by_part = [results[f"split1_test_{AIR}[{part}]"] for part in parts]
    np.testing.assert_array_equal(
        results[f"split1_test_{AIR}"], np.min(by_part, axis=0)
    )
    np.testing.assert_array_equal(
        results[f"split1_test_{AIR}[race]"], np.min(by_part[2:], axis=0)
    )
    assert {"sex=f", "age=old", "race=black"} < set(search.groups_)
    assert len(search.groups_) == 7
    assert np.isfinite(results["pooled_test_fairness"]).all()


def test_attribute_results_match_a_single_attribute_search():
    settings = {"threshold": {"selection_rate": 0.3}, "scoring": "roc_auc"}
    combined = fit_search(**settings).cv_results_
    single = fit_search(compare=COMPARE[:1], **settings).cv_results_
    np.testing.assert_allclose(
        combined[f"mean_test_{AIR}[sex]"], single[f"mean_test_{AIR}"]
    )
    np.testing.assert_array_equal(
        combined["mean_test_score"], single["mean_test_score"]
    )


@pytest.mark.slow
def test_favorable_label_does_not_affect_scores_or_thresholds():
    settings = {"threshold": {"selection_rate": 0.3}, "scoring": "precision"}
    first, second = (
        fit_search(favorable_label=k, **settings).cv_results_ for k in (0, 1)
    )
    for name in ("mean_test_score", "threshold"):
        np.testing.assert_array_equal(first[name], second[name])
    assert np.all(first[f"mean_test_{AIR}[sex]"] < 1)
    assert np.all(second[f"mean_test_{AIR}[sex]"] > 1)


def test_a_ratio_above_parity_does_not_increase_fairness():
    search = fit_search(favorable_label=1, compare=COMPARE[:1])
    results = search.cv_results_
    assert np.all(results[f"mean_test_{AIR}"] > 1)
    assert np.all(results["mean_test_fairness"] == 1)
    assert search.pareto_front_["index"].tolist() == [
        results["mean_test_score"].argmax()
    ]


def test_select_computes_attribute_metrics_as_a_search_does():
    name = "false_negative_rate_difference"
    search = pickle.loads(pickle.dumps(fit_search()))
    reference = fit_search(fairness=[AIR, name])
    for part in ("[race]", "[sex]", ""):
        values = reference.cv_results_[f"mean_test_{name}{part}"]
        bound = values[reference.cv_results_["is_eligible"]].min()
        assert values[search.select(constraints={name + part: bound})] == bound
        with pytest.raises(ValueError, match="No result meets"):
            search.select(constraints={name + part: bound - 1e-6})


def test_a_search_certifies_one_attribute_and_certify_takes_its_settings():
    search = fit_search(constraints={f"{AIR}[age]": 0.5, f"{AIR}[race]": 0.1})
    assert search.certificate_.passed
    assert "probabilities are calibrated" in search.certificate_.message
    X_new, y_new, people = make_people_data(seed=1)
    is_old = people["age"] == "old"
    new_labels = ["older", "oldest"] * 200 + ["older"] * (is_old.sum() - 400)
    people.loc[is_old, "age"] = new_labels
    certificate = certify(
        search, X_new, y_new, sensitive_features=people, constraints={AIR: 0.1}
    )
    assert certificate.constraints[AIR].groups_without_evidence == ["age=old"]


@every_search
def test_a_range_constraint_bounds_a_rate_on_both_sides(search_class):
    search = fit_search(
        search_class,
        scoring="precision",
        threshold="search",
        constraints={"selection_rate": (0.5, 0.8)},
    )
    low, high = search.certificate_.constraints.values()
    assert 0.5 <= low.bound < low.estimate == high.estimate < high.bound <= 0.8
    rates = search.cv_results_["mean_test_selection_rate"]
    assert (
        0.6 <= rates[search.select(constraints={"selection_rate": (0.6, 0.7)})] <= 0.7
    )


@pytest.mark.parametrize("library", ["polars", "pyarrow", "numpy"])
@pytest.mark.slow
def test_any_table_gives_the_same_results(library):
    columns = PEOPLE.to_dict("list")
    compare = COMPARE
    if library == "numpy":
        people = PEOPLE.to_numpy()
        compare = [
            Attribute(4, reference="m"),
            5,
            Attribute("race", probabilities=[0, 1, 2], reference=0),
        ]
    else:
        module = pytest.importorskip(library)
        people = (
            module.table(columns) if library == "pyarrow" else module.DataFrame(columns)
        )
    np.testing.assert_allclose(
        fit_search(people=people, compare=compare).cv_results_[f"mean_test_{AIR}"],
        fit_search().cv_results_[f"mean_test_{AIR}"],
    )


def test_a_small_estimated_group_is_excluded():
    people = PEOPLE.assign(rare=PEOPLE["white"] ** 8 / 10)
    people["white"] -= people["rare"]
    compare = [Attribute("race", probabilities=[*RACES, "rare"])]
    with pytest.warns(UserWarning, match="smaller than min_group_size.*'race=rare'"):
        assert fit_search(people=people, compare=compare).excluded_groups_ == [
            "race=rare"
        ]


@pytest.mark.parametrize(
    ("change", "people"),
    [
        ({"compare": [Attribute("sex", reference="f"), *COMPARE[1:]]}, PEOPLE),
        ({"favorable_label": 1}, PEOPLE),
        ({}, PEOPLE.assign(white=PEOPLE["white"] * 0.999)),
        ({}, PEOPLE.assign(age=PEOPLE["age"].to_numpy()[::-1])),
    ],
)
@pytest.mark.slow
def test_results_of_another_comparison_are_never_reused(change, people, tmp_path):
    search = fit_search(memory=tmp_path, warm_start=True)
    with pytest.raises(ValueError, match="these differ"):
        search.set_params(**change).fit(X, y, sensitive_features=people)
    rerun = clone(search).fit(X, y, sensitive_features=people)
    assert_same_results(rerun, fit_search(people=people, **change))


CUSTOM = make_fairness_metric(
    lambda y, p, sensitive_features: 0, greater_is_better=False
)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"favorable_label": None}, "Name it with favorable_label"),
        ({"favorable_label": "yes"}, "not among the classes"),
        ({"compare": ["sexx"]}, "no column 'sexx'.*'sex'"),
        ({"compare": []}, "compare is empty"),
        ({"compare": ["sex", Attribute("sex")]}, "more than once"),
        ({"compare": [Attribute("sex", reference="male")]}, "'male' is not among"),
        ({"compare": ["white"]}, "Cannot compare 'white'.*continuous"),
        ({"compare": [Attribute("r", probabilities=RACES[:2])]}, "do not sum to 1"),
        ({"compare": [Attribute("r", probabilities=["white"])]}, "two or more"),
        ({"compare": [Attribute("r", probabilities=["sex", "age"])]}, "numbers"),
        ({"people": PEOPLE.assign(white=0.5, black=0.3, hispanic=0.2)}, "apart"),
        ({"people": PEOPLE.assign(white=-PEOPLE["white"])}, "negative"),
        ({"people": PEOPLE.assign(white=PEOPLE["white"][1:])}, "only some"),
        ({"people": None}, "pass sensitive_features"),
        ({"fairness": CUSTOM}, "only as probabilities"),
        (
            {"estimator": ReweighingClassifier(LogisticRegression()), "space": {}},
            "mitigate=True instead",
        ),
        ({"constraints": {f"{AIR}[gender]": 0.8}}, "nearest valid names"),
        ({"constraints": {f"{AIR}[sex]": 80}}, "cannot reach 80"),
        ({"constraints": {AIR: (0.8, 1.25)}}, "one number: its lower bound"),
        ({"constraints": {"selection_rate": (0.4, 0.2)}}, "from low to high"),
    ],
)
def test_invalid_input_raises(params, message):
    with pytest.raises(ValueError, match=message):
        fit_search(**params)


@pytest.mark.parametrize("fairness", [AIR, "standardized_mean_difference"])
@pytest.mark.slow
def test_costs_beat_a_baseline_on_known_and_estimated_groups_at_once(fairness):
    X, y, people = make_people_data(8000)
    X_new, _, people_new = make_people_data(40_000, seed=1)
    search = FairRandomSearchCV(
        LogisticRegression(),
        {},
        n_iter="all",
        cv=3,
        scoring="roc_auc",
        threshold={"selection_rate": 0.3},
        fairness=fairness,
        favorable_label=0,
        compare=[COMPARE[0], ESTIMATED],
        baseline=LogisticRegression(),
        max_loss=0.06,
        mitigate=True,
        random_state=0,
    ).fit(X, y, sensitive_features=people)
    assert set(search.best_group_costs_) == set(search.groups_)

    def compute_ratios(model):
        rates = (
            people_new.assign(ok=model.predict(X_new) == 0).groupby(c)["ok"].mean()
            for c in ("sex", "race")
        )
        return np.array([rate.min() / rate.max() for rate in rates])

    assert np.all(
        compute_ratios(search) - compute_ratios(search.baseline_estimator_)
        > [0.02, 0.08]
    )


def test_sample_cost_is_the_mean_expected_cost_over_attributes():
    data = check_dataset(
        X,
        y,
        PEOPLE,
        None,
        estimator_type="classifier",
        pos_label=None,
        min_group_size=0,
        compare=["sex", ESTIMATED],
    )
    costs = {"sex=f": {1: 3.0}, "race=black": {0: -1.0}}
    by_sex = np.where((PEOPLE["sex"] == "f") & (y == 1), 3, 1)
    by_race = 1 - 2 * PEOPLE["black"] * (y == 0)
    by_label = GroupCosts(costs).compute_costs(data.as_subset())
    signed_costs = (by_label[:, 1] - by_label[:, 0]) * (2 * y - 1)
    np.testing.assert_allclose(signed_costs, (by_sex + by_race) / 2, atol=1e-12)


@pytest.mark.slow
def test_mitigation_satisfies_a_range_constraint():
    constraints = {"selection_rate": (0.3, 0.4), f"{AIR}[race]": 0.85}
    search = fit_search(
        mitigate=True, constraints=constraints, confidence=None, threshold="search"
    )
    assert (
        0.3 <= search.cv_results_["mean_test_selection_rate"][search.best_index_] <= 0.4
    )
    assert search.best_group_costs_


def test_a_baseline_with_a_threshold_keeps_it():
    baseline = DecisionRuleClassifier(LogisticRegression(), threshold=0.2)
    search = fit_search(baseline=baseline, threshold="search")
    np.testing.assert_array_equal(
        search.baseline_estimator_.predict(X), baseline.fit(X, y).predict(X)
    )
