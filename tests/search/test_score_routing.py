"""With routing enabled, `score` treats sample_weight as GridSearchCV does."""

import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, make_scorer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline

from skfair_search import FairRandomSearchCV
from tests.support import make_biased_data

X, y, _ = make_biased_data(200)
WEIGHTS = 1.0 + 4 * y


@pytest.fixture(autouse=True)
def enable_routing():
    with config_context(enable_metadata_routing=True):
        yield


def make_searches(request, has_scorer=True):
    model = LogisticRegression().set_fit_request(sample_weight=True)
    scorer = make_scorer(accuracy_score) if has_scorer else None
    (scorer or model).set_score_request(sample_weight=request)
    return (
        GridSearchCV(model, {"C": [1]}, scoring=scorer, cv=2),
        FairRandomSearchCV(model, {"C": [1]}, n_iter=1, scoring=scorer, cv=2, alpha=1),
    )


@pytest.mark.parametrize("has_scorer", [False, True])
@pytest.mark.parametrize(
    ("weight_request", "error"),
    [(None, UnsetMetadataPassedError), (False, TypeError), ("alias", TypeError)],
)
@pytest.mark.slow
def test_unrequested_weights_raise(weight_request, error, has_scorer):
    for search in make_searches(weight_request, has_scorer):
        search.fit(X, y)
        with pytest.raises(error, match="sample_weight"):
            search.score(X, y, sample_weight=WEIGHTS)


@pytest.mark.parametrize(
    ("weight_request", "name"), [(True, "sample_weight"), ("alias", "alias")]
)
def test_requested_weights_are_used(weight_request, name):
    expected, actual = (
        search.fit(X, y).score(X, y, **{name: WEIGHTS})
        for search in make_searches(weight_request)
    )
    assert actual == expected


@pytest.mark.parametrize("weight_request", [False, True])
def test_an_outer_router_follows_the_request_of_the_scorer(weight_request):
    expected, actual = (
        cross_val_score(search, X, y, cv=2, params={"sample_weight": WEIGHTS})
        for search in make_searches(weight_request)
    )
    assert_allclose(actual, expected, equal_nan=False)


def test_a_pipeline_scores_without_weights():
    expected, actual = (
        make_pipeline(search).fit(X, y).score(X, y) for search in make_searches(None)
    )
    assert actual == expected
