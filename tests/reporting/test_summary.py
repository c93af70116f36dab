import warnings
from copy import copy, deepcopy

import numpy as np
import pytest
from fairlearn.reductions import DemographicParity, GridSearch
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import fbeta_score, make_scorer, mean_absolute_error
from sklearn.model_selection import ShuffleSplit
from sklearn.pipeline import make_pipeline

from skfair_search import FairRandomSearchCV, ReweighingClassifier
from tests.released.cases import CASES, Centroids
from tests.released.test_released import load_case
from tests.reporting.searches import PARITY, SEARCH_FACTORIES, fit_search
from tests.support import make_biased_data, make_small_search

EXPECTED_PHRASES = {
    "plain": "No real trade-off",
    "families": "training samples per fold=300",
    "three": "demographic_parity_ratio (1 is parity)",
    "blind": "This search was fairness-blind",
    "regression": "mitigate=True, which trains with the groups",
    "multiclass": "class weights=",
    "failing": "1 result failed.",
    "all failed": "There is no selected model. No candidate could be trained",
    "interrupted": "interrupted after 2 results. Set warm_start=True",
    "certified": "Certified at 95% confidence, on 150 held-out samples",
    "uncertified": "There is no selected model. No result could be certified.",
    "infeasible": "no result whose accuracy is at least 0.99. Relax that, or try other",
    "by group": "It also uses each person's group when it decides.",
    "beaten": "loss in accuracy at most 0.2",
    "unbeaten": "The baseline stays: ",
    "no refit": "With refit=False, it was not fitted.",
    "unsupervised": "KMeans.score -",
    "costs": "The groups were used to train the selected model: an error cost more",
}
X, y, groups = make_biased_data(6000)
X = X[:, :3]


def fit_tradeoff_search(**params):
    """A search with a real trade-off: without its first feature, a model is fair."""
    params = {"fairness": PARITY, "n_iter": "all", "cv": 5, **params}
    search = make_small_search(
        FairRandomSearchCV, Centroids(), {"tilt": [0, 1]}, **params
    )
    return search.fit(X, y, sensitive_features=groups)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case_name", SEARCH_FACTORIES)
@pytest.mark.slow
def test_summary_is_short_for_every_search_case(case_name):
    search = fit_search(case_name)
    text = search.summary()
    assert EXPECTED_PHRASES.get(case_name, "In validation, ") in " ".join(text.split())
    verdict, *lines = text.splitlines()
    assert len(verdict.split()) <= 32 and len(lines) <= 30
    assert all(len(line.split()) <= 40 for line in lines)
    notes = [line for line in lines if line.startswith("- ")]
    assert len(notes) == len(set(notes))
    assert ("no selected model" in verdict) != hasattr(search, "best_index_")
    assert "nan" not in text


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", CASES)
def test_searches_saved_by_releases_have_a_summary(name):
    text = load_case(name)[0].summary()
    is_mitigated = name in ("postprocessed", "reduction", "reweighed")
    assert ("was interrupted" in text) == (name == "interrupted")
    assert ("The groups were used to train the selected model" in text) == is_mitigated


def test_tuning_warm_start_is_not_reported_as_an_interruption():
    search = make_small_search(
        FairRandomSearchCV,
        space={"warm_start": [False]},
        constraints={"accuracy": 0.999},
        confidence=None,
    )
    with pytest.warns(UserWarning, match="No result meets the constraints"):
        search.fit(X, y, sensitive_features=groups)
    assert "no result whose accuracy is at least 0.999" in search.summary()


def test_summary_of_an_unfitted_search_raises():
    with pytest.raises(NotFittedError):
        SEARCH_FACTORIES["plain"]().summary()


