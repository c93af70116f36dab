"""What `mitigate=True` reaches for classifiers on test samples, with a plain grid."""

from dataclasses import replace

import moocore
import numpy as np
import pandas as pd
from fairlearn import metrics as fairlearn
from lightgbm import LGBMClassifier
from scipy.optimize import minimize
from scipy.special import logsumexp
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

from benchmarks import harness, tasks
from skfair_search import FairRandomSearchCV

PARITY, ODDS = "demographic_parity_ratio", "equalized_odds_ratio"
BOOSTER = LGBMClassifier(verbose=-1, n_jobs=1, random_state=0)
GRID = {"n_estimators": [60, 120], "num_leaves": [15, 31]}
DATASETS = ["adult", "acs_four_races", "compas", "donors_choose"]
N_SAMPLES, N_ACS_SAMPLES, N_TEST_SAMPLES = 12_000, 54_000, 100_000
MIN_RATIO, MAX_DIFFERENCE = 0.8, 0.05
# For each multiclass task, the column that becomes the target, and its bin edges.
MULTICLASS_TARGETS = {
    "adult": ("hours-per-week", [40, 41]),
    "acs_income": ("WKHP", [30, 40, 41]),
}


class CountedBooster(LGBMClassifier):
    """Counts the fits of all its instances in this process."""

    n_fits = 0

    def fit(self, X, y, sample_weight=None):
        CountedBooster.n_fits += 1
        return super().fit(X, y, sample_weight)


def load_split(name, args, seed, n_samples):
    task = tasks.load_task(name, args).to_categorical().drop_sensitive_column()
    train, test = task.split(0.3 if name == "compas" else 1 / 3, seed)
    return train.sample(n_samples, seed), test.sample(N_TEST_SAMPLES, seed)


def make_grid_search(seed, estimator=BOOSTER, grid=GRID, **params):
    settings = {"n_iter": "all", "cv": 3, "mitigate": True, "random_state": seed}
    return FairRandomSearchCV(estimator, grid, **settings | params)


def score_predictions(y_pred, task):
    """Return the demographic parity ratio and the accuracy."""
    rates = pd.Series(np.asarray(y_pred)).groupby(task.groups.to_numpy()).mean()
    return rates.min() / (rates.max() or 1), np.mean(y_pred == task.y)


def measure_front(args, name, seed):
    """Return the fits and the test hypervolume of a front on five folds."""
    train, test = load_split(name, args, seed, N_SAMPLES)
    test = test.sample(15_000, seed)
    model = CountedBooster(**BOOSTER.get_params())
    grid = {"num_leaves": GRID["num_leaves"]}
    search = make_grid_search(seed, model, grid, fairness=PARITY, cv=5, refit=False)
    CountedBooster.n_fits = 0
    train.fit(search)
    n_extra_fits = CountedBooster.n_fits - 5 * len(grid["num_leaves"])
    points = {}
    for index in search.pareto_front_["index"]:
        model = search.refit_at(
            index, train.X, train.y, sensitive_features=train.groups, split=4
        )
        points[index] = score_predictions(model.predict(test.X), test)
    dummy_accuracy = test.y.value_counts(normalize=True).max()
    volume = moocore.hypervolume(
        list(points.values()), ref=[0, dummy_accuracy], maximise=True
    )
    return [
        {
            "case": name,
            "extra fits": n_extra_fits,
            "hypervolume": volume / (1 - dummy_accuracy),
            "selected ratio": points[search.best_index_][0],
            "selected accuracy": points[search.best_index_][1],
        }
    ]


def measure_requested_ratio(args, fairness, seed):
    """Return the test ratio and accuracy under a constraint, on ACS by race."""
    train, test = load_split("acs_four_races", args, seed, N_ACS_SAMPLES)
    constraints = {fairness: MIN_RATIO}
    grid = {"n_estimators": GRID["n_estimators"]}
    search = make_grid_search(
        seed, grid=grid, fairness=fairness, constraints=constraints, confidence=None
    )
    train.fit(search)
    record = {"case": fairness}
    models = {"best-scoring ": train.refit(search, search.select(alpha=1))}
    if hasattr(search, "best_estimator_"):
        models[""] = search.best_estimator_
    for prefix, model in models.items():
        y_pred = model.predict(test.X)
        record[f"{prefix}accuracy"] = np.mean(y_pred == test.y)
        record[f"{prefix}ratio"] = getattr(fairlearn, fairness)(
            test.y, y_pred, sensitive_features=test.groups
        )
    return [record]


