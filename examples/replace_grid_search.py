"""
Replace GridSearchCV
====================

Predict who earns over $50,000 with the same Pipeline and grid twice: by
``GridSearchCV``, and by a search that also selects women and men at similar rates.
Neither model is given anyone's sex. :doc:`/getting_started` explains each step.
"""

from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OrdinalEncoder

from skfair_search import FairGridSearchCV, audit, datasets

adult = datasets.load_adult()
X, X_new, y, y_new, sex, sex_new = train_test_split(
    adult.data.drop(columns="sex"), adult.target, adult.data["sex"], random_state=0
)
encode = make_column_transformer(
    (
        OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1),
        make_column_selector(dtype_exclude="number"),
    ),
    remainder="passthrough",
)
model = HistGradientBoostingClassifier(max_iter=50, random_state=0)
pipeline = Pipeline([("encode", encode), ("model", model)])
grid = {"model__learning_rate": [0.1, 0.3], "model__max_leaf_nodes": [8, 31]}

grid_search = GridSearchCV(pipeline, grid, n_jobs=-1).fit(X, y)
search = FairGridSearchCV(
    pipeline,
    grid,
    fairness="demographic_parity_ratio",
    mitigate=True,
    n_jobs=-1,
    random_state=0,
).fit(X, y, sensitive_features=sex)
print(search.summary(), end="\n\n")

# %%
# The two selected models, on people whom neither search has seen.
for fitted_search in (grid_search, search):
    rates = audit(fitted_search, X_new, y_new, sensitive_features=sex_new)[
        "selection_rate"
    ]
    accuracy = fitted_search.score(X_new, y_new)
    print(
        f"{type(fitted_search).__name__}: accuracy {accuracy:.3f}, selects "
        f"{rates['Female']:.0%} of women and {rates['Male']:.0%} of men"
    )
