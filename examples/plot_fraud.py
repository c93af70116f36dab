"""
Detect fraud at a fixed false positive rate
===========================================

A team can review 5% of the legitimate applications. It wants the highest recall at
that rate, and equal false positive rates for older and younger applicants.
See :doc:`/fraud`.
"""

import matplotlib.pyplot as plt
from lightgbm import LGBMClassifier
from scipy.stats import loguniform, randint
from sklearn.model_selection import TimeSeriesSplit

import skfair_search as sf

past, new = (
    sf.datasets.make_applications(30_000, random_state=seed) for seed in (0, 1)
)
search = sf.FairTPESearchCV(
    LGBMClassifier(n_estimators=10, n_jobs=1, verbose=-1, random_state=0),
    {"num_leaves": randint(3, 9), "learning_rate": loguniform(0.1, 0.4)},
    n_iter=6,
    scoring="recall",
    threshold={"fpr": 0.05},
    fairness="false_positive_rate_ratio",
    max_loss=0.04,
    mitigate=True,
    cv=TimeSeriesSplit(3),
    random_state=0,
).fit(past.data, past.target, sensitive_features=past.sensitive_features)

sf.ParetoFrontDisplay.from_search(search)
plt.show()

# %%
# ``predict`` applies the threshold, so the rate carries over to new applications.
by_age = sf.audit(
    search, new.data, new.target, sensitive_features=new.sensitive_features
)
print(by_age.filter(regex="^(false|true)_positive_rate(_low|_high)?$").round(3).T)
