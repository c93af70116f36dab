"""Fairband: Hyperband on sample counts, promoting by performance and fairness."""

from itertools import groupby
from math import ceil
from numbers import Integral
from typing import Any

import numpy as np

from skfair_search._search.base import BaseFairSearchCV
from skfair_search._search.strategies.successive_halving import (
    RESOURCES,
    Bracket,
    compute_rung_sizes,
    run_successive_halving,
)
from skfair_search._selection.ranking import Ranking
from skfair_search._selection.results import Results
from skfair_search._study.study import Study
from skfair_search._utils.sklearn_compat import Interval, StrOptions

_MIN_RUNGS = 3


class FairHalvingSearchCV(BaseFairSearchCV):
    """Try many candidates on few samples, and the best trade-offs on more.

    This is Algorithm 1 of Cruz et al., "Promoting Fairness through Hyperparameter
    Optimization" (2021). Each bracket starts its candidates at one training size, and
    promotes the best by ``alpha * performance + (1 - alpha) * fairness``. Training
    subsets are nested, and stratified by label and group. Here ``alpha`` defaults to
    ``"auto"``, which is computed per rung, and from all results for the selection.

    Parameters
    ----------
    estimator : estimator
        The model or Pipeline to tune.
    param_distributions : dict or list of dict
        Lists and scipy distributions by parameter name; a dict for each model family.
    factor : float, default=3
        One candidate in ``factor`` is promoted to ``factor`` times as many samples.
    min_resources : int, float or "auto", default="auto"
        The smallest training size, in samples or as a fraction of a training fold.
        ``"auto"`` is 1%, increased until the rarest class has ten samples. ``0.01``
        gives the paper's 206 evaluations of 143 candidates.
    max_resources : int, float or "auto", default="auto"
        The largest such size; ``"auto"`` is a whole training fold.
    n_brackets : int, default=None
        The number of brackets, most exploratory first; all by default. ``1`` is
        plain successive halving.
    select_from : {"full", "any"}, default="full"
        Whether the selection and the Pareto front use the largest rung reached, or all
        rungs as in the paper. A result from a smaller rung is refitted at that size.
    scoring : str, callable, list or dict, default=None
        The performance metric, as for ``GridSearchCV``.
    fairness : str, metric or list, default=None
        A name from :doc:`/metrics`, such as ``"demographic_parity_ratio"``. By default
        ``"equalized_odds_difference"``, or for regressors
        ``"mean_absolute_error_ratio"``.
    alpha : float or "auto", default=None
        The weight of performance against fairness in model selection; by default
        ``"auto"``. ``1`` selects by the score alone.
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
        On the largest rung, skip a candidate's remaining folds once it is unlikely to
        be selected. See :ref:`pruning`.
    n_jobs : int, default=None
        The number of joblib workers.
    random_state : int or RandomState, default=None
        Seeds the search, but not the estimator.

    See Also
    --------
    BaseFairSearchCV : The less common parameters, and all attributes.

    Examples
    --------
    >>> from scipy.stats import randint
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from skfair_search import FairHalvingSearchCV, datasets
    >>> adult = datasets.load_adult()
    >>> X = adult.data[:3000]
    >>> search = FairHalvingSearchCV(
    ...     DecisionTreeClassifier(random_state=0),
    ...     {"max_depth": randint(2, 12), "min_samples_leaf": randint(1, 50)},
    ...     min_resources=0.1, cv=3, random_state=0,
    ... ).fit(X.select_dtypes("number"), adult.target[:3000],
    ...       sensitive_features=X["sex"])
    >>> bool(search.cv_results_["is_pareto"][search.best_index_])
    True
    """

    _default_alpha = "auto"
    max_resources: float | str
    n_brackets: int | None
    select_from: str
    _parameter_constraints: dict = {
        **BaseFairSearchCV._parameter_constraints,
        "min_resources": RESOURCES,
        "max_resources": RESOURCES,
        "n_brackets": [Interval(Integral, 1, None, closed="left"), None],
        "select_from": [StrOptions({"full", "any"})],
    }

    def __init__(
        self,
        estimator: Any,
        param_distributions: Any,
        *,
        factor: float = 3,
        min_resources: float | str = "auto",
        max_resources: float | str = "auto",
        n_brackets: int | None = None,
        select_from: str = "full",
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
        sizes = compute_rung_sizes(
            study, self.factor, self.min_resources, self.max_resources
        )
        n_rungs = len(sizes)
        # A small data set has few rungs, so sample as if it had `_MIN_RUNGS`.
        n_missing = max(_MIN_RUNGS - n_rungs, 0) if self.min_resources == "auto" else 0
        brackets = []
        for n_halvings in range(n_rungs - 1, -1, -1)[: self.n_brackets]:
            reduction = self.factor ** (n_halvings + n_missing)
            n_candidates = ceil(n_rungs / (n_halvings + 1) * reduction)
            sampler = np.random.RandomState(study.make_rng(n_halvings).integers(2**32))
            sampled_params = study.space.sample_params(n_candidates, sampler)
            existing_numbers = {
                e.trial.candidate
                for e in study.evaluations
                if e.trial.labels["bracket"] == n_halvings
            }
            existing = [c for c in study.candidates if c.number in existing_numbers]
            candidates = study.register_candidates(sampled_params, existing)
            first_rung = n_rungs - 1 - n_halvings
            brackets.append(Bracket(candidates, first_rung, {"bracket": n_halvings}))
        run_successive_halving(study, brackets, sizes, self.factor)

    @property
    def _selects_from_any_rung(self) -> bool:
        return self.select_from == "any"

    def _set_strategy_attributes(self, ranking: Ranking) -> dict[str, np.ndarray]:
        """Return the "alpha" column: the value used for each result's rung."""
        alphas = []
        rungs = groupby(ranking.results.evaluations, lambda e: e.trial.sort_key[:2])
        for _, evaluations in rungs:
            results = Results(list(evaluations), ranking.criteria)
            alphas += [Ranking(results).alpha] * len(results)
        return {"alpha": np.array(alphas)}
