"""Coverage and power of the confidence bounds of certificates.

A bound *misses* if the true value is on its wrong side. *Power* is the fraction of runs
that certify a constraint which the true value meets by 5, or by 10, standard errors.
``--only comparisons`` runs only reference groups, estimated groups and baselines.

The names of cases and metrics seed the simulations, so renaming one changes its output.
"""

from functools import cache
from zlib import crc32

import numpy as np
import pandas as pd
from scipy.stats import binom, norm
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import GroupKFold

from benchmarks import harness
from benchmarks.populations import (
    SAMPLING_SCHEMES,
    SHAPES,
    draw_samples,
    make_model,
    simulate_group_probabilities,
)
from skfair_search import (
    Attribute,
    FairHalvingSearchCV,
    FairRandomSearchCV,
    FairTPESearchCV,
    ParEgoSearchCV,
    certify,
    make_fairness_metric,
    make_objective,
)

CONFIDENCES = (0.95, 0.99)
PARITY = "demographic_parity_ratio"
IMPACT_RATIO = "adverse_impact_ratio"
MEAN_DIFFERENCE = "standardized_mean_difference"
DISTRIBUTION = "prediction_distribution_difference"
POPULATION_SCALE = 200


def compute_group_means(values, groups, weights):
    weights = np.ones(len(values)) if weights is None else weights
    return np.bincount(groups, weights * values) / np.bincount(groups, weights)


def custom_error_gap(y, y_pred, *, sensitive_features, sample_weight=None):
    return np.ptp(
        compute_group_means((y - y_pred) ** 2, sensitive_features, sample_weight)
    )


def custom_least_recall(y, y_pred, *, sensitive_features, sample_weight=None):
    weights = (y == 1) * (1.0 if sample_weight is None else sample_weight)
    return compute_group_means(y_pred == 1, sensitive_features, weights).min()


def custom_objective(model, X, y):
    return np.mean(model.predict(X) > y)


CUSTOM_METRICS = {
    metric.name: metric
    for metric in (
        make_fairness_metric(custom_error_gap, greater_is_better=False),
        make_fairness_metric(custom_least_recall, greater_is_better=True),
        make_objective(custom_objective),
    )
}


def list_disparity_names(*quantities):
    return [f"{name}_{form}" for name in quantities for form in ("ratio", "difference")]


def list_averaged_scorers(*suffixes):
    scores = "precision", "recall", "f1", "jaccard"
    return [f"{score}{suffix}" for score in scores for suffix in suffixes]


# Aliases, such as selection_rate_ratio, are left out.
RATE_DISPARITIES = list_disparity_names(
    "demographic_parity",
    "equalized_odds",
    "true_positive_rate",
    "false_positive_rate",
    "false_negative_rate",
    "true_negative_rate",
    "accuracy_score",
    "precision_score",
    "f1_score",
)
SCORE_DISPARITIES = [*list_disparity_names("roc_auc_score"), "calibration_difference"]
OBJECTIVES = [
    "perturbation_sensitivity",
    "adversarial_sensitivity",
    "shift_sensitivity",
    "interaction_strength",
    "main_effect_complexity",
    "features_used",
    "custom_objective",
]
# For each family of metrics: its runs per seed, and its names by the number of classes.
FAMILIES = {
    "rates": (
        20,
        {
            2: [
                *list_averaged_scorers(""),
                "fpr",
                "selection_rate",
                "accuracy",
                "balanced_accuracy",
                "matthews_corrcoef",
            ],
            3: [*list_averaged_scorers("_macro", "_weighted"), "balanced_accuracy"],
        },
    ),
    "rate disparities": (
        12,
        {
            2: RATE_DISPARITIES,
            3: list_disparity_names("demographic_parity", "equalized_odds"),
        },
    ),
    "scores and errors": (
        20,
        {
            2: [*SCORE_DISPARITIES, "roc_auc", "neg_log_loss", "neg_brier_score"],
            3: SCORE_DISPARITIES[1:],
            0: [
                *list_disparity_names("mean_absolute_error", "mean_squared_error"),
                "mean_prediction_difference",
                "neg_mean_absolute_error",
                "neg_mean_squared_error",
                "neg_root_mean_squared_error",
                "neg_mean_squared_log_error",
                "neg_root_mean_squared_log_error",
                "neg_mean_absolute_percentage_error",
                "r2",
            ],
        },
    ),
    "distributions": (8, {2: [DISTRIBUTION], 3: [DISTRIBUTION], 0: [DISTRIBUTION]}),
    "custom metrics": (
        8,
        {2: ["custom_error_gap", "custom_least_recall"], 0: ["custom_error_gap"]},
    ),
    "other scorers": (
        2,
        {
            2: ["average_precision", "positive_likelihood_ratio"],
            3: ["matthews_corrcoef", "neg_log_loss"],
            0: [
                "neg_median_absolute_error",
                "explained_variance",
                "neg_mean_poisson_deviance",
                "d2_absolute_error_score",
            ],
        },
    ),
    "objectives": (2, {2: OBJECTIVES, 0: OBJECTIVES}),
}


