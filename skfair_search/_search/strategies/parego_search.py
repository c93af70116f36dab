"""ParEGO: model-based search for the whole front, as in AutoxgboostMC."""

from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np

from skfair_search._search.samplers.forest_surrogate import (
    propose_by_expected_improvement,
)
from skfair_search._search.samplers.unit_space import Point, UnitSpace
from skfair_search._search.samplers.weight_vectors import (
    check_weight_bounds,
    draw_weights,
)
from skfair_search._search.strategies.model_based_search import ModelBasedSearchCV
from skfair_search._selection.criteria import Criteria
from skfair_search._selection.ranking import Ranking
from skfair_search._utils.sklearn_compat import Interval


class ParEgoSearchCV(ModelBasedSearchCV):
    """Search the whole Pareto front of two or more objectives.

    This is the optimizer of Pfisterer et al., "Multi-Objective Automatic Machine
    Learning with AutoxgboostMC" (2019). Each proposal draws a weight vector, scalarizes
    the normalized objectives by the augmented Tchebycheff norm, and maximizes the
    expected improvement under a forest. ``alpha`` affects only the final selection.
    Here ``threshold`` and ``round_fractions`` default to ``"auto"``, so each fit gives
    many results.

    Parameters
    ----------
    estimator : estimator
        The model or Pipeline to tune.
    param_distributions : dict or list of dict
        Lists and scipy distributions by parameter name; a dict for each model family.
    n_iter : int, default=50
        The number of candidates; with ``warm_start``, the total.
    n_initial : int, default=15
        The number of initial, space-filling candidates, before any surrogate model.
    batch_size : int or "auto", default="auto"
        The number of candidates per batch. ``"auto"`` is 4, or ``factor ** 2`` with
        ``min_resources``. Increase it if workers are idle: a batch occupies about
        ``batch_size`` workers with pruning, and ``batch_size * n_splits`` without.
    rho : float, default=0.05
        The weight of the sum that augments the Tchebycheff norm.
    weight_bounds : dict, default=None
        ``{objective: (low, high)}``, to focus on a part of the front, such as
        ``{"score": (0.6, 0.9)}``. The weights sum to 1. See :doc:`/parego`.
    factor : float, default=3
        With ``min_resources``, one candidate in ``factor`` is promoted to ``factor``
        times as many samples.
    min_resources : int, float or "auto", default=None
        Run successive halving on each batch, by Pareto rank, starting from this many
        samples or this fraction of a training fold.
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
    threshold : float, dict, "search" or "auto", default="auto"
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
    prune : bool, default=True
        Skip a candidate's remaining folds once it is unlikely to extend the front.
        See :ref:`pruning`.
    n_jobs : int, default=None
        The number of joblib workers.
    random_state : int or RandomState, default=None
        Seeds the search, but not the estimator.

    Attributes
    ----------
    objective_ranges_ : dict
        Each objective's best and worst value on the front, which the norm maps to 0
        and 1.
    weight_bounds_ : dict
        The range that each objective's weight can take.

    See Also
    --------
    BaseFairSearchCV : The less common parameters, and all attributes.

    Examples
    --------
    >>> from scipy.stats import randint
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from skfair_search import ParEgoSearchCV, datasets
    >>> adult = datasets.load_adult()
    >>> X = adult.data[:3000]
    >>> search = ParEgoSearchCV(
    ...     DecisionTreeClassifier(random_state=0),
    ...     {"max_depth": randint(2, 12), "min_samples_leaf": randint(1, 50)},
    ...     n_iter=12, n_initial=8, cv=3, random_state=0,
    ... ).fit(X.select_dtypes("number"), adult.target[:3000],
    ...       sensitive_features=X["sex"])
    >>> bool(search.cv_results_["is_pareto"][search.best_index_])
    True
    """

    _seeks_front = True
    rho: float
    weight_bounds: dict[str, tuple[float, float]] | None
    _parameter_constraints: dict = {
        **ModelBasedSearchCV._parameter_constraints,
        "rho": [Interval(Real, 0, None, closed="left")],
        "weight_bounds": [dict, None],
    }

    def __init__(
        self,
        estimator: Any,
        param_distributions: Any,
        *,
        n_iter: int = 50,
        n_initial: int = 15,
        batch_size: int | str = "auto",
        rho: float = 0.05,
        weight_bounds: dict[str, tuple[float, float]] | None = None,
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
        threshold: Any = "auto",
        mitigate: bool | str = False,
        round_fractions: Any = "auto",
        pos_label: Any = None,
        min_skill: float = 0.5,
        min_group_size: int = 50,
        constraints: dict[str, Any] | None = None,
        confidence: float | None = 0.95,
        holdout: float = 0.25,
        max_time: float | None = None,
        prune: bool = True,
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

    def _check_strategy(self, criteria: Criteria) -> None:
        """Raise if `weight_bounds` is invalid for the objectives of `criteria`."""
        check_weight_bounds(self.weight_bounds, criteria)

    def _propose_candidates(
        self,
        space: UnitSpace,
        ranking: Ranking,
        points: list[Point],
        n_points: int,
        rng: np.random.Generator,
    ) -> Iterator[Iterator[Point]]:
        bounds = check_weight_bounds(self.weight_bounds, ranking.criteria)
        weights = np.array([draw_weights(bounds, rng) for _ in range(n_points)])
        if ranking.criteria.constraints:
            # Every other proposal targets the best-performing feasible result.
            weights[::2] = np.eye(weights.shape[1])[0]
        costs = _compute_tchebycheff_costs(ranking, weights, self.rho)
        # The cost of an evaluation is the minimum over its results.
        first_indices = np.flatnonzero(
            np.diff(ranking.results.evaluation_indices, prepend=-1)
        )
        sizes = ranking.results.n_resources[first_indices]
        min_costs = np.minimum.reduceat(costs, first_indices)
        return propose_by_expected_improvement(space, points, sizes, min_costs, rng)

    def _order_results(self, ranking: Ranking) -> np.ndarray:
        return ranking.pareto_order

    def _set_strategy_attributes(self, ranking: Ranking) -> dict[str, np.ndarray]:
        """Set `objective_ranges_` and `weight_bounds_`; add no result columns."""
        criteria = ranking.criteria
        signs = np.array(list(map(criteria.get_sign, criteria.objectives)))
        ranges = np.transpose(_compute_ideal_and_nadir(ranking)) * signs[:, None]
        bounds = check_weight_bounds(self.weight_bounds, criteria)
        self.objective_ranges_ = {}
        self.weight_bounds_ = {}
        for index, name in enumerate(criteria.objectives):
            self.objective_ranges_[name] = tuple(ranges[index].tolist())
            self.weight_bounds_[name] = tuple(bounds[index].tolist())
        return {}


def _compute_tchebycheff_costs(
    ranking: Ranking, weights: np.ndarray, rho: float
) -> np.ndarray:
    """Return augmented Tchebycheff norms of shape (n_results, n_weight_vectors)."""
    ideal, nadir = _compute_ideal_and_nadir(ranking)
    losses = (ideal - ranking.gains) / np.where(ideal > nadir, ideal - nadir, 1)
    weighted = losses[:, None, :] * weights
    costs = weighted.max(axis=-1) + rho * weighted.sum(axis=-1)
    # Failed, ineligible and infeasible results come last, in order of rank.
    acceptable = ranking.is_eligible & (ranking.shortfall == 0)
    worst = costs[acceptable].max(axis=0, initial=0) + 0.1
    penalties = worst * (1 + ranking.rank / len(costs))[:, None]
    return np.where(acceptable[:, None], costs, penalties)


def _compute_ideal_and_nadir(ranking: Ranking) -> tuple[np.ndarray, np.ndarray]:
    """Return the best and the worst gain in each objective on the Pareto front.

    Where the two are equal, the worst is taken over all eligible results.
    """
    if not ranking.is_valid.any():
        return np.zeros(ranking.gains.shape[1]), np.zeros(ranking.gains.shape[1])
    front = ranking.gains[ranking.is_pareto]
    ideal, nadir = front.max(axis=0), front.min(axis=0)
    worst_eligible = ranking.gains[ranking.is_eligible].min(axis=0)
    return ideal, np.where(nadir < ideal, nadir, worst_eligible)