def test_a_significant_gain_is_reported_with_its_values():
    search = fit_tradeoff_search()
    score, disparity = (search.cv_results_[f"mean_test_{n}"] for n in ("score", PARITY))
    assert search.summary().splitlines()[0] == (
        "Selected result 0 of 2: in validation it loses "
        f"{score[1] - score[0]:.2g} in accuracy and gains "
        f"{disparity[1] - disparity[0]:.2g} in {PARITY} against the best-scoring "
        "candidate. Nothing is certified."
    )
    std = search.cv_results_["std_test_score"]
    text = " ".join(search.summary().split())
    assert "selected model best-scoring candidate result 0 1" in text
    assert (
        f"accuracy {score[0]:.4g} ± {std[0]:.2g} {score[1]:.4g} ± {std[1]:.2g}" in text
    )
    assert "fairness over the best-scoring candidate is beyond noise" in text
    assert "trade-off" not in search.summary()


@pytest.mark.parametrize(
    ("params", "phrase"),
    [
        ({"alpha": 1}, "Result 0 is fairer, with accuracy"),
        (
            {
                "cv": ShuffleSplit(1, random_state=0),
                "baseline": Centroids(0),
                "alpha": 1,
            },
            "rests on a single split",
        ),
        ({"refit": lambda table: 0}, "The function <lambda> chose it."),
        ({"constraints": {PARITY: 0.1}, "confidence": None}, "With confidence=None"),
        ({"baseline": Centroids(0), "alpha": 1}, "model is less fair than the base"),
        (
            {"baseline": Centroids(1), "max_loss": 0.5, "confidence": None},
            "Nothing is certified.",
        ),
    ],
)
def test_summary_describes_each_selection_rule(params, phrase):
    assert phrase in fit_tradeoff_search(**params).summary()


def test_a_gain_from_a_lower_selection_rate_is_reported():
    search = copy(fit_tradeoff_search(scoring="roc_auc"))
    assert "vanishes" not in search.summary()
    search.cv_results_[f"mean_test_{PARITY}_at_equal_shares"][:] = 0.3
    assert (
        "Most of it vanishes if both models have the same selection rate"
        in search.summary()
    )


def test_summary_is_unchanged_by_set_params():
    search = fit_tradeoff_search(scoring="recall", cv=2)
    expected = search.summary()
    search.set_params(scoring="roc_auc", max_loss=0.1, refit=False, mitigate=True)
    assert search.summary() == expected


@pytest.mark.parametrize("scoring", ["roc_auc", "accuracy"])
def test_vacuous_parity_is_explained(scoring):
    rare = (np.random.default_rng(0).random(len(y)) < 0.02 * y).astype(int)
    search = make_small_search(FairRandomSearchCV, scoring=scoring, fairness=PARITY)
    with warnings.catch_warnings(action="ignore"):
        search.fit(X, rare, sensitive_features=groups)
    text = search.summary()
    assert f"for 0.00% of the samples, against a base rate of {rare.mean():.2%}" in text
    assert (f"At the base rate, {PARITY} is" in text) == (scoring == "roc_auc")
    assert "base rate" not in fit_tradeoff_search(scoring=scoring, cv=2).summary()


def test_a_group_without_positives_is_not_called_small():
    with_third = np.where((y == 0) & (np.arange(len(y)) < 1000), "c", groups)
    search = make_small_search(FairRandomSearchCV, fairness="true_positive_rate_ratio")
    with pytest.warns(UserWarning, match="not compared"):
        text = search.fit(X, y, sensitive_features=with_third).summary()
    assert "lack of the class that true_positive_rate_ratio needs" in text
    assert "too few" not in text


def test_missing_groups_are_counted():
    mostly_missing = np.where(np.arange(len(y)) % 10 == 0, groups, None)
    search = make_small_search(FairRandomSearchCV)
    with pytest.warns(UserWarning, match="missing"):
        text = search.fit(X, y, sensitive_features=mostly_missing).summary()
    assert "The group is missing in 5,400 samples (90%)" in text


def f_max(estimator, X, y):
    return estimator.score(X, y)


@pytest.mark.parametrize(
    ("scoring", "name"),
    [
        (None, "accuracy"),
        ("roc_auc", "roc_auc"),
        (make_scorer(fbeta_score, beta=2), "fbeta(beta=2)"),
        (
            make_scorer(mean_absolute_error, greater_is_better=False),
            "neg_mean_absolute_error",
        ),
        (f_max, "f_max"),
        ({"mine": "recall"}, "mine"),
    ],
)
def test_summary_names_the_scorer(scoring, name):
    assert f"\n  {name}  " in fit_tradeoff_search(scoring=scoring, cv=2).summary()


