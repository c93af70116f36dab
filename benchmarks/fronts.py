"""Held-out hypervolume against wall time, beside Optuna's samplers and FLAML.

Each front is selected on validation samples and scored on test samples, by balanced
accuracy and demographic parity ratio. The peers have `strength` and the threshold as
two more parameters. Ours is `mitigate=True` on the plain space.
"""

from functools import partial
from importlib import import_module
from importlib.util import find_spec

import moocore
import numpy as np
import optuna
import pandas as pd
from flaml import tune
from sklearn.base import clone

from benchmarks import harness, tasks
from skfair_search import DecisionRuleClassifier, MitigatedClassifier, ParEgoSearchCV

DATASETS = ("adult", "compas", "donors_choose", "acs_income")
N_SEARCH_SAMPLES, N_TEST_SAMPLES = 12_000, 12_000
N_TRIALS = 100
# A Gaussian process takes about as long for these as the others do for `N_TRIALS`.
N_GP_TRIALS = 20
# FLAML finds one point at a time, so it splits its trials among these lower bounds.
FLAML_MIN_RATIOS = (0.7, 0.95)
FLAML_START = {
    "model__estimator__learning_rate": 0.1,
    "model__strength": 1.0,
    "threshold": 0.35,
}
TIME_FRACTIONS = {"twentieth": 0.05, "tenth": 0.1, "quarter": 0.25}
# The fraction of time reserved for setup, and for the fit that runs past `max_time`.
TIME_MARGIN = 0.01


def fit_pipeline(pipeline, params, train):
    model = clone(pipeline).set_params(**params)
    return model.fit(train.X, train.y, model__sensitive_features=train.groups)


def score_predictions(y_pred, test):
    """Return Youden's J and the demographic parity ratio of `y_pred` on `test`."""
    rates = pd.Series(y_pred).groupby(test.groups.to_numpy()).mean()
    youden_j = y_pred[test.y == 1].mean() - y_pred[test.y == 0].mean()
    return youden_j, rates.min() / (rates.max() or 1)


def compute_hypervolume(points):
    """Return the hypervolume of (Youden's J, ratio) points, from 0 to 1."""
    return moocore.hypervolume(points, ref=[0, 0], maximise=True)


def score_results_on_test(search, result_indices, train, test, split=None):
    """Yield `score_predictions` on `test` for each of `result_indices`.

    Results that differ only in their threshold share one refit on `train`.
    """
    results = search.cv_results_
    scores_by_fit = {}
    for index in result_indices:
        fit_key = results["elapsed_time"][index], repr(results["params"][index])
        if fit_key not in scores_by_fit:
            model = search.refit_at(
                index, train.X, train.y, sensitive_features=train.groups, split=split
            )
            # The thresholds in `cv_results_` apply to the uncalibrated scores.
            while isinstance(model, DecisionRuleClassifier | MitigatedClassifier):
                model = model.estimator_
            scores_by_fit[fit_key] = model.predict_proba(test.X)[:, 1]
        threshold = np.nan_to_num(results["threshold"][index], nan=0.5)
        yield score_predictions(scores_by_fit[fit_key] >= threshold, test)


def describe_range(name, distribution):
    """Return the bounds of a parameter, whether it is an integer, and if log-scaled."""
    is_integer = hasattr(distribution, "pmf")
    return *distribution.support(), is_integer, not name.endswith("strength")


def run_optuna(sampler_class, evaluate_params, ranges, n_trials, seed):
    def evaluate_trial(trial):
        params = {}
        for name, (low, high, is_integer, log) in ranges.items():
            suggest = trial.suggest_int if is_integer else trial.suggest_float
            params[name] = suggest(name, low, high, log=log)
        return evaluate_params(params)

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = sampler_class(seed=seed)
    study = optuna.create_study(directions=["maximize"] * 2, sampler=sampler)
    study.optimize(evaluate_trial, n_trials=n_trials)


