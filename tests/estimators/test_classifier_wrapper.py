"""Wrappers expose the importances and coefficients of the wrapped model."""

import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from skfair_search import (
    DecisionRuleClassifier,
    LabelEncodedClassifier,
    ReweighingClassifier,
)
from tests.support import make_biased_data


@pytest.mark.parametrize(
    "model", [LogisticRegression(), DecisionTreeClassifier(random_state=0)]
)
@pytest.mark.parametrize(
    "wrap",
    [
        DecisionRuleClassifier,
        LabelEncodedClassifier,
        ReweighingClassifier,
        lambda model: DecisionRuleClassifier(
            make_pipeline("passthrough", ReweighingClassifier(model))
        ),
    ],
)
@pytest.mark.parametrize("name", ["coef_", "intercept_", "feature_importances_"])
def test_fitted_attributes_are_delegated(model, wrap, name):
    X, y, _ = make_biased_data(100)
    wrapper = wrap(model)
    assert not hasattr(wrapper, name)
    assert_array_equal(
        getattr(wrapper.fit(X, y), name, None), getattr(model.fit(X, y), name, None)
    )
