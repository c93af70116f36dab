"""A regressor that trains on adjusted targets or weights, or on fewer features."""

from copy import deepcopy
from numbers import Integral
from typing import Any, Self

from sklearn.base import RegressorMixin
from sklearn.utils import Tags, get_tags

from skfair_search._data.sensitive.attribute import Attribute
from skfair_search._estimators.cloning import clone
from skfair_search._estimators.cross_fitting import CrossFit, cross_fit_mitigation
from skfair_search._estimators.training.fit_steps import fit_estimator
from skfair_search._estimators.training.mitigation_kinds import make_mitigation
from skfair_search._estimators.training.regression_training import (
    ADJUSTMENT_PARAMETERS,
    GroupValue,
)
from skfair_search._estimators.wrappers.estimator_wrapper import EstimatorWrapper
from skfair_search._utils.sklearn_compat import HasMethods, Interval, _fit_context


class MitigatedRegressor(RegressorMixin, EstimatorWrapper):
    """Train a regressor on targets or weights that depend on each sample's group.

    A search with ``mitigate`` deploys this class for a mitigated result. The groups are
    needed to train, and not to predict. Set at most one of ``target_shifts``,
    ``target_factors``, ``group_weights`` and ``excluded_features``.

    Parameters
    ----------
    estimator : regressor
        In a Pipeline, the last step gets the adjusted targets or weights.
    target_shifts : dict, default=None
        ``{group: shift}``, added to the training targets. A shift is a number, or
        ``{target: shift}`` for linear interpolation in the sample's target. Groups that
        are not listed are unchanged.
    target_factors : dict, default=None
        Like ``target_shifts``, but multiplied with the targets. For a loss that needs
        non-negative targets, such as Poisson, Tweedie or gamma.
    group_weights : dict, default=None
        ``{group: weight}``, multiplied with the sample weights.
    excluded_features : list of str or int, default=None
        The names or indices of the columns of ``X`` that cannot affect a prediction.
        This needs no groups.
    compare : list, default=None
        The attributes that define the groups, as for a search.
    cv : int or cross-validation splitter, default=None
        A booster's early-stopping split keeps this splitter's clusters or time order.
    random_state : int, default=0
        Seeds the early-stopping split, and the resampling for an estimator that takes
        no weights. It does not seed ``estimator``.

    Attributes
    ----------
    estimator_ : regressor
        The fitted clone of ``estimator``. With ``excluded_features``, a Pipeline of a
        :class:`FeatureMask` and that clone.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> from skfair_search import MitigatedRegressor
    >>> X, y, sex = [[0], [1]] * 5, [11, 21] * 5, ["f", "m"] * 5
    >>> model = MitigatedRegressor(LinearRegression(), target_shifts={"f": 4, "m": -4})
    >>> model.fit(X, y, sensitive_features=sex).predict([[0], [1]]).round(1)
    array([15., 17.])
    """

    __metadata_request__fit = {
        "sample_weight": True,
        "sensitive_features": True,
        "groups": True,
    }

    _parameter_constraints: dict = {
        "estimator": [HasMethods(["fit", "predict"])],
        "target_shifts": [dict, None],
        "target_factors": [dict, None],
        "group_weights": [dict, None],
        "excluded_features": [list, None],
        "compare": [list, tuple, str, Attribute, None],
        "cv": ["cv_object"],
        "random_state": [Interval(Integral, 0, None, closed="left")],
    }

    def __init__(
        self,
        estimator: Any,
        *,
        target_shifts: dict[Any, GroupValue] | None = None,
        target_factors: dict[Any, GroupValue] | None = None,
        group_weights: dict[Any, float] | None = None,
        excluded_features: list[Any] | None = None,
        compare: Any = None,
        cv: Any = None,
        random_state: int = 0,
    ) -> None:
        self.estimator = estimator
        self.target_shifts = target_shifts
        self.target_factors = target_factors
        self.group_weights = group_weights
        self.excluded_features = excluded_features
        self.compare = compare
        self.cv = cv
        self.random_state = random_state

    @_fit_context(prefer_skip_nested_validation=False)
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        sensitive_features: Any = None,
        groups: Any = None,
        **params: Any,
    ) -> Self:
        """Fit a clone of ``estimator`` on all samples.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training samples.
        y : array-like of shape (n_samples,)
            Targets, without any adjustment.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights for the fit.
        sensitive_features : array-like, default=None
            Each sample's group. Required to adjust targets or weights.
        groups : array-like of shape (n_samples,), default=None
            Passed to ``cv``.
        **params : dict
            Passed to the estimator's ``fit``.

        Returns
        -------
        self : object
            The fitted regressor.
        """
        if y is None:
            raise ValueError(
                "MitigatedRegressor requires y to be passed, but the target y is None."
            )
        if sample_weight is not None:
            params["sample_weight"] = sample_weight
        names = [
            n for n in (*ADJUSTMENT_PARAMETERS, "excluded_features") if getattr(self, n)
        ]
        if len(names) > 1:
            raise ValueError(f"Set only one of {' and '.join(names)}.")
        mitigation = make_mitigation({name: getattr(self, name) for name in names})
        if mitigation is None:
            self.estimator_ = fit_estimator(
                clone(self.estimator), X, y, sensitive_features, **params
            )
            return self
        self._set_fitted(
            cross_fit_mitigation(
                self, mitigation, X, y, sensitive_features, groups, params, self.cv
            )
        )
        return self

    def _set_fitted(self, cross_fit: CrossFit) -> None:
        self.estimator_ = cross_fit.final_model

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags = deepcopy(get_tags(self.estimator).target_tags)
        return tags
