"""The speedup from a second core, for searches that take a minute or more on one."""

from functools import partial

from joblib.externals.loky import get_reusable_executor
from sklearn.model_selection import RandomizedSearchCV

from benchmarks import harness, tasks
from skfair_search import (
    FairHalvingSearchCV,
    FairRandomSearchCV,
    FairTPESearchCV,
    ParEgoSearchCV,
)

# Each search, and the number of samples at which it takes about a minute.
CASES = {
    "RandomizedSearchCV": (RandomizedSearchCV, 150_000),
    "random": (FairRandomSearchCV, 150_000),
    "halving": (FairHalvingSearchCV, 100_000),
    "TPE": (FairTPESearchCV, 300_000),
    "ParEGO": (ParEgoSearchCV, 200_000),
    "TPE, not pruned": (partial(FairTPESearchCV, prune=False), 100_000),
    "ParEGO, not pruned": (partial(ParEgoSearchCV, prune=False), 70_000),
}
# The symmetric order cancels a drift in the machine's speed.
N_JOBS = (1, 2, 2, 1)


def time_second_core(args, label):
    search_class, n_samples = CASES[label]
    task = tasks.load_task("acs_income" if args.data else "adult", args).sample(
        n_samples
    )
    params = {"n_iter": 2} if args.smoke else {}
    search = search_class(
        *tasks.make_lightgbm_and_space(), refit=False, random_state=0, **params
    )
    fit_params = (
        {}
        if search_class is RandomizedSearchCV
        else {"sensitive_features": task.groups}
    )
    seconds = {1: [], 2: []}
    for n_jobs in N_JOBS:
        # Every run pays for starting its workers.
        get_reusable_executor(reuse=True).shutdown()
        search.set_params(n_jobs=n_jobs)
        elapsed, _ = harness.time_call(search.fit, task.X, task.y, **fit_params)
        seconds[n_jobs].append(elapsed)
    return [
        {
            "search": label,
            "seconds": sum(seconds[1]) / 2,
            "second core": sum(seconds[1]) / sum(seconds[2]),
            "largest change on repeating": max(
                max(times) / min(times) - 1 for times in seconds.values()
            ),
        }
    ]


if __name__ == "__main__":
    args = harness.parse_args(__doc__)
    cases = [(label,) for label in CASES][: 2 if args.smoke else None]
    harness.print_table(
        "One job over two", harness.run_cases(time_second_core, cases, args), 2
    )
