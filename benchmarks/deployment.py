"""The operating point and the calibration of the deployed model, on test samples."""

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.metrics import balanced_accuracy_score, make_scorer
from sklearn.model_selection import StratifiedKFold, TunedThresholdClassifierCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from benchmarks import harness, tasks
from skfair_search import FairGridSearchCV

TARGET_FPR = 0.1
N_FOLDS = 5
MAX_TEST_SAMPLES = 10_000
N_CALIBRATION_BINS = 10
N_NOISE_DRAWS = 200
LIGHTGBM_PARAMS = {"verbose": -1, "n_jobs": 1, "random_state": 0}
MODELS = {
    "LightGBM": LGBMClassifier(n_estimators=30, num_leaves=8, **LIGHTGBM_PARAMS),
    "overfitted LightGBM": LGBMClassifier(
        n_estimators=40, learning_rate=0.5, min_child_samples=5, **LIGHTGBM_PARAMS
    ),
    "forest": RandomForestClassifier(20, min_samples_leaf=3, random_state=0),
    "logistic": LogisticRegression(max_iter=500),
    "regularized logistic": LogisticRegression(C=1e-3),
    # The projection keeps the kernel and the distances cheap.
    "SVC": make_pipeline(PCA(10, random_state=0), SVC()),
    "nearest neighbors": make_pipeline(
        PCA(5, random_state=0), KNeighborsClassifier(25)
    ),
    "SGD": SGDClassifier(random_state=0),
    "network": MLPClassifier(
        (16,), learning_rate_init=0.01, max_iter=15, random_state=0
    ),
}
CALIBRATION_DATASETS = ["adult", "compas", "donors_choose", "acs_income", "readmission"]


def load_encoded(args, dataset, n_samples, seed):
    """Return X, y and the groups, of the training samples and of the test samples."""
    task = tasks.load_task(dataset, args).drop_sensitive_column()
    train, test = task.split(1 / 3, seed)
    train = train.sample(n_samples, seed)
    test = test.sample(MAX_TEST_SAMPLES, seed)
    encoder = tasks.make_one_hot_pipeline(None)["encode"]
    encoder.set_params(sparse_threshold=0, onehotencoder__max_categories=20)
    encoder.fit(train.X)
    return [
        (encoder.transform(part.X), part.y.to_numpy(), part.groups.to_numpy())
        for part in (train, test)
    ]


def compute_calibration_error(y_true, probabilities):
    """Return the expected calibration error over equal-width bins."""
    inner_edges = np.linspace(0, 1, N_CALIBRATION_BINS + 1)[1:-1]
    bins = np.digitize(probabilities, inner_edges)
    residuals = np.bincount(bins, weights=probabilities - y_true)
    return np.abs(residuals).sum() / len(y_true)


def compute_noise_floor(probabilities, seed):
    """Return the mean calibration error if `probabilities` are the true ones."""
    rng = np.random.default_rng(seed)
    errors = [
        compute_calibration_error(rng.binomial(1, probabilities), probabilities)
        for _ in range(N_NOISE_DRAWS)
    ]
    return np.mean(errors)


def compute_balanced_accuracy(y_true, y_pred):
    """Return `balanced_accuracy_score` without its slow input validation."""
    is_correct = y_true == y_pred
    return (is_correct[y_true == 0].mean() + is_correct[y_true == 1].mean()) / 2


def run_threshold_transfer(args, dataset, model_name, seed):
    (X, y, _), (X_test, y_test, _) = load_encoded(args, dataset, 2500, seed)
    estimator = MODELS[model_name]
    cv = StratifiedKFold(N_FOLDS, shuffle=True, random_state=seed)
    search = FairGridSearchCV(
        estimator, {}, scoring="balanced_accuracy", alpha=1, cv=cv
    )

    search.set_params(threshold={"fpr": TARGET_FPR}).fit(X, y)
    last_split_model = search.refit_at(0, X, y, split=N_FOLDS - 1)
    X_negative = X_test[y_test == 0]
    deployed_fpr = search.best_estimator_.predict(X_negative).mean()
    last_split_fpr = last_split_model.predict(X_negative).mean()

    search.set_params(threshold="search").fit(X, y)
    scorer = make_scorer(compute_balanced_accuracy)
    reference = TunedThresholdClassifierCV(estimator, scoring=scorer, cv=cv).fit(X, y)
    return [
        {
            "data": dataset,
            "model": model_name,
            "deployed_error": deployed_fpr - TARGET_FPR,
            "last_split_error": last_split_fpr - TARGET_FPR,
            "score": balanced_accuracy_score(y_test, search.predict(X_test)),
            "reference": balanced_accuracy_score(y_test, reference.predict(X_test)),
        }
    ]


