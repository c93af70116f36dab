"""`mitigate=True`: training the estimator with costs by group and label."""

import pickle

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as fairlearn
from fairlearn.reductions import DemographicParity, ExponentiatedGradient
from imblearn.over_sampling import SMOTE, RandomOverSampler
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from lightgbm import LGBMClassifier
from sklearn import config_context
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from xgboost import XGBClassifier

from skfair_search import (
    DecisionRuleClassifier,
    FairRandomSearchCV,
    make_fairness_metric,
    write_report,
)
from tests.search.workloads import make_tilted_search, record_fits
from tests.support import (
    assert_same_results,
    every_search,
    make_biased_data,
    make_small_search,
)

X, y, groups = make_biased_data(2400)
NEW = make_biased_data(20_000, seed=1)
PARITY = {"fairness": "demographic_parity_ratio", "mitigate": True}


def fit_search(
    estimator=None, search_class=FairRandomSearchCV, data=(X, y, groups), **params
):
    search = make_small_search(
        search_class, estimator, {}, error_score="raise", **PARITY | params
    )
    return search.fit(data[0], data[1], sensitive_features=data[2])


def score_on_new_samples(model, metric=fairlearn.demographic_parity_ratio, new=NEW):
    predicted = model.predict(new[0])
    return np.mean(predicted == new[1]), metric(
        new[1], predicted, sensitive_features=new[2]
    )


@pytest.fixture(scope="module")
def search():
    return fit_search()


@every_search
@pytest.mark.slow
def test_the_users_candidates_run_as_before_and_the_best_get_mitigated_results(
    search_class,
):
    plain, mitigated = (
        make_small_search(search_class, **PARITY | {"mitigate": mitigate}).fit(
            X, y, sensitive_features=groups
        )
        for mitigate in (False, True)
    )
    table = pd.DataFrame(mitigated.cv_results_)
    np.testing.assert_array_equal(
        table["mean_test_score"][table["group_costs"].isna()],
        plain.cv_results_["mean_test_score"],
    )
    assert "group_costs" not in plain.cv_results_ and plain.best_group_costs_ is None
    assert mitigated.best_group_costs_ == table["group_costs"][mitigated.best_index_]
    accuracy, ratio = score_on_new_samples(mitigated)
    assert accuracy > 0.68 and ratio > 0.88


@pytest.mark.slow
def test_the_results_spread_along_the_front(search):
    fairness = np.sort(search.pareto_front_["mean_test_fairness"])
    assert fairness[-1] > 0.9 and np.diff(fairness).max() < 0.15


def test_a_result_can_be_rebuilt_from_its_costs_with_scikit_learn_alone(search):
    def fit_with_costs(costs, indices):
        sample_costs = np.array(
            [costs[g][k] for g, k in zip(groups[indices], y[indices], strict=True)]
        )
        labels = np.where(sample_costs < 0, 1 - y[indices], y[indices])
        return LogisticRegression().fit(
            X[indices], labels, sample_weight=abs(sample_costs)
        )

    table = search.cv_results_
    train, test = next(StratifiedKFold(3).split(X, y))
    for costs, score in zip(
        table["group_costs"][1:], table["split0_test_score"][1:], strict=True
    ):
        assert fit_with_costs(costs, train).score(X[test], y[test]) == pytest.approx(
            score
        )
    deployed = search.best_estimator_.estimator_
    assert type(deployed) is LogisticRegression
    np.testing.assert_allclose(
        deployed.coef_, fit_with_costs(search.best_group_costs_, slice(None)).coef_
    )


def test_a_precomputed_kernel_gets_reweighing():
    data = X[:300] @ X[:300].T, y[:300], groups[:300]
    search = fit_search(SVC(kernel="precomputed", C=0.1), data=data, refit=False)
    costs = search.cv_results_["group_costs"][2]
    table = pd.crosstab(data[2], data[1], normalize=True)
    independent = np.outer(table.sum(axis=1), table.sum(axis=0))
    actual = pd.DataFrame(costs).T.sort_index()
    np.testing.assert_allclose(actual, independent / table, atol=1e-3)


