"""Boosters run with the thread count that the user set, as in GridSearchCV."""

from functools import wraps

import pytest
from lightgbm import LGBMClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

from skfair_search import FairRandomSearchCV
from tests.support import make_biased_data

X, y, groups = make_biased_data(200)


def make_catboost():
    catboost = pytest.importorskip("catboost")
    return catboost.CatBoostClassifier(2, verbose=0, allow_writing_files=False)


@pytest.mark.parametrize(
    ("make_model", "name"),
    [
        (lambda: LGBMClassifier(n_estimators=2, verbose=-1), "n_jobs"),
        (lambda: XGBClassifier(n_estimators=2, n_jobs=-1), "n_jobs"),
        (make_catboost, "thread_count"),
    ],
)
def test_every_fit_uses_the_thread_setting_of_the_user(make_model, name, monkeypatch):
    model = make_model()
    thread_settings = []
    original_fit = type(model).fit

    @wraps(original_fit)
    def record_fit(self, *args, **kwargs):
        thread_settings.append(self.get_params().get(name))
        return original_fit(self, *args, **kwargs)

    monkeypatch.setattr(type(model), "fit", record_fit)
    search = FairRandomSearchCV(
        make_pipeline(StandardScaler(), model), {}, n_iter=1, cv=2
    )
    search.fit(X, y, sensitive_features=groups)
    assert len(thread_settings) >= 3
    assert set(thread_settings) == {model.get_params().get(name)}
