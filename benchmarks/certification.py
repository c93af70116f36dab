"""How often a constraint is certified, how often it then fails, and what that costs."""

import numpy as np
from fairlearn.metrics import demographic_parity_ratio

from benchmarks import harness, tasks
from skfair_search import FairRandomSearchCV

PARITY = "demographic_parity_ratio"
MIN_RATIO = 0.8
FPR = 0.05
# (n_samples, min_group_size) by dataset.
SETUPS = {
    "adult": (None, 50),
    "acs_by_race": (60_000, 1500),
    "german_credit": (None, 50),
}


def run_parity_constraint(args, name, confidence, seed):
    n_samples, min_group_size = SETUPS[name]
    train, test = (
        tasks.load_task(name, args)
        .drop_sensitive_column()
        .sample(n_samples, seed)
        .split(1 / 3, seed)
    )
    search = FairRandomSearchCV(
        *tasks.make_lightgbm_and_space(reweigh=True),
        n_iter=2 if args.smoke else 16,
        cv=3,
        threshold="search",
        constraints={PARITY: MIN_RATIO},
        confidence=confidence,
        min_group_size=min_group_size,
        random_state=seed,
    )
    is_deployed = hasattr(train.fit(search), "best_estimator_")
    record = {"data": name, "confidence": str(confidence), "deployed": is_deployed}
    if is_deployed:
        y_pred = search.predict(test.X)
        is_compared = test.groups.isin(search.groups_)
        ratio = demographic_parity_ratio(
            test.y[is_compared],
            y_pred[is_compared],
            sensitive_features=test.groups[is_compared],
        )
        record |= {
            "violates on test": ratio < MIN_RATIO,
            "test ratio": ratio,
            "test accuracy": np.mean(y_pred == test.y),
        }
    return [record]


def run_fpr_constraint(args, seed):
    """Use the same false positive rate as the operating point and the upper bound."""
    train, test = (
        tasks.load_task("adult", args).drop_sensitive_column().split(1 / 3, seed)
    )
    search = FairRandomSearchCV(
        *tasks.make_lightgbm_and_space(),
        n_iter=2,
        cv=3,
        scoring="recall",
        threshold={"fpr": FPR},
        constraints={"fpr": FPR},
        random_state=seed,
    )
    record = {"deployed": hasattr(train.fit(search), "best_estimator_")}
    if record["deployed"]:
        y_pred = search.predict(test.X) == 1
        record |= {
            "operating point": search.threshold_["fpr"],
            "violates on test": y_pred[test.y == 0].mean() > FPR,
            "test FPR": y_pred[test.y == 0].mean(),
            "test recall": y_pred[test.y == 1].mean(),
        }
    return [record]


if __name__ == "__main__":
    args = harness.parse_args(__doc__, seeds=20)
    cases = [
        (name, confidence, seed)
        for seed in args.seeds
        for name in harness.filter_datasets(SETUPS, args)
        for confidence in (0.95, None)
    ]
    runs = harness.run_cases(run_parity_constraint, cases, args).groupby(
        ["data", "confidence"]
    )
    harness.print_table(
        f"{PARITY} >= {MIN_RATIO}, means of {len(args.seeds)} seeds", runs.mean(), 4
    )
    points = harness.run_cases(
        run_fpr_constraint, [(seed,) for seed in args.seeds], args
    )
    harness.print_table(
        f"Adult, FPR operating point and upper bound of {FPR}", points.mean(), 4
    )
