"""Random search."""

from copy import deepcopy
from numbers import Integral
from typing import Any

import numpy as np

from skfair_search._search.base import BaseFairSearchCV
from skfair_search._search.strategies.grid_search import register_grid
from skfair_search._search.strategies.successive_halving import (
    Bracket,
    compute_rung_sizes,
    run_successive_halving,
)
from skfair_search._study.study import Candidate, Study
from skfair_search._utils.messages import warn
from skfair_search._utils.sklearn_compat import Interval, StrOptions

_DEFAULT_N_ITER = 24


class FairRandomSearchCV(BaseFairSearchCV):
    """Random search for the trade-off between performance and fairness.

    For one ``random_state`` it samples the candidates that
    :class:`~sklearn.model_selection.RandomizedSearchCV` does.

    Parameters
    ----------
    estimator : estimator
        The model or Pipeline to tune.
    param_distributions : dict or list of dict
        Lists and scipy distributions by parameter name; a dict for each model family.
    n_iter : int or "all", default=24
        The number of candidates; with ``warm_start``, the total. ``"all"`` evaluates a
        grid of lists in ``GridSearchCV``'s order.
    factor : float, default=3
        With ``min_resources``, one candidate in ``factor`` is promoted to ``factor``
        times as many samples.
    min_resources : int, float or "auto", default=None
        Run successive halving, starting from this many samples or this fraction of a
        training fold.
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
        Skip a candidate's remaining folds once it is unlikely to be selected.
        See :ref:`pruning`.
    n_jobs : int, default=None
        The number of joblib workers.
    random_state : int or RandomState, default=None
        Seeds the search, but not the estimator.

    See Also
    --------
    BaseFairSearchCV : The less common parameters, and all attributes.
    FairGridSearchCV : Evaluates a whole grid.

    Examples
    --------
    >>> from scipy.stats import randint
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from skfair_search import FairRandomSearchCV, datasets
    >>> adult = datasets.load_adult()
    >>> X = adult.data[:3000]
    >>> search = FairRandomSearchCV(
    ...     DecisionTreeClassifier(random_state=0),
    ...     {"max_depth": randint(2, 12), "min_samples_leaf": randint(1, 50)},
    ...     n_iter=8, cv=3, random_state=0,
    ... ).fit(X.select_dtypes("number"), adult.target[:3000],
    ...       sensitive_features=X["sex"])
    >>> bool(search.cv_results_["is_pareto"][search.best_index_])
    True
    """

    n_iter: int | str
    _parameter_constraints: dict = {
        **BaseFairSearchCV._parameter_constraints,
        "n_iter": [Interval(Integral, 1, None, closed="left"), StrOptions({"all"})],
    }

    def __init__(
        self,
        estimator: Any,
        param_distributions: Any,
        *,
        n_iter: int | str = _DEFAULT_N_ITER,
        factor: float = 3,
        min_resources: float | str | None = None,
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

    def _run_strategy(self, study: Study) -> None:
        candidates = self._sample_candidates(study)
        if self.min_resources is None:
            study.evaluate(study.make_trials(candidates), allow_pruning=True)
        else:
            sizes = compute_rung_sizes(study, self.factor, self.min_resources)
            run_successive_halving(study, [Bracket(candidates)], sizes, self.factor)

    def _sample_candidates(self, study: Study) -> list[Candidate]:
        """Register `n_iter` random candidates with `study`, or the whole grid."""
        grid_size = study.space.n_configurations
        if isinstance(self.n_iter, str):
            if grid_size is None:
                raise ValueError(
                    "n_iter='all' requires a grid of lists, but param_distributions "
                    "contains a distribution. Set n_iter to an integer."
                )
            return register_grid(study)
        if self.n_iter == _DEFAULT_N_ITER and (grid_size or 0) > self.n_iter:
            warn(
                f"The grid has {grid_size} candidates, and the default n_iter "
                f"evaluates only {self.n_iter}. Set n_iter='all' to evaluate all.",
            )
        sampled_params = study.space.sample_params(self.n_iter, deepcopy(study.sampler))
        return study.register_candidates(sampled_params, study.candidates, self.n_iter)
