"""
Beat the model in use
=====================

Look for a model that treats women and men more alike than the one in use, and loses at
most 0.02 of its ROC AUC. :doc:`/baseline` explains the test that it must pass.
The candidates are reweighed; that guide uses ``mitigate=True``, which takes more fits.
"""

import matplotlib.pyplot as plt
from lightgbm import LGBMClassifier

import skfair_search as sf

adult = sf.datasets.load_adult(subset="test")
X = adult.data.select_dtypes("number")
model_in_use = LGBMClassifier(
    n_estimators=10, learning_rate=0.3, n_jobs=1, verbose=-1, random_state=0
)
search = sf.FairGridSearchCV(
    sf.ReweighingClassifier(model_in_use),
    {"strength": [0.25, 0.5, 0.75, 1], "estimator__num_leaves": [15, 31]},
    scoring="roc_auc",
    threshold={"selection_rate": 0.3},
    fairness="adverse_impact_ratio",
    favorable_label=1,
    baseline=model_in_use,
    max_loss=0.02,
    cv=3,
    random_state=0,
).fit(X, adult.target, sensitive_features=adult.data["sex"])
print(search.summary())

# %%
# The circled results beat the baseline on the folds. The selected model is the fairest
# of them that also passed on held-out samples.
sf.ParetoFrontDisplay.from_search(search)
plt.show()
