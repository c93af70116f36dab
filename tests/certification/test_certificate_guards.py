"""Aliases in constraints, interrupted tests and constant predictors."""

import pickle

import numpy as np
import pytest
from fairlearn.metrics import demographic_parity_difference
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression, Ridge

from skfair_search import (
    FairRandomSearchCV,
    certify,
    make_fairness_metric,
    make_objective,
)
from skfair_search._certification.certifier import Certifier
from skfair_search._certification.margins import Margins
from tests.support import every_search, make_biased_data, make_small_search

X, y, GROUPS = make_biased_data(1200)
X_NEW, Y_NEW, GROUPS_NEW = make_biased_data(1200, seed=1)
DIFFERENCE = "demographic_parity_difference"
SCORING = {"scoring": {"f1": "f1", "accuracy": "accuracy"}, "refit": "accuracy"}


def fit_search(search_class=FairRandomSearchCV, target=y, **params):
    return make_small_search(search_class, **params).fit(
        X, target, sensitive_features=GROUPS
    )


def certify_on_new_samples(model, constraints, **params):
    params |= {"sensitive_features": GROUPS_NEW, "constraints": constraints}
    return certify(model, X_NEW, Y_NEW, **params)


def get_limits(certificate):
    return {name: result.limit for name, result in certificate.constraints.items()}


@pytest.fixture(scope="module")
def search():
    return fit_search(fairness=DIFFERENCE, threshold=None, **SCORING)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("pairs", "expected"),
    [
        ([("accuracy", 0.99), ("score", 0.5)], {"accuracy": 0.99}),
        ([("accuracy", 0.5), ("score", 0.99)], {"accuracy": 0.99}),
        ([(DIFFERENCE, 0.001), ("fairness", 0.1)], {DIFFERENCE: 0.001}),
        ([(DIFFERENCE, 0.9), ("fairness", 0.999)], {DIFFERENCE: 0.001}),
    ],
)
@pytest.mark.slow
def test_the_stricter_of_two_constraints_on_a_metric_applies(
    search, pairs, expected, order
):
    constraints = dict(pairs[::order])
    with pytest.warns(UserWarning, match="could be certified"):
        constrained = fit_search(
            fairness=DIFFERENCE, threshold=None, constraints=constraints, **SCORING
        )
    assert constrained.constraints_ == pytest.approx(expected)
    with pytest.raises(ValueError, match="No result meets"):
        search.select(constraints=constraints)
    certificate = certify_on_new_samples(search, constraints)
    assert get_limits(certificate) == pytest.approx(expected)
    assert not certificate.passed


def test_a_bound_narrows_a_range_on_the_same_metric():
    model = LogisticRegression().fit(X, y)
    scoring = {"recall": "recall"}
    constraints = {"recall": (0.2, 0.95), "score": 0.5}
    certificate = certify_on_new_samples(model, constraints, scoring=scoring)
    assert get_limits(certificate) == {"recall (low)": 0.5, "recall (high)": 0.95}
    with pytest.raises(ValueError, match="names recall twice"):
        certify_on_new_samples(model, constraints | {"score": 0.99}, scoring=scoring)


def test_certify_ignores_the_attributes_of_a_plain_estimator():
    model = HistGradientBoostingClassifier(max_iter=3).fit(X, y)
    vars(model).update(compare="x", favorable_label="x", pos_label="x")
    result = certify_on_new_samples(model, {"score": 0.5}).constraints["score"]
    assert result.estimate == pytest.approx(model.score(X_NEW, Y_NEW))


def test_the_fairness_alias_needs_a_search(search):
    with pytest.raises(ValueError, match="alias of a search's fairness_metric_"):
        certify_on_new_samples(search.best_estimator_, {"fairness": 0.5})


@pytest.mark.slow
def test_the_fairness_alias_finds_a_custom_metric():
    metric = make_fairness_metric(
        demographic_parity_difference, greater_is_better=False, name="disparity"
    )
    search = fit_search(fairness=metric, threshold=None, n_iter=1)
    certificate = certify_on_new_samples(search, {"fairness": 0.25})
    assert get_limits(certificate) == {"disparity": 0.75}


def test_the_fairness_alias_has_the_scale_of_the_search():
    constraints = {"fairness": 0.5}
    search = fit_search(
        target=10.0 * y,
        estimator=Ridge(),
        space={"alpha": [1.0]},
        n_iter=1,
        fairness="mean_absolute_error_difference",
        constraints=constraints,
    )
    certificate = certify_on_new_samples(search, constraints)
    assert get_limits(certificate) == search.constraints_


