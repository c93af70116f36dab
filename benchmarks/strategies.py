"""TPE and ParEGO against random search at an equal number of fits."""

import moocore
import numpy as np

from benchmarks import harness, tasks
from benchmarks.concave import fit_concave_search, get_front_points
from skfair_search import FairRandomSearchCV, FairTPESearchCV, ParEgoSearchCV

STRATEGIES = {
    "random": (FairRandomSearchCV, {}),
    "TPE": (FairTPESearchCV, {}),
    "ParEGO": (ParEgoSearchCV, {}),
    "ParEGO, score 0.8-0.95": (
        ParEgoSearchCV,
        {"weight_bounds": {"score": (0.8, 0.95)}},
    ),
}


def run_strategy(args, name, strategy, seed):
    search_class, params = STRATEGIES[strategy]
    n_iter = 16 if args.smoke else 60
    record = {"problem": name, "strategy": strategy}
    if name == "concave":
        search = fit_concave_search(search_class, seed, n_iter, **params)
        reference = [0, 0]
        balance = np.asarray(search.cv_results_["param_balance"][15:], dtype=float)
        record["proposed in 0.25-0.75"] = np.mean((balance > 0.25) & (balance < 0.75))
        record["proposed above 0.6"] = np.mean(balance > 0.6)
    else:
        task = tasks.load_task(name, args).sample(6000, seed)
        split = np.split(np.arange(len(task)), [2 * len(task) // 3])
        # No sub-evaluations for any of them: only the proposals differ.
        search = search_class(
            *tasks.make_lightgbm_and_space(reweigh=True),
            n_iter=n_iter,
            fairness="demographic_parity_ratio",
            threshold=None,
            round_fractions=None,
            cv=[tuple(split)],
            refit=False,
            random_state=seed,
            **params,
        )
        task.fit(search)
        reference = [1 - task.y.mean(), 0]
    record["trade-off"] = search.cv_results_["mean_test_tradeoff"][search.best_index_]
    volume = moocore.hypervolume(get_front_points(search), ref=reference, maximise=True)
    return [{**record, "hypervolume": volume / (1 - reference[0])}]


if __name__ == "__main__":
    args = harness.parse_args(__doc__, seeds=10)
    cases = [
        (name, strategy, seed)
        for seed in args.seeds
        for name in ("concave", "adult")
        for strategy in list(STRATEGIES)[: None if name == "concave" else 3]
    ]
    runs = harness.run_cases(run_strategy, cases, args)
    for column in ("trade-off", "hypervolume"):
        baseline = runs[column].where(runs["strategy"] == "random").ffill()
        runs[f"{column} wins"] = runs[column] > baseline
    harness.print_table(
        f"Means of {len(args.seeds)} seeds",
        runs.groupby(["problem", "strategy"], sort=False).mean(),
        4,
    )
