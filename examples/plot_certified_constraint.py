"""
Certify a constraint
====================

Women must be selected at no less than 80% of the rate of men, and the reverse, on new
people and not only on the validation samples. The model may not read ``sex``. See
:doc:`/certify`.
"""

import tempfile
from pathlib import Path

import matplotlib.pyplot as plt

import skfair_search as sf

train, test = (sf.datasets.load_adult(subset=part) for part in ("train", "test"))
X, X_test = train.data.drop(columns="sex"), test.data.drop(columns="sex")
search = sf.FairRandomSearchCV(
    *sf.presets.boosting(library="lightgbm", reweigh=True),
    fairness="demographic_parity_ratio",
    constraints={"demographic_parity_ratio": 0.8},
    threshold="search",
    n_iter=16,
    cv=3,
    n_jobs=-1,
    random_state=0,
).fit(X, train.target, sensitive_features=train.data["sex"])
print(search.certificate_.message)

# %%
# The selected model exceeds the lower bound by the margin that certification needed.
sf.ParetoFrontDisplay.from_search(search, show_ineligible=False)
plt.show()

# %%
# The report is one HTML file. Its baseline here is the best-scoring candidate.
baseline = search.refit_at(
    search.select(alpha=1), X, train.target, sensitive_features=train.data["sex"]
)
with tempfile.TemporaryDirectory() as directory:
    path = sf.write_report(
        search,
        Path(directory) / "report.html",
        X=X_test,
        y=test.target,
        sensitive_features=test.data["sex"],
        baseline=baseline,
    )
    print(f"{path.name}: {path.stat().st_size // 1000} kB")
