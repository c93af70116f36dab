"""`mitigate="features"` against a greedy search over all columns, on test samples.

Both look for the highest demographic parity ratio within 0.01 of ROC AUC, on the same
three folds of 4,000 samples. The selection rate is the base rate. The column that
defines the groups is not in X.
"""

from dataclasses import replace

import numpy as np
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold

from benchmarks import harness, tasks
from skfair_search import FairGridSearchCV

DATASETS = ["adult", "compas", "acs_income", "donors_choose", "german_credit"]
MAX_LOSS = 0.01
N_TRAINING_SAMPLES, N_TEST_SAMPLES = 4000, 20_000
N_PLANTED_COLUMNS = 200


class CountingBooster(LGBMClassifier):
    n_fits = 0

    def fit(self, X, y):
        CountingBooster.n_fits += 1
        return super().fit(X, y)


BOOSTER = CountingBooster(
    n_estimators=30,
    learning_rate=0.15,
    num_leaves=8,
    max_bin=63,
    verbose=-1,
    n_jobs=1,
    random_state=0,
)


def load_split(name, args, seed):
    """Return (X, y, groups) for training and for testing, with categories as codes."""
    task = tasks.load_task(name, args).drop_sensitive_column().to_categorical()
    categorical = task.X.select_dtypes("category")
    codes = {column: values.cat.codes for column, values in categorical.items()}
    train, test = replace(task, X=task.X.assign(**codes)).split(1 / 3, seed)
    parts = train.sample(N_TRAINING_SAMPLES, seed), test.sample(N_TEST_SAMPLES, seed)
    return [
        (part.X.to_numpy(float), part.y.to_numpy(int), part.groups.to_numpy())
        for part in parts
    ]


def make_planted_split(args, seed):
    """Return a training set, a test set and the index of the one proxy column.

    The label depends on ten columns and on the group, which only the proxy reveals.
    """
    rng = np.random.default_rng(seed)
    n_train = tasks.N_SMOKE_SAMPLES if args.smoke else N_TRAINING_SAMPLES
    n_samples = n_train + N_TEST_SAMPLES
    X = rng.normal(size=(n_samples, 20 if args.smoke else N_PLANTED_COLUMNS))
    groups = rng.integers(2, size=n_samples)
    proxy, *causes = rng.choice(X.shape[1], 11, replace=False).tolist()
    X[:, proxy] += 3 * groups
    signal = X[:, causes] @ np.geomspace(1.5, 0.2, 10) + 0.8 * groups
    y = (signal + rng.logistic(size=n_samples) > 1.5).astype(int)
    train, test = zip(*(np.split(a, [n_train]) for a in (X, y, groups)), strict=True)
    return train, test, proxy


def compute_auc_and_parity(scores, y, groups, selection_rate):
    is_selected = scores >= np.quantile(scores, 1 - selection_rate)
    rates = [is_selected[groups == group].mean() for group in np.unique(groups)]
    return roc_auc_score(y, scores), min(rates) / max(rates)


def evaluate_without(excluded, train, test):
    """Train with the `excluded` columns deleted, and return the test metrics."""
    (X, y, _), (X_test, y_test, groups_test) = train, test
    model = clone(BOOSTER).fit(np.delete(X, excluded, axis=1), y)
    scores = model.predict_proba(np.delete(X_test, excluded, axis=1))[:, 1]
    return compute_auc_and_parity(scores, y_test, groups_test, y.mean())


def search_greedily(train, splits):
    """Exclude the best of all remaining columns, until none raises the parity ratio."""

    def cross_validate(excluded):
        folds = ([[a[indices] for a in train] for indices in split] for split in splits)
        return np.mean([evaluate_without(excluded, *fold) for fold in folds], axis=0)

    excluded = []
    initial_auc, parity = cross_validate(excluded)
    n_columns = train[0].shape[1]
    while len(excluded) < n_columns - 1:
        remaining = [column for column in range(n_columns) if column not in excluded]
        results = np.array([cross_validate([*excluded, c]) for c in remaining])
        parities = np.where(results[:, 0] >= initial_auc - MAX_LOSS, results[:, 1], 0)
        if parities.max() <= parity:
            break
        parity = parities.max()
        excluded.append(remaining[parities.argmax()])
    return excluded


def make_splits(train, seed):
    X, y, groups = train
    strata = 2 * np.unique(groups, return_inverse=True)[1] + y
    return list(StratifiedKFold(3, shuffle=True, random_state=seed).split(X, strata))


def make_record(method, excluded, n_fits, metrics):
    auc, parity = metrics
    record = {"method": method, "auc": auc, "parity": parity, "fits": n_fits}
    return record | {"n_excluded": len(excluded), "excluded": excluded}


def run_library(train, test, seed):
    X, y, groups = train
    search = FairGridSearchCV(
        BOOSTER,
        {},
        scoring="roc_auc",
        fairness="demographic_parity_ratio",
        threshold={"selection_rate": y.mean()},
        max_loss=MAX_LOSS,
        cv=make_splits(train, seed),
        mitigate="features",
        refit=False,
        random_state=seed,
    )
    CountingBooster.n_fits = 0
    search.fit(X, y, sensitive_features=groups)
    n_fits = CountingBooster.n_fits
    model = search.refit_at(search.best_index_, X, y, sensitive_features=groups)
    X_test, y_test, groups_test = test
    scores = model.predict_proba(X_test)[:, 1]
    metrics = compute_auc_and_parity(scores, y_test, groups_test, y.mean())
    excluded = search.best_excluded_features_ or []
    record = make_record("features", excluded, n_fits, metrics)
    return record | {"trials": len(search.cv_results_["params"]) - 1}


def run_greedy(train, test, seed):
    CountingBooster.n_fits = 0
    excluded = search_greedily(train, make_splits(train, seed))
    n_fits = CountingBooster.n_fits
    metrics = evaluate_without(excluded, train, test)
    return make_record("greedy", excluded, n_fits, metrics)


def run_unmitigated(train, test):
    return make_record("unmitigated", [], 3, evaluate_without([], train, test))


def compare_exclusions(args, name, seed):
    train, test = load_split(name, args, seed)
    records = [
        run_unmitigated(train, test),
        run_greedy(train, test, seed),
        run_library(train, test, seed),
    ]
    return [record | {"dataset": name, "seed": seed} for record in records]


def find_planted_proxy(args, seed):
    train, test, proxy = make_planted_split(args, seed)
    records = [run_unmitigated(train, test), run_library(train, test, seed)]
    return [record | {"found": proxy in record["excluded"]} for record in records]


def main():
    args = harness.parse_args(__doc__)
    columns = ["auc", "parity", "n_excluded", "fits", "trials"]
    planted = harness.run_cases(find_planted_proxy, [(s,) for s in args.seeds], args)
    means = planted.groupby("method")[["found", *columns]].mean()
    harness.print_table("One proxy among 200 columns", means)

    names = harness.filter_datasets(DATASETS, args)
    cases = [(name, seed) for name in names for seed in args.seeds]
    table = harness.run_cases(compare_exclusions, cases, args)
    means = table.groupby(["dataset", "method"])[columns].mean()
    harness.print_table("Means over the seeds", means)
    parity = table.pivot(index=["dataset", "seed"], columns="method", values="parity")
    difference = (parity["features"] - parity["greedy"]).groupby("dataset")
    harness.print_table("Parity, less greedy's", difference.agg(["mean", "sem"]))


if __name__ == "__main__":
    main()
