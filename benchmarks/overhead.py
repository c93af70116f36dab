"""What the library itself costs: per candidate, per prediction, and to import."""

import subprocess
import sys
from functools import partial
from timeit import repeat

import numpy as np
import pandas as pd
from scipy.stats import uniform
from sklearn.naive_bayes import GaussianNB

from benchmarks import harness, tasks
from skfair_search import (
    FairHalvingSearchCV,
    FairRandomSearchCV,
    FairTPESearchCV,
    ParEgoSearchCV,
)


class FiveParameterNB(GaussianNB):
    """A very fast classifier whose score depends on five parameters."""

    def __init__(self, var_smoothing=0.0, a=0.0, b=0.0, c=0.0, d=0.0):
        super().__init__(var_smoothing=var_smoothing)
        self.a, self.b, self.c, self.d = a, b, c, d

    def fit(self, X, y):
        super().fit(X, y).theta_[1, :4] += [self.a, self.b, self.c, self.d]
        return self


def time_search_overhead(args):
    task = tasks.load_task("adult", args).sample(3000)
    X = task.X.select_dtypes("number")
    X = ((X - X.mean()) / X.std()).to_numpy()
    space = {name: uniform(0, 1) for name in FiveParameterNB().get_params()}
    common_params = {
        "cv": [(np.arange(len(X) - 500), np.arange(len(X) - 500, len(X)))],
        "refit": False,
        "random_state": 0,
    }
    searches = [
        search_class(FiveParameterNB(), space, n_iter=n_iter, **common_params)
        for search_class in (FairRandomSearchCV, FairTPESearchCV, ParEgoSearchCV)
        for n_iter in ((20,) if args.smoke else (100, 1000))
    ]
    searches += [
        FairHalvingSearchCV(FiveParameterNB(), space, min_resources=n, **common_params)
        for n in ((100,) if args.smoke else (25, 3))
    ]
    for search in searches:
        seconds, _ = harness.time_call(
            search.fit, X, task.y, sensitive_features=task.groups
        )
        fits = pd.DataFrame(search.cv_results_).drop_duplicates(
            ["candidate", "n_resources"]
        )
        overhead = seconds - fits["mean_fit_time"].sum()
        yield {
            "search": type(search).__name__,
            "candidates": fits["candidate"].nunique(),
            "overhead ms per evaluation": 1000 * overhead / len(fits),
        }


def time_predictions(args):
    task = tasks.load_task("adult", args)
    search = task.sample(5000).fit(
        FairRandomSearchCV(
            *tasks.make_lightgbm_and_space(),
            n_iter=1,
            threshold={"fpr": 0.05},
            random_state=0,
        )
    )
    for n_samples, n_calls in ((1, 50), (1000 if args.smoke else 1_000_000, 2)):
        X = task.X.iloc[np.arange(n_samples) % len(task)]
        ours, bare = (
            min(repeat(partial(model.predict, X), number=1, repeat=n_calls))
            for model in (search, search.best_estimator_.estimator_)
        )
        yield {"samples": n_samples, "bare ms": 1000 * bare, "ours / bare": ours / bare}


def time_imports():
    for module in ("sklearn.model_selection", "skfair_search", "fairlearn.metrics"):
        command = [sys.executable, "-c", f"import {module}"]
        run_import = partial(subprocess.run, command, check=True)
        yield {"module": module, "seconds": min(repeat(run_import, number=1, repeat=2))}


if __name__ == "__main__":
    args = harness.parse_args(__doc__)
    harness.print_table("Search", pd.DataFrame(time_search_overhead(args)), 1)
    harness.print_table("Predict", pd.DataFrame(time_predictions(args)), 2)
    harness.print_table("Import", pd.DataFrame(time_imports()), 2)