MODELS = {
    "forest": RandomForestClassifier(10, min_samples_leaf=30, random_state=0),
    "xgboost": XGBClassifier(n_estimators=10, max_depth=2),
    "margins": make_pipeline(StandardScaler(), LinearSVC(random_state=0)),
    "no weights": LinearDiscriminantAnalysis(),
    "sampler": make_sampling_pipeline(
        RandomOverSampler(random_state=0), LogisticRegression()
    ),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.slow
def test_any_model_gains_and_behaves_as_its_result_says(name):
    search = fit_search(MODELS[name])
    assert type(search.best_estimator_.estimator_) is type(MODELS[name])
    accuracy, ratio = score_on_new_samples(search)
    assert accuracy > 0.65 and ratio > 0.85
    test = next(StratifiedKFold(3).split(X, y))[1]
    model = search.refit_at(
        search.best_index_, X, y, sensitive_features=groups, split=0
    )
    expected = [
        search.cv_results_[f"split0_test_{n}"][search.best_index_]
        for n in ("score", "fairness")
    ]
    assert score_on_new_samples(
        model, new=(X[test], y[test], groups[test])
    ) == pytest.approx(expected)
    assert getattr(search.best_estimator_.estimator_, "_sample_weight", None) is None


@pytest.mark.parametrize(
    "name",
    ["equalized_odds_ratio", "true_positive_rate_ratio", "false_positive_rate_ratio"],
)
@pytest.mark.slow
def test_the_selected_fairness_metric_improves_among_many_groups(name):
    data, new = (
        make_biased_data(n, seed, n_groups=4) for n, seed in ((6000, 0), (40_000, 1))
    )
    search = fit_search(data=data, fairness=name)
    unmitigated = LogisticRegression().fit(*data[:2])
    metric = getattr(fairlearn, name)
    before, after = (
        score_on_new_samples(model, metric, new)[1] for model in (unmitigated, search)
    )
    assert 1 - after < 0.6 * (1 - before)


@pytest.mark.parametrize("pos_label", ["no", "yes"])
@pytest.mark.slow
def test_an_operating_point_is_kept_for_either_class(pos_label):
    labels = np.array(["no", "yes"])
    search = fit_search(
        data=(X, labels[y], groups),
        threshold={"selection_rate": 0.2},
        scoring="roc_auc",
        pos_label=pos_label,
    )
    is_positive = search.predict(NEW[0]) == pos_label
    assert is_positive.mean() == pytest.approx(0.2, abs=0.04)
    assert (
        fairlearn.demographic_parity_ratio(
            is_positive, is_positive, sensitive_features=NEW[2]
        )
        > 0.8
    )


@pytest.mark.parametrize("scoring", ["roc_auc", "precision"])
@pytest.mark.slow
def test_a_scorer_that_does_not_constrain_the_threshold_keeps_the_selection_rate(
    scoring,
):
    search = fit_search(scoring=scoring)
    assert search.predict(NEW[0]).mean() == pytest.approx(0.5, abs=0.1)
    assert score_on_new_samples(search)[1] > 0.85


@pytest.mark.parametrize("confidence", [None, 0.95])
@pytest.mark.slow
def test_results_concentrate_near_a_constraint(confidence):
    data = make_biased_data(12_000)
    params = {
        "constraints": {"demographic_parity_ratio": 0.7},
        "confidence": confidence,
    }
    search = fit_search(data=data, **params)
    assert 0.68 < score_on_new_samples(search)[1] < 0.8
    fairness = search.cv_results_["mean_test_fairness"]
    assert np.mean((fairness > 0.68) & (fairness < 0.88)) > 0.6


@pytest.mark.slow
def test_results_concentrate_near_a_lower_bound_on_the_score():
    search = fit_search(constraints={"score": 0.78}, confidence=None, alpha=0)
    assert 0.78 <= search.best_score_ < 0.785


@pytest.mark.slow
def test_other_metrics_and_more_classes_are_searched():
    def compute_ratio(y_true, y_pred, *, sensitive_features):
        rates = pd.Series(y_pred).groupby(sensitive_features).mean()
        return rates.min() / rates.max()

    custom = fit_search(
        fairness=make_fairness_metric(compute_ratio, greater_is_better=True)
    )
    assert score_on_new_samples(custom)[1] > 0.8
    many = fit_search(data=make_biased_data(2400, n_classes=3))
    assert many.best_fairness_ > many.cv_results_["mean_test_fairness"][0] + 0.1


@pytest.mark.slow
def test_the_results_show_what_costs_do_to_calibration():
    search = fit_search(
        scoring=["accuracy", "neg_brier_score"],
        fairness=["demographic_parity_ratio", "calibration_difference"],
    )
    brier = search.cv_results_["mean_test_neg_brier_score"]
    assert brier[search.best_index_] < brier[0] - 0.02


@pytest.mark.slow
def test_missing_groups_weights_routing_and_rounds_can_be_combined():
    known = np.where(np.arange(2400) % 10, groups, None)
    with config_context(enable_metadata_routing=True):
        model = LGBMClassifier(
            n_estimators=12, num_leaves=4, verbose=-1
        ).set_fit_request(sample_weight=True)
        search = make_small_search(
            FairRandomSearchCV,
            model,
            {},
            scoring="accuracy",
            threshold="search",
            round_fractions=[0.5],
            **PARITY,
        )
        with pytest.warns(UserWarning, match="missing in 240 samples"):
            search.fit(
                X, y, sensitive_features=known, sample_weight=1.0 + (X[:, 2] > 0)
            )
    assert not search.failures_ and score_on_new_samples(search)[1] > 0.8
    assert {*search.cv_results_["group_costs"][-1]} == {"a", "b", None}


def test_with_alpha_one_nothing_trains_on_the_groups():
    assert list(fit_search(alpha=1).cv_results_["group_costs"]) == [None]


@pytest.mark.slow
def test_the_best_scoring_candidate_has_no_costs_even_if_they_score_best():
    # On few samples, some costs score best by chance.
    search = fit_search(
        data=(X[:300], y[:300], groups[:300]), scoring="balanced_accuracy"
    )
    table = search.cv_results_
    assert table["group_costs"][table["mean_test_score"].argmax()] is not None
    assert table["group_costs"][search.select(alpha=1)] is None


@pytest.mark.slow
def test_workers_and_stopping_change_nothing(search):
    assert_same_results(fit_search(n_jobs=2), search)
    stopped = fit_search(max_time=0, warm_start=True)
    assert len(stopped.cv_results_["params"]) == 1
    stopped = pickle.loads(pickle.dumps(stopped)).set_params(max_time=None)
    assert_same_results(stopped.fit(X, y, sensitive_features=groups), search)


@pytest.mark.slow
def test_warm_start_repeats_no_trial_and_mitigate_false_drops_the_costs():
    search = make_tilted_search(
        FairRandomSearchCV, n_iter=2, warm_start=True, refit=False, **PARITY
    )
    search.fit(X, y, sensitive_features=groups)
    with record_fits() as fits:
        search.fit(X, y, sensitive_features=groups)
    # Only the models of the label and the groups.
    assert fits.total() == 6
    search.set_params(mitigate=False).fit(X, y, sensitive_features=groups)
    assert len(search.cv_results_["params"]) == 2


@pytest.mark.slow
def test_a_result_with_costs_needs_the_groups_and_the_report_says_so(search, tmp_path):
    with pytest.raises(ValueError, match="needs the groups"):
        search.refit_at(search.best_index_, X, y)
    data = {"X": NEW[0][:500], "y": NEW[1][:500], "sensitive_features": NEW[2][:500]}
    page = write_report(search, tmp_path / "report.html", **data).read_text("utf-8")
    assert "The groups were used to train the selected model" in page
    assert "The groups were used to train the selected model" in search._repr_html_()


@pytest.mark.parametrize(
    ("estimator", "sensitive_features", "cause"),
    [
        (LogisticRegression(), None, "needs the groups"),
        (
            make_sampling_pipeline(SMOTE(), LogisticRegression()),
            groups,
            "SMOTE made new samples",
        ),
        (
            ExponentiatedGradient(LogisticRegression(), DemographicParity()),
            groups,
            "costs of their own",
        ),
    ],
)
def test_inputs_that_do_not_support_costs_raise(estimator, sensitive_features, cause):
    search = make_small_search(FairRandomSearchCV, clone(estimator), {}, mitigate=True)
    with pytest.raises(ValueError, match=cause):
        search.fit(X, (X[:, 1] > 0.5) * 1, sensitive_features=sensitive_features)
    assert not hasattr(search, "cv_results_")


def test_costs_are_not_dropped_when_the_groups_are_renamed(search):
    renamed = pd.factorize(groups)[0] + 10
    with pytest.raises(ValueError, match="Name the groups as for fit"):
        search.refit_at(search.best_index_, X, y, sensitive_features=renamed)


class LabelOnlyClassifier(LogisticRegression):
    """Fails on a target that follows the group alone, as for the group models."""

    def fit(self, X, y, sample_weight=None):
        if abs(np.corrcoef(X[:, 1], y)[0, 1]) < 0.1:
            raise np.linalg.LinAlgError
        return super().fit(X, y, sample_weight)


@pytest.mark.slow
def test_a_failed_model_of_the_groups_does_not_end_the_search():
    assert fit_search(LabelOnlyClassifier(), cv=3).best_group_costs_


@pytest.mark.slow
def test_costs_reach_a_model_behind_a_wrapper_that_does_not_forward_weights():
    model = CalibratedClassifierCV(make_pipeline(StandardScaler(), LinearSVC()), cv=2)
    params = {"constraints": {"demographic_parity_ratio": 0.8}, "confidence": None}
    wrapped, plain = (
        score_on_new_samples(fit_search(m, **params)) for m in (model, LinearSVC())
    )
    assert wrapped[0] > plain[0] - 0.03 and wrapped[1] > 0.7


@pytest.mark.slow
def test_no_costs_leave_a_single_class():
    labels = np.where(groups == groups[0], 0, y)
    assert not fit_search(data=(X, labels, groups)).failures_


def test_a_model_with_its_own_operating_point_raises():
    model = DecisionRuleClassifier(LogisticRegression(), threshold={"fpr": 0.1})
    with pytest.raises(ValueError, match="give its threshold to the search"):
        fit_search(model)