def test_only_a_parity_ratio_is_limited_to_one(search):
    objective = make_objective(
        lambda model, X, y: 1.5, greater_is_better=False, name="cost_ratio"
    )
    constrained = fit_search(
        objectives=[objective], constraints={"cost_ratio": 2}, confidence=None
    )
    assert constrained.constraints_ == {"cost_ratio": 2}
    assert constrained.select(constraints={"cost_ratio": 3}) >= 0
    constraints = {"demographic_parity_ratio": 80}
    with pytest.raises(ValueError, match="at parity at 1"):
        fit_search(constraints=constraints)
    with pytest.raises(ValueError, match="at parity at 1"):
        search.select(constraints=constraints)
    with pytest.raises(ValueError, match="at parity at 1"):
        certify_on_new_samples(search, constraints)


def interrupt_certification(monkeypatch, search, completed_count):
    """Fit with Ctrl-C in the test that follows `completed_count` complete ones."""
    run_tests, certificates = Certifier._run_tests, []

    def certify_or_interrupt(certifier, context, **entries):
        if len(certificates) == completed_count:
            raise KeyboardInterrupt
        certificates.append(run_tests(certifier, context, **entries))
        return certificates[-1]

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Certifier, "_run_tests", certify_or_interrupt)
        search.fit(X, y, sensitive_features=GROUPS)
    return certificates


@every_search
def test_an_interrupt_keeps_the_last_model_that_passed(search_class, monkeypatch):
    # A sequence of three models that all pass, whatever the strategy has evaluated.
    monkeypatch.setattr(
        Margins, "build_test_sequence", lambda _, ranking: ranking.order[:3].tolist()
    )
    search = make_small_search(
        search_class, constraints={DIFFERENCE: 0.6}, warm_start=True
    )
    certificates = interrupt_certification(monkeypatch, search, 2)
    search = pickle.loads(pickle.dumps(search))
    assert search.certificate_.passed
    assert search.certificate_.tested == [result.index for result in certificates]
    assert search.best_index_ == certificates[-1].index
    assert search.predict(X).shape == y.shape
    assert "Certified" in str(search.summary())
    with pytest.raises(ValueError, match="certifies once"):
        search.fit(X, y, sensitive_features=GROUPS)


def test_warm_start_continues_after_an_interrupt_in_the_first_test(monkeypatch):
    params = {"constraints": {DIFFERENCE: 0.6}}
    search = make_small_search(FairRandomSearchCV, **params)
    interrupt_certification(monkeypatch, search, 0)
    with pytest.raises(ValueError, match="set warm_start=True"):
        search.predict(X)
    search.set_params(warm_start=True).fit(X, y, sensitive_features=GROUPS)
    assert search.certificate_.message == fit_search(**params).certificate_.message


def test_an_interrupt_after_a_failed_test_keeps_the_holdout_marked_as_used(monkeypatch):
    search = make_small_search(
        FairRandomSearchCV,
        baseline=LogisticRegression(),
        max_loss=0.05,
        constraints={DIFFERENCE: 0.6},
        warm_start=True,
    )
    with pytest.warns(UserWarning, match="could be certified"):
        interrupt_certification(monkeypatch, search, 1)
    assert not search.certificate_.passed
    with pytest.raises(ValueError, match="certifies once"):
        search.fit(X, y, sensitive_features=GROUPS)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (DummyClassifier(strategy="constant", constant=0), DIFFERENCE),
        (DummyClassifier(strategy="constant", constant=1), "equalized_odds_difference"),
        (DummyClassifier(), "roc_auc_score_difference"),
        (DummyRegressor(), "mean_absolute_error_difference"),
    ],
)
def test_certify_rejects_the_fairness_of_a_constant_predictor(model, name):
    certificate = certify_on_new_samples(model.fit(X, y), {name: 0.5, "score": -1})
    assert not certificate.passed
    assert "constant predictor" in certificate.constraints[name].refusal
    assert "constant predictor" in certificate.message
    assert certificate.constraints["score"].passed


@every_search
def test_a_search_rejects_the_fairness_of_a_constant_predictor(search_class):
    with pytest.warns(UserWarning, match="constant predictor"):
        search = fit_search(
            search_class,
            target=y * (X[:, 2] > 0),
            space={"C": np.geomspace(1e-7, 1e-6, 4)},
            threshold=None,
            constraints={DIFFERENCE: 0.2},
        )
    assert not search.certificate_.passed


def test_a_constant_candidate_does_not_end_the_test_sequence():
    search = fit_search(
        target=y * (X[:, 2] > 0),
        space={"C": [1e-7, 1.0]},
        n_iter=2,
        threshold=None,
        min_skill=0,
        constraints={DIFFERENCE: 0.3},
    )
    assert search.certificate_.passed
    assert search.best_params_ == {"C": 1.0}
