"""Exhaustive search over a parameter grid."""

from typing import Any

import numpy as np

from skfair_search._search.base import BaseFairSearchCV
from skfair_search._search.samplers.space import Space
from skfair_search._selection.criteria import Criteria
from skfair_search._study.study import Candidate, Study


class FairGridSearchCV(BaseFairSearchCV):
    """Exhaustive search for the trade-off between performance and fairness.

    It takes the arguments of :class:`~sklearn.model_selection.GridSearchCV`, and
    evaluates the same candidates in the same order. With ``alpha=1`` it also selects
    the same model. See :doc:`/from_gridsearch`.

    Parameters
    ----------
    estimator : estimator
        The model or Pipeline to tune.
    param_grid : dict or list of dict
        Lists of values by parameter name; a dict for each model family. With
        ``warm_start``, earlier results are kept and only new candidates are fitted.
    scoring : str, callable, list or dict, default=None
        The performance metric, as for ``GridSearchCV``.
    fairness : str, metric or list, default=None
        A name from :doc:`/metrics`, such as ``"demographic_parity_ratio"``. By default
        ``"equalized_odds_difference"``, or for regressors
        ``"mean_absolute_error_ratio"``.
    alpha : float or "auto", default=None
        The weight of performance against fairness in model selection; by default 0.5.
        ``1`` selects by the score alone.
    compare : list, default=None
        Columns of ``sensitive_features``, or :class:`Attribute` objects, each compared
        by itself. By default the intersections of all. See :doc:`/attributes`.
    favorable_label : int, float, bool or str, default=None
        The favorable outcome, for ``"adverse_impact_ratio"``.
    baseline : estimator, default=None
        The current model, scored on the same folds. See :doc:`/baseline`.
    max_loss : float, default=None
        Instead of ``alpha``: select the fairest result whose score is at most this far
        below the baseline's, or the best score.
    threshold : float, dict, "search" or "auto", default=None
        The decision rule: None for the model's ``predict``, a threshold, an operating
        point such as ``{"fpr": 0.05}``, or a threshold search. See :doc:`/thresholds`.
    mitigate : bool or "features", default=False
        Also train the best candidate with costs or targets by group, which widens the
        trade-off. See :doc:`/mitigation`. ``"features"`` searches which columns to
        exclude instead, and never trains on the groups. See :doc:`/feature_exclusion`.
    constraints : dict, default=None
        Bounds that the selected model must be certified to meet, such as
        ``{"demographic_parity_ratio": 0.8}``. See :doc:`/constraints`.
    pos_label : int, float, bool or str, default=None
        The positive class, unless the labels are 0 and 1, -1 and 1, or booleans.
    cv : int, splitter or iterable, default=None
        The folds, as for ``GridSearchCV``.
    max_time : float, default=None
        Seconds after which no new fit starts.
    prune : bool, default=False
        Skip a candidate's remaining folds once it is unlikely to be selected; see
        :ref:`pruning`. By default every candidate is scored on every fold.
    n_jobs : int, default=None
        The number of joblib workers.
    random_state : int or RandomState, default=None
        Seeds the holdout and any subsets, but not the estimator.

    See Also
    --------
    BaseFairSearchCV : The less common parameters, and all attributes.
    FairRandomSearchCV : Samples candidates from a large grid, or from distributions.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from skfair_search import FairGridSearchCV, datasets
    >>> adult = datasets.load_adult()
    >>> X = adult.data[:3000]
    >>> search = FairGridSearchCV(
    ...     DecisionTreeClassifier(random_state=0), {"max_depth": [2, 4, 8]}, cv=3
    ... ).fit(X.select_dtypes("number"), adult.target[:3000],
    ...       sensitive_features=X["sex"])
    >>> search.cv_results_["params"]
    [{'max_depth': 2}, {'max_depth': 4}, {'max_depth': 8}]
    """

    param_grid: Any
    _parameter_constraints: dict = {
        **BaseFairSearchCV._parameter_constraints,
        "param_grid": [dict, list, tuple],
    }

    def __init__(
        self,
        estimator: Any,
        param_grid: Any,
        *,
        scoring: Any = None,
        fairness: Any = None,
        compare: Any = None,
        favorable_label: Any = None,
        objectives: Any = None,
        alpha: float | str | None = None,
        baseline: Any = None,
        max_loss: float | None = None,
        threshold: Any = None,
        mitigate: bool | str = False,
        round_fractions: Any = None,
        pos_label: Any = None,
        min_skill: float = 0.5,
        min_group_size: int = 50,
        constraints: dict[str, Any] | None = None,
        confidence: float | None = 0.95,
        holdout: float = 0.25,
        max_time: float | None = None,
        prune: bool = False,
        warm_start: bool = False,
        memory: Any = None,
        cv: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        random_state: Any = None,
        error_score: float | str = np.nan,
        return_train_score: bool = False,
    ) -> None:
        self._store_params(locals())

    @property
    def param_distributions(self) -> Any:
        """``param_grid``, under the name that the other searches give their space."""
        return self.param_grid

    def _check_strategy(self, criteria: Criteria) -> None:
        if Space(self.param_grid).n_configurations is None:
            raise TypeError(
                "param_grid must have a list of values for each parameter, but it "
                "contains a distribution. To sample from it, use FairRandomSearchCV."
            )

    def _run_strategy(self, study: Study) -> None:
        study.evaluate(study.make_trials(register_grid(study)), allow_pruning=True)


def register_grid(study: Study) -> list[Candidate]:
    """Register every candidate of the grid with `study`, in `GridSearchCV`'s order."""
    return study.register_candidates(list(study.space.iter_grid()), study.candidates)
