"""
Tune a pipeline with Fairband
=============================

Predict who earns over 50K, while selecting women and men at similar rates. The
same search is run twice: once with fairness, and once for accuracy alone.
"""

import pandas as pd
from scipy.stats import loguniform, randint, uniform
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import Pipeline

import skfair_search as sf

train, test = (sf.datasets.load_adult(subset=part) for part in ("train", "test"))
booster = HistGradientBoostingClassifier(max_iter=50, early_stopping=False)
pipeline = Pipeline(
    [
        ("encode", sf.TableEncoder(random_state=0)),
        ("model", sf.ReweighingClassifier(booster)),
    ]
)
space = {
    "model__strength": uniform(0, 3),
    "model__estimator__learning_rate": loguniform(0.05, 0.5),
    "model__estimator__max_leaf_nodes": randint(4, 32),
    "model__estimator__min_samples_leaf": randint(5, 100),
}


def fit_search(alpha):
    search = sf.FairHalvingSearchCV(
        pipeline,
        space,
        fairness="demographic_parity_ratio",
        alpha=alpha,
        min_resources=0.03,
        cv=3,
        n_jobs=-1,
        random_state=0,
    )
    return search.fit(train.data, train.target, sensitive_features=train.data["sex"])


# %%
# The Pareto front holds the results that no other result dominates. Fairness is the
# smaller selection rate over the larger.
fair_search = fit_search("auto")
accuracy_search = fit_search(1)
columns = ["index", "param_model__strength", "mean_test_score", "mean_test_fairness"]
print("Pareto front, cross-validated")
print(pd.DataFrame(fair_search.pareto_front_)[columns].round(3).to_string(index=False))

# %%
# The two selected models, on samples that neither search has seen.
test_scores = {}
for name, search in {"Fairband": fair_search, "accuracy only": accuracy_search}.items():
    by_group = sf.audit(
        search, test.data, test.target, sensitive_features=test.data["sex"]
    )
    test_scores[name] = {
        "accuracy": search.score(test.data, test.target),
        "demographic parity ratio": by_group["selection_rate_ratio"].min(),
    }
print("\nSelected models, on the test samples")
print(pd.DataFrame(test_scores).round(3))
