"""A subclass can add and omit constructor parameters, as with GridSearchCV."""

import pickle

import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

from skfair_search import (
    FairHalvingSearchCV,
    FairRandomSearchCV,
    FairTPESearchCV,
    ParEgoSearchCV,
)
from tests.support import make_biased_data

X, y, groups = make_biased_data(300)
SPACE = {"C": [0.1, 1]}


class LabelMixin:
    def __init__(self, estimator, param_distributions, *, label="a", warm_start=False):
        super().__init__(
            estimator, param_distributions, cv=2, random_state=0, warm_start=warm_start
        )
        self.label = label


class LabeledRandomSearch(LabelMixin, FairRandomSearchCV): ...


class LabeledHalvingSearch(LabelMixin, FairHalvingSearchCV): ...


class LabeledTPESearch(LabelMixin, FairTPESearchCV): ...


class LabeledParEgoSearch(LabelMixin, ParEgoSearchCV): ...


@pytest.mark.parametrize("subclass", LabelMixin.__subclasses__())
@pytest.mark.slow
def test_a_subclass_clones_fits_and_pickles(subclass):
    search = clone(subclass(LogisticRegression(), SPACE, label="b"))
    search.fit(X, y, sensitive_features=groups)
    parent = subclass.__bases__[1](LogisticRegression(), SPACE, cv=2, random_state=0)
    parent.fit(X, y, sensitive_features=groups)
    assert_array_equal(search.predict_proba(X), parent.predict_proba(X))

    restored = pickle.loads(pickle.dumps(search))
    assert restored.get_params()["label"] == "b"
    assert "label='b'" in repr(restored)
    assert str(restored.summary()) == str(search.summary())
    restored.set_params(warm_start=True).fit(X, y, sensitive_features=groups)
    assert restored.best_params_ == parent.best_params_
