"""Which estimators need the splitter's `groups` for a `cv` of their own."""

from typing import Any

from sklearn.utils.metadata_routing import get_routing_for_object

from skfair_search._estimators.wrappers.estimator_wrapper import EstimatorWrapper
from skfair_search._utils.signatures import has_fit_parameter
from skfair_search._utils.sklearn_compat import BaseSearchCV

CV_GROUPS = "groups"


def is_cv_wrapper(estimator: Any) -> bool:
    """Return whether `estimator` is one of this library's wrappers with a `cv`."""
    is_wrapper = isinstance(estimator, EstimatorWrapper)
    return is_wrapper and has_fit_parameter(estimator, CV_GROUPS)


def needs_cv_groups(estimator: Any) -> bool:
    """Return whether `estimator.fit` passes `groups` to a splitter that reads them.

    This holds with or without metadata routing.
    """
    if is_cv_wrapper(estimator):
        if needs_cv_groups(estimator.estimator):
            return True
    elif not isinstance(estimator, BaseSearchCV):
        return False
    return bool(get_routing_for_object(estimator.cv).consumes("split", [CV_GROUPS]))
