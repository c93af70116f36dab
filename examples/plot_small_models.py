"""
Trade accuracy against size and interactions
============================================

This search has no sensitive features. The model must fit on a small device, and be
simple enough to explain by one curve per feature.
"""

import matplotlib.pyplot as plt

import skfair_search as sf

adult = sf.datasets.load_adult(subset="test")
search = sf.ParEgoSearchCV(
    *sf.presets.boosting(library="lightgbm"),
    objectives=["model_size", "interaction_strength"],
    threshold=None,
    n_iter=20,
    n_initial=12,
    cv=2,
    n_jobs=-1,
    random_state=0,
).fit(adult.data, adult.target)

figure, axes = plt.subplots(2, figsize=(8, 9), layout="constrained")
for ax, name in zip(axes, search.objectives_[1:], strict=True):
    sf.ParetoFrontDisplay.from_search(search, x=name, y="score", ax=ax)
plt.show()

# %%
# Objectives affect selection through constraints. This is the best result under 100 kB.
index = search.select(constraints={"model_size": 100_000})
model = search.refit_at(index, adult.data, adult.target)
print(f"Accuracy {search.cv_results_['mean_test_score'][index]:.3f}")
print(f"Rounds {model[-1].n_estimators}")
