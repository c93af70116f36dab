"""TPE and ParEGO with and without pruning: time, and results on test samples."""

import numpy as np
import pandas as pd

from benchmarks import harness, tasks
from benchmarks.fronts import DATASETS, compute_hypervolume, score_results_on_test
from skfair_search import FairTPESearchCV, ParEgoSearchCV

SEARCHES = {"TPE": FairTPESearchCV, "ParEGO": ParEgoSearchCV}
N_SEARCH_SAMPLES, N_TEST_SAMPLES = 10_000, 12_000


def compare_pruning(args, name, search_class, seed):
    train, test = tasks.load_task(name, args).split(1 / 3, seed)
    train, test = train.sample(N_SEARCH_SAMPLES), test.sample(N_TEST_SAMPLES)
    budget = {"n_iter": 5, "cv": 2} if args.smoke else {}
    measurements = {}
    for prune in (False, True):
        search = SEARCHES[search_class](
            *tasks.make_lightgbm_and_space(reweigh=True),
            scoring="balanced_accuracy",
            fairness="demographic_parity_ratio",
            prune=prune,
            random_state=seed,
            **budget,
        )
        seconds = harness.time_call(train.fit, search)[0]
        results = pd.DataFrame(search.cv_results_).drop_duplicates("candidate")
        result_indices = [search.best_index_, *search.pareto_front_["index"]]
        (youden_j, ratio), *front = score_results_on_test(
            search, result_indices, train, test
        )
        measurements[prune] = pd.Series(
            {
                "seconds": seconds,
                "fits": results.filter(regex=r"split\d_test_score").count().sum(),
                "trade-off": np.mean([(1 + youden_j) / 2, ratio]),
                "hypervolume": compute_hypervolume(front),
            }
        )
    full, pruned = measurements[False], measurements[True]
    ratios = (full / pruned)[["seconds", "fits"]].add_prefix("full / pruned ")
    changes = (pruned - full)[["trade-off", "hypervolume"]].add_prefix("change in ")
    return [{"search": search_class, "data": name, **full, **ratios, **changes}]


if __name__ == "__main__":
    args = harness.parse_args(__doc__)
    cases = [
        (name, search_class, seed)
        for seed in args.seeds
        for name in harness.filter_datasets(DATASETS, args)
        for search_class in SEARCHES
    ]
    runs = harness.run_cases(compare_pruning, cases, args)
    runs = pd.concat([runs, runs.assign(data="all")]).groupby(["search", "data"])
    harness.print_table(f"Means of {len(args.seeds)} seeds", runs.mean(), 4)
    harness.print_table("Their standard errors", runs.sem(), 4)