def make_rng(*case):
    """Return a random generator that is seeded by the repr of `case`."""
    return np.random.default_rng(crc32(repr(case).encode()))


def draw_arguments(shape, sampling, rng, scale=1, comparison=None):
    """Return samples as keyword arguments, with the columns that `comparison` needs."""
    data = draw_samples(SHAPES[shape], sampling, rng, scale)
    if comparison:
        group = data["sensitive_features"]
        sensitive_features = pd.DataFrame(simulate_group_probabilities(group, rng))
        data["sensitive_features"] = sensitive_features.assign(
            group=group, side=data["X"][:, 1] > 0
        )
    return data


def get_comparison_params(shape, comparison, estimate_groups=False):
    """Return `compare` and `favorable_label`; true groups unless `estimate_groups`."""
    if not comparison:
        return {}
    compare = [Attribute("group", reference=1), "side"]
    if comparison == "estimated":
        columns = list(range(len(SHAPES[shape].sizes))) if estimate_groups else None
        compare = [Attribute("group", reference=1, probabilities=columns)]
    return {
        "compare": compare,
        "favorable_label": 1 if SHAPES[shape].n_classes else None,
    }


@cache
def compute_true_values(shape, sampling, names, scale, comparison=None):
    """Return the metrics `names` on a population of `scale` times the sample size.

    An objective depends on the sample size, so it is averaged over `scale` datasets.
    """
    is_objective = names[0] in OBJECTIVES
    scale = min(scale, 50) if is_objective else scale
    data = draw_arguments(
        shape, sampling, make_rng("truth", shape, sampling), scale, comparison
    )
    clusters = data.pop("groups", np.arange(len(data["y"])))
    indices = np.argsort(clusters, kind="stable")
    parts = np.array_split(indices, scale if is_objective else 1)
    search = FairRandomSearchCV(
        make_model(SHAPES[shape]),
        {},
        n_iter=1,
        cv=[(indices[:100], part) for part in parts],
        fairness=make_fairness_metric(
            custom_error_gap, greater_is_better=False, name="unused"
        ),
        **get_comparison_params(shape, comparison),
        objectives=[CUSTOM_METRICS.get(name, name) for name in names],
        threshold=None,
        refit=False,
        random_state=0,
    ).fit(**data)
    return {name: search.cv_results_[f"mean_test_{name}"][0] for name in names}


def measure_coverage(
    shape, sampling, names, confidence, n_runs, scale=POPULATION_SCALE, comparison=None
):
    """Return one record of misses and power per metric, over `n_runs` datasets."""
    rng = make_rng(shape, sampling, names, confidence)
    model = make_model(SHAPES[shape])
    runs = [
        certify(
            model,
            **draw_arguments(shape, sampling, rng, 1, comparison),
            **get_comparison_params(shape, comparison, estimate_groups=True),
            constraints=dict.fromkeys(names, 0),
            metrics=[CUSTOM_METRICS[name] for name in names if name in CUSTOM_METRICS],
            confidence=confidence,
            min_group_size=0,
            random_state=run,
        ).constraints
        for run in range(n_runs)
    ]
    records = []
    true_values = compute_true_values(shape, sampling, tuple(names), scale, comparison)
    for name, true_value in true_values.items():
        sign = 1 if runs[0][name].greater_is_better else -1
        slack = sign * (true_value - np.array([run[name].bound for run in runs]))
        error = np.nanstd([run[name].estimate for run in runs])
        records.append(
            {
                "metric": name,
                "runs": n_runs,
                "misses": int(np.sum(slack < -1e-12)),
                "power at 5": np.mean(slack <= 5 * error),
                "power at 10": np.mean(slack <= 10 * error),
                "no bound": np.mean([run[name].method == "none" for run in runs]),
            }
        )
    return records


