"""Callbacks get the same metadata as in GridSearchCV."""

import numpy as np
import pytest
from sklearn import config_context
from sklearn.callback import FitCallback
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

from skfair_search import FairRandomSearchCV
from tests.support import make_biased_data

X, y, groups = make_biased_data(200)
HAS_REQUESTS = hasattr(FitCallback, "get_metadata_routing")
needs_requests = pytest.mark.skipif(not HAS_REQUESTS, reason="needs scikit-learn 1.10")


class BaseRecorder(FitCallback):
    def __init__(self):
        self.records = set()

    def setup(self, estimator, context): ...
    def teardown(self, estimator, context): ...
    def on_fit_task_begin(self, estimator, context): ...

    def record(self, context, values):
        # GridSearchCV passes no metadata to its "search" task.
        if context.task_name != "search":
            self.records.add((context.task_name, tuple(values)))


class RequestRecorder(BaseRecorder):
    def on_fit_task_end(self, estimator, context, *, sample_ids=()):
        self.record(context, sample_ids)


class WeightRecorder(BaseRecorder):
    def on_fit_task_end(self, estimator, context, *, metadata=None):
        self.record(context, (metadata or {}).get("sample_weight", ()))


def assert_same_records(make_recorder, **params):
    model = LogisticRegression().set_fit_request(sample_weight=True)
    model.set_score_request(sample_weight=True)
    expected, actual = make_recorder(), make_recorder()
    reference = GridSearchCV(model, {"C": [1]}, cv=2)
    reference.set_callbacks(expected).fit(X, y, **params)
    search = FairRandomSearchCV(model, {"C": [1]}, n_iter=1, cv=2, alpha=1)
    search.set_callbacks(actual).fit(X, y, **params)
    assert {len(values) for _, values in actual.records} == {100, 200}
    assert actual.records == expected.records


@needs_requests
@pytest.mark.parametrize("name", ["sample_ids", "alias", "sensitive_features"])
def test_a_callback_gets_the_metadata_that_it_requests(name):
    def make_recorder():
        return RequestRecorder().set_on_fit_task_end_request(sample_ids=name)

    values = groups if name == "sensitive_features" else np.arange(len(y))
    with config_context(enable_metadata_routing=True):
        assert_same_records(make_recorder, **{name: values})


@pytest.mark.skipif(HAS_REQUESTS, reason="needs scikit-learn 1.9")
def test_a_callback_gets_the_weights_without_a_request():
    with config_context(enable_metadata_routing=True):
        assert_same_records(WeightRecorder, sample_weight=1.0 + y)
