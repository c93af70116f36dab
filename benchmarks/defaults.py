"""How often the default selection keeps GridSearchCV's model, and takes a real gain."""

import numpy as np
from fairlearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeClassifier

from benchmarks import harness, tasks
from skfair_search import FairRandomSearchCV

MODELS = {
    "logistic": (LogisticRegression(max_iter=500), {"C": np.logspace(-3, 1, 8)}),
    "tree": (
        DecisionTreeClassifier(random_state=0),
        {"max_depth": [1, 2, 4, 8], "min_samples_leaf": [1, 30, 200]},
    ),
}
FAIRNESS_METRICS = ("demographic_parity_difference", "equalized_odds_difference")


def load_encoded(args, dataset, n_samples, seed):
    """Return X, y and the groups, of the training samples and of the test samples."""
    task = tasks.load_task(dataset, args).drop_sensitive_column()
    train, test = task.split(1 / 3, seed)
    train = train.sample(n_samples, seed)
    encoder = (
        tasks.make_one_hot_pipeline(None)["encode"]
        .set_params(sparse_threshold=0)
        .fit(train.X)
    )
    return [(encoder.transform(part.X), part.y, part.groups) for part in (train, test)]


def run_independent_groups(args, dataset, model_name, scoring, n_groups, seed):
    (X, y, _), _ = load_encoded(args, dataset, 2000, seed)
    random_groups = np.random.default_rng(seed).integers(n_groups, size=len(y))
    estimator, grid = MODELS[model_name]
    reference = GridSearchCV(estimator, grid, scoring=scoring, refit=False).fit(X, y)
    search = FairRandomSearchCV(estimator, grid, n_iter="all", scoring=scoring)
    search.fit(X, y, sensitive_features=random_groups)
    weighted_sum_index = search.select(alpha=0.5)
    return [
        {
            "scoring": scoring,
            "groups": n_groups,
            "default": search.best_index_ == reference.best_index_,
            "alpha=0.5": weighted_sum_index == reference.best_index_,
        }
    ]


def run_mitigation(args, dataset, fairness, seed):
    (X, y, groups), (X_test, y_test, groups_test) = load_encoded(
        args, dataset, 3000, seed
    )
    search = FairRandomSearchCV(
        LogisticRegression(max_iter=500),
        {"C": [0.01, 0.1, 1.0]},
        n_iter="all",
        fairness=fairness,
        mitigate=True,
        random_state=seed,
    ).fit(X, y, sensitive_features=groups)
    record = {
        "data": dataset,
        "fairness": fairness,
        "mitigated": search.best_group_costs_ is not None,
    }
    for label, alpha in {"default": None, "alpha=0.5": 0.5, "alpha=1": 1}.items():
        index = search.select(alpha=alpha)
        model = search.refit_at(index, X, y, sensitive_features=groups)
        record[f"test disparity, {label}"] = getattr(metrics, fairness)(
            y_test, model.predict(X_test), sensitive_features=groups_test
        )
    return [record]


if __name__ == "__main__":
    args = harness.parse_args(__doc__, seeds=10)
    datasets = harness.filter_datasets(["adult", "compas"], args)
    cases = [
        (dataset, model_name, scoring, n_groups, seed)
        for dataset in datasets
        for model_name in MODELS
        for scoring in ("accuracy", "recall")
        for n_groups in (2, 5)
        for seed in args.seeds
    ]
    runs = harness.run_cases(
        run_independent_groups, cases[:1] if args.smoke else cases, args
    )
    harness.print_table(
        "Fraction of runs with GridSearchCV's model, for independent groups",
        runs.groupby(["scoring", "groups"]).mean(),
    )
    cases = [
        (dataset, fairness, seed)
        for dataset in datasets
        for fairness in FAIRNESS_METRICS
        for seed in args.seeds
    ]
    runs = harness.run_cases(run_mitigation, cases[:1] if args.smoke else cases, args)
    harness.print_table("With mitigate=True", runs.groupby(["data", "fairness"]).mean())