def run_metric_family(args, family, shape, sampling, confidence, n_seeds):
    n_runs, names = FAMILIES[family]
    size = (2, 2) if args.smoke else (n_runs * n_seeds, POPULATION_SCALE)
    case = {
        "family": family,
        "shape": shape,
        "sampling": sampling,
        "confidence": confidence,
    }
    metric_names = names[SHAPES[shape].n_classes]
    return [
        case | record
        for record in measure_coverage(shape, sampling, metric_names, confidence, *size)
    ]


# For each comparison: its runs per seed, and its names by the number of classes.
COMPARISONS = {
    "two attributes": (
        10,
        {
            2: [IMPACT_RATIO, "equalized_odds_difference", MEAN_DIFFERENCE],
            0: [MEAN_DIFFERENCE, DISTRIBUTION],
        },
    ),
    "estimated": (
        10,
        {
            2: [IMPACT_RATIO, "equalized_odds_difference", MEAN_DIFFERENCE],
            0: [MEAN_DIFFERENCE, DISTRIBUTION, "mean_absolute_error_ratio"],
        },
    ),
}
COMPARED_SHAPES = ("large groups", "small group", "regression")


def run_comparison(args, comparison, shape, sampling, confidence, n_seeds):
    n_runs, names = COMPARISONS[comparison]
    size = (2, 2) if args.smoke else (n_runs * n_seeds, POPULATION_SCALE)
    case = {
        "family": comparison,
        "shape": shape,
        "sampling": sampling,
        "confidence": confidence,
    }
    metric_names = names[SHAPES[shape].n_classes]
    return [
        case | record
        for record in measure_coverage(
            shape, sampling, metric_names, confidence, *size, comparison
        )
    ]


class ColumnClassifier(ClassifierMixin, BaseEstimator):
    """Predict the first column of `X` as the probability of class 1."""

    def fit(self, X=None, y=None):
        self.classes_ = np.arange(2)
        return self

    def predict_proba(self, X):
        return np.column_stack([1 - X[:, 0], X[:, 0]])

    def predict(self, X):
        return (X[:, 0] > 0.5).astype(int)


def simulate_biased_calibration(rng):
    """A calibrated group of 300, and one of 3,000 whose scores are 0.1 too high."""
    group = np.repeat([0, 1], [300, 3000])
    scores = rng.uniform(0.1, 1, len(group))
    y = (rng.random(len(group)) < scores - 0.1 * group).astype(int)
    constraints = {"calibration_difference": 0.099}
    return (
        ColumnClassifier().fit(),
        scores[:, None],
        y,
        constraints,
        {"sensitive_features": group},
    )


def simulate_log_normal_errors(rng):
    model, X = make_model(SHAPES["regression"]), rng.normal(size=(1000, 3))
    y = model.predict(X) + rng.lognormal(size=1000)
    return model, X, y, {"neg_mean_squared_error": -0.99 * np.exp(2)}, {}


def simulate_twelve_sites(rng):
    """Selection rates are equal at most sites, and 0 for group 0 at the others."""
    site = np.arange(6000) // 500
    group = np.arange(6000) % 2
    is_excluded = (rng.random(12) < 0.201)[site] & (group == 0)
    y_pred = ((rng.random(6000) < 0.5) & ~is_excluded).astype(int)
    params = {"sensitive_features": group, "groups": site}
    return ColumnClassifier().fit(), y_pred[:, None], y_pred, {PARITY: 0.8}, params


