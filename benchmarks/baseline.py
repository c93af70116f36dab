"""Estimated groups, and searches against a baseline, on the ACS income data.

The label 1 is a low income, so the favorable label is 0. The search sees race only as
simulated probabilities; the true race is used only for evaluation.
"""

from functools import cache
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import roc_auc_score

from benchmarks import harness
from benchmarks.populations import simulate_group_probabilities
from skfair_search import Attribute, FairRandomSearchCV, write_report

RACES = ["white", "black", "asian", "other"]
IMPACT_RATIO = "adverse_impact_ratio"
REFERENCES = {"sex": "male", "age": "26-54", "race": "white"}
ESTIMATED_RACE = Attribute("race", probabilities=RACES, reference="white")
MAX_LOSS = 0.01
SETTINGS = {
    "n_iter": "all",
    "scoring": "roc_auc",
    "threshold": {"selection_rate": 0.3},
    "fairness": IMPACT_RATIO,
    "favorable_label": 0,
}


@cache
def load_census(directory):
    table = pd.read_csv(directory / "acs_income.csv.gz")
    race = table["RAC1P"].map({0: 0, 1: 1, 5: 2}).fillna(3).astype(int)
    sensitive_features = pd.DataFrame(
        {
            "sex": table["SEX"].map({1: "male", 2: "female"}),
            "age": pd.cut(
                table["AGEP"], [0, 25, 54, 200], labels=["to 25", "26-54", "55+"]
            ),
            "race": np.array(RACES)[race],
            "code": race,
        }
    )
    X = table.drop(columns=["PINCP", "split", "RAC1P", "SEX", "AGEP"])
    return X, 1 - table["PINCP"], sensitive_features


def sample_census(args, seed, n_first, n_second):
    """Return two disjoint (X, y, sensitive_features), with probabilities of race."""
    rng = np.random.default_rng(seed)
    X, y, sensitive_features = load_census(args.data)
    sensitive_features = sensitive_features.copy()
    sensitive_features[RACES] = simulate_group_probabilities(
        sensitive_features["code"].to_numpy(), rng
    )
    sizes = np.cumsum([n_first, n_second]) // (10 if args.smoke else 1)
    parts = np.split(rng.permutation(len(y)), sizes)[:2]
    return [
        (X.iloc[indices], y.iloc[indices], sensitive_features.iloc[indices].copy())
        for indices in parts
    ]


def make_booster(**params):
    return LGBMClassifier(verbose=-1, n_jobs=1, random_state=0, **params)


def simulate_proxies(X, group, rng):
    """Return group probabilities by the name of their simulation.

    The first two meet the linear estimator's assumption. All but the last are
    calibrated.
    """
    has_degree = X["SCHL"].to_numpy() >= 21
    sharpened = simulate_group_probabilities(group, rng) ** 2
    return {
        "holds, AUC 0.93": simulate_group_probabilities(group, rng),
        "holds, AUC 0.84": simulate_group_probabilities(group, rng, 1.0),
        "location tracks education": simulate_group_probabilities(
            group, rng, strata=X["SCHL"].to_numpy() // 4
        ),
        "clearer for graduates": simulate_group_probabilities(
            group, rng, np.where(has_degree, 2.5, 1.0)
        ),
        "overconfident": sharpened / sharpened.sum(axis=1, keepdims=True),
    }


def run_estimated_groups(args, seed):
    """Return the ratios that a search reports for one fixed model, and the true one."""
    (X, y, _), (X_new, y_new, sensitive_features) = sample_census(
        args, seed, 20_000, 100_000
    )
    model = FrozenEstimator(make_booster().fit(X, y))
    records = []
    rng = np.random.default_rng(seed)
    proxies = simulate_proxies(X_new, sensitive_features["code"].to_numpy(), rng)
    for name, probabilities in proxies.items():
        sensitive_features[RACES] = probabilities
        race_indices = probabilities.argmax(axis=1)
        sensitive_features["most probable"] = np.array(RACES)[race_indices]
        sensitive_features["true"] = sensitive_features["race"]
        known = [
            Attribute(column, reference="white") for column in ("true", "most probable")
        ]
        search = FairRandomSearchCV(
            model, {}, compare=[*known, ESTIMATED_RACE], refit=False, **SETTINGS
        )
        search.fit(X_new, y_new, sensitive_features=sensitive_features)
        table = search.cv_results_
        parts = "true", "most probable", "race, weighted", "race, linear", "race"
        ratios = {part: table[f"mean_test_{IMPACT_RATIO}[{part}]"][0] for part in parts}
        records.append(
            {"proxy": name, **ratios, "error": ratios["race"] - ratios["true"]}
        )
    return records


