"""The Fairband paper's Table IV, as published and with what this library adds."""

from dataclasses import replace

import numpy as np
from fairlearn import metrics as fairlearn_metrics
from scipy.stats import ks_2samp
from sklearn.metrics import get_scorer

from benchmarks import harness, tasks
from skfair_search import (
    FairHalvingSearchCV,
    FairRandomSearchCV,
    FairTPESearchCV,
    presets,
)

TASK_SETTINGS = {
    "adult": ("precision", "true_positive_rate_ratio", {"tpr": 0.5}),
    "compas": ("precision", "false_positive_rate_ratio", {"fpr": 0.1}),
    "donors_choose": (
        "precision",
        "true_positive_rate_ratio",
        {"selection_rate": 1000 / 17677},
    ),
    "acs_rare": ("recall", "false_positive_rate_ratio", {"fpr": 0.05}),
}
# 24 full fits, or one pass of Hyperband, is the paper's 2,400 budget units.
FULL = {"n_iter": 24, "min_skill": 0}
HALVING = {"min_resources": 0.01, "min_skill": 0, "select_from": "any"}
TUNERS = {
    "FairRS": (FairRandomSearchCV, {**FULL, "alpha": 0.5}),
    "TPE": (FairTPESearchCV, {**FULL, "alpha": 1}),
    "FairTPE": (FairTPESearchCV, {**FULL, "alpha": 0.5}),
    "HB": (FairHalvingSearchCV, {**HALVING, "alpha": 1}),
    "FB": (FairHalvingSearchCV, {**HALVING, "alpha": 0.5}),
    "FB-auto": (FairHalvingSearchCV, {**HALVING, "alpha": "auto"}),
    "defaults": (FairHalvingSearchCV, {"alpha": "auto"}),
    "strength": (FairHalvingSearchCV, {"alpha": "auto"}),
    "strength, column dropped": (FairHalvingSearchCV, {"alpha": "auto"}),
}
# Only COMPAS is small enough for five folds, and its one split is mostly noise.
FIVE_FOLDS = "strength, 5 folds"
TUNERS_BY_DATASET = {
    "compas": (*TUNERS, FIVE_FOLDS),
    "acs_rare": ("HB", "FB-auto", "strength"),
}
REFERENCE_TUNERS = {"FairRS": "RS", "FairTPE": "TPE", "FB": "HB", "FB-auto": "HB"}


def split_task(name, task, seed):
    """Return the task to search on, its number of training samples, and a test task."""
    if name == "adult":
        task = replace(task, y=1 - task.y)
    if task.partition is None:
        train, test = task.split(0.3, seed)
    else:
        is_test = task.partition == "test"
        train = task.take(np.flatnonzero(~is_test))
        test = task.take(np.flatnonzero(is_test))
    if name == "donors_choose":
        return train, int(np.sum(train.partition == "early")), test
    return train.split(0, seed)[0], round(0.7 * len(train)), test


def run_tuner(args, name, tuner, seed):
    task = tasks.load_task(name, args)
    task = task.drop_sensitive_column() if tuner.endswith("dropped") else task
    train, n_train, test = split_task(name, task, seed)
    scoring, fairness, operating_point = TASK_SETTINGS[name]
    search_class, params = TUNERS.get(tuner, TUNERS["strength"])
    if args.smoke:
        budget = {"n_iter": 2} if "n_iter" in params else {"min_resources": 0.3}
        params = params | budget
    search = search_class(
        *presets.portfolio(reweigh="strength" in tuner, undersample=name == "acs_rare"),
        scoring=scoring,
        fairness=fairness,
        threshold=operating_point,
        cv=5 if tuner == FIVE_FOLDS else [np.split(np.arange(len(train)), [n_train])],
        refit=False,
        random_state=seed,
        **params,
    )
    selected_indices = {tuner: train.fit(search).best_index_}
    if tuner == "FairRS":
        selected_indices["RS"] = search.select(alpha=1)
    if tuner == "strength":
        search.set_params(select_from="any")
        selected_indices["strength, any rung"] = search.select()

    def make_record(label, index):
        model = train.refit(search, index)
        results = search.cv_results_
        test_fairness = getattr(fairlearn_metrics, fairness)(
            test.y, model.predict(test.X), sensitive_features=test.groups
        )
        sample_fraction = results["n_resources"][index] / results["n_resources"].max()
        return {
            "data": name,
            "tuner": label,
            "validation performance": 100 * results["mean_test_score"][index],
            "validation fairness": 100 * results["mean_test_fairness"][index],
            "test performance": 100 * get_scorer(scoring)(model, test.X, test.y),
            "test fairness": 100 * test_fairness,
            "percent of samples": 100 * sample_fraction,
        }

    return [make_record(label, index) for label, index in selected_indices.items()]


if __name__ == "__main__":
    args = harness.parse_args(__doc__)
    cases = [
        (name, tuner, seed)
        for seed in args.seeds
        for name in harness.filter_datasets(TASK_SETTINGS, args)
        for tuner in harness.filter_methods(TUNERS_BY_DATASET.get(name, TUNERS), args)
    ]
    for name, runs in harness.run_cases(run_tuner, cases, args).groupby("data"):
        by_tuner = runs.drop(columns="data").groupby("tuner", sort=False)
        table = by_tuner.mean().round(1)
        for fair_tuner in table.index.intersection(REFERENCE_TUNERS):
            for column in ("test performance", "test fairness"):
                pair = (
                    by_tuner.get_group(tuner)[column]
                    for tuner in (fair_tuner, REFERENCE_TUNERS[fair_tuner])
                )
                table.loc[fair_tuner, f"KS p, {column}"] = ks_2samp(*pair).pvalue
        harness.print_table(f"{name}, means of {len(args.seeds)} seeds", table)
