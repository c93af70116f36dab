"""Test accuracy against other methods, at an equal demographic parity ratio.

Besides datasets, `--only` takes the names of the peers to run.
"""

from functools import partial

import numpy as np
import optuna
import oxonfair
from fairlearn.reductions import DemographicParity, ExponentiatedGradient
from sklearn.base import clone

from benchmarks import harness, mitigation
from benchmarks.mitigation import BOOSTER, DATASETS, GRID, PARITY, score_predictions
from skfair_search import FairlearnClassifier, ReweighingClassifier

N_SAMPLES, N_TRIALS = 20_000, 60
# Target ratios, interpolated between the best-scoring candidate's (0) and parity (1).
LEVELS = np.array([0.3, 0.5, 0.7, 0.85, 0.95])


def fit_exponentiated_gradient(model, min_ratios, search_data):
    # fairlearn bounds each rate over the overall rate, not over the largest.
    reductions = (
        ExponentiatedGradient(
            model, DemographicParity(ratio_bound=min_ratio, ratio_bound_slack=0.0)
        )
        for min_ratio in min_ratios
    )
    models = [
        search_data.fit(FairlearnClassifier(reduction)) for reduction in reductions
    ]
    return [lambda task, model=model: model.predict(task.X) for model in models]


def fit_oxonfair(model, min_ratios, train, validation, infer_groups):
    """Return a predict function per ratio, thresholded by inferred or true group."""
    model = clone(model).fit(train.X, train.y)
    settings = {}
    if infer_groups:
        group_classifier = clone(model).fit(train.X, train.groups.astype(str))
        settings = {"inferred_groups": group_classifier, "use_fast": False}

    def to_oxonfair_data(task):
        return {
            "data": task.X,
            "target": task.y.to_numpy(),
            "groups": task.groups.astype(str).to_numpy(),
        }

    predictor = oxonfair.FairPredictor(model, to_oxonfair_data(validation), **settings)
    measures = (
        oxonfair.group_metrics.accuracy,
        oxonfair.group_metrics.pos_pred_rate.min_ratio,
    )
    # OxonFair's grid has width ** n_groups points.
    width = 18 if train.groups.nunique() == 2 else 7
    offsets = []
    for min_ratio in min_ratios:
        predictor.fit(*measures, min_ratio, recompute=not offsets, grid_width=width)
        offsets.append(predictor.offset)

    def predict_with_offset(task, offset):
        predictor.set_threshold(offset)
        return predictor.predict(to_oxonfair_data(task))

    return [partial(predict_with_offset, offset=offset) for offset in offsets]


def fit_optuna_front(min_ratios, search_data, train, validation, seed, n_trials):
    def fit_model(params, task):
        model = clone(BOOSTER).set_params(**{name: params[name] for name in GRID})
        return task.fit(ReweighingClassifier(model, params["strength"]))

    def evaluate_trial(trial):
        for name, values in GRID.items():
            trial.suggest_categorical(name, values)
        trial.suggest_float("strength", 0, 4)
        scores = fit_model(trial.params, train).predict_proba(validation.X)[:, 1]
        threshold = trial.suggest_float("threshold", 0.1, 0.9)
        return score_predictions(scores >= threshold, validation)

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(seed=seed)
    study = optuna.create_study(directions=["maximize"] * 2, sampler=sampler)
    study.optimize(evaluate_trial, n_trials=n_trials)
    front = sorted(study.best_trials, key=lambda trial: trial.values[0])
    selected_numbers = set()
    for min_ratio in min_ratios:
        feasible = [trial for trial in front if trial.values[0] >= min_ratio]
        selected_numbers.add(feasible[0].number if feasible else front[-1].number)

    def predict_with_threshold(model, threshold, task):
        return model.predict_proba(task.X)[:, 1] >= threshold

    selected_params = [study.trials[number].params for number in selected_numbers]
    return [
        partial(
            predict_with_threshold, fit_model(params, search_data), params["threshold"]
        )
        for params in selected_params
    ]


def compare_with_peers(args, name, seed):
    n_samples = mitigation.N_ACS_SAMPLES if name.startswith("acs") else N_SAMPLES
    search_data, test = mitigation.load_split(name, args, seed, n_samples)
    test = test.sample(30_000, seed)
    split_indices = np.split(np.arange(len(search_data)), [3 * len(search_data) // 4])
    train, validation = map(search_data.take, split_indices)
    search = mitigation.make_grid_search(
        seed, fairness=PARITY, cv=[tuple(split_indices)], refit=False
    )
    seconds = harness.time_call(search_data.fit, search)[0]
    front = search.pareto_front_["index"]
    models = (search_data.refit(search, index) for index in front)
    points = [score_predictions(model.predict(test.X), test) for model in models]
    front_points = np.array(sorted(points))

    results = search.cv_results_
    best_scoring_index = search.select(alpha=1)
    model = clone(BOOSTER).set_params(**results["params"][best_scoring_index])
    start_ratio = results["mean_test_fairness"][best_scoring_index]
    min_ratios = (start_ratio + (1 - start_ratio) * LEVELS)[: 1 if args.smoke else None]
    methods = {
        "ExponentiatedGradient": lambda: fit_exponentiated_gradient(
            model, min_ratios, search_data
        ),
        "OxonFair": lambda: fit_oxonfair(
            model, min_ratios, train, validation, infer_groups=True
        ),
        "Optuna": lambda: fit_optuna_front(
            min_ratios,
            search_data,
            train,
            validation,
            seed,
            2 if args.smoke else N_TRIALS,
        ),
        "Thresholds by group": lambda: fit_oxonfair(
            model, min_ratios, train, validation, infer_groups=False
        ),
    }
    records = []
    for label in harness.filter_methods(methods, args):
        peer_seconds, predictors = harness.time_call(methods[label])
        for predict in predictors:
            ratio, accuracy = score_predictions(predict(test), test)
            front_accuracy = np.interp(ratio, *front_points.T, right=np.nan)
            records.append(
                {
                    "data": name,
                    "peer": label,
                    "our time / its": seconds / peer_seconds,
                    "seed": seed,
                    "our lead": front_accuracy - accuracy,
                    "its ratio": ratio,
                    "our fairest": front_points[-1, 0],
                }
            )
    return records


if __name__ == "__main__":
    args = harness.parse_args(__doc__)
    cases = [
        (name, seed)
        for seed in args.seeds
        for name in harness.filter_datasets(DATASETS, args)
    ]
    runs = harness.run_cases(compare_with_peers, cases, args)
    runs["fairer than our front"] = runs["our lead"].isna()
    by_seed = runs.groupby(["data", "peer", "seed"])
    means = by_seed.mean().assign(**{"its fairest": by_seed["its ratio"].max()})
    by_peer = means.drop(columns="its ratio").groupby(["data", "peer"])
    harness.print_table(
        "Means", by_peer.mean().assign(error=by_peer["our lead"].sem()), 4
    )
