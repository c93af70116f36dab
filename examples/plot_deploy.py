"""
Deploy and explain the selected model
=====================================

``to_sklearn`` rebuilds the selected model, with its threshold, from scikit-learn's own
classes. It loads where this package is not installed. See :doc:`/deploy`.
"""

import pickle

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.inspection import permutation_importance

import skfair_search as sf

train, test = (sf.datasets.load_adult(subset=part) for part in ("train", "test"))
X, X_new = train.data.drop(columns="sex"), test.data.drop(columns="sex")
search = sf.ParEgoSearchCV(
    *sf.presets.boosting(library="lightgbm"), n_iter=6, cv=3, random_state=0
).fit(X, train.target, sensitive_features=train.data["sex"])

saved = pickle.dumps(sf.to_sklearn(search))
model = pickle.loads(saved)
print("Needs this package:", b"skfair_search" in saved)
print("Same predictions:", (model.predict(X_new) == search.predict(X_new)).all())

# %%
# Any tool for scikit-learn models can now read it.
result = permutation_importance(
    model, X_new[:3000], test.target[:3000], n_repeats=3, random_state=0
)
_, ax = plt.subplots(layout="constrained")
pd.Series(result.importances_mean, X.columns).sort_values().plot.barh(ax=ax)
ax.set_xlabel("Accuracy lost when the column is shuffled")
plt.show()
