"""CPU seconds of each public call with each feature, at 1 and 10 times a base size."""

import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from fairlearn.metrics import demographic_parity_ratio
from lightgbm import LGBMClassifier
from scipy.special import expit
from sklearn.base import clone
from sklearn.model_selection import GroupKFold

from benchmarks import harness, tasks
from skfair_search import (
    Attribute,
    FairGridSearchCV,
    ParallelCoordinatesDisplay,
    ParetoFrontDisplay,
    SearchPathDisplay,
    audit,
    audit_predictions,
    certify,
    get_fairness_scorer,
    make_fairness_metric,
    write_report,
)

BASE_N_SAMPLES = 5000
MODEL = LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1, random_state=0)
GRID = {"num_leaves": [7, 31], "learning_rate": [0.1, 0.3]}
PARITY = "demographic_parity_ratio"
CUSTOM_METRIC = make_fairness_metric(
    demographic_parity_ratio, greater_is_better=True, name="custom_ratio"
)


@dataclass(frozen=True)
class Feature:
    """Constructor `settings`, and the name of a per-sample fit parameter, if any."""

    settings: dict = field(default_factory=dict)
    sample_param: str | None = None


FEATURES = {
    "plain": Feature(),
    "threshold search": Feature({"threshold": "search"}),
    "compare": Feature({"compare": ["sex", "age", ["sex", "age"]]}),
    "estimated groups": Feature(
        {"compare": [Attribute("estimated", probabilities=["first", "second"])]}
    ),
    "baseline": Feature({"baseline": clone(MODEL), "max_loss": 0.02}),
    "mitigate": Feature({"mitigate": True}),
    "constraints": Feature({"constraints": {PARITY: 0.2}}),
    "weights": Feature({"constraints": {PARITY: 0.2}}, "sample_weight"),
    "clusters": Feature({"constraints": {PARITY: 0.2}, "cv": GroupKFold(3)}, "groups"),
    "custom metric": Feature(
        {"constraints": {CUSTOM_METRIC.name: 0.2}, "fairness": CUSTOM_METRIC}
    ),
}


def make_data_arguments(task, feature):
    """Return `task` as keyword arguments, with simulated weights or clusters."""
    rng = np.random.default_rng(0)
    n_samples = len(task)
    is_first = (task.groups == task.groups.min()).to_numpy()
    first = expit(2 * rng.normal(2 * is_first - 1.0))
    age = task.X["AGEP" if "AGEP" in task.X else "age"].to_numpy()
    sensitive_features = pd.DataFrame(
        {
            "sex": np.where(is_first, "first", "second"),
            "age": pd.cut(age, [0, 30, 45, 60, 200]).astype(str),
            "first": first,
            "second": 1 - first,
        },
        task.X.index,
    )
    sample_params = {
        "sample_weight": rng.lognormal(0, 0.5, n_samples),
        "groups": rng.integers(n_samples // 4, size=n_samples),
    }
    extra = {k: v for k, v in sample_params.items() if k == feature.sample_param}
    if "compare" not in feature.settings:
        sensitive_features = sensitive_features["sex"]
    return {"X": task.X, "y": task.y, "sensitive_features": sensitive_features, **extra}


def render_display(display, search):
    display.from_search(search)
    plt.gcf().canvas.draw()
    plt.close("all")


def make_log_audit(train, test, compare):
    """Return a call of `audit_predictions`, so that predicting is not timed."""
    model = clone(MODEL).fit(train["X"], train["y"])
    params = {name: value for name, value in test.items() if name not in ("X", "y")}
    return partial(
        audit_predictions,
        model.predict(test["X"]),
        test["y"],
        y_score=model.predict_proba(test["X"]),
        compare=compare,
        **params,
    )


def make_public_calls(feature, train, test, directory):
    """Return functions without arguments by name, in a valid calling order."""
    settings = {"fairness": PARITY, "cv": 3, "random_state": 0} | feature.settings
    search = FairGridSearchCV(MODEL, GRID, **settings)
    train = make_data_arguments(train, feature)
    test = make_data_arguments(test, feature)
    constraints = settings.get("constraints", {PARITY: 0.2})
    metrics = [CUSTOM_METRIC] if CUSTOM_METRIC.name in constraints else []
    unlabeled = test | {"y": None}
    scorer = get_fairness_scorer(settings["fairness"])
    scorer_params = {k: v for k, v in test.items() if k not in ("X", "y", "groups")}
    return {
        "fit": partial(search.fit, **train),
        "select": partial(search.select, constraints={"equal_opportunity_ratio": 0.1}),
        "refit_at": lambda: search.refit_at(search.best_index_, **train),
        "certify": partial(
            certify, search, **test, constraints=constraints, metrics=metrics
        ),
        "certify, no y": partial(
            certify, search, **unlabeled, constraints={PARITY: 0.2}
        ),
        "audit": partial(audit, search, **test),
        "audit, no y": partial(audit, search, **unlabeled),
        "audit_predictions": make_log_audit(train, test, settings.get("compare")),
        "scorer": partial(scorer, search, test["X"], test["y"], **scorer_params),
        "front": partial(render_display, ParetoFrontDisplay, search),
        "path": partial(render_display, SearchPathDisplay, search),
        "parallel": partial(render_display, ParallelCoordinatesDisplay, search),
        "report": partial(write_report, search, Path(directory, "report.html"), **test),
    }


def time_public_calls(args, dataset, name, scale):
    train, test = tasks.load_task(dataset, args).to_categorical().split(0.5, seed=0)
    base_n_samples = min(BASE_N_SAMPLES, len(train) // (1 if args.smoke else 10))
    train, test = (task.sample(scale * base_n_samples) for task in (train, test))
    record = {"feature": name, "samples": len(train)}
    with TemporaryDirectory() as directory:
        calls = make_public_calls(FEATURES[name], train, test, directory)
        for call, run in calls.items():
            started = time.process_time()
            run()
            record[call] = time.process_time() - started
    return [record]


if __name__ == "__main__":
    args = harness.parse_args(__doc__)
    plt.switch_backend("agg")
    dataset = harness.filter_datasets(["acs_income", "adult"], args)[0]
    names = ["compare"] if args.smoke else FEATURES
    scales = [1] if args.smoke else [1, 10]
    cases = [(dataset, name, scale) for scale in scales for name in names]
    seconds = harness.run_cases(time_public_calls, cases, args).set_index("feature")
    by_size = {
        size: times.drop(columns="samples")
        for size, times in seconds.groupby("samples")
    }
    for n_samples, times in by_size.items():
        harness.print_table(f"{dataset}, {n_samples:,} samples", times, 2)
    harness.print_table("Growth", by_size[max(by_size)] / by_size[min(by_size)], 1)