def run_flaml(evaluate_params, ranges, n_trials, seed):
    """Run FLAML's cost-frugal search, with each lower bound on the ratio."""
    config = {}
    for name, (low, high, is_integer, log) in ranges.items():
        make_domain = tune.loguniform if log else tune.uniform
        config[name] = (tune.lograndint if is_integer else make_domain)(low, high)
    is_costly = ("n_estimators", "num_leaves")
    low_cost = {name: ranges[name][0] for name in ranges if name.endswith(is_costly)}
    for min_ratio in FLAML_MIN_RATIOS:
        # From a random start, the local search stays among constant predictions.
        searcher = tune.searcher.CFO(
            space=config,
            metric="score",
            mode="max",
            metric_constraints=[("ratio", ">=", min_ratio)],
            low_cost_partial_config=low_cost,
            points_to_evaluate=[low_cost | FLAML_START],
            seed=seed,
        )
        tune.run(
            lambda params: dict(
                zip(("score", "ratio"), evaluate_params(params), strict=True)
            ),
            search_alg=searcher,
            num_samples=n_trials // len(FLAML_MIN_RATIOS),
            verbose=0,
        )


TUNERS = {
    "TPE": partial(run_optuna, optuna.samplers.TPESampler),
    "NSGA-II": partial(run_optuna, optuna.samplers.NSGAIISampler),
    "FLAML": run_flaml,
}
if find_spec("torch"):
    # Imported here, so that the import is not timed.
    import_module("torch")
    TUNERS["GP"] = partial(run_optuna, optuna.samplers.GPSampler)


def measure_tuner(run_tuner, train, validation, test, n_trials, seed):
    """Return a peer's seconds, and the test hypervolume of its validation front."""
    pipeline, space = tasks.make_lightgbm_and_space(reweigh=True)
    ranges = {name: describe_range(name, space[name]) for name in space}
    ranges["threshold"] = (0, 1, False, False)
    classifiers, points = [], []

    def evaluate_params(params):
        model = fit_pipeline(pipeline, {name: params[name] for name in space}, train)

        def score_task(task):
            scores = model.predict_proba(task.X)[:, 1]
            return score_predictions(scores >= params["threshold"], task)

        classifiers.append(score_task)
        points.append(score_task(validation))
        return points[-1]

    seconds, _ = harness.time_call(run_tuner, evaluate_params, ranges, n_trials, seed)
    front = np.flatnonzero(moocore.is_nondominated(points, maximise=True))
    return seconds, compute_hypervolume([classifiers[i](test) for i in front])


def compare_fronts(args, name, seed):
    search_data, test = tasks.load_task(name, args).split(1 / 3, seed)
    search_data = search_data.sample(N_SEARCH_SAMPLES)
    test = test.sample(N_TEST_SAMPLES)
    split = np.split(np.arange(len(search_data)), [2 * len(search_data) // 3])
    train, validation = map(search_data.take, split)
    record = {"data": name}
    for label, run_tuner in TUNERS.items():
        n_trials = N_GP_TRIALS if label == "GP" else N_TRIALS
        record[f"seconds, {label}"], record[label] = measure_tuner(
            run_tuner, train, validation, test, 4 if args.smoke else n_trials, seed
        )
    min_seconds = min(record[f"seconds, {label}"] for label in TUNERS)
    for label, fraction in TIME_FRACTIONS.items():
        search = ParEgoSearchCV(
            *tasks.make_lightgbm_and_space(),
            n_iter=10_000,
            scoring="balanced_accuracy",
            fairness="demographic_parity_ratio",
            mitigate=True,
            # The hypervolume counts the low-skill end of the front too.
            min_skill=0,
            max_time=(fraction - TIME_MARGIN) * min_seconds,
            cv=[tuple(split)],
            refit=False,
            random_state=seed,
        )
        seconds, _ = harness.time_call(search_data.fit, search)
        front = search.pareto_front_["index"]
        points = score_results_on_test(search, front, search_data, test, split=0)
        record[f"time, {label}"] = seconds / min_seconds
        record[f"ours, {label}"] = compute_hypervolume(list(points))
    return [record]


if __name__ == "__main__":
    args = harness.parse_args(__doc__)
    names = harness.filter_datasets(DATASETS, args)
    cases = [(name, seed) for seed in args.seeds for name in names]
    runs = harness.run_cases(compare_fronts, cases, args).set_index("data")
    means = runs.groupby("data").mean()
    harness.print_table(f"Means of {len(args.seeds)} seeds", means.T, 4)
    best_tuners = means[list(TUNERS)].idxmax(axis=1)
    best_volumes = [run[best_tuners[name]] for name, run in runs.iterrows()]
    leads = runs.filter(like="ours").sub(best_volumes, axis=0).groupby("data")
    harness.print_table("Our lead over the best tuner", leads.agg(["mean", "sem"]), 4)
