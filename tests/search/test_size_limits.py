"""Too many classes, groups or objectives raise before any model is used."""

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.metrics import accuracy_score, make_scorer
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

from skfair_search import FairRandomSearchCV, ParEgoSearchCV, audit, certify

INDICES = np.arange(24_000)
X = INDICES[:, None] * 1.0
pytestmark = pytest.mark.filterwarnings("ignore:The number of unique classes")


class Unusable(DummyClassifier):
    def predict(self, X):
        raise AssertionError("Validation must raise before predict.")


def run_search(y, groups):
    search = FairRandomSearchCV(Unusable(), {}, n_iter=1, error_score="raise")
    search.fit(X, y, sensitive_features=groups)


def run_audit(y, groups):
    audit(Unusable().fit(X, INDICES % 2), X, y, sensitive_features=groups)


def run_certify(y, groups):
    model = Unusable().fit(X, INDICES % 2)
    certify(model, X, y, sensitive_features=groups, constraints={"accuracy": 0.5})


@pytest.mark.parametrize("call", [run_search, run_audit, run_certify])
@pytest.mark.parametrize(
    ("y", "groups", "message"),
    [
        (INDICES, INDICES % 2, "24,000 classes.*identifier, pass the label as y"),
        (INDICES % 1001, INDICES % 2, "1,001 classes, and the limit is 1,000"),
        (INDICES % 2, INDICES, "24000 distinct.*identifier.*pass it as groups"),
        (INDICES % 2, np.c_[INDICES % 41, INDICES % 43], "intersections.*in compare"),
        (INDICES % 400, INDICES % 251, "100,400 pairs.*limit is 100,000.*merge"),
    ],
)
@pytest.mark.slow
def test_too_many_classes_or_groups(call, y, groups, message):
    with pytest.raises(ValueError, match=message):
        call(y, groups)


@pytest.mark.slow
def test_certify_rejects_an_identifier_as_y_without_groups():
    with pytest.raises(ValueError, match=r"identifier.*that the model knows"):
        run_certify(INDICES, None)


@pytest.mark.parametrize("search_class", [FairRandomSearchCV, ParEgoSearchCV])
def test_a_search_without_groups_accepts_any_number_of_classes(search_class):
    y = INDICES[:6000] // 4
    shared = KNeighborsClassifier(), {"n_neighbors": [1, 3]}
    cv = KFold(2, shuffle=True, random_state=0)
    search = search_class(*shared, n_iter=2, alpha=1, cv=cv).fit(X[:6000], y)
    grid = GridSearchCV(*shared, cv=cv).fit(X[:6000], y)
    assert search.best_params_ == grid.best_params_
    assert search.best_score_ == pytest.approx(grid.best_score_)


def compute_subset_accuracy(y, predicted, part):
    return accuracy_score(y[part::29], predicted[part::29])


def fit_with_objectives(n_objectives):
    scoring = {
        f"part{k}": make_scorer(compute_subset_accuracy, part=k) for k in range(30)
    }
    rng = np.random.default_rng(0)
    y, groups = rng.integers(2, size=(2, 600))
    return ParEgoSearchCV(
        GaussianNB(),
        {"priors": [[p, 1 - p] for p in np.arange(2, 8) / 10]},
        n_iter=4,
        n_initial=3,
        scoring=scoring,
        objectives=list(scoring)[1 : n_objectives - 1],
        threshold=None,
        cv=2,
        random_state=0,
    ).fit(y[:, None] + rng.normal(size=(600, 1)), y, sensitive_features=groups)


@pytest.mark.slow
def test_thirty_objectives_give_their_true_front():
    search = fit_with_objectives(30)
    results = search.cv_results_
    gains = np.column_stack(
        [-results["mean_test_equalized_odds_difference"]]
        + [results[f"mean_test_part{k}"] for k in range(29)]
    )
    is_dominated = [any((gains >= g).all(1) & (gains > g).any(1)) for g in gains]
    assert len(search.objective_ranges_) == 30
    assert list(results["is_pareto"]) == [not dominated for dominated in is_dominated]


def test_more_than_thirty_objectives_raise():
    with pytest.raises(ValueError, match=r"31 objectives.*limit is 30.*in scoring"):
        fit_with_objectives(31)