def simulate_balancing_weights(rng):
    """Weights balance five groups. The one of 60 samples has an FPR higher by 0.051."""
    sizes = np.array([60, 2000, 2000, 2000, 2000])
    group = np.repeat(np.arange(5), sizes)
    y_pred = (rng.random(len(group)) < np.where(group, 0.02, 0.071)).astype(int)
    y = (rng.random(len(group)) < 0.3).astype(int)
    params = {"sensitive_features": group, "sample_weight": 1 / sizes[group]}
    constraints = {"false_positive_rate_difference": 0.05}
    return ColumnClassifier().fit(), y_pred[:, None], y, constraints, params


def simulate_counts_at_boundary(rng):
    """Two groups of 5,000 samples, where the "counts" bound is tightest."""
    group = np.arange(10_000) % 2
    y_pred = (rng.random(10_000) < np.where(group, 0.4, 0.4 * 0.799)).astype(int)
    params = {"sensitive_features": group}
    return ColumnClassifier().fit(), y_pred[:, None], y_pred, {PARITY: 0.8}, params


def simulate_weights_at_boundary(rng):
    """The same samples with weights, where the "means" bound is tightest."""
    *case, params = simulate_counts_at_boundary(rng)
    return *case, params | {"sample_weight": rng.uniform(1, 3, 10_000)}


def simulate_estimates_at_boundary(rng):
    """The same samples, with group probabilities in place of groups."""
    *case, params = simulate_counts_at_boundary(rng)
    probabilities = simulate_group_probabilities(params["sensitive_features"], rng)
    return *case, {
        "sensitive_features": probabilities,
        "compare": [Attribute("group", probabilities=[0, 1])],
    }


# Each returns (model, X, y, constraints, params), and barely violates the constraint.
HARD_CASES = {
    "biased_calibration": simulate_biased_calibration,
    "log_normal_errors": simulate_log_normal_errors,
    "twelve_sites": simulate_twelve_sites,
    "balancing_weights": simulate_balancing_weights,
    "counts_at_the_limit": simulate_counts_at_boundary,
    "weights_at_the_limit": simulate_weights_at_boundary,
}
ESTIMATED_GROUP_CASES = {"estimates_at_the_limit": simulate_estimates_at_boundary}


def run_hard_case(args, name, confidence, n_runs):
    """Count the runs that certify the violated constraint of the case `name`."""
    rng = make_rng(name, confidence)
    misses = 0
    for run in range(n_runs):
        *data, constraints, params = (HARD_CASES | ESTIMATED_GROUP_CASES)[name](rng)
        misses += certify(
            *data,
            constraints=constraints,
            confidence=confidence,
            random_state=run,
            **params,
        ).passed
    return [{"case": name, "confidence": confidence, "runs": n_runs, "misses": misses}]


class ShiftedClassifier(ClassifierMixin, BaseEstimator):
    """Selection rate 0.5 in group 0, and `ratio` times that in group 1.

    The labels favor group 0, so accuracy falls as `ratio` rises.
    """

    def __init__(self, ratio=1.0):
        self.ratio = ratio

    def fit(self, X, y, sample_weight=None):
        self.classes_ = np.arange(2)
        return self

    def predict(self, X):
        return (X[:, 0] < norm.ppf(np.where(X[:, 1], self.ratio, 1) / 2)).astype(int)


SEARCHES = [
    (FairRandomSearchCV, {"n_iter": 6}),
    (FairHalvingSearchCV, {"min_resources": 0.3}),
    (FairTPESearchCV, {"n_iter": 6, "n_initial": 4}),
    (ParEgoSearchCV, {"n_iter": 6, "n_initial": 4}),
]


