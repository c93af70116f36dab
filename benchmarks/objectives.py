"""What each objective adds to the time of a LightGBM search on Adult."""

from benchmarks import harness, tasks
from skfair_search import FairRandomSearchCV
from skfair_search._metrics.objectives.objective import OBJECTIVE_NAMES

MODES = {
    "plain": {},
    "sub-evaluations": {
        "threshold": "search",
        "round_fractions": (0.25, 0.5, 0.75, 0.9),
    },
}


def time_objectives(args, mode):
    task = tasks.load_task("adult", args)

    def time_search(objective):
        search = FairRandomSearchCV(
            *tasks.make_lightgbm_and_space(),
            n_iter=1 if args.smoke else 6,
            objectives=objective,
            cv=3,
            refit=False,
            random_state=0,
            **MODES[mode],
        )
        return harness.time_call(task.fit, search)[0]

    base_seconds = min(time_search(None), time_search(None))
    return [
        {"objective": name, "mode": mode, "ratio": time_search(name) / base_seconds}
        for name in OBJECTIVE_NAMES
    ]


if __name__ == "__main__":
    runs = harness.run_cases(
        time_objectives, [(mode,) for mode in MODES], harness.parse_args(__doc__)
    )
    harness.print_table(
        "Time with the objective over time without",
        runs.pivot(index="objective", columns="mode", values="ratio"),
        2,
    )