def measure_ranking(args, name, seed):
    """Return the test AUC at a selection rate of 0.5, under a parity constraint."""
    train, test = load_split(name, args, seed, None)
    search = make_grid_search(
        seed,
        scoring="roc_auc",
        fairness=PARITY,
        threshold={"selection_rate": 0.5},
        constraints={PARITY: MIN_RATIO},
        confidence=None,
    )
    train.fit(search)
    best_scoring = train.refit(search, search.select(alpha=1))
    record = {"case": name}
    for prefix, model in {"best-scoring ": best_scoring, "": search}.items():
        scores = model.predict_proba(test.X)[:, 1]
        record[f"{prefix}AUC"] = roc_auc_score(test.y, scores)
        record[f"{prefix}ratio"] = score_predictions(model.predict(test.X), test)[0]
    return [record]


def score_classes(y_pred, task):
    """Return the largest difference in a class's rate by group, and the accuracy."""
    rates = pd.crosstab(task.groups.to_numpy(), y_pred, normalize="index")
    return np.ptp(rates, axis=0).max(), np.mean(y_pred == task.y)


def score_two_model_rule(model, train, test):
    """Yield `score_classes` along the front of the rule of Xian and Zhao (2024).

    It reads one model of the label and one of two groups. Its prices are solved on the
    test samples' predicted probabilities, without their labels or groups.
    """
    gains = clone(model).fit(train.X, train.y).predict_proba(test.X)
    memberships = clone(model).fit(train.X, train.groups).predict_proba(test.X)
    contrast = (memberships / memberships.mean(axis=0)) @ [[-1], [1]]
    temperature = 0.01

    def compute_dual(prices, tolerance):
        best_gains = logsumexp((gains - contrast * prices) / temperature, axis=1)
        norm = np.sqrt(prices**2 + 1e-6).sum()
        return temperature * best_gains.mean() + tolerance * norm

    for tolerance in (0, 0.015, 0.03, 0.045, 0.06, 0.09):
        prices = minimize(compute_dual, np.zeros(gains.shape[1]), (tolerance,)).x
        yield score_classes(np.argmax(gains - contrast * prices, axis=1), test)


def measure_multiclass(args, name, seed):
    """Compare the selected model with the two-model rule, at an equal disparity."""
    column, edges = MULTICLASS_TARGETS[name]
    train, test = (
        replace(
            task,
            X=task.X.drop(columns=column),
            y=pd.Series(np.digitize(task.X[column], edges), task.X.index),
        ).sample(20_000, seed)
        for task in load_split(name, args, seed, N_SAMPLES)
    )
    fairness = "demographic_parity_difference"
    search = make_grid_search(
        seed,
        clone(BOOSTER).set_params(num_leaves=15),
        {"n_estimators": [30, 60]},
        fairness=fairness,
        constraints={fairness: MAX_DIFFERENCE},
        confidence=None,
        refit=False,
    )
    train.fit(search)
    model = train.refit(search, search.best_index_)
    difference, accuracy = score_classes(model.predict(test.X), test)
    best_scoring = train.refit(search, search.select(alpha=1))
    before = score_classes(best_scoring.predict(test.X), test)
    rule_front = np.array(sorted(score_two_model_rule(best_scoring, train, test)))
    return [
        {
            "case": name,
            "best-scoring accuracy": before[1],
            "best-scoring difference": before[0],
            "accuracy": accuracy,
            "difference": difference,
            "lead over the rule": accuracy - np.interp(difference, *rule_front.T),
        }
    ]


if __name__ == "__main__":
    args = harness.parse_args(__doc__)
    has_acs = bool(harness.filter_datasets(["acs_four_races"], args))
    cases_by_benchmark = {
        measure_front: harness.filter_datasets(DATASETS, args),
        measure_requested_ratio: [PARITY, ODDS] if has_acs else [],
        measure_ranking: harness.filter_datasets(["adult"], args),
        measure_multiclass: harness.filter_datasets(MULTICLASS_TARGETS, args),
    }
    for benchmark, names in cases_by_benchmark.items():
        if names:
            cases = [(name, seed) for seed in args.seeds for name in names]
            runs = harness.run_cases(benchmark, cases, args).groupby("case")
            harness.print_table(f"{benchmark.__name__}: means", runs.mean(), 4)
            harness.print_table("Standard errors", runs.sem(), 4)
