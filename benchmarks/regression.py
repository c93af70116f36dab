"""What `mitigate=True` reaches for regressors, on test samples.

No model reads the group column, and every search has five folds.

Communities and Crime is the task of Taturyan et al. (2024), with 30% of the samples for
testing. The search selects the lowest KS distance at a cross-validated MSE of at most
0.040. "KS" is the minority's distance from all predictions, as in that paper, and
"KS, shuffled" is its mean for random groups: what exact parity would show.

For hours worked by sex, the search trains on 20,000 samples, and selects the lowest
mean difference that costs at most an eighth of the cross-validated R².
"""

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from scipy.stats import ks_2samp
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_squared_error, r2_score

from benchmarks import harness, tasks
from skfair_search import FairGridSearchCV

RACE_COLUMNS = ["racepctblack", "racePctWhite", "racePctAsian", "racePctHisp"]
HOURS_COLUMNS = {"acs_income": "WKHP", "adult": "hours-per-week"}
MAX_MSE = 0.040
N_TRAINING_SAMPLES, N_TEST_SAMPLES, N_SHUFFLES = 20_000, 100_000, 100
BOOSTER = LGBMRegressor(n_estimators=60, verbose=-1, n_jobs=1, random_state=0)
CRIME_MODELS = {
    "ridge": (Ridge(), {"alpha": [0.3, 1, 3]}),
    "lightgbm": (
        clone(BOOSTER).set_params(max_bin=31, colsample_bytree=0.3),
        {"num_leaves": [8, 16]},
    ),
}


def load_crime(args):
    """Return the task whose minority is the communities that are not mostly white."""
    task = tasks.load_task("communities_crime", args)
    task = task.take(np.flatnonzero(task.y > 0))
    is_minority = task.X[RACE_COLUMNS].idxmax(axis=1) != "racePctWhite"
    X = task.X.drop(columns=RACE_COLUMNS).dropna(axis=1)
    return tasks.Task(X, task.y, is_minority, "racePctWhite")


def load_hours(name, args):
    task = tasks.load_task(name, args).to_categorical().drop_sensitive_column()
    column = HOURS_COLUMNS[name]
    X = task.X.drop(columns=column)
    return tasks.Task(X, task.X[column], task.groups, task.sensitive_column)


def compute_minority_distance(predictions, is_minority):
    return ks_2samp(predictions[is_minority], predictions, method="asymp").statistic


def run_crime(args, model_name, seed):
    train, test = load_crime(args).split(0.3, seed)
    is_minority, rng = test.groups.to_numpy(), np.random.default_rng(seed)
    plain = FairGridSearchCV(
        *CRIME_MODELS[model_name],
        scoring="neg_mean_squared_error",
        fairness="prediction_distribution_difference",
        alpha=1,
        random_state=seed,
    )
    mitigated = clone(plain).set_params(
        mitigate=True,
        alpha=0,
        min_skill=0,
        constraints={"score": -MAX_MSE},
        confidence=None,
    )
    records = []
    for method, search in {"unmitigated": plain, "mitigated": mitigated}.items():
        predictions = train.fit(search).predict(test.X)
        shuffled_distances = [
            compute_minority_distance(predictions, rng.permutation(is_minority))
            for _ in range(N_SHUFFLES)
        ]
        records.append(
            {
                "model": model_name,
                "method": method,
                "MSE": mean_squared_error(test.y, predictions),
                "KS": compute_minority_distance(predictions, is_minority),
                "KS, shuffled": np.mean(shuffled_distances),
            }
        )
    return records


def run_hours(args, name, seed):
    train, test = load_hours(name, args).split(1 / 3, seed)
    train = train.sample(N_TRAINING_SAMPLES, seed)
    test = test.sample(N_TEST_SAMPLES, seed)
    plain = FairGridSearchCV(
        BOOSTER, {}, fairness="mean_prediction_difference", alpha=1, random_state=seed
    )
    max_loss = abs(train.fit(plain).best_score_) / 8
    mitigated = clone(plain).set_params(mitigate=True, alpha=None, max_loss=max_loss)
    train.fit(mitigated)
    records = []
    for method, search in {"unmitigated": plain, "mitigated": mitigated}.items():
        predictions = pd.Series(search.predict(test.X))
        group_means = predictions.groupby(test.groups.to_numpy()).mean()
        records.append(
            {
                "dataset": name,
                "method": method,
                "R²": r2_score(test.y, predictions),
                "difference in hours": np.ptp(group_means),
            }
        )
    return records


def print_summary(title, records, key):
    table = records.groupby([key, "method"], sort=False).agg(["mean", "sem"])
    harness.print_table(title, table, digits=4)


if __name__ == "__main__":
    args = harness.parse_args(__doc__)
    if harness.filter_datasets(["communities_crime"], args):
        cases = [(model, seed) for model in CRIME_MODELS for seed in args.seeds]
        records = harness.run_cases(run_crime, cases, args)
        print_summary("Communities and Crime", records, "model")
    if names := harness.filter_datasets(HOURS_COLUMNS, args):
        cases = [(name, seed) for name in names for seed in args.seeds]
        records = harness.run_cases(run_hours, cases, args)
        print_summary("Hours worked by sex", records, "dataset")
