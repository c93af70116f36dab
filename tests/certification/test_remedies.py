"""A failed certificate advises the remedy that fits."""

from copy import deepcopy

import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from skfair_search import DecisionRuleClassifier, certify
from tests.support import make_biased_data

X, Y, _ = make_biased_data(2000)
X_NEW, Y_NEW, GROUPS_NEW = make_biased_data(2000, seed=1)
X_DRIFTED = X_NEW + 1
PLAIN = LogisticRegression().fit(X, Y)
AT_FPR = DecisionRuleClassifier(FrozenEstimator(PLAIN), threshold={"fpr": 0.05}).fit(
    X, Y
)


def get_advice(model, X_test, constraints):
    certificate = certify(
        model, X_test, Y_NEW, sensitive_features=GROUPS_NEW, constraints=constraints
    )
    assert all(line in certificate.message for line in certificate.advice)
    return " ".join(certificate.advice)


@pytest.mark.parametrize("wrap", [deepcopy, make_pipeline])
def test_a_drifted_rate_needs_fit_threshold_and_no_search(wrap):
    advice = get_advice(wrap(AT_FPR), X_DRIFTED, {"fpr": 0.1})
    assert "drifted from its operating point of 0.05: call fit_threshold" in advice
    assert "search" not in advice.lower()
    repaired = deepcopy(AT_FPR).fit_threshold(X + 1, Y)
    assert certify(repaired, X_DRIFTED, Y_NEW, constraints={"fpr": 0.1}).passed


@pytest.mark.parametrize(
    ("model", "constraints", "expected"),
    [
        (AT_FPR, {"fpr": 0.01}, "set_params(threshold={'fpr': ...}) and fit_threshold"),
        (AT_FPR, {"recall": 0.99}, "Retrain"),
        (PLAIN, {"recall": 0.99}, "FrozenEstimator(model), threshold={'tpr': ...})"),
        (PLAIN, {"recall": 0.99, "fpr": 0.01}, "Retrain"),
        (PLAIN, {"demographic_parity_ratio": 0.99}, "a fairer model"),
    ],
)
def test_the_threshold_is_advised_only_where_it_can_help(model, constraints, expected):
    advice = get_advice(model, X_NEW, constraints)
    assert expected in advice
    assert ("threshold" in advice) == ("threshold" in expected)


def test_an_assumption_of_several_bounds_is_stated_once():
    certificate = certify(
        PLAIN,
        X_NEW,
        Y_NEW,
        constraints={"accuracy": 0.5, "recall": 0.3},
        sample_weight=Y_NEW + 1,
    )
    assert certificate.message.count("no sample weight") == 1
    assert certificate.advice == []
