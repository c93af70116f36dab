"""A pytest plugin that runs scikit-learn's own search tests on our searches.

pytest -p tests.stand_in_searches --pyargs sklearn.model_selection.tests.test_search
"""

import inspect

import pytest
import sklearn.model_selection

from skfair_search import FairGridSearchCV, FairRandomSearchCV

DIFFERENCES = {
    "There are more result columns.": [
        "test_grid_search_cv_results",
        "test_random_search_cv_results",
        "test_grid_search_cv_results_multimetric",
        "test_random_search_cv_results_multimetric",
        "test_grid_search_cv_splits_consistency",
        "test_custom_run_search",
    ],
    "Messages and progress output are worded differently.": [
        "test_grid_search_failing_classifier",
        "test_grid_search_classifier_all_fits_fail",
        "test_callable_multimetric_error_on_invalid_key",
        "test_callable_multimetric_error_failing_clf",
        "test_callable_multimetric_clf_all_fits_fail",
        "test_empty_cv_iterator_error",
        "test_search_cv_verbose_3",
        "test_searchcv_raise_warning_with_non_finite_score",
    ],
    "It is an error if no candidate has a score.": [
        "test_unsupported_sample_weight_scorer",
        "test_search_cv_results_none_param",
    ],
    "A misspelt parameter is an error, even if set_params takes it.": [
        "test_search_cv_using_minimal_compatible_estimator"
    ],
    "Predicting a label that is not in y is a failure.": [
        "test_search_callbacks_with_partial_fit_failures"
    ],
    "Several scorers work with refit=True.": ["test_no_refit"],
    "The folds come from split alone, not get_n_splits.": ["test_random_search_bad_cv"],
    "A candidate drawn twice is fitted once.": [
        "test_search_callbacks_no_propagation[search1-True]",
        "test_search_callbacks_no_propagation[search1-False]",
        "test_search_callbacks_propagation[search1-True]",
        "test_search_callbacks_propagation[search1-False]",
    ],
}


class GridSearchCV(FairGridSearchCV):
    def __init__(
        self,
        estimator,
        param_grid,
        *,
        scoring=None,
        n_jobs=None,
        refit=True,
        cv=None,
        verbose=0,
        pre_dispatch="2*n_jobs",
        error_score=float("nan"),
        return_train_score=False,
    ):
        self._store_params(locals())

    def __getattr__(self, name):
        return _get_default(self, name)


class RandomizedSearchCV(FairRandomSearchCV):
    def __init__(
        self,
        estimator,
        param_distributions,
        *,
        n_iter=10,
        scoring=None,
        n_jobs=None,
        refit=True,
        cv=None,
        verbose=0,
        pre_dispatch="2*n_jobs",
        random_state=None,
        error_score=float("nan"),
        return_train_score=False,
    ):
        self._store_params(locals())

    def __getattr__(self, name):
        return _get_default(self, name)


def _get_default(search, name):
    """Return the value of a parameter that scikit-learn's class does not have."""
    parameters = inspect.signature(type(search).__base__).parameters
    if name not in parameters:
        return object.__getattribute__(search, name)
    return 1 if name == "alpha" else parameters[name].default


for stand_in in (GridSearchCV, RandomizedSearchCV):
    setattr(sklearn.model_selection, stand_in.__name__, stand_in)


def pytest_collection_modifyitems(items):
    def is_applicable(item):
        params_repr = repr(getattr(item, "callspec", None) and item.callspec.params)
        text = inspect.getsource(item.function) + params_repr
        return "Halving" not in params_repr and (
            "GridSearchCV" in text or "RandomizedSearchCV" in text
        )

    items[:] = filter(is_applicable, list(items))
    for item in items:
        for reason, names in DIFFERENCES.items():
            if item.originalname in names or item.name in names:
                item.add_marker(pytest.mark.xfail(reason=reason))
