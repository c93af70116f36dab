"""
Inspect the Pareto front, then narrow the search
================================================

Start with a short search of the whole front, decide which part matters, and spend the
rest of the budget there. No fit is repeated.
"""

import matplotlib.pyplot as plt

import skfair_search as sf

adult = sf.datasets.load_adult(subset="test")
X, y, sex = adult.data, adult.target, adult.data["sex"]
search = sf.ParEgoSearchCV(
    *sf.presets.boosting(library="lightgbm", reweigh=True),
    fairness="demographic_parity_ratio",
    n_iter=16,
    n_initial=8,
    cv=2,
    warm_start=True,
    n_jobs=-1,
    random_state=0,
).fit(X, y, sensitive_features=sex)

sf.ParetoFrontDisplay.from_search(search)
plt.show()

# %%
# Neither end is of use here, so keep the weights near the middle and continue.
search.set_params(n_iter=36, weight_bounds={"score": (0.4, 0.7)})
search.fit(X, y, sensitive_features=sex)

sf.ParetoFrontDisplay.from_search(search)
sf.SearchPathDisplay.from_search(search)
sf.ParallelCoordinatesDisplay.from_search(search)
plt.show()
