"""Data, models and shortcuts that many test files share."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import ParameterGrid, ParameterSampler

from skfair_search import (
    FairGridSearchCV,
    FairHalvingSearchCV,
    FairRandomSearchCV,
    FairTPESearchCV,
    ParEgoSearchCV,
)

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
SEARCHES = [
    FairRandomSearchCV,
    FairHalvingSearchCV,
    FairTPESearchCV,
    ParEgoSearchCV,
    FairGridSearchCV,
]
SMALL_BUDGETS = {
    FairRandomSearchCV: {"n_iter": 4},
    FairHalvingSearchCV: {"min_resources": 0.3},
    FairTPESearchCV: {"n_iter": 4, "n_initial": 2, "batch_size": 2},
    ParEgoSearchCV: {"n_iter": 4, "n_initial": 2, "batch_size": 2},
    FairGridSearchCV: {"n_iter": 4},
}
# The searches share most of their code, so the quick suite runs these tests on one.
every_search = pytest.mark.parametrize(
    "search_class",
    [SEARCHES[0], *(pytest.param(cls, marks=pytest.mark.slow) for cls in SEARCHES[1:])],
)


def make_small_search(search_class, estimator=None, space=None, **params):
    """Return a seeded search of a few candidates on three folds."""
    if estimator is None:
        estimator = LogisticRegression()
    if space is None:
        space = {"C": [0.003, 0.03, 0.3, 3.0]}
    defaults = {"cv": 3, "random_state": 0, **SMALL_BUDGETS[search_class]}
    params = defaults | params
    if search_class is FairGridSearchCV:
        space = make_small_grid(space, params.pop("n_iter"))
        if "min_resources" in params:
            pytest.skip("FairGridSearchCV has no successive halving")
    return search_class(estimator, space, **params)


def make_small_grid(space, max_candidates):
    """Return `space` if it is a small grid, or else a grid of candidates from it."""
    branches = space if isinstance(space, list) else [space]
    is_grid = not any(hasattr(v, "rvs") for b in branches for v in b.values())
    if is_grid and len(ParameterGrid(space)) <= max_candidates:
        return space
    candidates = ParameterSampler(space, max_candidates, random_state=0)
    return [{name: [value] for name, value in c.items()} for c in candidates]


def make_biased_data(n_samples=600, seed=0, n_groups=2, n_classes=2):
    """Return X, y and groups; the first feature and the label follow the group."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(n_groups, size=n_samples)
    X = rng.normal(size=(n_samples, 4))
    X[:, 0] += codes / (n_groups - 1)
    latent = X[:, 0] + X[:, 1] + rng.normal(scale=0.8, size=n_samples)
    edges = np.quantile(latent, np.arange(1, n_classes) / n_classes)
    return X, np.searchsorted(edges, latent), np.array(list("abcdefgh"))[codes]


def load_shared_table(name):
    path = SHARED_DATA / f"{name}.csv.gz"
    if not path.exists():
        pytest.skip(f"{path.name} is not distributed with the project")
    return pd.read_csv(path, low_memory=False)


def get_results_without_times(search):
    """Return the results as a frame, without the columns that hold times."""
    table = pd.DataFrame(search.cv_results_)
    columns = [c for c in table if "time" not in c and not c.startswith("param_")]
    return table[columns].assign(params=table["params"].map(repr))


def count_scored_folds(search):
    """Return the number of folds scored, over all candidates and training sizes."""
    table = pd.DataFrame(search.cv_results_)
    trials = table.drop_duplicates(["candidate", "n_resources"])
    return trials.filter(regex=r"split\d+_test_score").notna().sum().sum()


def assert_same_results(first, second):
    pd.testing.assert_frame_equal(
        get_results_without_times(first), get_results_without_times(second), rtol=1e-9
    )
    assert first.best_index_ == second.best_index_


RACES = ["white", "black", "hispanic"]


def make_people_data(n_samples=900, seed=0):
    """Return X, y and a table of sex, age, race and calibrated race probabilities.

    The label 1 is the harm. It is most common among black people, and through the first
    feature alone.
    """
    rng = np.random.default_rng(seed)
    probabilities = rng.dirichlet([0.3, 0.2, 0.2], n_samples)
    race = np.argmax(probabilities.cumsum(axis=1) > rng.random((n_samples, 1)), axis=1)
    people = pd.DataFrame(probabilities, columns=RACES).assign(
        race=np.array(RACES)[race],
        sex=rng.choice(["f", "m"], n_samples),
        age=rng.choice(["young", "old"], n_samples),
    )
    X = rng.normal(size=(n_samples, 4))
    X[:, 0] += np.array([0, 1.5, 0.7])[race] + 0.6 * (people["sex"] == "f") - 1
    latent = 0.5 * X[:, 0] + X[:, 1] + rng.normal(scale=0.8, size=n_samples)
    return X, 1 * (latent > 0.3), people