def run_constrained_searches(args, sampling, confidence, n_runs):
    """Run the four searches in turn, on models with true ratios around 0.8."""
    rng = make_rng("search", sampling, confidence)
    deployed_ratios = []
    for run in range(n_runs):
        group = rng.integers(2, size=12_000)
        cluster = np.arange(12_000) // 10
        score = rng.normal(size=12_000)
        fit_params = {}
        if sampling == "clustered":
            score = 0.8 * score + 0.6 * rng.normal(size=(1200, 2))[cluster, group]
            fit_params["groups"] = cluster
        if sampling == "weighted":
            fit_params["sample_weight"] = rng.lognormal(sigma=0.5, size=12_000)
        X = np.column_stack([score, group])
        search_class, budget = SEARCHES[run % len(SEARCHES)]
        search = search_class(
            ShiftedClassifier(),
            {"ratio": [0.78, 0.799, 0.84, 0.88, 0.93, 1.0]},
            cv=GroupKFold(2) if sampling == "clustered" else 2,
            constraints={PARITY: 0.8},
            confidence=confidence,
            random_state=run,
            **budget,
        ).fit(
            X, ShiftedClassifier(0.5).predict(X), sensitive_features=group, **fit_params
        )
        if search.certificate_.passed:
            deployed_ratios.append(search.best_params_["ratio"])
    return [
        {
            "sampling": sampling,
            "confidence": confidence,
            "runs": n_runs,
            "misses": sum(ratio < 0.8 for ratio in deployed_ratios),
            "deploys": len(deployed_ratios) / n_runs,
            "true ratio": np.mean(deployed_ratios),
        }
    ]


class TiltedClassifier(ClassifierMixin, BaseEstimator):
    """Selection rate 0.5 in group 0, and `ratio` times that in every other group.

    Predictions are inverted on two intervals of `width`, which start at `offset` and
    `offset + 0.5`. One is on each side of the threshold, so the rates are unchanged.
    """

    def __init__(self, ratio=0.8, width=0.0, offset=0.0):
        self.ratio = ratio
        self.width = width
        self.offset = offset

    def fit(self, X, y, sample_weight=None):
        self.classes_ = np.arange(2)
        return self

    def predict(self, X):
        selection_rate = np.where(X[:, 1], self.ratio, 1) / 2
        offsets = (X[:, 0] - self.offset) % 0.5
        is_swapped = offsets < self.width
        return ((X[:, 0] < selection_rate) ^ is_swapped).astype(int)


def _make_swap_space(width):
    return {"width": [width], "offset": list(np.linspace(0, 0.3, 6))}


# The number of groups, and the space. The baseline has a ratio of 0.8 and makes no
# error. With two groups, a ratio of 0.92 loses all of the max_loss of 0.03.
BASELINE_CASES = {
    "no fairer": (2, _make_swap_space(0.005)),
    "no fairer, on a few rows": (2, _make_swap_space(0.001)),
    "no fairer, six tied groups": (6, _make_swap_space(0.005)),
    "fairer, loses too much": (2, {"ratio": list(np.linspace(0.921, 0.93, 6))}),
    "some are better": (2, {"ratio": list(np.linspace(0.83, 0.93, 6))}),
}


def run_baseline_searches(args, name, sampling, confidence, n_runs):
    """Count the searches that replace the baseline with a model that is no better."""
    n_groups, space = BASELINE_CASES[name]
    rng = make_rng(name, sampling, confidence)
    selected_ratios = []
    n_with_alternative = 0
    for run in range(n_runs):
        X = np.column_stack([rng.random(8000), rng.integers(n_groups, size=8000)])
        fit_params = {}
        if sampling == "clustered":
            fit_params["groups"] = np.arange(8000) // 4
            X = X[fit_params["groups"]]
        if sampling == "weighted":
            fit_params["sample_weight"] = rng.lognormal(sigma=0.5, size=8000)
        search_class, budget = SEARCHES[run % len(SEARCHES)]
        search = search_class(
            TiltedClassifier(),
            space,
            fairness=IMPACT_RATIO,
            favorable_label=1,
            compare=[Attribute(0, reference=0)],
            baseline=TiltedClassifier(),
            max_loss=0.03,
            cv=GroupKFold(3) if sampling == "clustered" else 3,
            confidence=confidence,
            random_state=run,
            **budget,
        ).fit(
            X, TiltedClassifier().predict(X), sensitive_features=X[:, 1], **fit_params
        )
        n_with_alternative += search.cv_results_["is_alternative"].any()
        if search.comparison_.is_beaten:
            selected_ratios.append(search.best_estimator_.ratio)
    return [
        {
            "case": name,
            "sampling": sampling,
            "confidence": confidence,
            "runs": n_runs,
            "misses": sum(not 0.8 < ratio <= 0.92 for ratio in selected_ratios),
            "found in validation": n_with_alternative / n_runs,
            "replaced": len(selected_ratios) / n_runs,
        }
    ]