def score_on_test(model, X, y, sensitive_features):
    """Return a model's AUC, and each true group's ratio to its reference."""
    approved = pd.Series(model.predict(X) == 0, sensitive_features.index)
    scores = {"auc": roc_auc_score(y, model.predict_proba(X)[:, 1])}
    for attribute, reference in REFERENCES.items():
        rates = approved.groupby(sensitive_features[attribute], observed=True).mean()
        scores |= (rates.drop(reference) / rates[reference]).to_dict()
    return pd.Series(scores)


def search_against_baseline(args, seed, n_samples, grid, attributes, **settings):
    """Search against a default booster, and score both on 200,000 test samples.

    Return the search, the test data and a record of the outcome.
    """
    (X, y, sensitive_features), test_data = sample_census(
        args, seed, n_samples, 200_000
    )
    compare = [
        ESTIMATED_RACE
        if name == "race"
        else Attribute(name, reference=REFERENCES[name])
        for name in attributes
    ]
    search = FairRandomSearchCV(
        make_booster(),
        grid,
        compare=compare,
        baseline=make_booster(),
        max_loss=MAX_LOSS,
        cv=3,
        random_state=seed,
        **SETTINGS,
        **settings,
    ).fit(X, y, sensitive_features=sensitive_features)
    old = score_on_test(search.baseline_estimator_, *test_data)
    new = score_on_test(search, *test_data)
    compared_groups = set(sensitive_features[list(attributes)].to_numpy().ravel())
    groups = list(compared_groups & set(old.index))
    before = old[groups].clip(upper=1)
    after = new[groups].clip(upper=1)
    record = {
        "seed": seed,
        "alternatives": int(search.cv_results_["is_alternative"].sum()),
        "beaten": bool(search.comparison_.is_beaten),
        "loss": old["auc"] - new["auc"],
        "ratio before": before.min(),
        "ratio after": after.min(),
        "worst change": (after - before).min(),
    }
    is_better = record["loss"] <= MAX_LOSS and after.min() > before.min()
    record["false discovery"] = record["beaten"] and not is_better
    return search, test_data, record


def run_mitigated_search(args, attributes, seed):
    grid = {"num_leaves": [15, 31], "min_child_samples": [20, 100]}
    search, test_data, record = search_against_baseline(
        args, seed, 40_000, grid, attributes.split("+"), mitigate=True
    )
    X, y, sensitive_features = (part.iloc[:20_000] for part in test_data)
    with TemporaryDirectory() as directory:
        write_report(
            search,
            f"{directory}/report.html",
            X=X,
            y=y,
            sensitive_features=sensitive_features,
        )
    return [{"attributes": attributes, **record}]


def run_reseeded_candidates(args, seed):
    """Search reseeded copies of the baseline, among which any gain is noise."""
    grid = {"colsample_bytree": [0.8], "random_state": list(range(8))}
    _, _, record = search_against_baseline(args, seed, 8000, grid, ["sex", "race"])
    return [record]


if __name__ == "__main__":
    args = harness.parse_args(__doc__)
    if harness.filter_datasets(["acs"], args):
        seeds = [(seed,) for seed in args.seeds]
        table = harness.run_cases(run_estimated_groups, seeds, args).groupby(
            "proxy", sort=False
        )
        worst = table["error"].agg(lambda errors: errors.abs().max())
        harness.print_table(
            "Estimated groups", table.mean().assign(**{"largest error": worst})
        )
        cases = [
            (names, seed)
            for names in ("sex+age+race", "sex+race")
            for seed in args.seeds
        ]
        harness.print_table(
            "Mitigated searches",
            harness.run_cases(run_mitigated_search, cases, args),
            4,
        )
        runs = [(seed,) for seed in range(len(seeds) * (1 if args.smoke else 8))]
        table = harness.run_cases(run_reseeded_candidates, runs, args)
        fractions = (
            table[["alternatives", "beaten", "false discovery"]].astype(bool).mean()
        )
        harness.print_table(
            f"Reseeded candidates: fractions of {len(runs)} runs", fractions
        )