def summarize_thresholds(runs):
    """Return the RMSEs and the paired differences of `runs`."""
    deployed_squares = runs["deployed_error"] ** 2
    last_split_squares = runs["last_split_error"] ** 2
    mse_changes = 1e4 * (deployed_squares - last_split_squares)
    score_gains = runs["score"] - runs["reference"]
    return pd.Series(
        {
            "RMSE, last split": np.sqrt(last_split_squares.mean()),
            "RMSE, deployed": np.sqrt(deployed_squares.mean()),
            "MSE change x 1e4": mse_changes.mean(),
            "SE of change": mse_changes.sem(),
            "balanced accuracy": runs["score"].mean(),
            "gain on TunedThreshold": score_gains.mean(),
            "SE of gain": score_gains.sem(),
        }
    )


def run_mitigated_calibration(args, dataset, seed):
    (X, y, groups), (X_test, y_test, _) = load_encoded(args, dataset, 5000, seed)
    estimator = LogisticRegression(C=0.1, max_iter=500)
    # At a threshold of 0.5, a rare class has too few predictions to show a disparity.
    search = FairGridSearchCV(
        estimator,
        {},
        threshold={"selection_rate": y.mean()},
        fairness="demographic_parity_difference",
        alpha=0.3,
        mitigate=True,
        cv=3,
        random_state=seed,
    ).fit(X, y, sensitive_features=groups)
    if search.best_group_costs_ is None:
        return [{"data": dataset, "mitigated": 0}]

    model = search.best_estimator_
    mitigated_classifier = model.estimator_
    raw = mitigated_classifier.estimator_.predict_proba(X_test)[:, 1]
    calibrated = model.predict_proba(X_test)[:, 1]
    unmitigated = estimator.fit(X, y).predict_proba(X_test)[:, 1]
    # The decisions are unchanged if a threshold on the raw scores reproduces them.
    is_selected = model.predict(X_test) == 1
    is_selected_raw = raw >= raw[is_selected].min()
    return [
        {
            "data": dataset,
            "mitigated": 1,
            "before": compute_calibration_error(y_test, raw),
            "after": compute_calibration_error(y_test, calibrated),
            "noise floor": compute_noise_floor(calibrated, seed),
            "unmitigated": compute_calibration_error(y_test, unmitigated),
            "same decisions": int(np.array_equal(is_selected, is_selected_raw)),
        }
    ]


if __name__ == "__main__":
    args = harness.parse_args(__doc__, seeds=10)
    cases = [
        (dataset, model_name, seed)
        for dataset in harness.filter_datasets(["adult", "donors_choose"], args)
        for model_name in MODELS
        for seed in args.seeds
    ]
    if cases:
        runs = harness.run_cases(run_threshold_transfer, cases, args)
        table = runs.groupby("model", sort=False).apply(summarize_thresholds)
        table.loc["all runs"] = summarize_thresholds(runs)
        harness.print_table(
            f"Test FPR around {TARGET_FPR:.0%}, and a searched threshold's score",
            table,
            digits=4,
        )
    cases = [
        (dataset, seed)
        for dataset in harness.filter_datasets(CALIBRATION_DATASETS, args)
        for seed in args.seeds
    ]
    runs = harness.run_cases(run_mitigated_calibration, cases, args)
    harness.print_table(
        "Test calibration error, in the runs that select a mitigated model",
        runs.groupby("data", sort=False).mean(),
    )
