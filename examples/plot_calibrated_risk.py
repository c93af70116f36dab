"""
Predict calibrated risk in health
=================================

A predicted risk of readmission should mean the same for insured and uninsured patients.
The search may use all features, or leave one out. See :doc:`/health`.
"""

import matplotlib.pyplot as plt
from sklearn.calibration import CalibrationDisplay
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import SplineTransformer

import skfair_search as sf

past, new = (sf.datasets.make_admissions(random_state=seed) for seed in (0, 1))
pipeline = Pipeline(
    [
        ("columns", "passthrough"),
        ("curves", SplineTransformer(n_knots=3)),
        ("model", LogisticRegression(max_iter=1000)),
    ]
)
column_droppers = [
    make_column_transformer(("drop", [name]), remainder="passthrough")
    for name in past.data
]
search = sf.FairGridSearchCV(
    pipeline,
    {"columns": ["passthrough", *column_droppers]},
    scoring="neg_log_loss",
    fairness="calibration_difference",
    max_loss=0.002,
    cv=GroupKFold(5),
    random_state=0,
).fit(
    past.data,
    past.target,
    sensitive_features=past.sensitive_features["insurance"],
    groups=past.patient,
)

# %%
# On new patients, each group's curve should follow the diagonal. Illness is recorded
# less fully for the uninsured, so both models understate their risk, the selected
# model by less.
least_fair_index = search.cv_results_["mean_test_fairness"].argmin()
models = {
    "Selected model": search,
    "Least fair candidate": search.refit_at(
        least_fair_index,
        past.data,
        past.target,
        sensitive_features=past.sensitive_features["insurance"],
        groups=past.patient,
    ),
}
_, axes = plt.subplots(1, 2, figsize=(9, 4.5), layout="constrained")
for ax, (title, model) in zip(axes, models.items(), strict=True):
    for name, X in new.data.groupby(new.sensitive_features["insurance"]):
        CalibrationDisplay.from_estimator(
            model, X, new.target[X.index], strategy="quantile", name=name, ax=ax
        )
    ax.set(title=title, xlabel="Predicted risk", ylabel="Fraction readmitted")
    ax.set(xlim=(0, 0.45), ylim=(0, 0.45))
plt.show()
