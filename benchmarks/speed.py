"""The same candidates, folds and metrics as scikit-learn with a fairlearn scorer.

The bare fits are only `fit` and `predict`, on folds that are already preprocessed.
"""

import numpy as np
from fairlearn.metrics import equalized_odds_difference
from lightgbm import LGBMClassifier
from scipy.stats import gmean, loguniform, randint
from sklearn import config_context
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from benchmarks import harness, tasks
from skfair_search import FairRandomSearchCV

N_SAMPLES = {"compas": None, "adult": 20_000, "acs_income": 20_000}
N_CANDIDATES, CV = 24, StratifiedKFold(3)
BOOSTING = {"n_estimators": randint(20, 120), "learning_rate": loguniform(0.03, 0.3)}
ROUNDS_GRID = {"n_estimators": [20, 40, 60, 80, 100, 120], "learning_rate": [0.05, 0.2]}
LIGHTGBM = LGBMClassifier(verbose=-1, n_jobs=1, random_state=0)
XGBOOST = XGBClassifier(n_jobs=1, random_state=0)
MODELS = {
    "logistic": (LogisticRegression(max_iter=300), {"C": loguniform(1e-3, 10)}),
    "tree": (
        DecisionTreeClassifier(random_state=0),
        {"max_depth": randint(3, 13), "min_samples_leaf": randint(1, 100)},
    ),
    "lightgbm": (LIGHTGBM, {**BOOSTING, "num_leaves": randint(8, 64)}),
    "xgboost": (XGBOOST, {**BOOSTING, "max_depth": randint(3, 8)}),
    "lightgbm grid": (LIGHTGBM, ROUNDS_GRID),
    "xgboost grid": (XGBOOST, ROUNDS_GRID),
}


def time_bare_fits(pipeline, candidates, task):
    seconds = 0.0
    for train, test in CV.split(task.X, task.y):
        encoder = clone(pipeline[0])
        X_train = encoder.fit_transform(task.X.iloc[train])
        X_test = encoder.transform(task.X.iloc[test])
        y_train = task.y.iloc[train]
        for params in candidates:
            model = clone(pipeline).set_params(**params)[-1]
            seconds += (
                harness.time_call(model.fit, X_train, y_train)[0]
                + harness.time_call(model.predict, X_test)[0]
            )
    return seconds


def fit_grid_search_with_fairlearn(pipeline, grid, task, n_jobs):
    with config_context(enable_metadata_routing=True):
        disparity_scorer = make_scorer(equalized_odds_difference).set_score_request(
            sensitive_features=True
        )
        scoring = {"score": "accuracy", "disparity": disparity_scorer}
        return task.fit(
            GridSearchCV(
                pipeline, grid, scoring=scoring, refit=False, cv=CV, n_jobs=n_jobs
            )
        )


def compare_speed(args, name, model):
    task = tasks.load_task(name, args).sample(N_SAMPLES[name])
    pipeline = tasks.make_one_hot_pipeline(MODELS[model][0])
    space = {f"model__{key}": values for key, values in MODELS[model][1].items()}
    n_iter = 2 if args.smoke else N_CANDIDATES
    common_params = {"refit": False, "cv": CV}
    records = []
    for n_jobs in (1, 2):
        # Start the workers, and have them import the libraries, before timing.
        task.sample(600).fit(
            FairRandomSearchCV(
                pipeline, space, n_iter=2, n_jobs=n_jobs, **common_params
            )
        )
        fit_grid_search_with_fairlearn(pipeline, {}, task.sample(600), n_jobs)
        search = FairRandomSearchCV(
            pipeline,
            space,
            n_iter=n_iter,
            n_jobs=n_jobs,
            random_state=0,
            **common_params,
        )
        seconds = harness.time_call(task.fit, search)[0]
        candidates = search.cv_results_["params"]
        grid = [
            {key: [value] for key, value in params.items()} for params in candidates
        ]
        peer_seconds, peer_search = harness.time_call(
            fit_grid_search_with_fairlearn, pipeline, grid, task, n_jobs
        )
        for name_in_search, name_in_peer in (
            ("score", "score"),
            ("equalized_odds_difference", "disparity"),
        ):
            np.testing.assert_allclose(
                search.cv_results_[f"mean_test_{name_in_search}"],
                peer_search.cv_results_[f"mean_test_{name_in_peer}"],
            )
        records.append({"seconds": seconds, "peer / ours": peer_seconds / seconds})
    grid_search = GridSearchCV(pipeline, grid, **common_params)
    grid_seconds, _ = harness.time_call(grid_search.fit, task.X, task.y)
    bare_seconds = time_bare_fits(pipeline, candidates, task)
    one_job, two_jobs = records
    return [
        {
            "data": name,
            "model": model,
            "ms per fit": 1000 * bare_seconds / (len(candidates) * CV.n_splits),
            "ours / bare fits": one_job["seconds"] / bare_seconds,
            "peer / ours": one_job["peer / ours"],
            "peer / ours, 2 jobs": two_jobs["peer / ours"],
            "GridSearchCV / ours": grid_seconds / one_job["seconds"],
            "second core": one_job["seconds"] / two_jobs["seconds"],
        }
    ]


if __name__ == "__main__":
    args = harness.parse_args(__doc__)
    cases = [
        (name, model)
        for name in harness.filter_datasets(N_SAMPLES, args)
        for model in MODELS
    ]
    table = harness.run_cases(compare_speed, cases, args).set_index(["data", "model"])
    table.loc[("all", "geometric mean"), :] = gmean(table)
    harness.print_table("Time ratios; one job unless stated", table, 2)