def add_p_values(records):
    """Add the binomial p-value of the misses, given exact nominal coverage."""
    p_values = binom.sf(
        records["misses"] - 1, records["runs"], 1 - records["confidence"]
    )
    return records.assign(p_value=p_values)


def pool_records(records, by):
    """Return the miss rate and the mean power by the columns `by` and confidence."""
    groups = records.groupby([*by, "confidence"], sort=False)
    means = groups[["power at 5", "power at 10", "no bound"]].mean()
    table = groups[["runs", "misses"]].sum().join(means)
    return table.assign(missed=table["misses"] / table["runs"]).drop(columns="misses")


def run_constraints(args, sampling_schemes, confidences):
    """Print the tables on constraints, and return the p-value of each case."""
    cases = [
        (family, shape, sampling, confidence, len(args.seeds))
        for family, (_, names) in FAMILIES.items()
        for shape in SHAPES
        if SHAPES[shape].n_classes in names
        for sampling in sampling_schemes
        for confidence in confidences
    ]
    records = add_p_values(harness.run_cases(run_metric_family, cases, args))
    harness.print_table(
        "By family and sampling",
        pool_records(records, ["family", "sampling"]).unstack(),
    )
    harness.print_table("By shape", pool_records(records, ["shape"]).unstack())
    harness.print_table(
        f"The least likely of {len(records)} cases", records.nsmallest(8, "p_value"), 4
    )
    n_runs = (4 if args.smoke else 100) * len(args.seeds)
    cases = [
        (name, confidence, n_runs) for name in HARD_CASES for confidence in confidences
    ]
    hard = add_p_values(harness.run_cases(run_hard_case, cases, args))
    harness.print_table("Hard cases", hard)
    n_searches = (4 if args.smoke else 12) * len(args.seeds)
    cases = [
        (sampling, confidence, n_searches)
        for sampling in sampling_schemes
        for confidence in confidences
    ]
    searches = add_p_values(harness.run_cases(run_constrained_searches, cases, args))
    harness.print_table("Whole searches", searches)
    return pd.concat([records["p_value"], hard["p_value"], searches["p_value"]])


def run_comparisons(args, sampling_schemes, confidences):
    """Print the tables on comparisons, and return the p-value of each case."""
    confidence = confidences[0]
    n_seeds = len(args.seeds)
    cases = [
        (comparison, shape, sampling, confidence, n_seeds)
        for comparison in COMPARISONS
        for shape in COMPARED_SHAPES
        for sampling in sampling_schemes
    ]
    records = add_p_values(harness.run_cases(run_comparison, cases, args))
    harness.print_table(
        "By comparison and sampling", pool_records(records, ["family", "sampling"])
    )
    harness.print_table(
        "By comparison and shape", pool_records(records, ["family", "shape"])
    )
    harness.print_table(
        f"The least likely of {len(records)} cases", records.nsmallest(4, "p_value"), 4
    )
    n_runs = (2 if args.smoke else 20) * n_seeds
    cases = [(name, confidence, 3 * n_runs) for name in ESTIMATED_GROUP_CASES]
    hard = add_p_values(harness.run_cases(run_hard_case, cases, args))
    harness.print_table("Estimated groups at the boundary", hard)
    cases = [
        (name, sampling, confidence, n_runs)
        for name in BASELINE_CASES
        for sampling in sampling_schemes
    ]
    searches = add_p_values(harness.run_cases(run_baseline_searches, cases, args))
    harness.print_table("Searches against a baseline", searches)
    return pd.concat([records["p_value"], hard["p_value"], searches["p_value"]])


if __name__ == "__main__":
    args = harness.parse_args(__doc__, seeds=5)
    sampling_schemes = SAMPLING_SCHEMES[-1:] if args.smoke else SAMPLING_SCHEMES
    confidences = CONFIDENCES[:1] if args.smoke else CONFIDENCES
    parts = {"constraints": run_constraints, "comparisons": run_comparisons}
    p_values = pd.concat(
        parts[name](args, sampling_schemes, confidences) for name in args.only or parts
    )
    # Bonferroni correction for the number of cases.
    if p_values.min() < 0.05 / len(p_values):
        raise SystemExit("A case misses more often than simulation noise explains.")