@pytest.mark.filterwarnings("ignore::DeprecationWarning:fairlearn")
@pytest.mark.parametrize(
    ("estimator", "space", "phrase"),
    [
        (
            ReweighingClassifier(Centroids()),
            {"strength": [1]},
            "train the selected model",
        ),
        (
            ReweighingClassifier(Centroids()),
            {"strength": [0, 1]},
            "but not the selected model",
        ),
        (
            make_pipeline(Centroids()),
            {"centroids": [Centroids(), ReweighingClassifier(Centroids())]},
            "but not the selected model",
        ),
        (
            GridSearch(LogisticRegression(), DemographicParity()),
            {"grid_size": [2]},
            "train the selected model",
        ),
    ],
)
def test_summary_states_when_the_groups_were_used_in_training(estimator, space, phrase):
    search = FairRandomSearchCV(estimator, space, n_iter="all", cv=2, refit=lambda _: 0)
    assert phrase in search.fit(X, y, sensitive_features=groups).summary()


def test_summary_has_no_note_on_training_if_the_groups_were_not_used():
    assert "used to train" not in fit_search("plain").summary()


def test_a_threshold_that_moved_is_not_covered_by_the_certificate():
    search = make_small_search(
        FairRandomSearchCV, threshold={"fpr": 0.1}, constraints={"fpr": 0.3}
    ).fit(X, y, sensitive_features=groups)
    assert "threshold has moved" not in search.summary()
    search.best_estimator_.fit_threshold(X + 1, y)
    verdict = search.summary().partition("\n")[0]
    assert "threshold has moved" in verdict and "are certified" not in verdict


def test_excluded_groups_are_named():
    group_labels = np.where(np.arange(len(y)) < 7, "few", groups)
    with pytest.warns(UserWarning, match="min_group_size"):
        search = make_small_search(FairRandomSearchCV).fit(
            X, y, sensitive_features=group_labels
        )
    assert "with too few samples: 'few'." in search.summary()


def test_pruned_candidates_are_counted_and_may_hide_a_better_result():
    search = deepcopy(fit_search("pruned"))
    table, best_scoring = search.cv_results_, search.select(alpha=1)
    pruned = table["pruned"]
    assert pruned.any() and not pruned[best_scoring]
    assert f"pruned {pruned.sum()} of its 16 candidates" in search.summary()

    search.best_index_ = best_scoring
    table["mean_test_score"][pruned] = table["mean_test_score"][best_scoring] + 0.02
    table["mean_test_equalized_odds_difference"][:] = np.where(pruned, 0.1, 0.5)
    assert "candidate's accuracy, by an estimated 0.02." in search.summary()
    assert "only pruned results look fairer" in search.summary()
    assert "try prune=False" in search.summary()


@pytest.mark.parametrize(("n_samples", "expects_warning"), [(300, True), (6000, False)])
def test_summary_warns_of_groups_that_are_small_in_a_fold(n_samples, expects_warning):
    search = make_small_search(FairRandomSearchCV)
    search.fit(X[:n_samples], y[:n_samples], sensitive_features=groups[:n_samples])
    smallest = min("ab", key=list(groups[:n_samples]).count)
    assert (f"The group {smallest!r} has about" in search.summary()) == expects_warning


@pytest.mark.parametrize("threshold", [None, {"selection_rate": 0.3}])
def test_a_baseline_that_stays_under_a_new_threshold_is_reported_as_changed(threshold):
    model = LogisticRegression()
    settings = {"baseline": model, "max_loss": 0.01, "threshold": threshold}
    search = make_small_search(FairRandomSearchCV, model, {}, **settings)
    with pytest.warns(UserWarning, match="The baseline stays"):
        text = search.fit(X, y, sensitive_features=groups).summary()
    assert ("its decisions will change" in text) == bool(threshold)
    assert text.startswith("The baseline stays")
