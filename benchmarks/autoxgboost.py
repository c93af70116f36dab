"""The AutoxgboostMC paper's task: error and F1 disparity by sex on Adult."""

import numpy as np
from sklearn.metrics import f1_score

from benchmarks import harness, tasks
from skfair_search import ParEgoSearchCV, presets


def run_autoxgboost(args, seed):
    train, test = tasks.load_task("adult", args).split(1 / 3, seed)
    budget = {"n_iter": 2} if args.smoke else {}
    search = ParEgoSearchCV(
        *presets.boosting(),
        fairness="f1_score_difference",
        alpha=0.8,
        random_state=seed,
        **budget,
    )
    y_pred = train.fit(search).predict(test.X)
    f1_by_sex = [
        f1_score(test.y[test.groups == sex], y_pred[test.groups == sex])
        for sex in ("Female", "Male")
    ]
    return [
        {
            "validation error": 1 - search.best_score_,
            "validation disparity": 1 - search.best_fairness_,
            "test error": np.mean(y_pred != test.y),
            "test disparity": np.ptp(f1_by_sex),
        }
    ]


if __name__ == "__main__":
    args = harness.parse_args(__doc__)
    table = harness.run_cases(run_autoxgboost, [(seed,) for seed in args.seeds], args)
    table.loc["mean"] = table.mean()
    harness.print_table("By split", table, 4)
